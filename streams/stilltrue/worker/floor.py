"""The least that the table must hold before even an `eventual` request is answered from it.

That is what it is known to have held a moment ago, so a sound table never makes a request wait.
One that has been emptied or set back does, until it has caught up again.
"""

from stilltrue_resolver.engine import Fence
from stilltrue_resolver.store.base import Offsets

from ..kafka import groups
from ..kafka.cluster import END, START
from ..kafka.log import KafkaLog


class Floor:
    def __init__(self) -> None:
        self.offsets: Offsets = {}

    async def start(self, kafka: KafkaLog) -> None:
        """A new worker goes by what Kafka has dropped, and by what earlier workers told it."""
        topics = await kafka.cluster.topics(kafka.inputs)
        reported = await groups.committed(kafka.settings, groups.STATE)
        floor = await kafka.cluster.offsets(topics, START)
        ends = await kafka.cluster.offsets(topics, END, committed=True)
        for (topic, number), offset in reported.items():
            if topic in topics and (name := topics[topic].partition(number)) in ends:
                floor[name] = max(floor[name], min(offset, ends[name]))
        self.offsets = floor

    def rise(self, stored: Fence, partitions: list[str]) -> None:
        self.offsets = {p: max(self.offsets.get(p, 0), stored.lowest(p)) for p in partitions}
