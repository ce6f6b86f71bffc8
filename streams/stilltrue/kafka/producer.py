"""Sends whole batches. Callers that send at the same time share them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from aiokafka import AIOKafkaProducer

from ..settings import Settings
from . import access, topics

_BATCH_BYTES = 900_000  # under the brokers' default limit; a larger message goes alone


class Message(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    timestamp_ms: int | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class Producer:
    """Not idempotent: repeats are harmless here, and aiokafka's idempotence can wedge."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Any = None
        self._turn = asyncio.Lock()
        self._next: tuple[list[Message], asyncio.Task[None]] | None = None

    async def send(self, messages: Iterable[Message]) -> None:
        """Returns once every in-sync replica has them. Their topics must exist."""
        if self._next is None:
            waiting: list[Message] = []
            self._next = waiting, asyncio.create_task(self._send_in_turn(waiting))
            self._next[1].add_done_callback(lambda task: task.cancelled() or task.exception())
        waiting, sent = self._next
        waiting += messages
        await asyncio.shield(sent)

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await access.abandon(producer.stop())

    async def _send_in_turn(self, messages: list[Message]) -> None:
        async with self._turn:
            self._next = None
            try:
                async with access.translated(access.PATIENCE + len(messages) // 10_000):
                    await self._send(messages)
            except Exception:
                await self.close()  # or it would go on retrying what the caller will send again
                raise

    async def _send(self, messages: list[Message]) -> None:
        if self._producer is None:
            self._producer = AIOKafkaProducer(
                **access.options(self._settings),
                acks="all",
                max_batch_size=_BATCH_BYTES,
                max_request_size=topics.MESSAGE_BYTES,
            )
            await self._producer.start()
        producer = self._producer
        counts = {t: len(await producer.partitions_for(t)) for t in {m.topic for m in messages}}
        batches: dict[tuple[str, int], list[Any]] = defaultdict(list)
        for topic, key, value, timestamp, headers in messages:
            queue = batches[topic, crc32(key or b"") % counts[topic]]  # as librdkafka does
            while not queue or not queue[-1].append(
                timestamp=timestamp, key=key, value=value, headers=list(headers)
            ):
                queue.append(producer.create_batch())
        acknowledged = []
        while batches:  # a round of one batch a partition shares a request
            for (topic, partition), queue in list(batches.items()):
                acknowledged.append(
                    await producer.send_batch(queue.pop(0), topic, partition=partition)
                )
                if not queue:
                    del batches[topic, partition]
        await asyncio.gather(*acknowledged)
