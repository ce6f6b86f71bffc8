"""Encodes the notices of connections. The same job always gives the same messages."""

from msgspec import Struct

from ...messages import results
from ...state.jobs import REASSESSMENTS, Notify, Outgoing
from ...values import raw_json
from ...values.ids import digest


class _Head(Struct, gc=False):
    """The fields of a notice that come before its premises."""

    notice_id: str
    sequence: int
    status: str
    tenant: str | int
    connection_id: str | int


def messages(job: Notify) -> list[Outgoing]:
    """Return a job's notices, ready to send."""
    tenant, outgoing = job.tenant, []
    tails = [b"," + premises[1:] for premises in job.premises]
    for notice in job.notices:
        key = results.normal_key(tenant, notice.key)
        head = _Head(
            notice_id(key, notice.sequence, notice.fingerprint),
            notice.sequence,
            notice.status,
            tenant if notice.owner is None else notice.owner,
            notice.key if notice.alias is None else notice.alias,
        )
        value = raw_json.encode(head)[:-1] + tails[notice.premises]
        outgoing.append(Outgoing(REASSESSMENTS, key, value))
    return outgoing


def notice_id(message_key: bytes, sequence: int, fingerprint: bytes) -> str:
    """Return a notice's id. It is the same each time that the notice is sent."""
    return digest(message_key + sequence.to_bytes(8) + fingerprint).hex()
