"""Applies the topics that change state to Redis, and reads the sent notices back.

Each commit to Redis stores the rows together with the offsets that they came from. Those offsets,
and not the consumer group's, say where to read, so a crash or a rewind of Redis loses nothing.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from stilltrue_resolver import Fenced, Offsets, Unusable, Write
from stilltrue_resolver.engine import Engine, Fence, RewindGuard

from ... import metrics
from ...kafka import connection, data_loss, groups, topics
from ...kafka.aiokafka_compat.metadata import Topic
from ...kafka.broker import KafkaBroker
from ...kafka.cluster import END
from ...kafka.consumer import Batch, Partition, PositionLost, Positions, Record, size_of
from ...kafka.dead_letters import as_first_sent
from ...kafka.group_consumer import GroupConsumer
from ...kafka.interval import Interval
from ..minimum_offsets import MinimumOffsets
from ..refusals import Refusal, send_dead_letters
from ..service import LoopService, log
from ..watchdog import PartitionProgress
from . import decode
from .in_flight import InFlight
from .isolation import NOT_THE_WRITES_FAULT, Isolation
from .sent_notices import SentNotices

_BATCH = 5_000


class _BatchFailed(Exception):
    """Applying a batch raised. It is read again, and the write that is to blame is isolated."""


class StateConsumer(LoopService):
    """Polls, parses and stores batches. After any failure it resumes from the offsets in Redis."""

    log_name = "applier"

    def __init__(
        self,
        engine: Engine,
        kafka: KafkaBroker,
        minimum: MinimumOffsets,
        is_fanning_out: Callable[[], bool],
    ) -> None:
        super().__init__()
        self._engine = engine
        self._kafka = kafka
        self._minimum = minimum
        group = kafka.settings.topic(groups.STATE)
        self._consumer = GroupConsumer(kafka.settings, group, kafka.applied)
        self._in_flight = InFlight()
        self._notices = SentNotices(engine, self._as_offsets, self._note_stored, is_fanning_out)
        self._kafka_check: asyncio.Task[bool] | None = None
        self._isolation = Isolation(engine, self._name, self._send_dead_letters)
        self._isolation_guard = RewindGuard()
        self._batch_events: list[asyncio.Event] = []
        self._fence: Fence | None = None  # None: the consumer's positions are not to be trusted
        self._generation = 0  # of the assignment that the positions belong to
        self._topics: dict[str, Topic] = {}
        self._stored: Positions = {}
        self._polled: Positions = {}  # stored, or being stored
        self._dead_letters: set[tuple[str, int]] = set()  # sent, but their offsets not yet stored
        self._progress = PartitionProgress()
        self._housekeeping_interval = Interval()

    def new_batch_event(self) -> asyncio.Event:
        """Return an event that is set after each batch. Each waiter needs its own, to clear it."""
        self._batch_events.append(asyncio.Event())
        return self._batch_events[-1]

    def has_yet_to_apply(self, offsets: Offsets) -> bool:
        """Return whether any of this worker's own partitions is short of these offsets."""
        return any(at < offsets.get(self._name(p), 0) for p, at in self._stored.items())

    async def step(self) -> None:
        """Store one batch. The fence is kept for the next step only if all went well."""
        fence, self._fence = self._fence, None
        if not self._consumer.joined:
            await topics.create_missing(self._kafka.settings, self._kafka.cluster)
            await self._consumer.join()
        try:
            if fence is None or self._generation != self._consumer.generation:
                fence = await self._resume()
            self._consumer.set_paused(self._kafka.notices, self._notices.can_wait())
            batch = await self._consumer.poll_or_leave(_BATCH)
            if self._generation == self._consumer.generation:
                await self._start_storing(batch, fence)
                # With a backlog, the next batch is decoded while Redis stores this one.
                await self._in_flight.finish(leaving=1 if size_of(batch) >= _BATCH else 0)
                if await self._housekeeping(fence):
                    await self._notices.start_storing(fence)  # last, as housekeeping waits for it
                    self._fence = fence
        except (Fenced, PositionLost, _BatchFailed):
            await asyncio.sleep(0.02)

    async def on_shutdown(self) -> None:
        """Drop the batches in flight, and leave the group."""
        await self._cancel()
        await self._commit_to_group()
        await self._consumer.close()

    async def _cancel(self) -> None:
        """Drop all that was polled and is not yet stored."""
        if self._kafka_check:
            self._kafka_check.cancel()
        self._kafka_check = None
        await self._in_flight.cancel()
        await self._notices.cancel()

    async def _resume(self) -> Fence:
        """Seek to the offsets in Redis, after a rebalance, an outage or a refused commit."""
        await self._cancel()
        self._generation, assigned = self._consumer.generation, self._consumer.assigned
        await self._engine.open()  # Redis may have come back empty
        await topics.create_missing(self._kafka.settings, self._kafka.cluster)
        comparison = await data_loss.compare(self._kafka, self._engine.store, self._minimum.offsets)
        if comparison.lost:
            raise Unusable(data_loss.explain(comparison.lost))
        states = {p: s for s in comparison.standings if (p := (s.topic, s.partition)) in assigned}
        self._topics = comparison.topics
        self._stored = {partition: state.lowest for partition, state in states.items()}
        self._polled = self._stored.copy()
        self._consumer.seek({p: max(state.lowest, state.start) for p, state in states.items()})
        return comparison.fence

    async def _start_storing(self, batch: Batch, fence: Fence) -> None:
        # A position can move with no record, past a transaction's marker or an aborted message.
        positions = self._consumer.positions()
        moved = {p: positions[p] for p, at in self._polled.items() if positions.get(p, at) != at}
        self._polled |= moved
        for partition in [p for p in moved if p[0] == self._kafka.notices]:
            self._notices.add(batch.get(partition, []), {partition: moved.pop(partition)})
        if moved:
            inputs = {p: as_first_sent(batch[p]) for p in moved.keys() & batch.keys()}
            if await self._isolation.is_needed(inputs):
                await self._in_flight.finish()
                await self._isolation.apply(inputs, partial(self._store_part, fence))
                inputs = {}
            with self._suspecting(moved):
                writes, refusals = decode.writes_in(inputs, self._engine.parser)
            await self._send_dead_letters(refusals)  # first: they are gone once the offsets move
            self._in_flight.start(partial(self._apply_or_suspect, writes, inputs, moved, fence))

    @contextmanager
    def _suspecting(self, moved: Positions) -> Iterator[None]:
        """If the block trips a bug, have the records before these positions applied in parts."""
        try:
            yield
        except NOT_THE_WRITES_FAULT:
            raise
        except Exception as error:
            log.warning("batch failed", error=type(error).__name__)
            self._isolation.suspect(moved)
            raise _BatchFailed from error

    async def _store_part(
        self, fence: Fence, partition: Partition, records: list[Record], end: int
    ) -> None:
        """Store some records of a suspect batch, and move their partition's offset to `end`."""
        self.active_at = monotonic()
        part = {partition: records}
        writes, refusals = decode.writes_in(part, self._engine.parser)
        await self._send_dead_letters(refusals)
        # The offsets are shared, but not the moves: after one has failed, a fence allows no other.
        own = Fence(fence.offsets)
        await self._apply(writes, part, {partition: end}, own, self._isolation_guard)

    async def _apply_or_suspect(
        self, writes: list[Write], batch: Batch, moved: Positions, fence: Fence, guard: RewindGuard
    ) -> None:
        with self._suspecting(moved):
            await self._apply(writes, batch, moved, fence, guard)

    async def _apply(
        self, writes: list[Write], batch: Batch, moved: Positions, fence: Fence, guard: RewindGuard
    ) -> None:
        erased = await self._engine.apply(writes, fence, self._as_offsets(moved), guard)
        self._stored |= moved
        self._dead_letters -= {(n, at) for n, at in self._dead_letters if at < fence.lowest(n)}
        for event in self._batch_events:
            event.set()
        metrics.ERASED_ON_ARRIVAL.inc(erased)
        for (topic, _), records in batch.items():
            metrics.APPLIED.labels(topic.rpartition(".")[2]).inc(len(records))

    def _note_stored(self, positions: Positions) -> None:
        self._stored |= positions

    async def _send_dead_letters(self, refusals: list[Refusal]) -> None:
        """Send each once, however often an outage makes its batch come again."""
        by_offset = {(self._name(r.partition), r.record.offset): r for r in refusals}
        if new := [refusal for at, refusal in by_offset.items() if at not in self._dead_letters]:
            await send_dead_letters(self._kafka, self._engine.parser, new)
            self._dead_letters |= by_offset.keys()

    async def _housekeeping(self, fence: Fence) -> bool:
        """Return whether Redis and the topics are still as they were, as far as is known.

        This is how an idle worker notices a rewind, or a topic that was recreated. Kafka is asked
        in the background, since its round trips would hold up every strong request.
        """
        if (check := self._kafka_check) and check.done():
            self._kafka_check = None
            if not check.result():
                return False
        if self._kafka_check or not self._housekeeping_interval.is_due():
            return True
        await self._in_flight.finish()
        await self._notices.finish()
        in_redis = await Fence.read(self._engine.store)
        agrees = fence.agrees_with(in_redis, self._as_offsets(self._stored))
        if not agrees or in_redis.is_behind(fence):
            return False
        self._kafka_check = asyncio.create_task(self._check_kafka(in_redis))
        self._kafka_check.add_done_callback(connection.ignore_failure)
        return True

    async def _check_kafka(self, in_redis: Fence) -> bool:
        """Return whether the topics are the same, and if so record the progress."""
        cluster = self._kafka.cluster
        await topics.create_missing(self._kafka.settings, cluster)
        if await cluster.topics(self._kafka.applied) != self._topics:
            return False
        ends = await cluster.positions(self._topics, END, committed=True)
        self._progress.check(self._stored, ends)
        inputs = [self._name(partition) for partition in ends if partition[0] in self._kafka.inputs]
        self._minimum.raise_to({name: in_redis.lowest(name) for name in inputs})
        await self._commit_to_group()
        return True

    async def _commit_to_group(self) -> None:
        """Show the lag to Kafka's own tools, and leave the minimum offsets for later workers."""
        metadata = groups.offsets_metadata(self._minimum.offsets)
        await self._consumer.try_commit(self._stored, metadata)

    def _as_offsets(self, positions: Positions) -> Offsets:
        return {self._name(partition): offset for partition, offset in positions.items()}

    def _name(self, partition: Partition) -> str:
        """Return the partition's name among the offsets in Redis."""
        return self._topics[partition[0]].partition(partition[1])
