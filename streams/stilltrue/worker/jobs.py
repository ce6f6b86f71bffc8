"""Runs the background jobs: notices, deadlines and erasures.

After Redis has been rewound, a shard's jobs wait until it has caught up. It needs the input, so
that no notice tells of a state long past, and the notices already sent, so that `sequence` goes on
from them. A start or an outage may hide a rewind, so each is treated as one. Erasures and the
outbox go on meanwhile: they evaluate no status, and a full Redis would never catch up without them.
"""

from collections.abc import Awaitable
from contextlib import suppress

from stilltrue_resolver import SHARDS, Fenced, Offsets, Unavailable
from stilltrue_resolver.engine import Engine, Failure, Fence, JobRunner, RewindGuard

from .. import metrics
from ..kafka.broker import KafkaBroker
from ..kafka.cluster import END
from ..kafka.interval import Interval
from .open_transactions import OpenTransactions
from .priority import RequestPriority
from .service import LoopService, log

_IDLE = 0.1  # seconds between checks for deadlines, and for jobs that other workers enqueued


class JobService(LoopService):
    """Runs the jobs that are due."""

    log_name = "drainer"

    def __init__(self, engine: Engine, kafka: KafkaBroker, priority: RequestPriority) -> None:
        super().__init__()
        self._engine = engine
        self._kafka = kafka
        pause, lower = priority.yield_to_requests, OpenTransactions(kafka, engine.parser).lower
        self.runner = JobRunner(engine, kafka, self._spawn, pause, _report, lower)
        self._guard = RewindGuard()
        self._stored: Fence | None = None  # Redis's offsets at the last step, if it succeeded
        self._required: Offsets = {}  # the end offsets at the last rewind
        self._refresh_interval = Interval()

    async def step(self) -> None:
        """Run one round of jobs, or wait for some."""
        before, self._stored = self._stored, None
        stored = await Fence.read(self._engine.store)
        if not before or stored.is_behind(before):
            self._required = await self._end_offsets()
        paused = set(range(SHARDS)).difference(stored.shards_that_include(self._required))
        if paused and self._refresh_interval.is_due():
            ends = await self._end_offsets()  # a deleted topic would be waited for for ever
            self._required = {name: end for name, end in self._required.items() if name in ends}
        with suppress(Fenced):
            is_active = await self.runner.round(paused, self._guard)
            await self.runner.wait(is_active, _IDLE)
            self._stored = stored

    async def _end_offsets(self) -> Offsets:
        """Return the ends before open transactions, which could hold up notices for minutes."""
        cluster = self._kafka.cluster
        return await cluster.offsets(await cluster.topics(self._kafka.applied), END, committed=True)

    def _spawn(self, job: Awaitable[None]) -> None:
        """Run jobs beside the rounds. If they fail, they are claimed again later."""
        self.add_future(self._outlast_outage(job))

    async def _outlast_outage(self, job: Awaitable[None]) -> None:
        try:
            with suppress(Fenced):
                await job
        except Unavailable as outage:
            log.warning("waiting", service="purge", cause=str(outage))


def _report(failure: Failure, error: Exception | None) -> None:
    metrics.JOBS_SET_ASIDE.inc()
    log.error("job set aside", exc_info=error, **failure.describe())
