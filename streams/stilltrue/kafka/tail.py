"""Reads a topic in no group, and follows it as it grows or is recreated."""

import asyncio
import secrets
from contextlib import suppress
from typing import Any

from stilltrue_resolver import Unavailable

from ..settings import Settings
from . import connection
from .aiokafka_compat.metadata import Topic
from .cluster import END, Cluster
from .consumer import Consumer, Located, Positions, flatten
from .interval import Interval


class Tail:
    """Reads a whole topic, or with `one_partition` a random one. It commits no offsets."""

    def __init__(
        self, settings: Settings, cluster: Cluster, name: str, *, one_partition: bool = False
    ) -> None:
        self.partitions: list[int] = []  # the numbers of those that it reads
        self._one_partition = one_partition
        self._cluster = cluster
        self._name = name
        self._consumer = Consumer(settings, reset="earliest")
        self._topic = Topic("", {})
        self._ends: Positions = {}  # as they were at the start
        self._refresh_interval = Interval()
        self._lookup: asyncio.Task[Any] | None = None

    async def start(self, when: int = END) -> None:
        """Start reading from `START`, from `END`, or from a time in milliseconds."""
        try:
            topics = await self._cluster.topics([self._name])
            self._topic = topics[self._name]
            self._choose_partitions(self._topic)
            starts = self._ends = await self._cluster.positions(topics, END, committed=True)
            if when != END:
                starts = await self._cluster.positions(topics, when, committed=True)
            await self._consumer.start_at(
                {
                    p: self._ends[p] if at < 0 else at
                    for p, at in starts.items()
                    if p[1] in self.partitions
                }
            )
        except BaseException:
            await self.close()
            raise

    @property
    def caught_up(self) -> bool:
        """Whether all that the topic held at the start has been read."""
        positions = self._consumer.positions()
        return all(positions.get(partition, 0) >= end for partition, end in self._ends.items())

    @property
    def topic_id(self) -> str:
        """Kafka's id for the topic, which changes if the topic is recreated."""
        return self._topic.id

    def positions(self) -> dict[int, int]:
        """Return the next offset to read, by partition number."""
        return {number: offset for (_, number), offset in self._consumer.positions().items()}

    def seek(self, positions: dict[int, int]) -> None:
        """Move to these offsets, by partition number."""
        self._consumer.seek({(self._name, number): offset for number, offset in positions.items()})

    async def skip_to_end(self) -> None:
        """Move past all that the topic holds now."""
        if self._lookup is not None:  # what it finds may be long out of date
            self._lookup.cancel()
            self._lookup = None
        topics = await self._cluster.topics([self._name])
        self._follow(topics[self._name])
        self._consumer.seek(await self._cluster.positions(topics, END, committed=True))

    async def poll(self) -> list[Located]:
        """Return the next records, or none after a short wait."""
        # The topic is looked up in the background, since that waits for a broker that has died.
        if self._lookup is None and self._refresh_interval.is_due():
            self._lookup = asyncio.create_task(self._cluster.topics([self._name]))
            self._lookup.add_done_callback(connection.ignore_failure)
        elif self._lookup is not None and self._lookup.done():
            lookup, self._lookup = self._lookup, None
            with suppress(Unavailable):
                self._follow(lookup.result()[self._name])
        return flatten(await self._consumer.poll(5_000))

    async def close(self) -> None:
        """Disconnect."""
        if self._lookup is not None:
            self._lookup.cancel()
        await self._consumer.close()

    def _follow(self, new: Topic) -> None:
        """Read added partitions, and all those of a recreated topic, from their start."""
        old = self._topic
        if (new.id, new.leaders.keys()) != (old.id, old.leaders.keys()):
            kept = self._consumer.positions() if new.id == old.id else {}
            self._choose_partitions(new)
            self._consumer.assign({(self._name, number): 0 for number in self.partitions} | kept)
        self._topic = new

    def _choose_partitions(self, topic: Topic) -> None:
        if not self._one_partition:
            self.partitions = list(topic.leaders)
        elif not topic.leaders.keys() & self.partitions:
            self.partitions = [secrets.choice(list(topic.leaders))]  # programs may seed `random`
