"""Runs batches of claimed jobs side by side, so that no tenant waits for another's long job.

A lane has at most one batch under way, and a shard only a few. Urgent batches run at once. The
others share two slots, which they hand on at every pause. A batch costs far more than a small job,
so under steady traffic the jobs that are not urgent gather for a moment, and then share batches.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple

from ...store.protocol import CLAIM_BYTES, SHARDS, Lane, lane_of
from ..loader import Pause
from ..matching import Spawn
from ..rewind import RewindGuard

_BATCHES = 4  # under way in a shard: this many urgent ones, and as many others
_SLOTS = 2  # so that Python works on one batch while Redis or Kafka works on the other
_PATIENCE = 0.02  # seconds that a round waits for its batches
_GATHER = 0.25  # seconds from one small claim of jobs that are not urgent to the next
_MANY_JOBS = 200  # in a shard, which is the most that a claim takes from one lane


class Batch(NamedTuple):
    """Claimed jobs of one shard that share their reads and their commits."""

    shard: int
    is_urgent: bool
    lanes: list[Lane]
    jobs: list[bytes]


class Scheduler:
    """Starts batches through `spawn`. Without that, it runs them one after another."""

    def __init__(
        self,
        run: Callable[[Batch, RewindGuard], Awaitable[None]],
        spawn: Spawn | None,
        pause: Pause | None,
    ) -> None:
        self._run = run
        self._spawn = spawn
        self._pause = pause
        self.slots = asyncio.Semaphore(_SLOTS)  # a batch that is not urgent holds one as it works
        self._running: dict[asyncio.Future[None], Batch] = {}  # by a future that ends with it
        self._idle_guards: list[RewindGuard] = []
        self._error: Exception | None = None
        self._gather_until = 0.0

    def hurry(self) -> None:
        """Let the next round claim at once, since a job has further steps."""
        self._gather_until = 0

    def busy(self) -> dict[int, list[Lane]]:
        """Return, by shard, the lanes in which no more jobs should be claimed for now."""
        busy: dict[int, list[Lane]] = defaultdict(list)
        for shard in range(SHARDS) if monotonic() < self._gather_until else ():
            busy[shard].append(Lane(None, False))
        for batch in self._running.values():
            busy[batch.shard] += batch.lanes
            if not self._room(batch.shard, batch.is_urgent):
                busy[batch.shard].append(Lane(None, batch.is_urgent))
        return busy

    async def run(self, claimed: dict[int, list[bytes]], guard: RewindGuard) -> bool:
        """Start these jobs, urgent ones first, and wait briefly. Return whether any was under way.

        Raises the error of a batch that has failed since the last call.
        """
        by_shard = {shard: _by_lane(jobs) for shard, jobs in claimed.items() if jobs}
        is_crowded = sum(map(len, by_shard.values())) > SHARDS
        batches = [batch for n in by_shard for batch in self._divide(n, by_shard[n], is_crowded)]
        if self._spawn and not all(batch.is_urgent for batch in batches):
            self._gather_until = (
                0 if any(map(_is_full, claimed.values())) else monotonic() + _GATHER
            )
        started = []
        for batch in sorted(batches, key=lambda batch: not batch.is_urgent):
            if self._spawn:
                started.append(ended := asyncio.get_running_loop().create_future())
                self._running[ended] = batch
                self._spawn(self._run_in_background(batch, ended))
            else:
                await self._run(batch, guard)
        if awaited := started or list(self._running):
            await asyncio.wait(awaited, timeout=_PATIENCE)
        error, self._error = self._error, None
        if error:
            raise error
        return bool(batches or awaited)

    async def pause(self) -> None:
        """Let requests run, and then the batches that wait for the caller's slot."""
        if self._pause:
            await self._pause()
        if self.slots.locked():
            self.slots.release()
            await asyncio.shield(self.slots.acquire())  # the caller releases it, even if cancelled

    async def _run_in_background(self, batch: Batch, ended: asyncio.Future[None]) -> None:
        guard = self._idle_guards.pop() if self._idle_guards else RewindGuard()
        guard.reset()
        try:
            await self._run(batch, guard)
        except Exception as error:
            self._error = self._error or error
        finally:
            self._idle_guards.append(guard)
            del self._running[ended]
            ended.set_result(None)

    def _divide(
        self, shard: int, by_lane: dict[Lane, list[bytes]], is_crowded: bool
    ) -> list[Batch]:
        """Spread a shard's lanes over the batches that it has room for. In a crowd, they share."""
        batches = []
        for is_urgent in (True, False):
            lanes = [lane for lane in by_lane if lane.is_urgent == is_urgent]
            is_spread = self._spawn and (is_urgent or not is_crowded)
            count = max(1, self._room(shard, is_urgent)) if is_spread else 1
            for part in filter(None, (lanes[first::count] for first in range(count))):
                jobs = [job for lane in part for job in by_lane[lane]]
                batches.append(Batch(shard, is_urgent, part, jobs))
        return batches

    def _room(self, shard: int, is_urgent: bool) -> int:
        alike = (b for b in self._running.values() if (b.shard, b.is_urgent) == (shard, is_urgent))
        return max(0, _BATCHES - len(list(alike)))


def _by_lane(jobs: list[bytes]) -> dict[Lane, list[bytes]]:
    by_lane: dict[Lane, list[bytes]] = defaultdict(list)
    for job in jobs:
        by_lane[lane_of(job)].append(job)
    return by_lane


def _is_full(claimed: list[bytes]) -> bool:
    """Return whether a shard's claim may have left jobs that are due."""
    return len(claimed) >= _MANY_JOBS or sum(map(len, claimed)) >= CLAIM_BYTES
