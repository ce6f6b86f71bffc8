"""Quix Streams with batching sinks, which are faster here than its own state store."""

from quixstreams import Application
from quixstreams.sinks import BatchingSink
from redis import Redis

from . import common, latest

app = Application(
    common.KAFKA,
    consumer_group=common.PREFIX,
    auto_offset_reset="earliest",
    commit_every=common.WRITE_BATCH,  # a commit flushes the sinks
    commit_interval=0.1,
    consumer_poll_timeout=0.02,
    consumer_extra_config={
        "fetch.queue.backoff.ms": 10,  # or a full queue stops fetches for 1 s
        "heartbeat.interval.ms": common.HEARTBEAT_MS,
    },
    loglevel="WARNING",
)
redis = Redis.from_url(common.REDIS)
producer = app.get_producer()


class Apply(BatchingSink):
    def write(self, batch):
        latest.run_sync(redis, latest.apply(item.value for item in batch))


class Answer(BatchingSink):
    def write(self, batch):
        for items in batch.iter_chunks(common.RECALL_BATCH):
            for result in latest.run_sync(redis, latest.answer(item.value for item in items)):
                producer.produce(common.RESULTS, result)

    def flush(self):
        super().flush()
        producer.flush()


if __name__ == "__main__":
    for topic, sink in ((common.WRITES, Apply()), (common.RECALLS, Answer())):
        app.dataframe(app.topic(topic, value_deserializer="bytes")).sink(sink)
    common.tune_gc()
    app.run()
