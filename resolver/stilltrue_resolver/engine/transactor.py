"""Read, decide, commit; and again for the groups that another worker got to first."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import Any, TypeVar

from ..clock import Clock, floor_ms
from ..rules.table import Reading, Table
from ..rules.times import SECOND, Instant
from ..store.base import Commit, Group, Offsets, Store
from . import reader
from .fence import Fence
from .groups import group_of
from .reader import Task

T = TypeVar("T")

Place = tuple[int, str]  # shard and tenant
Rule = Callable[[Table, list[T]], Reading[Any]]
Split = Callable[[list[T], int], list[list[T]]]  # items and attempts so far, to independent groups

_CONTENDED = 5 * SECOND  # how long a tenant that was refused starts with small, careful groups


class Move:
    """The shards whose offsets have yet to move."""

    def __init__(self, fence: Fence, positions: Offsets, shards: Iterable[int]) -> None:
        self._fence = fence
        self._positions = positions
        self.shards = set(shards)

    def commits(self) -> dict[int, Commit]:
        return {n: Commit([], self._fence.moves(n, self._positions)) for n in self.shards}

    def done(self, shard: int) -> None:
        self.shards.remove(shard)
        self._fence.moved(shard, self._positions)


class Transactor:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.work_owed = asyncio.Event()
        self._contended: dict[str, Instant] = {}

    async def run(
        self,
        rule: Rule[T],
        split: Split[T],
        work: dict[Place, list[T]],
        move: Move | None = None,
    ) -> None:
        for attempt in count():
            if not work and not (move and move.shards):
                return
            if attempt > 1:
                await asyncio.sleep(random.uniform(0, min(0.05, 0.001 * 2 ** min(attempt, 9))))
            work = await self._attempt(rule, split, work, move, attempt)

    async def _attempt(
        self,
        rule: Rule[T],
        split: Split[T],
        work: dict[Place, list[T]],
        move: Move | None,
        attempt: int,
    ) -> dict[Place, list[T]]:
        now = self.clock()
        tasks: list[tuple[Task[Group | None], list[T]]] = []
        for (shard, tenant), items in work.items():
            tried = attempt or int(self._contended.get(tenant, 0) > now)
            for some in split(items, tried) if tried else [items]:
                tasks.append((Task(shard, tenant, partial(_decide, rule, some, tried > 0)), some))
        # Only writes move offsets, and they have no use for the records that facts link to.
        await reader.run(self.store, self.clock, (task for task, _ in tasks), follow=move is None)

        commits = move.commits() if move else {}
        decided: dict[int, list[tuple[str, list[T]]]] = defaultdict(list)
        for task, items in tasks:
            if group := task.result:
                commits.setdefault(task.shard, Commit([])).groups.append(group)
                decided[task.shard].append((task.tenant, items))
        outcomes = await self.store.commit(commits, floor_ms(now)) if commits else {}

        refused: dict[Place, list[T]] = defaultdict(list)
        for shard, outcome in outcomes.items():
            for place in outcome.refused:
                tenant, items = decided[shard][place]
                refused[shard, tenant] += items
            if move and not outcome.refused:
                move.done(shard)
            if outcome.scans or any(group.owe for group in commits[shard].groups):
                self.work_owed.set()
        if refused and not attempt:
            self._contended = {t: until for t, until in self._contended.items() if until > now}
            self._contended |= {tenant: now + _CONTENDED for _, tenant in refused}
        return refused


def _decide(rule: Rule[T], items: list[T], careful: bool, table: Table) -> Reading[Group | None]:
    yield from rule(table, items)
    return group_of(table, careful)  # at once, while the snapshot is the one that the rule saw


async def together(steps: Iterable[Any]) -> None:
    """Run coroutines side by side. A failure is raised only once all have ended."""
    first, *rest = steps
    if not rest:
        await first
        return
    for outcome in await asyncio.gather(first, *rest, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
