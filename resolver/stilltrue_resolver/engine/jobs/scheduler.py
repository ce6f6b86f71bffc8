"""Runs batches of claimed jobs side by side, so that no tenant waits for another's long job.

A lane has at most one batch under way, and a shard only a few. Urgent batches run at once. The
others share two slots, which a long one hands on when it pauses. A batch costs far more than a
small job, so while jobs are few, those that are not urgent gather for a moment. Small lanes of all
shards share a batch.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import monotonic

from msgspec import Struct

from ...store.protocol import CLAIM_BYTES, CLAIM_JOBS, Claim, Lane, lane_of
from ...values.ids import EVERY_TENANT
from ..loader import Pause
from ..matching import Spawn
from ..rewind import RewindGuard

_BATCHES = 4  # under way in a shard: this many urgent ones, and as many others
_ENOUGH = 4  # batches under way that are not urgent, to keep a worker busy
_SLOTS = 2  # so that Python works on one batch while Redis or Kafka works on the other
_TURN = 0.025  # seconds. Batches that took shorter turns would push each other out of the cache
_PATIENCE = 0.02  # seconds that a round waits for its batches
_GATHER = 0.25  # seconds from one small claim of jobs that are not urgent to the next
_MANY_JOBS = CLAIM_JOBS  # fill a claim, and a batch that lanes share
_CROWD = 4  # small lanes in one claim, from which on they share batches
_SMALL_BYTES = 1_000  # of a lane's jobs


class Batch(Struct):
    """Claimed jobs that share their reads and their commits."""

    is_urgent: bool
    lanes: dict[int, list[Lane]] = {}  # by shard
    claims: list[Claim] = []

    def add(self, shard: int, lane: Lane, jobs: list[bytes]) -> None:
        """Add a lane's jobs."""
        self.lanes.setdefault(shard, []).append(lane)
        self.claims += [(shard, job) for job in jobs]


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
        self._slots = asyncio.Semaphore(_SLOTS)
        self._slot_taken_at = 0.0
        self._running: dict[asyncio.Future[None], Batch] = {}  # by a future that ends with it
        self._idle_guards: list[RewindGuard] = []
        self._error: Exception | None = None
        self._gather_until = 0.0
        self._claimed_at = 0.0  # when jobs that are not urgent were last let in

    def hurry(self) -> None:
        """Let the next round claim at once, since a job has further steps."""
        self._gather_until = 0

    def gathers_for(self) -> float:
        """Return the seconds for which only urgent jobs will be claimed."""
        return max(0, self._gather_until - monotonic())

    def admits_others(self) -> bool:
        """Return whether this round is to claim jobs that are not urgent.

        A worker that has enough of them leaves more to other workers. It still claims now and then,
        since those that it has may be long.
        """
        has_enough = sum(not batch.is_urgent for batch in self._running.values()) >= _ENOUGH
        if self.gathers_for() or (has_enough and monotonic() < self._claimed_at + _GATHER):
            return False
        self._claimed_at = monotonic()
        return True

    def busy(self, shard: int, only_urgent: bool) -> list[Lane]:
        """Return the lanes of a shard in which no more jobs should be claimed for now."""
        busy = []
        for is_urgent in (True, False):
            batches = self._running_in(shard, is_urgent)
            if len(batches) >= _BATCHES or (only_urgent and not is_urgent):
                busy.append(Lane(None, is_urgent))
            else:
                busy += [lane for batch in batches for lane in batch.lanes[shard]]
        return busy

    async def run(self, claimed: dict[int, list[bytes]], guard: RewindGuard) -> bool:
        """Start these jobs, urgent ones first, and wait briefly. Return whether any was under way.

        Raises the error of a batch that has failed since the last call.
        """
        by_shard = {shard: _by_lane(jobs) for shard, jobs in claimed.items() if jobs}
        batches = _take_shared(by_shard)
        batches += [batch for shard in by_shard for batch in self._spread(shard, by_shard[shard])]
        if self._spawn and not all(batch.is_urgent for batch in batches):
            self._gather_until = 0 if _is_large(claimed) else monotonic() + _GATHER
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

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Hold a slot, which the rules of a batch that is not urgent need."""
        await self._take_slot()
        try:
            yield
        finally:
            self._slots.release()

    async def pause(self) -> None:
        """Let requests run, and hand on the caller's slot if none has been taken for a turn."""
        if self._pause:
            await self._pause()
        if self._slots.locked() and monotonic() > self._slot_taken_at + _TURN:
            self._slots.release()
            await asyncio.shield(self._take_slot())  # the caller releases it, even if cancelled

    async def _take_slot(self) -> None:
        await self._slots.acquire()
        self._slot_taken_at = monotonic()

    async def _run_in_background(self, batch: Batch, ended: asyncio.Future[None]) -> None:
        guard = self._idle_guards.pop() if self._idle_guards else RewindGuard()
        try:
            await self._run(batch, guard)
        except Exception as error:
            self._error = self._error or error
        finally:
            guard.reset()
            self._idle_guards.append(guard)
            del self._running[ended]
            ended.set_result(None)

    def _spread(self, shard: int, by_lane: dict[Lane, list[bytes]]) -> list[Batch]:
        """Spread a shard's lanes over as many batches as it has room for."""
        batches = []
        for is_urgent in (True, False):
            lanes = [lane for lane in by_lane if lane.is_urgent == is_urgent]
            count = max(1, _BATCHES - len(self._running_in(shard, is_urgent))) if self._spawn else 1
            for part in filter(None, (lanes[first::count] for first in range(count))):
                batches.append(batch := Batch(is_urgent))
                for lane in part:
                    batch.add(shard, lane, by_lane[lane])
        return batches

    def _running_in(self, shard: int, is_urgent: bool) -> list[Batch]:
        return [b for b in self._running.values() if b.is_urgent == is_urgent and shard in b.lanes]


def _take_shared(by_shard: dict[int, dict[Lane, list[bytes]]]) -> list[Batch]:
    """If many lanes are small and not urgent, take them out and return the batches they share.

    A job of `*` is small only as stored: its fan-out may reach every tenant.
    """
    small = [
        (shard, lane)
        for shard, by_lane in by_shard.items()
        for lane, jobs in by_lane.items()
        if not lane.is_urgent and lane.tenant != EVERY_TENANT
        if sum(map(len, jobs)) <= _SMALL_BYTES
    ]
    batches: list[Batch] = []
    for shard, lane in small if len(small) >= _CROWD else ():
        if not batches or len(batches[-1].claims) >= _MANY_JOBS:
            batches.append(Batch(is_urgent=False))
        batches[-1].add(shard, lane, by_shard[shard].pop(lane))
    return batches


def _by_lane(jobs: list[bytes]) -> dict[Lane, list[bytes]]:
    by_lane: dict[Lane, list[bytes]] = defaultdict(list)
    for job in jobs:
        by_lane[lane_of(job)].append(job)
    return by_lane


def _is_large(claimed: dict[int, list[bytes]]) -> bool:
    """Return whether a claim was worth a round by itself, or may have left jobs that are due."""
    jobs = [job for own in claimed.values() for job in own]
    return len(jobs) >= _MANY_JOBS or sum(map(len, jobs)) >= CLAIM_BYTES
