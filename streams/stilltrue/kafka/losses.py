"""Compares the offsets in Redis with what Kafka holds."""

from collections.abc import Sequence

from msgspec import Struct

from stilltrue_resolver.engine import Fence
from stilltrue_resolver.store.base import Store

from .cluster import END, START, Cluster
from .metadata import Topic


class Standing(Struct, frozen=True):
    topic: str
    partition: int
    name: str  # among the stored offsets
    lowest: int  # of the shards' offsets
    highest: int
    start: int
    end: int

    @property
    def lost(self) -> bool:
        """Kafka has dropped what Redis lacks, or has itself lost what Redis has."""
        return self.lowest < self.start or self.highest > self.end

    def __str__(self) -> str:
        applied = self.lowest if self.lowest < self.start else self.highest
        return (
            f"Redis has applied {self.topic} partition {self.partition} up to offset {applied}, "
            f"but Kafka holds offsets {self.start} to {self.end}."
        )


class Comparison(Struct, frozen=True):
    topics: dict[str, Topic]
    fence: Fence
    standings: list[Standing]


async def compare(cluster: Cluster, store: Store, names: Sequence[str]) -> Comparison:
    """All three only grow, so in this order none can seem to be out of line."""
    topics = await cluster.topics(names)
    starts = await cluster.offsets(topics, START)
    fence = await Fence.read(store)
    ends = await cluster.offsets(topics, END)
    standings = [
        Standing(topic, number, n, fence.lowest(n), fence.highest(n), starts[n], ends[n])
        for topic in names
        for number in sorted(topics[topic].leaders)
        for n in [topics[topic].partition(number)]
    ]
    return Comparison(topics, fence, standings)


def losses(found: Comparison, inputs: Sequence[str]) -> list[Standing]:
    """Notices that Kafka has dropped are no loss to the table."""
    return [s for s in found.standings if s.lost and (s.topic in inputs or s.highest > s.end)]


def explain(lost: Sequence[Standing]) -> str:
    others = f" So it is with {len(lost) - 1} more." if len(lost) > 1 else ""
    return (
        f"Data was lost: {lost[0]}{others} Restore a backup of Redis that fits, "
        "or run `stilltrue accept-loss` to go on without the missing messages."
    )
