"""aiokafka's clients, with fixes for uvloop and for metadata, and access to their private state.

They are subclasses, so the application's own aiokafka clients are not affected.
"""

import asyncio
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import CloseReason

from stilltrue_resolver import Unusable

from ..connection import ignore_failure
from . import agreement
from .fetcher import Fetcher
from .metadata import Description, Topic, metadata_request


class Client(AIOKafkaClient):  # type: ignore[misc]
    """Checks the metadata that it is given, and survives a connection that was just reset.

    On a write to such a connection uvloop raises RuntimeError, but aiokafka expects OSError. The
    background task that wrote would die unnoticed, and with it the heartbeats or metadata updates.
    """

    async def bootstrap(self) -> None:
        """Connect to the first broker."""
        try:
            await super().bootstrap()
        except errors.KafkaError:  # which is a RuntimeError too
            raise
        except RuntimeError as error:
            raise errors.KafkaConnectionError(str(error)) from error
        if not self.cluster.brokers():  # as a broker answers after it has refused a token
            await self.close()
            raise errors.KafkaConnectionError("The first broker named no brokers.")

    async def describe(
        self, names: tuple[str, ...], expected: dict[str, Topic] | None = None
    ) -> agreement.Outcome:
        """Describe these topics, and say which brokers did not confirm that."""
        # aiokafka keeps its first connection, under this name, while Kafka lists no broker.
        brokers = list(self.cluster._brokers) or ["bootstrap"]
        return await agreement.seek(partial(self.ask, names), brokers, len(names), expected)

    async def track(self, names: set[str]) -> bool:
        """Keep these topics' metadata too, and refresh it. Return whether that succeeded."""
        self.set_topics(self._topics | names)
        return await self.force_metadata_update()  # type: ignore[no-any-return]

    async def ask(self, names: tuple[str, ...], node: int) -> Description | None:
        """Return what one broker says of these topics, or None if it cannot be reached."""
        try:
            description: Description = await self.send(node, metadata_request(names))
        except errors.KafkaError:
            return None
        self.cluster._brokers |= description.brokers  # so that its witnesses can be reached
        return description if description.brokers else None

    async def _metadata_update(self, cluster_metadata: Any, topics: set[str] | None) -> Any:
        """Refresh the metadata of the tracked topics, unless the brokers disagree on it.

        A deposed leader would make a consumer's position seem out of range, and leave a producer's
        messages unacknowledged. With no tracked topic, aiokafka would fetch the whole cluster's.
        """
        if topics is None:
            return await super()._metadata_update(cluster_metadata, topics)
        try:
            description, _, dissenting = await self.describe(tuple(sorted(topics)))
        except (errors.KafkaError, Unusable):  # `Cluster` meets the same, and reports it
            return False
        if not dissenting:
            cluster_metadata.update_metadata(description.response)
        return not dissenting

    async def _get_conn(self, *args: Any, **options: Any) -> Any:
        """Return the connection for the next request, or None if there is none to be had."""
        try:
            connection = await super()._get_conn(*args, **options)
        except RuntimeError:  # reset during the handshake
            return None
        if connection and connection._writer and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        return connection


class _UsesClient:
    """Makes the low-level client a `Client`. aiokafka has no option for its class."""

    def __init__(self: Any, **options: Any) -> None:
        super().__init__(**options)
        self._client.__class__ = Client


class AdminClient(_UsesClient, AIOKafkaAdminClient):  # type: ignore[misc]
    """An admin client that connects through `Client`."""

    async def track(self, topic: str) -> None:
        """Use only the brokers that this topic's replicas list as live, and so no deposed one."""
        if not await self._client.set_topics([topic]):
            raise errors.StaleMetadata("The brokers do not yet agree on which of them are live.")


class Consumer(_UsesClient, AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that connects through `Client`, reads through `Fetcher`, and shows more state."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_fetcher" and value:  # before it has sent a request
            Fetcher.convert(value)
        super().__setattr__(name, value)

    async def start(self) -> None:
        """Connect. A commit goes on once its caller has timed out, and then fails quietly."""
        await super().start()
        if commit := getattr(self._coordinator, "_do_commit_offsets", None):

            def commit_quietly(*args: Any) -> asyncio.Task[None]:
                task: asyncio.Task[None] = asyncio.create_task(commit(*args))
                task.add_done_callback(ignore_failure)
                return task

            self._coordinator._do_commit_offsets = commit_quietly

    def has_coordinator(self) -> bool:
        """Return whether it knows which broker coordinates its group."""
        return self._coordinator.coordinator_id is not None

    def known_positions(self) -> dict[TopicPartition, int]:
        """Return the position of each partition that has one. `position()` would wait for it."""
        subscription = self._subscription.subscription
        assignment = subscription and subscription.assignment
        states = assignment._tp_state if assignment else {}
        return {p: state.position for p, state in states.items() if state.has_valid_position}

    async def committed_with_metadata(self, partitions: list[TopicPartition]) -> Any:
        """Return each partition's committed offset with its metadata, which `committed()` drops."""
        return await self._coordinator.fetch_committed_offsets(partitions)
