"""Recovers the notices that were sent, but that Redis has lost in a failover or a restore.

Every notice is read back from its topic. Nearly always Redis knows it, and nothing is written.
Otherwise its sequence is stored again, so that the connection's next notice has a higher one.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ...state import row_names
from ...state.transaction import Loading, Transaction
from ...values.ids import Key
from ...values.times import NEVER
from . import notices
from .notice_messages import notice_id
from .notices import RECOVERED


class Sent(Struct, gc=False):
    """A notice that was read back from its topic."""

    tenant: Key
    key: Key
    message_key: bytes
    sequence: int
    notice_id: str


class _Notice(Struct, gc=False):
    connection_id: str | int
    sequence: Annotated[int, Meta(ge=1, le=2**53)]
    notice_id: Annotated[str, Meta(max_length=64)]


_Name = Annotated[str, Meta(min_length=1)]
_decode_key = msgspec.json.Decoder(tuple[_Name, _Name]).decode
_decode_notice = msgspec.json.Decoder(_Notice).decode


def read(key: bytes | None, value: bytes | None) -> Sent | None:
    """Parse a connection's notice. Return None for whatever else the topic holds."""
    try:
        notice = _decode_notice(value or b"")
        tenant, connection = _decode_key(key := key or b"")
        return Sent(tenant, connection, key, notice.sequence, notice.notice_id)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def first_rows(sent: list[Sent]) -> set[bytes]:
    """Return the rows that `recover` reads."""
    return {row_names.last_notice(notice.key) for notice in sent}


def recover(tx: Transaction, sent: list[Sent]) -> Loading[None]:
    """Store those of these notices that Redis has lost, and re-evaluate their connections."""
    yield
    if recovered := {notice.key: NEVER for notice in sent if _recover_one(tx, notice)}:
        tx.enqueue_reevaluations(list(recovered.items()))


def _recover_one(tx: Transaction, notice: Sent) -> bool:
    last = notices.last_notice(tx, notice.key)
    if notice.sequence < last.sequence:
        return False
    fingerprint = RECOVERED + notice.notice_id.encode()
    if notice.sequence == last.sequence:
        last_id = notice_id(notice.message_key, last.sequence, last.fingerprint)
        if notice.notice_id == last_id or fingerprint == last.fingerprint:
            return False
        fingerprint = RECOVERED  # two notices share a sequence, so a further one must follow
    recovered = replace(last, sequence=notice.sequence, fingerprint=fingerprint)
    tx.save(row_names.last_notice(notice.key), recovered)
    return True
