"""Sends to and reads from one prefix's topics, as any Kafka client would."""

import asyncio
from collections import defaultdict, deque
from contextlib import asynccontextmanager, suppress
from functools import cache
from random import randrange

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import DefaultPartitioner

from stilltrue.kafka import topics
from stilltrue.kafka.cluster import END, Cluster
from stilltrue.settings import Settings
from stilltrue_resolver.errors import Unavailable

PARTITIONS = range(Settings().partitions)
_BATCH_BYTES = 128_000


@cache
def _keyed(key):
    return DefaultPartitioner()(key, PARTITIONS, PARTITIONS)


def partition_of(key):
    """Return a key's partition by the Java client's hash, or a random one for no key."""
    return randrange(len(PARTITIONS)) if key is None else _keyed(key)


def message(body, keyed=True):
    """Return the key and the value of a message."""
    return body["tenant"].encode() if keyed else None, orjson.dumps(body)


class KafkaClient:
    """Creates a prefix's topics on entry, and deletes them on exit."""

    def __init__(self, settings):
        self.settings = settings
        self._cluster = Cluster(settings)
        self._producer = self.new_producer()
        self._holder = self.new_producer(
            transactional_id=settings.prefix, transaction_timeout_ms=600_000
        )

    def new_producer(self, **options):
        """Return a producer that has not been started."""
        return AIOKafkaProducer(
            bootstrap_servers=self.settings.kafka,
            acks="all",
            max_batch_size=_BATCH_BYTES,
            max_request_size=topics.MESSAGE_BYTES,
            **options,
        )

    async def __aenter__(self):
        await topics.create_missing(self.settings, self._cluster)
        await asyncio.wait_for(self._leaders(), 60)
        await self._producer.start()
        await self._holder.start()
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(self._producer.stop(), self._holder.stop(), self._cluster.close())
        async with topics.admin(self.settings) as admin:
            names = [name for name in await admin.list_topics() if not name.startswith("__")]
            await admin.delete_topics(names)

    async def send(self, topic, messages):
        """Send these keys and values, and wait until Kafka has them."""
        await self._send(self._producer, topic, messages)

    async def hold(self, topic, messages):
        """Send a backlog in an open transaction, and return the function that commits it."""
        await self._holder.begin_transaction()
        await self._send(self._holder, topic, messages)
        return self._holder.commit_transaction

    async def ends(self, topic):
        """Return the end offset of each partition, without reading a message."""
        name = self.settings.topic(topic)
        offsets = await self._cluster.offsets({name: self._topics[name]}, END)
        return [offsets[self._topics[name].partition(number)] for number in PARTITIONS]

    @asynccontextmanager
    async def reader(self, topic, starts):
        """Yield a consumer that starts at these offsets."""
        async with AIOKafkaConsumer(bootstrap_servers=self.settings.kafka) as consumer:
            partitions = [TopicPartition(self.settings.topic(topic), n) for n in PARTITIONS]
            consumer.assign(partitions)
            for partition, start in zip(partitions, starts, strict=True):
                consumer.seek(partition, start)
            yield consumer

    async def read(self, topic, starts, ends):
        """Yield each message between two results of `ends`, decoded."""
        if not (left := sum(ends) - sum(starts)):
            return  # aiokafka raises CancelledError if it is stopped as soon as it has started
        async with self.reader(topic, starts) as consumer:
            while left:
                for (_, number), records in (await consumer.getmany(timeout_ms=1_000)).items():
                    for record in records:
                        if record.offset < ends[number]:
                            left -= 1
                            yield orjson.loads(record.value)

    async def _leaders(self):
        """Wait until every new partition has a leader that answers."""
        while True:
            with suppress(Unavailable):
                self._topics = await self._cluster.topics([*map(self.settings.topic, topics.ALL)])
                return await self._cluster.offsets(self._topics, END)
            await asyncio.sleep(0.05)

    async def _send(self, producer, topic, messages):
        queues = defaultdict(deque)
        for key, value in messages:
            queue = queues[partition_of(key)]
            while not queue or not queue[-1].append(timestamp=None, key=key, value=value):
                queue.append(producer.create_batch())
        name = self.settings.topic(topic)
        while batches := [(n, queue.popleft()) for n, queue in queues.items() if queue]:
            sent = [await producer.send_batch(batch, name, partition=n) for n, batch in batches]
            await asyncio.gather(*sent)
