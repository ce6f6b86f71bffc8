"""A stream processor with no framework: aiokafka's `getmany` and `send_batch`."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from . import common


async def serve(apply, answer):
    """Give each batch of writes to `apply`, and send what `answer` makes of each of recalls."""
    common.tune_gc()
    await asyncio.gather(_apply_all(apply), _answer_all(answer))


async def _batches(topic, most):
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=common.KAFKA,
        group_id=topic,
        heartbeat_interval_ms=common.HEARTBEAT_MS,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    ) as consumer:
        while True:
            if polled := await consumer.getmany(timeout_ms=1_000, max_records=most):
                yield [record.value for records in polled.values() for record in records]


async def _apply_all(apply):
    async for values in _batches(common.WRITES, common.WRITE_BATCH):
        await apply(values)


async def _answer_all(answer):
    sizes = dict.fromkeys(("max_batch_size", "max_request_size"), common.SEND_BYTES)
    async with AIOKafkaProducer(bootstrap_servers=common.KAFKA, acks="all", **sizes) as producer:
        async for values in _batches(common.RECALLS, common.RECALL_BATCH):
            batch = producer.create_batch()
            for result in await answer(values):
                batch.append(timestamp=None, key=None, value=result)
            await producer.send_batch(batch, common.RESULTS, partition=0)
