"""Sends messages in batches, which callers who send at the same time share."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple
from zlib import crc32

from aiokafka import errors

from stilltrue_resolver import Unavailable, Unusable

from ...settings import Settings
from .. import connection, topics
from ..aiokafka_compat import clients
from .message import Message
from .oversize import shortened

_CHECK_AFTER = 0.5  # seconds without an acknowledgement, before checking that the topics exist
_BATCH_BYTES = 900_000  # under the brokers' default limit; a larger message goes alone
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class _Batch(NamedTuple):
    builder: Any  # aiokafka's
    messages: list[Message]


class Producer:
    """Sends at least once. Repeats are harmless here, and aiokafka's idempotent mode can hang."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Any = None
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

    async def close(self, seconds: float = 2) -> None:
        """Disconnect. The next send connects again."""
        producer, self._producer = self._producer, None
        if producer is not None:
            await connection.close_promptly(producer.stop(), seconds)

    async def _send_when_free(self, messages: list[Message]) -> set[str]:
        async with self._sending:
            self._next = None
            timeout = connection.TIMEOUT + len(messages) // 10_000
            try:
                async with connection.translate_errors(timeout):
                    return await self._send_unless_deleted(messages)
            except Exception:
                await self.close(0)  # or what the caller sends again would queue behind this
                raise

    async def _send_unless_deleted(self, messages: list[Message]) -> set[str]:
        """Send, but fail if a topic was deleted: aiokafka would hold up all sends for it."""
        producer = self._producer or await self._start()
        sending = asyncio.create_task(self._send(producer, messages))
        try:
            while not (await asyncio.wait([sending], timeout=_CHECK_AFTER))[0]:
                await _require_topics(producer.client, {message.topic for message in messages})
            return await sending
        finally:
            sending.cancel()
            sending.add_done_callback(connection.ignore_failure)

    async def _start(self) -> Any:
        producer = self._producer = clients.Producer(
            **connection.options(self._settings),
            acks="all",
            max_batch_size=_BATCH_BYTES,
            max_request_size=topics.MESSAGE_BYTES,
        )
        await producer.start()
        return producer

    async def _send(self, producer: Any, messages: list[Message]) -> set[str]:
        """Send the messages. Return the topics that are too small for one, however shortened."""
        too_small: set[str] = set()
        refused_bytes: dict[str, int] = {}  # the smallest batch that each topic has refused
        while unsent := await _send_batches(producer, messages, refused_bytes):
            messages = []
            for message in unsent:
                if fitting := self._fitting(producer, message, refused_bytes):
                    messages.append(fitting)
                else:
                    too_small.add(message.topic)
        return too_small

    def _fitting(
        self, producer: Any, message: Message | None, refused_bytes: dict[str, int]
    ) -> Message | None:
        """Shorten a message until it is smaller than all that its topic has refused."""
        while message and message.topic in refused_bytes:
            (alone,) = _batches(producer, [message], None)
            if alone.builder.size() < refused_bytes[message.topic]:
                break
            message = shortened(self._settings, message)
        return message


async def _send_batches(
    producer: Any, messages: list[Message], refused_bytes: dict[str, int]
) -> list[Message]:
    """Send each partition's messages in order, up to a batch that is too large. Return the rest."""
    counts = await _partition_counts(producer, messages)
    by_partition: dict[tuple[str, int], list[Message]] = defaultdict(list)
    for message in messages:
        number, count = message.partition, counts[message.topic]
        if number is None or number >= count:
            number = crc32(message.key or b"") % count  # as librdkafka does
        by_partition[message.topic, number].append(message)
    queues = {p: _batches(producer, ms, refused_bytes.get(p[0])) for p, ms in by_partition.items()}
    unsent: list[Message] = []
    while queues:  # one batch of each partition at a time, so that they share a request
        sent = []
        for (topic, number), queue in queues.items():
            size = queue[0].builder.size()
            acknowledged = await producer.send_batch(queue[0].builder, topic, partition=number)
            acknowledged.add_done_callback(connection.ignore_failure)
            sent.append((topic, queue, size, acknowledged))
        # Unlike `gather`, this never cancels them, after which asyncio would log their failures.
        await asyncio.wait([acknowledged for *_, acknowledged in sent])
        for topic, queue, size, acknowledged in sent:
            try:
                acknowledged.result()
            except _TOO_LARGE:
                refused_bytes[topic] = min(size, refused_bytes.get(topic, size))
                unsent += [message for batch in queue for message in batch.messages]
                queue.clear()
        queues = {partition: queue[1:] for partition, queue in queues.items() if queue[1:]}
    return unsent


async def _partition_counts(producer: Any, messages: list[Message]) -> dict[str, int]:
    """Return each topic's number of partitions. Look again if a message names a further one."""
    chosen = {(message.topic, message.partition or 0) for message in messages}
    counts = {topic: len(await producer.partitions_for(topic)) for topic, _ in chosen}
    if all(number < counts[topic] for topic, number in chosen):
        return counts
    if not await producer.client.force_metadata_update():
        raise Unavailable("Kafka did not say how many partitions a topic has.")
    return {topic: len(await producer.partitions_for(topic)) for topic in counts}


def _batches(producer: Any, messages: list[Message], refused_bytes: int | None) -> list[_Batch]:
    """Put one partition's messages in batches, of at most half a size that was refused."""
    batches: list[_Batch] = []
    for message in messages:
        _, key, value, headers, _ = message
        if not batches or (
            refused_bytes and batches[-1].builder.size() + message.size() > refused_bytes // 2
        ):
            batches.append(_Batch(producer.create_batch(), []))
        while not batches[-1].builder.append(
            timestamp=None, key=key, value=value, headers=list(headers)
        ):
            batches.append(_Batch(producer.create_batch(), []))
        batches[-1].messages.append(message)
    return batches


async def _require_topics(client: Any, names: set[str]) -> None:
    for name in names:
        client.add_topic(name)
    if await client.force_metadata_update():
        for name in names - client.cluster.unauthorized_topics:
            if client.cluster.partitions_for_topic(name) is None:
                raise Unavailable(f"The topic {name} does not exist.")
