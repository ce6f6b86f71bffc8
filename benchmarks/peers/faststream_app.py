"""FastStream with batch subscribers, and without its validation, injection and access log."""

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker
from redis.asyncio import Redis

from . import common, latest

broker = KafkaBroker(
    common.KAFKA,
    acks="all",
    max_batch_size=common.SEND_BYTES,
    max_request_size=common.SEND_BYTES,
    apply_types=False,
    logger=None,
)
redis = Redis.from_url(common.REDIS)


async def undecoded(message):
    """The default decoder parses each record again, and then its JSON with the standard library."""
    return message.body


def batches(topic, most):
    return broker.subscriber(
        topic,
        group_id=topic,
        heartbeat_interval_ms=common.HEARTBEAT_MS,
        batch=True,
        max_records=most,
        batch_timeout_ms=20,  # it also sleeps this long after an empty poll
        decoder=undecoded,
        ack_policy=AckPolicy.ACK,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    )


@batches(common.WRITES, common.WRITE_BATCH)
async def apply(values):
    await latest.run(redis, latest.apply(values))


@batches(common.RECALLS, common.RECALL_BATCH)
async def answer(values):
    results = await latest.run(redis, latest.answer(values))
    await broker.publish_batch(*results, topic=common.RESULTS, partition=0)


if __name__ == "__main__":
    common.tune_gc()
    uvloop.run(FastStream(broker, logger=None).run())
