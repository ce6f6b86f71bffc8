"""Faust agents that batch with `take()`."""

import asyncio

import aiokafka
import faust
import orjson
import uvloop
from redis.asyncio import Redis

from . import common, latest

WITHIN = 0.05  # seconds that the last, short batch waits


class CommittedOnly(aiokafka.AIOKafkaConsumer):
    """Faust has no setting for this, short of running transactions of its own."""

    def __init__(self, *topics, **options):
        super().__init__(*topics, **options | {"isolation_level": "read_committed"})


aiokafka.AIOKafkaConsumer = CommittedOnly
asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
asyncio.set_event_loop(asyncio.new_event_loop())

app = faust.App(
    common.PREFIX,
    broker=f"kafka://{common.KAFKA}",
    web_enabled=False,
    cython_optimizations=True,
    topic_disable_leader=True,
    topic_allow_declare=False,
    key_serializer="raw",
    value_serializer="raw",
    broker_heartbeat_interval=common.HEARTBEAT_MS / 1_000,
    broker_max_poll_records=common.WRITE_BATCH,
    stream_buffer_maxsize=4 * common.WRITE_BATCH,
    producer_max_batch_size=common.SEND_BYTES // 8,
    producer_max_request_size=common.SEND_BYTES,
    producer_linger=WITHIN,
)
redis = Redis.from_url(common.REDIS)
results = app.topic(common.RESULTS)
notices = app.topic(f"{common.PREFIX}.reassessments")


@app.agent(app.topic(common.WRITES))
async def apply(stream):
    async for values in stream.take(common.WRITE_BATCH, within=WITHIN):
        await latest.run(redis, latest.apply(values))


@app.agent(app.topic(common.RECALLS))
async def answer(stream):
    async for values in stream.take(common.RECALL_BATCH, within=WITHIN):
        for result in await latest.run(redis, latest.answer(values)):
            await results.send(value=result)


@app.agent(app.topic(f"{common.PREFIX}.connections"))
async def connect(stream):
    async for values in stream.take(common.WRITE_BATCH, within=WITHIN):
        dependants = {}
        for connection in map(orjson.loads, values):
            member = orjson.dumps((connection["tenant"], connection["id"]))
            for premise in connection["depends_on"]:
                dependants.setdefault(premise["id"], []).append(member)
        for source, members in dependants.items():
            await redis.sadd(source, *members)


@app.agent(app.topic(f"{common.PREFIX}.changes"))
async def fan_out(stream):
    async for change in stream:
        source = orjson.loads(change)
        changed = [{"kind": "source", "id": source["id"], "current": source["version"]}]
        async for member in redis.sscan_iter(source["id"], count=common.WRITE_BATCH):
            tenant, id = orjson.loads(member)
            notice = {"status": "reopened", "tenant": tenant, "connection_id": id}
            await notices.send(key=member, value=orjson.dumps(notice | {"changed": changed}))


if __name__ == "__main__":
    common.tune_gc()
    faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
