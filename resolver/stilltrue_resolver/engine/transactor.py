"""Runs rules and commits their changes, retrying those that clash with another worker's."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain
from math import ceil
from secrets import token_bytes
from typing import Any, TypeVar

from msgspec import Struct

from ..clock import Clock, floor_ms
from ..state.transaction import Loading, Transaction
from ..store import budget
from ..store.protocol import Commit, Group, Store, lane_of
from ..values.batches import batched
from ..values.times import SECOND, Instant
from . import loader
from .commit_groups import changes_anything, group_of
from .fence import Move
from .loader import Pause, ShardTenant, Task
from .rewind import RewindGuard

T = TypeVar("T")

Work = Mapping[ShardTenant, list[T]]  # the items to run a rule on, by tenant
Rule = Callable[[Transaction, list[T]], Loading[Any]]
Split = Callable[[list[T], int], list[list[T]]]  # from items and clashes so far, to smaller lists

_CONTENDED_FOR = 5 * SECOND  # after a clash, a tenant's work is split from the first attempt


class _Decided(Struct):
    """One shard's finished tasks, and the group that each one commits."""

    tasks: list[Task[Any]] = []
    groups: list[Group] = []


class Transactor:
    """Makes every commit of the engine, each through a `RewindGuard`.

    It remembers which tenants clashed lately, and commits their work in small, slower groups. So
    background work has transactors of its own, where a clash does not slow a tenant's writes.
    """

    def __init__(self, store: Store, clock: Clock, pause: Pause | None = None) -> None:
        self.store = store
        self.clock = clock
        self.jobs_enqueued = asyncio.Event()
        self.urgent_jobs_enqueued = asyncio.Event()
        self._pause = pause
        self._contended_until: dict[str, Instant] = {}

    async def run(
        self, rule: Rule[T], work: Work[T], guard: RewindGuard, split: Split[T] | None = None
    ) -> list[Any]:
        """Run a rule on each tenant's items until all is committed. Return its results, if any.

        After a clash, `split` divides a tenant's items into lists that commit independently.
        """
        return await self.run_parts(rule, [work], guard, split)

    async def run_parts(
        self,
        rule: Rule[T],
        parts: list[Work[T]],
        guard: RewindGuard,
        split: Split[T] | None = None,
        move: Move | None = None,
        first_rows: Callable[[list[T]], set[bytes]] | None = None,
    ) -> list[Any]:
        """Do as `run` for one part after another. One that reads too many bytes is divided again.

        `move` advances a shard's offsets in the commit that completes the last part.
        """
        results: list[Any] = []
        async with move or nullcontext():
            work: Work[T] = {}
            attempt, later = 0, parts[::-1]  # the parts still to do, the next one last
            while work or later or (move and move.shards):
                if not work and later:
                    work, attempt = later.pop(), 0
                if attempt > 1:
                    await asyncio.sleep(random.uniform(0, min(0.05, 0.001 * 2 ** min(attempt, 9))))
                clashes = self._clashes(work, attempt)
                tasks = [
                    Task(shard, tenant, rule, (part,), first_rows)
                    for (shard, tenant), items in work.items()
                    for part in (
                        split(items, clashes[tenant]) if split and tenant in clashes else [items]
                    )
                ]
                size = sum(map(len, work.values())) if split else len(work)
                try:
                    decided = await self._decide(tasks, clashes, size > 1, bool(move))
                except budget.OverBudget:
                    if size == 1:  # only the caller can make this smaller
                        raise
                    part_size = ceil(size / budget.PARTS)  # the later parts are probably alike
                    smaller = (
                        _divided(w, part_size, bool(split)) for w in (work, *reversed(later))
                    )
                    work, later = {}, list(chain(*smaller))[::-1]
                    continue
                work = await self._commit(decided, guard, None if later else move, results)
                if work and not attempt:
                    self._mark_contended(work)
                attempt += 1
        return results

    async def commit(self, groups: dict[int, list[Group]], guard: RewindGuard) -> None:
        """Commit each shard's groups as they are. One that is refused is not retried."""
        commits = {shard: Commit(groups[shard]) for shard in groups}
        await guard.commit(self.store, commits, floor_ms(self.clock()))

    def _clashes(self, work: Work[T], attempt: int) -> dict[str, int]:
        """Return how often each contended tenant has clashed, counting a recent clash as one."""
        if attempt:
            return {tenant: attempt for _, tenant in work}
        now = self.clock()
        return {tenant: 1 for tenant, until in self._contended_until.items() if until > now}

    async def _decide(
        self, tasks: list[Task[Any]], contended: Container[str], is_divisible: bool, moves: bool
    ) -> dict[int, _Decided]:
        """Run the tasks, and return by shard those that have something to commit."""
        decided: dict[int, _Decided] = defaultdict(_Decided)
        revision = token_bytes(8)

        def add(task: Task[Any]) -> None:
            # If offsets move, commit even what changed nothing. The group's check proves that the
            # store still holds the original of a duplicate before the offset passes it.
            if moves or changes_anything(task.tx):
                own = decided[task.shard]
                own.tasks.append(task)
                own.groups.append(group_of(task.tx, task.tenant in contended, revision))

        with budget.limit(budget.BATCH_BYTES if is_divisible else budget.left()):
            # Work that moves offsets has no use for the records that facts link to.
            await loader.run(
                self.store, self.clock, tasks, follow=not moves, pause=self._pause, on_end=add
            )
        return decided

    async def _commit(
        self,
        decided: dict[int, _Decided],
        guard: RewindGuard,
        move: Move | None,
        results: list[Any],
    ) -> Work[Any]:
        """Commit the tasks' changes, add to `results`, and return the refused work."""
        commits = move.commits() if move else {}
        for shard, own in decided.items():
            commits.setdefault(shard, Commit([])).groups = own.groups
        now_ms = floor_ms(self.clock())
        outcomes = await guard.commit(self.store, commits, now_ms) if commits else {}

        refused: dict[ShardTenant, list[Any]] = defaultdict(list)
        for shard, outcome in outcomes.items():
            tasks, groups = decided[shard].tasks, decided[shard].groups
            for position in outcome.refused:
                refused[shard, tasks[position].tenant] += tasks[position].arguments[0]
            for position in reversed(outcome.refused):
                del tasks[position], groups[position]
            results += [task.result for task in tasks if task.result]
            enqueued = [job for group in groups if group.enqueue for job in group.enqueue]
            if move and not outcome.refused:
                move.done(shard)
            if outcome.fanouts or enqueued:
                self.jobs_enqueued.set()
            if any(lane_of(job).is_urgent for job in enqueued):
                self.urgent_jobs_enqueued.set()
        return refused

    def _mark_contended(self, refused: Work[T]) -> None:
        now = self.clock()
        current = {tenant: until for tenant, until in self._contended_until.items() if until > now}
        self._contended_until = current | {tenant: now + _CONTENDED_FOR for _, tenant in refused}


def _divided(work: Work[T], size: int, divides_tenants: bool) -> Iterator[Work[T]]:
    """Divide work into parts of `size` items, or else of `size` whole tenants."""
    pieces = [
        (owner, piece)
        for owner, items in work.items()
        for piece in (batched(items, 1) if divides_tenants else [items])
    ]
    for batch in batched(pieces, size):
        part: dict[ShardTenant, list[T]] = defaultdict(list)
        for owner, piece in batch:
            part[owner] += piece
        yield part
