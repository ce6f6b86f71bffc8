"""Background jobs: what a commit leaves for any worker to do later.

A job is stored as its own encoding, so its tag and its fields must never change, nor gain another.
Its `nonce` keeps it apart from an equal job that a worker is just finishing.
"""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from ..values.ids import Key
from ..values.times import SECOND, Instant
from . import row_names

REASSESSMENTS = "reassessments"
CLAIM = 10 * SECOND  # how long a worker has a job, before another may take it

_NONCE_BYTES, _PART = 8, b"+"


class Address(Struct, frozen=True, array_like=True, gc=False):
    """Whom a result is for, with the ids in their original form."""

    request_id: str | int
    tenant: str | int | None
    topic: str


class Outgoing(Struct, frozen=True, array_like=True, gc=False):
    """A result or notice that is ready to send."""

    topic: str  # without the prefix
    key: bytes
    value: bytes


class _Job(Struct, frozen=True, array_like=True, gc=False):
    tenant: Key


class Fanout(_Job, frozen=True, tag="Scan"):
    """Re-evaluate every watcher of a row. The store itself enqueues this when it writes the row."""

    row: bytes


class Reevaluate(_Job, frozen=True, tag="Look"):
    """Re-evaluate connections, and erase those of these editions that arrived after an erase."""

    editions: list[tuple[Key, Instant]]
    nonce: bytes


class Deadline(_Job, frozen=True, tag="Deadline"):
    """Re-evaluate a connection when a deadline that it depends on passes."""

    key: Key
    due: Instant


class Expire(_Job, frozen=True, tag="Expire"):
    """Remove the text of a version that has reached `expires_at`."""

    name: bytes
    instant: Instant
    nonce: bytes


class Erasure(_Job, frozen=True, tag="Erasure"):
    """Remove erased text, and all that was drawn from it."""

    nonce: bytes
    receipt: Address | None = None

    def part_in(self, tenant: Key) -> "Erasure":
        """Return one tenant's part of this erasure of a shared source, which collects its ids."""
        return Erasure(tenant, self.nonce + _PART)

    @property
    def is_part(self) -> bool:
        """Whether `part_in` made it."""
        return self.nonce[_NONCE_BYTES:] == _PART


class Send(_Job, frozen=True, tag="Send"):
    """Send receipts or the notices of episodes, which stay in this outbox until Kafka has them."""

    messages: list[Outgoing]


class Notice(Struct, frozen=True, array_like=True, gc=False):
    """What a connection's notice is made from."""

    key: Key
    sequence: int
    fingerprint: bytes
    status: str
    premises: int  # a position in its job's `premises`
    alias: str | int | None  # the connection's id in its original form, where that is not its key
    owner: str | int | None  # its tenant, likewise


class Notify(_Job, frozen=True, tag="Notify"):
    """Do as `Send` for connections' notices, in far fewer bytes than their messages have."""

    notices: list[Notice]
    premises: list[bytes]  # JSON objects, each with the lists `changed`, `holding` and `unproven`


class Purge(_Job, frozen=True, tag="Purge"):
    """Have the store rewrite its files, which still hold erased text."""

    due: Instant


class Matching(_Job, frozen=True, tag="Matching"):
    """Compare the tenant's episodes and changes, until its queues are empty."""


Outbox: TypeAlias = Send | Notify
Job: TypeAlias = Fanout | Reevaluate | Deadline | Expire | Erasure | Outbox | Purge | Matching

_FANOUT = b"s"  # no MessagePack array starts with this
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Job).decode


def encode(job: Job) -> bytes:
    """Return a job as it is stored."""
    return fanout_prefix(job.tenant) + job.row if isinstance(job, Fanout) else _encode(job)


def fanout_prefix(tenant: Key) -> bytes:
    """Return the start of a tenant's fan-outs. commit.lua spells them in the same way."""
    return _FANOUT + tenant.encode() + row_names.SEP


def decode(stored: bytes) -> Job:
    """Return the job that was stored as these bytes."""
    if stored.startswith(_FANOUT):
        tenant, row = stored[1:].split(row_names.SEP, 1)
        return Fanout(tenant.decode(), row)
    job: Job = _decode(stored)
    return job
