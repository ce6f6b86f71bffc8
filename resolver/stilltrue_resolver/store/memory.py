"""A store in this process's memory, for tests and `memory://`."""

import asyncio
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .protocol import SHARDS, Commit, Lane, Offsets, Outcome, Read, ReadResult, shard_of
from .shard import Shard, Tenant


class _Tenant(Tenant):
    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}
        self.index: list[bytes] = []  # sorted

    def get(self, names: Sequence[bytes]) -> list[bytes | None]:
        return list(map(self.rows.get, names))

    def put(self, rows: Mapping[bytes, bytes]) -> None:
        self.rows.update(rows)

    def remove(self, names: Sequence[bytes]) -> None:
        for name in names:
            self.rows.pop(name, None)

    def members(self, first: bytes, size: int, descending: bool) -> list[bytes]:
        if descending:
            end = bisect_right(self.index, first)
            return self.index[max(0, end - size) : end][::-1]
        start = bisect_left(self.index, first)
        return self.index[start : start + size]

    def set_members(self, members: Sequence[bytes], present: bool) -> int:
        before = len(self.index)
        for member in members:
            position = bisect_left(self.index, member)
            was_present = self.index[position : position + 1] == [member]
            self.index[position : position + was_present] = [member] * present
        return len(self.index) - before


class _Shard(Shard):
    def __init__(self) -> None:
        self.offsets: Offsets = {}
        self.tenants: dict[str, _Tenant] = defaultdict(_Tenant)
        self.due: dict[bytes, int] = {}  # when each job is due

    def tenant(self, name: str) -> Tenant:
        return self.tenants[name]

    def get_offsets(self) -> Offsets:
        return dict(self.offsets)

    def move_offsets(self, offsets: Offsets) -> None:
        self.offsets.update(offsets)

    def due_jobs(self, now_ms: int) -> list[tuple[bytes, int]]:
        return [(job, due_ms) for job, due_ms in self.due.items() if due_ms <= now_ms]

    def enqueue(self, due: Mapping[bytes, int], replace: bool = True) -> None:
        for job, due_ms in due.items():
            if replace or job not in self.due:
                self.due[job] = due_ms

    def finish(self, done: Sequence[bytes]) -> None:
        for job in done:
            self.due.pop(job, None)


class MemoryStore:
    """A `Store` in memory. Like a real one, it lets other tasks run during a read or a commit."""

    def __init__(self) -> None:
        self.shards = [_Shard() for _ in range(SHARDS)]
        self._settings: dict[str, str] = {}

    async def read(
        self, by_shard: Mapping[int, list[Read]], *, offsets: bool = False
    ) -> dict[int, ReadResult]:
        """Read each shard, always with its offsets."""
        await asyncio.sleep(0)
        return {shard: self.shards[shard].read(by_shard[shard], True) for shard in by_shard}

    async def commit(self, by_shard: Mapping[int, Commit], now_ms: int) -> dict[int, Outcome]:
        """Commit to each shard in turn."""
        await asyncio.sleep(0)
        return {shard: self.shards[shard].commit(by_shard[shard], now_ms) for shard in by_shard}

    async def claim(
        self, busy: Mapping[int, list[Lane]], now_ms: int, until_ms: int
    ) -> dict[int, list[bytes]]:
        """Take the oldest jobs, urgent ones first. No worker dies alone, so none counts lapses."""
        return {shard: self.shards[shard].claim(busy[shard], now_ms, until_ms) for shard in busy}

    async def scan_rows(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        """Return all of a tenant's row names at once."""
        return list(self.shards[shard_of(tenant)].tenants[tenant].rows), None

    async def scan_tenants(
        self, shard: int, cursor: bytes, *, indexed: bool = True
    ) -> tuple[list[str], bytes | None]:
        """Return at once all the tenants that have an index, or else any row."""
        tenants = self.shards[shard].tenants.items()
        return [name for name, held in tenants if (held.index if indexed else held.rows)], None

    async def set_format(self, format: str) -> None:
        """Replace the stored format."""
        self._settings["format"] = format

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Store the settings that are not yet stored, and return all the stored ones."""
        self._settings = {**settings, **self._settings}
        return self._settings

    async def can_purge(self) -> bool | None:
        """Return None, since there are no files."""
        return None

    async def purge(self) -> None:
        """Do nothing, since there are no files."""

    async def close(self) -> None:
        """Do nothing, since there are no connections."""
