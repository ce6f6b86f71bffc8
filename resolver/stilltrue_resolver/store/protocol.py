"""The interface between the engine and a store. Each call is atomic within one shard.

A shard holds its offsets, its background jobs and its tenants. A tenant has rows, which map names
to bytes, and one sorted index.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias
from zlib import crc32

from msgspec import Struct
from msgspec.msgpack import Decoder

from ..state import jobs
from ..state.transaction import IndexRange

SHARDS = 16
BOOKKEEPING = ""  # stands in for a tenant: a shard's rows about its jobs, and for rewind guards
LAPSES = b"l"  # with a job's SHA-1 in hex, names the row that counts the claims that ran out

CLAIM_JOBS = 200  # that one claim takes from a shard; on Redis, as many urgent ones besides
CLAIM_BYTES = 64_000  # a claim takes no more jobs once it has this much

_NONE: Mapping[Any, Any] = MappingProxyType({})  # a default that costs nothing to make

Offsets: TypeAlias = dict[str, int]  # the next offset to apply, by partition
Claim: TypeAlias = tuple[int, bytes]  # a shard, and a job that was claimed there


def shard_of(tenant: str) -> int:
    """Return the shard that holds a tenant."""
    return crc32(tenant.encode()) % SHARDS


class Lane(NamedTuple):
    """One tenant's urgent jobs, which are its erasures and its outbox, or all its other jobs."""

    tenant: str | None  # None stands for every tenant
    is_urgent: bool


class _JobHead(Struct, array_like=True, gc=False):
    tag: str
    tenant: str


_decode_job_head = Decoder(_JobHead).decode


def lane_of(job: bytes) -> Lane:
    """Return a stored job's lane, even if the rest of it cannot be decoded."""
    if job.startswith(jobs.fanout_prefix("")[:1]):
        return Lane(jobs.decode(job).tenant, False)
    head = _decode_job_head(job)
    return Lane(head.tenant, head.tag in ("Erasure", "Send", "Notify"))


class Read(Struct, gc=False):
    """Rows and index ranges to read from one tenant.

    A row whose first field is a byte string links to the row of that name, as a fact does to its
    newest record. With `follow`, the linked rows are read too.
    """

    tenant: str
    rows: Sequence[bytes] = ()
    ranges: Sequence[IndexRange] = ()
    follow: bool = False


class ReadResult(Struct, gc=False):
    """What one shard's reads returned. `rows`, `pages` and `linked` go by the read's position."""

    offsets: Offsets
    rows: list[list[bytes | None]]
    pages: dict[int, list[list[bytes]]] = {}  # each range's members, without their prefix
    linked: dict[int, list[tuple[bytes, bytes]]] = {}  # names and rows


class Edit(Struct, gc=False):
    """Changes to one tenant. Writing a row that has watchers enqueues a fan-out to them."""

    tenant: str
    expect: Mapping[bytes, bytes | None] = _NONE
    write: Mapping[bytes, bytes] = _NONE
    write_without_fanout: Mapping[bytes, bytes] = _NONE
    remove: Sequence[bytes] = ()
    unindex: Sequence[bytes] = ()  # applied before `index`
    index: Sequence[bytes] = ()
    watch: Mapping[bytes, list[bytes]] = _NONE  # watchers, by row
    unwatch: Mapping[bytes, list[bytes]] = _NONE


class Group(Struct, gc=False):
    """Changes that are all written if every row is as expected, and otherwise all refused."""

    edits: list[Edit] = []
    done: Sequence[bytes] = ()  # jobs to remove; applied before `enqueue`
    enqueue: Mapping[bytes, int] = _NONE  # jobs, and when each is due in epoch milliseconds


class Commit(Struct, gc=False):
    """Independent groups for one shard, and the offsets to move if no group is refused."""

    groups: list[Group]
    fence: dict[str, tuple[int | None, int]] = {}  # by partition: the expected and the new offset


class Outcome(Struct, gc=False):
    """What became of one shard's commit."""

    refused: list[int]  # positions in `groups`
    fanouts: int  # how many were enqueued


class Store(Protocol):
    """Where the engine keeps its state."""

    async def read(
        self, by_shard: Mapping[int, list[Read]], *, offsets: bool = False
    ) -> dict[int, ReadResult]:
        """Read each shard at one moment, with its offsets if they are asked for."""

    async def commit(self, by_shard: Mapping[int, Commit], now_ms: int) -> dict[int, Outcome]:
        """Write each shard's groups, and move its offsets.

        Raises `Fenced` if a shard's offsets are not as expected. Some groups may have been written
        even so.
        """

    async def claim(
        self, busy: Mapping[int, list[Lane]], now_ms: int, until_ms: int
    ) -> dict[int, list[bytes]]:
        """Take jobs that are due from these shards, except in each one's busy lanes.

        Each job is due again at `until_ms` unless it is done.
        """

    async def scan_rows(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        """Return some of a tenant's row names, and a cursor for the rest. A name may recur."""

    async def scan_tenants(
        self, shard: int, cursor: bytes, *, indexed: bool = True
    ) -> tuple[list[str], bytes | None]:
        """Return some of the tenants that have an index, or else rows, and a cursor for more."""

    async def set_format(self, format: str) -> None:
        """Record that rows of a later format may now be written."""

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Store the settings that are not yet stored, and return all the stored ones."""

    async def can_purge(self) -> bool | None:
        """Return whether `purge` will clear the store's files, or None if it keeps no files."""

    async def purge(self) -> None:
        """Rewrite the store's files, so that they no longer hold what was overwritten."""

    async def close(self) -> None:
        """Release the store's connections."""
