"""Joins a consumer group, polls, and leaves it again after an outage."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from aiokafka import ConsumerRebalanceListener, TopicPartition

from stilltrue_resolver import Unavailable, Unusable

from ..settings import Settings
from . import connection
from .consumer import POLL_MS, Batch, Consumer, Partition, Positions
from .interval import Interval

SESSION_MS = 8_000  # how long a dead member's partitions wait for a new owner


class Checkpoint(NamedTuple):
    """An offset and a number of the caller's own. One commit stores both, so they always match."""

    offset: int
    state: int = 0


@ConsumerRebalanceListener.register
class GroupConsumer(Consumer):
    """A member of a consumer group. It can join again after it has been closed."""

    def __init__(
        self, settings: Settings, group: str, topics: Sequence[str], reset: str = "none"
    ) -> None:
        super().__init__(settings, reset)
        self.joined = False
        self.generation = 0  # rises whenever partitions are assigned
        self._group = group
        self._topics = topics
        self._coordinator_seen_at = 0.0

    async def join(self) -> None:
        """Connect and join the group. The topics must exist."""
        self._create(
            group_id=self._group,
            heartbeat_interval_ms=300,  # how long a rebalance stalls
            session_timeout_ms=SESSION_MS,
            rebalance_timeout_ms=SESSION_MS,
        )
        self._kafka.subscribe(self._topics, listener=self)
        try:
            async with connection.translate_errors(3 * connection.TIMEOUT):
                await self._kafka.start()
        except Unavailable:
            await self.close()
            raise
        self.joined, self._coordinator_seen_at = True, monotonic()

    async def on_partitions_revoked(self, revoked: Any) -> None:
        """Do nothing. aiokafka calls this before a rebalance."""

    def on_partitions_assigned(self, assigned: Any) -> None:
        """Count the rebalance. aiokafka calls this after it."""
        self.generation += 1

    async def poll_or_leave(self, limit: int, timeout_ms: int = POLL_MS) -> Batch:
        """Poll. On an outage, leave the group and raise, so that the caller joins afresh.

        An error that reaches a poll may have ended aiokafka's link to the group's coordinator.
        Without that link it goes on fetching, but hears of no rebalance.
        """
        try:
            if self._kafka.has_coordinator():
                self._coordinator_seen_at = monotonic()
            elif monotonic() - self._coordinator_seen_at > 2 * SESSION_MS / 1_000:
                raise Unavailable("Kafka: a consumer has lost touch with its group.")
            return await self.poll(limit, timeout_ms)
        except Unavailable:
            await self.close()
            raise

    async def try_commit(self, positions: Positions, metadata: str) -> None:
        """Commit the offsets of assigned partitions. A failure only makes messages come again."""
        partitions = self.assigned & positions.keys() if self.joined else ()
        if offsets := {TopicPartition(*p): (positions[p], metadata) for p in partitions}:
            with suppress(Unavailable, Unusable):
                async with connection.translate_errors(2):
                    await self._kafka.commit(offsets)

    async def commit_checkpoint(self, partition: Partition, checkpoint: Checkpoint) -> None:
        """Commit a checkpoint, or raise."""
        offset, state = checkpoint
        async with connection.translate_errors():
            await self._kafka.commit({TopicPartition(*partition): (offset, str(state))})

    async def checkpoints(self) -> dict[Partition, Checkpoint]:
        """Return the assigned partitions' checkpoints. One that a tool reset has the state 0."""
        async with connection.translate_errors():
            commits = await self._kafka.committed_with_metadata(list(self.assigned))
        return {
            partition: Checkpoint(offset, int(state) if (state or "").isdecimal() else 0)
            for partition, (offset, state) in commits.items()
            if offset >= 0
        }

    async def close(self) -> None:
        """Leave the group and disconnect."""
        self.joined = False
        await super().close()


class Subscription(GroupConsumer):
    """A group's messages, which may be acknowledged in any order. The others come again."""

    def __init__(self, settings: Settings, group: str, topic: str, metadata: str = "") -> None:
        super().__init__(settings, group, [topic], reset="earliest")
        self._metadata = metadata  # goes with each commit
        self._unacknowledged: dict[Partition, set[int]] = defaultdict(set)
        self._commit_interval = Interval()

    async def poll(self, limit: int, timeout_ms: int = POLL_MS) -> Batch:
        """Return up to `limit` records. Once a second, first commit what was acknowledged."""
        if self.positions() and self._commit_interval.is_due():
            await self._commit()
        batch = await super().poll(limit, timeout_ms)
        for partition, records in batch.items():
            self._unacknowledged[partition].update(record.offset for record in records)
        return batch

    async def on_partitions_revoked(self, revoked: Any) -> None:
        """Commit, so that the next owner repeats as little as it can."""
        await self._commit()

    def acknowledge(self, partition: Partition, offset: int) -> None:
        """Allow the committed offset to move past a message."""
        self._unacknowledged[partition].discard(offset)

    async def close(self) -> None:
        """Commit what was acknowledged, and leave the group."""
        await self._commit()
        await super().close()

    async def _commit(self) -> None:
        positions = self.positions().items() if self.joined else ()
        offsets = {p: min((offset, *self._unacknowledged[p])) for p, offset in positions}
        await self.try_commit(offsets, self._metadata)
