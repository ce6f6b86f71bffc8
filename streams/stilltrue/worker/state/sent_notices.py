"""Tells Redis of the notices that were sent, in case a rewind has made it forget them."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from stilltrue_resolver import Offsets, notice_recovery
from stilltrue_resolver.engine import Engine, Fence, NoticeRecovery, RewindGuard

from ... import metrics
from ...kafka.consumer import Positions, Record
from ...kafka.interval import Interval
from .. import priority
from .in_flight import InFlight

_GATHER = 0.5  # seconds, since each batch commits to every shard
_BATCH = 5_000
_MAX_WAIT = 20  # seconds. After a restart, jobs wait until all notices have been read back


class SentNotices:
    """Gathers the notices that a worker reads back, and stores them beside the writes.

    `on_stored` hears of the positions up to which they have been stored.
    """

    def __init__(
        self,
        engine: Engine,
        as_offsets: Callable[[Positions], Offsets],
        on_stored: Callable[[Positions], None],
        is_fanning_out: Callable[[], bool],
    ) -> None:
        self._recovery = NoticeRecovery(engine, priority.let_requests_start)
        self._as_offsets = as_offsets
        self._on_stored = on_stored
        self._is_fanning_out = is_fanning_out
        self._quiet_at = monotonic()  # when no fan-out was last under way
        self._records: list[Record] = []
        self._positions: Positions = {}
        self._in_flight = InFlight()
        self._interval = Interval(_GATHER)

    def can_wait(self) -> bool:
        """Return whether to leave notices in Kafka for now, so that a fan-out ends sooner."""
        if not self._is_fanning_out():
            self._quiet_at = monotonic()
            return False
        return monotonic() < self._quiet_at + _MAX_WAIT

    def add(self, records: list[Record], positions: Positions) -> None:
        """Add notices, with the positions after them."""
        self._records += records
        self._positions |= positions

    async def start_storing(self, fence: Fence) -> None:
        """Start storing them, once they are many or have waited a while."""
        if self._positions and (len(self._records) >= _BATCH or self._interval.is_due()):
            await self.finish()
            own = Fence(fence.offsets)  # so that no batch of writes waits for this move
            self._in_flight.start(partial(self._store, self._records, self._positions, own))
            self._records, self._positions = [], {}

    async def finish(self) -> None:
        """Wait for those that are being stored."""
        await self._in_flight.finish()

    async def cancel(self) -> None:
        """Drop all that are not yet stored."""
        self._records, self._positions = [], {}
        await self._in_flight.cancel()

    async def _store(
        self, records: list[Record], positions: Positions, fence: Fence, guard: RewindGuard
    ) -> None:
        notices = filter(None, (notice_recovery.read(r.key, r.value) for r in records))
        await self._recovery.recover(notices, fence, self._as_offsets(positions), guard)
        self._on_stored(positions)
        metrics.NOTICES.inc(len(records))
