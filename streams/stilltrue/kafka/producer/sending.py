"""Sends messages in batches, which callers who send at the same time share.

It uses aiokafka's requests but not its producer, which hands a batch through five tasks. In a busy
worker each of those waits its turn, and a result is late by as much.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from zlib import crc32

from aiokafka import TopicPartition, errors
from aiokafka.protocol.produce import ProduceRequest

from stilltrue_resolver import Unavailable, Unusable

from ...settings import Settings
from .. import connection, topics
from ..aiokafka_compat.clients import Client
from .batches import packed
from .message import Message
from .oversize import shortened

_ALL_IN_SYNC = -1  # in place of a number of acknowledgements
_RETRY_SECONDS = 0.1
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

Outcomes = dict[TopicPartition, type[errors.KafkaError]]  # `NoError` for a batch that is stored


class Producer:
    """Sends at least once. Repeats are harmless here, so it needs no idempotence."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Client | None = None
        self._sending = asyncio.Lock()
        self._next: tuple[list[Message], asyncio.Task[set[str]]] | None = None  # open to join

    async def send(self, messages: Iterable[Message]) -> None:
        """Send, and return once every in-sync replica has the messages. The topics must exist.

        A dead letter, result or notice that does not fit its topic is shortened. Any other such
        message raises `Unusable`.
        """
        messages = list(messages)
        if self._next is None:
            waiting: list[Message] = []
            self._next = waiting, asyncio.create_task(self._send_when_free(waiting))
            self._next[1].add_done_callback(connection.ignore_failure)
        waiting, sent = self._next
        waiting += messages
        if too_small := await asyncio.shield(sent):  # perhaps only for another caller's messages
            for topic in too_small & {message.topic for message in messages}:
                raise Unusable(
                    f"Kafka refused a message as too large for {topic}. "
                    f"Set its max.message.bytes to {topics.MESSAGE_BYTES}."
                )

    async def close(self) -> None:
        """Disconnect, once the send under way has ended. The next send connects again."""

        async def close_when_free() -> None:
            async with self._sending:
                await self._disconnect()

        await connection.close_promptly(close_when_free())

    async def _send_when_free(self, messages: list[Message]) -> set[str]:
        async with self._sending:
            self._next = None
            timeout = connection.TIMEOUT + len(messages) // 10_000
            try:
                async with connection.translate_errors(timeout):
                    return await self._send(self._client or await self._connect(), messages)
            except Exception:
                await self._disconnect()  # or what the caller sends again would queue behind this
                raise

    async def _connect(self) -> Client:
        client = self._client = Client(**connection.options(self._settings))
        await client.bootstrap()
        return client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await connection.close_promptly(client.close())

    async def _send(self, client: Client, messages: list[Message]) -> set[str]:
        """Send the messages. Return the topics that are too small for one, however shortened."""
        too_small: set[str] = set()
        refused_bytes: dict[str, int] = {}  # the smallest batch that each topic has refused
        while unsent := await _send_batches(client, messages, refused_bytes):
            messages = []
            for message in unsent:
                if fitting := self._fitting(message, refused_bytes):
                    messages.append(fitting)
                else:
                    too_small.add(message.topic)
        return too_small

    def _fitting(self, message: Message | None, refused_bytes: dict[str, int]) -> Message | None:
        """Shorten a message until it is smaller than all that its topic has refused."""
        while message and message.topic in refused_bytes:
            (alone,) = packed([message])
            if len(alone.data) < refused_bytes[message.topic]:
                break
            message = shortened(self._settings, message)
        return message


async def _send_batches(
    client: Client, messages: list[Message], refused_bytes: dict[str, int]
) -> list[Message]:
    """Send each partition's messages in order, up to a batch that is too large. Return the rest."""
    queues = {
        TopicPartition(topic, number): packed(own, refused_bytes.get(topic))
        for (topic, number), own in (await _by_partition(client, messages)).items()
    }
    unsent: list[Message] = []
    while queues:  # one batch of each partition at a time, so that they share a request
        outcomes = await _produce(client, {p: queue[0].data for p, queue in queues.items()})
        for partition, error in outcomes.items():
            queue, topic = queues[partition], partition.topic
            if error is errors.NoError:
                del queue[0]
            elif error in _TOO_LARGE:
                size = len(queue[0].data)
                refused_bytes[topic] = min(size, refused_bytes.get(topic, size))
                unsent += [message for batch in queue for message in batch.messages]
                queue.clear()
            elif not error.retriable:
                raise error(topic)
        if failed := {partition.topic for partition, error in outcomes.items() if error.retriable}:
            await asyncio.sleep(_RETRY_SECONDS)
            await _look_up(client, failed)
        queues = {partition: queue for partition, queue in queues.items() if queue}
    return unsent


async def _produce(client: Client, batches: dict[TopicPartition, bytes]) -> Outcomes:
    """Send each batch to its partition's leader, once."""
    outcomes: Outcomes = dict.fromkeys(batches, errors.LeaderNotAvailableError)
    by_leader: dict[int, dict[str, list[tuple[int, bytes]]]] = defaultdict(dict)
    for partition, batch in batches.items():
        by_topic = by_leader[client.cluster.leader_for_partition(partition)]
        by_topic.setdefault(partition.topic, []).append((partition.partition, batch))

    async def send(leader: int) -> None:
        timeout_ms = connection.TIMEOUT * 1_000
        request = ProduceRequest(None, _ALL_IN_SYNC, timeout_ms, [*by_leader[leader].items()])
        try:
            reply = await client.send(leader, request)
        except errors.KafkaError as error:
            if not error.retriable:
                raise
        else:
            for topic, partitions in reply.topics:
                for number, code, *_ in partitions:
                    outcomes[TopicPartition(topic, number)] = errors.for_code(code)

    sends = [send(leader) for leader in by_leader.keys() - {None, -1}]
    await (sends[0] if len(sends) == 1 else asyncio.gather(*sends))
    return outcomes


async def _by_partition(
    client: Client, messages: list[Message]
) -> dict[tuple[str, int], list[Message]]:
    """Sort messages by partition. Look a topic up again if one names a further partition."""
    partitions_of = client.cluster.partitions_for_topic
    chosen = {(message.topic, message.partition or 0) for message in messages}
    if unknown := {topic for topic, number in chosen if number not in (partitions_of(topic) or ())}:
        await _look_up(client, unknown)
    counts = {topic: len(partitions_of(topic) or [0]) for topic, _ in chosen}
    by_partition = defaultdict(list)
    for message in messages:
        number, count = message.partition, counts[message.topic]
        if number is None or number >= count:
            number = crc32(message.key or b"") % count  # as librdkafka does
        by_partition[message.topic, number].append(message)
    return by_partition


async def _look_up(client: Client, names: set[str]) -> None:
    """Refresh the metadata. Raise if a topic is missing, since waiting would hold up all sends."""
    while not await client.track(names):
        await asyncio.sleep(_RETRY_SECONDS)
    for name in names:
        if name in client.cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(name)
        if not client.cluster.partitions_for_topic(name):
            raise Unavailable(f"The topic {name} does not exist.")
