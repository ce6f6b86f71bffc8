"""Applies the topics that change state. The offsets in Redis say where to read."""

import asyncio
from time import monotonic

from stilltrue_resolver.engine import Engine, Fence
from stilltrue_resolver.engine.clock import from_ms
from stilltrue_resolver.rules.errors import Refused
from stilltrue_resolver.rules.intake import Write
from stilltrue_resolver.store.base import Fenced, Offsets, Unavailable, Unusable

from ..kafka import topics
from ..kafka.cluster import END, START
from ..kafka.consumer import Consumer, Partition, PositionLost, Record
from ..kafka.log import KafkaLog
from ..kafka.metadata import Topic
from .refusals import Refusal, set_aside
from .service import Loop
from .stalls import Progress

_BATCH = 5_000


class Applier(Loop):
    def __init__(self, ended: "asyncio.Future[None]", engine: Engine, kafka: KafkaLog) -> None:
        super().__init__(ended)
        self.applied = asyncio.Event()
        self._engine = engine
        self._kafka = kafka
        self._consumer: Consumer | None = None
        self._fence: Fence | None = None  # None: the consumer's positions are not to be trusted
        self._assignment = 0
        self._topics: dict[str, Topic] = {}
        self._positions: dict[Partition, int] = {}  # as stored
        self._progress = Progress()
        self._next_upkeep = 0.0

    async def turn(self) -> None:
        consumer = self._consumer or await self._join()
        fence, self._fence = self._fence, None
        try:
            if fence is None or self._assignment != consumer.assignments:
                fence = await self._resume(consumer)
            batch = await consumer.poll(_BATCH)
            if self._assignment == consumer.assignments:
                await self._apply(batch, consumer.positions(), fence)
                if monotonic() < self._next_upkeep or await self._upkeep(consumer, fence):
                    self._fence = fence
        except (Fenced, PositionLost):
            await asyncio.sleep(0.02)

    async def release(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            await consumer.commit(self._positions)
            await consumer.close()

    async def _join(self) -> Consumer:
        settings = self._kafka.settings
        await topics.create_missing(settings, self._kafka.cluster)
        self._consumer = Consumer(settings, settings.topic("state"))
        try:
            await self._consumer.join(self._kafka.inputs)
        except Unavailable:
            await self.release()
            raise
        return self._consumer

    async def _resume(self, consumer: Consumer) -> Fence:
        """Seek to what Redis has, after a rebalance, an outage or a refused commit."""
        self._assignment, assigned = consumer.assignments, consumer.assigned
        cluster = self._kafka.cluster
        await self._engine.open()  # Redis may have come back empty
        await topics.create_missing(self._kafka.settings, cluster)
        self._topics = await cluster.topics(self._kafka.inputs)
        starts = await cluster.offsets(self._topics, START)
        fence = await Fence.read(self._engine.store)
        ends = await cluster.offsets(self._topics, END)
        names = {p: name for p in assigned if (name := self._name(p)) in starts}
        for (topic, number), name in names.items():
            if not starts[name] <= fence.lowest(name) <= fence.highest(name) <= ends[name]:
                raise Unusable(_loss(topic, number, fence.lowest(name), starts[name], ends[name]))
        self._positions = {partition: fence.lowest(name) for partition, name in names.items()}
        consumer.seek(self._positions)
        return fence

    async def _apply(
        self, batch: dict[Partition, list[Record]], positions: dict[Partition, int], fence: Fence
    ) -> None:
        moved = {p: positions[p] for p, at in self._positions.items() if positions.get(p, at) != at}
        if not moved:
            return
        writes: list[Write] = []
        refused: list[Refusal] = []
        for partition in moved.keys() & batch.keys():
            read = self._engine.intake.readers[partition[0].rpartition(".")[2]]
            for record in batch[partition]:
                try:
                    writes.append(read(record.value, from_ms(record.timestamp), record.offset))
                except Refused as refusal:
                    refused.append(Refusal(partition, record, refusal))
        if refused:  # first, since they are gone once the offsets move
            await set_aside(self._kafka, self._engine.intake, refused)
        await self._engine.apply(writes, fence, self._named(moved))
        self._positions |= moved
        self.applied.set()

    async def _upkeep(self, consumer: Consumer, fence: Fence) -> bool:
        """Whether Redis and the topics are still as this worker knows them, even while idle."""
        self._next_upkeep = monotonic() + 1
        await consumer.commit(self._positions)  # for lag tools; nothing here reads it
        cluster, positions = self._kafka.cluster, self._named(self._positions)
        await topics.create_missing(self._kafka.settings, cluster)
        if await cluster.topics(self._kafka.inputs) != self._topics:
            return False
        self._progress.note(positions, await cluster.offsets(self._topics, END, committed=True))
        return fence.agrees_with(await Fence.read(self._engine.store), positions)

    def _name(self, partition: Partition) -> str:
        return self._topics[partition[0]].partition(partition[1])

    def _named(self, positions: dict[Partition, int]) -> Offsets:
        return {self._name(partition): at for partition, at in positions.items()}


def _loss(topic: str, number: int, stored: int, start: int, end: int) -> str:
    return (
        f"Data was lost: Redis has applied {topic} partition {number} up to offset {stored}, "
        f"but Kafka holds offsets {start} to {end}. Restore a backup of Redis that fits, "
        "or run `stilltrue accept-loss` to go on without the missing messages."
    )
