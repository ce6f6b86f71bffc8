"""Reads committed messages in batches. `group_consumer` adds membership of a group."""

from collections.abc import Sequence
from typing import Any, Protocol

from aiokafka import TopicPartition, errors

from ..settings import Settings
from . import connection
from .aiokafka_compat import clients

Partition = tuple[str, int]  # a topic's full name, and a partition's number
Positions = dict[Partition, int]  # the next offset to read

POLL_MS = 100


class Record(Protocol):
    """A Kafka message as it was read."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


Batch = dict[Partition, list[Record]]
Located = tuple[Partition, Record]  # a record, and the partition that it came from


def size_of(batch: Batch) -> int:
    """Return the number of records in a batch."""
    return sum(map(len, batch.values()))


def flatten(batch: Batch) -> list[Located]:
    """Return each record of a batch with its partition."""
    return [(partition, record) for partition, records in batch.items() for record in records]


class PositionLost(Exception):
    """Kafka does not have the offset that the consumer should read next."""


class Consumer:
    """Reads the partitions that it is given. `reset` is Kafka's `auto.offset.reset`."""

    def __init__(self, settings: Settings, reset: str = "none") -> None:
        self._settings = settings
        self._reset = reset
        self._kafka: Any = None
        self._paused_topics: set[str] = set()

    async def start_at(self, positions: Positions) -> None:
        """Connect, and read these partitions from these offsets."""
        self._create()
        async with connection.translate_errors():
            await self._kafka.start()
        self.assign(positions)

    def assign(self, positions: Positions) -> None:
        """Read these partitions, and no others, from these offsets."""
        self._kafka.assign([TopicPartition(*partition) for partition in positions])
        self.seek(positions)

    @property
    def assigned(self) -> set[Partition]:
        """The partitions that it reads."""
        return set(self._kafka.assignment())

    def seek(self, positions: Positions) -> None:
        """Move to these offsets, ignoring partitions that are not assigned."""
        for partition in self.assigned & positions.keys():
            self._kafka.seek(TopicPartition(*partition), positions[partition])

    def pause(self, partition: Partition) -> None:
        """Stop fetching a partition."""
        self._kafka.pause(TopicPartition(*partition))

    def set_paused(self, topic: str, is_paused: bool) -> None:
        """Stop fetching the assigned partitions of a topic, or fetch them again."""
        if is_paused or topic in self._paused_topics:
            partitions = [TopicPartition(*p) for p in self.assigned if p[0] == topic]
            (self._kafka.pause if is_paused else self._kafka.resume)(*partitions)
            (self._paused_topics.add if is_paused else self._paused_topics.discard)(topic)

    async def poll(self, limit: int, timeout_ms: int = POLL_MS) -> Batch:
        """Return up to `limit` records. It returns none in time, or sooner after a marker."""
        async with connection.translate_errors(3 * connection.TIMEOUT):
            try:
                batch: Batch = await self._kafka.getmany(timeout_ms=timeout_ms, max_records=limit)
            except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError):
                raise PositionLost from None
        return batch

    def positions(self) -> Positions:
        """Return the next offsets to read, which are past aborted messages and markers too."""
        return self._kafka.known_positions()  # type: ignore[no-any-return]

    async def close(self) -> None:
        """Disconnect."""
        if self._kafka is not None:
            await connection.close_promptly(self._kafka.stop())

    def _create(self, **group_options: Any) -> None:
        self._kafka = clients.Consumer(
            **connection.options(self._settings),
            **group_options,
            auto_offset_reset=self._reset,
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=POLL_MS,
        )
