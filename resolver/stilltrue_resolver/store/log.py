"""Keeps notices and receipts in the store, in order, where there is no Kafka to carry them."""

from secrets import token_bytes

from msgspec import Struct, msgpack

from ..clock import floor_ms, wall_clock
from ..state.jobs import Outgoing
from .protocol import BOOKKEEPING, Commit, Edit, Group, Read, Store

KEPT_MS = 7 * 24 * 3_600_000
KEPT_MESSAGES = 10_000  # the latest, however old, for a program that is seldom run
LEASE_MS = 10_000

_SHARD = 0
_BOUNDS = b"bounds"
_PAGE = 200  # messages in one read


class _Bounds(Struct, array_like=True):
    start: int = 0
    end: int = 0


class _Entry(Struct, array_like=True):
    sent_ms: int
    message: Outgoing


class _GroupRow(Struct, array_like=True):
    offset: int = 0  # of the first message that the group has not handled
    holder: bytes = b""
    until_ms: int = 0


class MessageLog:
    """A log that any process on the store may append to and read. Messages carry ids, not text."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def append(self, messages: list[Outgoing]) -> None:
        """Add messages, and drop some that are no longer kept."""
        while True:
            now_ms, (stored, bounds) = _now_ms(), await self._bounds()
            stop = min(bounds.start + 2 * len(messages), bounds.end - KEPT_MESSAGES)
            oldest = await self._entries(range(bounds.start, stop))
            expired = [n for n, entry in oldest.items() if entry.sent_ms < now_ms - KEPT_MS]
            dropped = range(bounds.start, max(expired, default=bounds.start - 1) + 1)
            rows = {
                _entry_name(offset): msgpack.encode(_Entry(now_ms, message))
                for offset, message in enumerate(messages, bounds.end)
            }
            rows[_BOUNDS] = msgpack.encode(
                _Bounds(bounds.start + len(dropped), bounds.end + len(messages))
            )
            if await _swap(self._store, {_BOUNDS: stored}, rows, list(map(_entry_name, dropped))):
                return

    async def end(self) -> int:
        """Return the offset that the next message will get."""
        return (await self._bounds())[1].end

    async def read(self, offset: int) -> tuple[dict[int, Outgoing], int]:
        """Return some messages from an offset on, by offset, and the offset to read next."""
        _, bounds = await self._bounds()
        start = min(max(offset, bounds.start), bounds.end)
        stop = min(start + _PAGE, bounds.end)
        entries = await self._entries(range(start, stop))
        return {offset: entry.message for offset, entry in entries.items()}, stop

    async def _bounds(self) -> tuple[bytes | None, _Bounds]:
        (stored,) = await _rows(self._store, [_BOUNDS])
        return stored, msgpack.decode(stored, type=_Bounds) if stored else _Bounds()

    async def _entries(self, offsets: range) -> dict[int, _Entry]:
        rows = await _rows(self._store, list(map(_entry_name, offsets))) if offsets else []
        pairs = zip(offsets, rows, strict=True)
        return {offset: msgpack.decode(row, type=_Entry) for offset, row in pairs if row}


class GroupLease:
    """The right to read the log for a group, which one of its members holds at a time."""

    def __init__(self, store: Store, group: str) -> None:
        self._store = store
        self._name = b"group:" + group.encode()
        self._member = token_bytes(8)

    async def hold(self, handled_until: int, for_ms: int = LEASE_MS) -> int | None:
        """Take or renew the lease, and save how far this member has come.

        Returns the group's offset, or None if another member holds the lease.
        """
        now_ms, (stored,) = _now_ms(), await _rows(self._store, [self._name])
        old = msgpack.decode(stored, type=_GroupRow) if stored else _GroupRow()
        if old.holder != self._member and old.until_ms > now_ms:
            return None
        new = _GroupRow(max(old.offset, handled_until), self._member, now_ms + for_ms)
        if new.offset == old.offset and 0 < new.until_ms - old.until_ms < for_ms // 3:
            return old.offset  # it was renewed just now
        is_held = await _swap(
            self._store, {self._name: stored}, {self._name: msgpack.encode(new)}, []
        )
        return new.offset if is_held else None


async def _rows(store: Store, names: list[bytes]) -> list[bytes | None]:
    return (await store.read({_SHARD: [Read(BOOKKEEPING, names)]}))[_SHARD].rows[0]


async def _swap(
    store: Store, expect: dict[bytes, bytes | None], write: dict[bytes, bytes], remove: list[bytes]
) -> bool:
    """Change rows if others are as expected, and return whether they were."""
    edit = Edit(BOOKKEEPING, expect, write_without_fanout=write, remove=remove)
    outcomes = await store.commit({_SHARD: Commit([Group([edit])])}, _now_ms())
    return not outcomes[_SHARD].refused


def _entry_name(offset: int) -> bytes:
    return b"message:" + offset.to_bytes(8)


def _now_ms() -> int:
    return floor_ms(wall_clock())
