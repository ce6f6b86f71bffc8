"""Reads what an open transaction holds back from consumers: its messages, and all after them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from stilltrue_resolver import Offsets

from .aiokafka_compat import record_parser
from .cluster import END, Cluster
from .consumer import Partition, Record


class HeldBatch(NamedTuple):
    """Records that one producer sent together, and that no consumer is given yet."""

    partition: Partition
    name: str  # the partition's, among the offsets in Redis
    is_transactional: bool  # if so, they may never count
    records: Iterable[Record]  # unpacked only when they are asked for


class Lookahead:
    """Reads each held batch of some topics once. It has seen all between `stable` and `read`."""

    def __init__(self, cluster: Cluster, topics: Sequence[str]) -> None:
        self.stable: Offsets = {}  # where each partition's first open transaction begins
        self.read: Offsets = {}
        self._cluster = cluster
        self._topics = topics

    async def batches(self, ends: Offsets) -> AsyncIterator[HeldBatch]:
        """Yield the batches before these offsets that are held back, and that are new to it."""
        topics = await self._cluster.topics(self._topics)
        self.stable = await self._cluster.offsets(topics, END, committed=True)
        self.read = {name: max(at, self.read.get(name, 0)) for name, at in self.stable.items()}
        for topic, described in topics.items():
            for number, leader in described.leaders.items():
                partition, name = (topic, number), described.partition(number)
                while (start := self.read[name]) < ends.get(name, 0):
                    fetched = await self._cluster.fetch(leader, partition, start)
                    for batch in record_parser.batches(fetched):
                        self.read[name] = batch.next_offset
                        if not batch.is_control_batch:
                            yield HeldBatch(partition, name, batch.is_transactional, batch)
                    if self.read[name] == start:  # a new leader may not show them all yet
                        break
