"""Reads, commits and claims for the stores that run in this process.

A store supplies the storage by subclassing `Tenant` and `Shard`, and makes each call atomic.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, takewhile
from secrets import token_bytes

from ..errors import Fenced
from ..state import jobs, row_names
from ..state.transaction import IndexRange
from .protocol import (
    BOOKKEEPING,
    CLAIM_JOBS,
    Commit,
    Edit,
    Group,
    Lane,
    Offsets,
    Outcome,
    Read,
    ReadResult,
    lane_of,
)

_BYTE_STRING = b"\xc4"  # how MessagePack starts a short one; its length follows


class Tenant(ABC):
    """One tenant's rows and index."""

    @abstractmethod
    def get(self, names: Sequence[bytes]) -> list[bytes | None]:
        """Return the rows with these names."""

    @abstractmethod
    def put(self, rows: Mapping[bytes, bytes]) -> None:
        """Add or replace rows."""

    @abstractmethod
    def remove(self, names: Sequence[bytes]) -> None:
        """Remove those of these rows that exist."""

    @abstractmethod
    def members(self, first: bytes, size: int, descending: bool) -> Iterable[bytes]:
        """Return up to `size` members of the index, from `first` (inclusive) on."""

    @abstractmethod
    def set_members(self, members: Sequence[bytes], present: bool) -> int:
        """Add or remove members of the index, and return the change in their number."""

    def page(self, index_range: IndexRange) -> list[bytes]:
        """Return the members in a range, without their prefix."""
        prefix, start, size, descending = index_range
        members = self.members(prefix + start, size, descending)
        return [m[len(prefix) :] for m in takewhile(lambda m: m.startswith(prefix), members)]

    def linked(self, rows: list[bytes | None]) -> list[tuple[bytes, bytes]]:
        """Return the rows that these link to, with their names."""
        names = [
            row[3 : 3 + row[2]] for row in rows if row and row[2:] and row[1:2] == _BYTE_STRING
        ]
        return [(name, row) for name, row in zip(names, self.get(names), strict=True) if row]

    def set_watchers(self, name: bytes, watchers: list[bytes], present: bool) -> None:
        """Add or remove watchers of a row, and keep their count."""
        prefix, counter = row_names.watchers(name), row_names.watcher_count(name)
        if change := self.set_members([prefix + watcher for watcher in watchers], present):
            count = int(self.get([counter])[0] or 0) + change
            self.put({counter: b"%d" % count}) if count else self.remove([counter])


class Shard(ABC):
    """One shard's tenants, offsets and jobs."""

    @abstractmethod
    def tenant(self, name: str) -> Tenant:
        """Return a tenant, which may be empty."""

    @abstractmethod
    def get_offsets(self) -> Offsets:
        """Return a copy of the offsets."""

    @abstractmethod
    def move_offsets(self, offsets: Offsets) -> None:
        """Replace the offsets of these partitions."""

    @abstractmethod
    def due_jobs(self, now_ms: int) -> Iterable[tuple[bytes, int]]:
        """Return the jobs that are due, each with its due time."""

    @abstractmethod
    def enqueue(self, due: Mapping[bytes, int], replace: bool = True) -> None:
        """Add jobs. One that exists gets the new due time only with `replace`."""

    @abstractmethod
    def finish(self, done: Sequence[bytes]) -> None:
        """Remove jobs."""

    def read(self, reads: list[Read], offsets: bool) -> ReadResult:
        """Do this shard's part of `Store.read`."""
        result = ReadResult(self.get_offsets() if offsets else {}, [])
        for position, read in enumerate(reads):
            tenant = self.tenant(read.tenant)
            result.rows.append(tenant.get(read.rows))
            if read.ranges:
                result.pages[position] = list(map(tenant.page, read.ranges))
            if read.follow:
                result.linked[position] = tenant.linked(result.rows[position])
        return result

    def commit(self, commit: Commit, now_ms: int) -> Outcome:
        """Do this shard's part of `Store.commit`."""
        offsets = self.get_offsets() if commit.fence else {}
        if any(offsets.get(name) != expected for name, (expected, _) in commit.fence.items()):
            raise Fenced
        outcome = Outcome([], 0)
        for position, group in enumerate(commit.groups):
            if not self._is_as_expected(group):
                outcome.refused.append(position)
                continue
            self.finish(group.done)
            self.enqueue(group.enqueue)
            outcome.fanouts += sum(self._edit(edit, now_ms) for edit in group.edits)
        if not outcome.refused:
            self.move_offsets({name: new for name, (_, new) in commit.fence.items()})
        return outcome

    def claim(self, busy: list[Lane], now_ms: int, until_ms: int) -> list[bytes]:
        """Take the oldest jobs that are due, urgent ones first."""
        due = [
            (not lane.is_urgent, due_ms, job)
            for job, due_ms in self.due_jobs(now_ms)
            if (lane := lane_of(job)) not in busy and Lane(None, lane.is_urgent) not in busy
        ]
        claimed = [job for *_, job in sorted(due)[:CLAIM_JOBS]]
        self.enqueue(dict.fromkeys(claimed, until_ms))
        return claimed

    def _is_as_expected(self, group: Group) -> bool:
        return all(
            self.tenant(edit.tenant).get(list(edit.expect)) == list(edit.expect.values())
            for edit in group.edits
        )

    def _edit(self, edit: Edit, now_ms: int) -> int:
        """Apply an edit, and return how many fan-outs it enqueued."""
        tenant = self.tenant(edit.tenant)
        tenant.put(edit.write)
        tenant.put(edit.write_without_fanout)
        watched = compress(edit.write, tenant.get(list(map(row_names.watcher_count, edit.write))))
        if fanouts := [jobs.encode(jobs.Fanout(edit.tenant, name)) for name in watched]:
            # A new token makes a fan-out that is under way run once more.
            self.tenant(BOOKKEEPING).put(dict.fromkeys(fanouts, token_bytes(8)))
            self.enqueue(dict.fromkeys(fanouts, now_ms), replace=False)
        tenant.remove(edit.remove)
        removals, additions = (False, edit.unindex, edit.unwatch), (True, edit.index, edit.watch)
        for present, members, watchers_by_row in (removals, additions):
            tenant.set_members(members, present)
            for name, watchers in watchers_by_row.items():
                tenant.set_watchers(name, watchers, present)
        return len(fanouts)
