"""The requests that are made of Kafka. A proxy before a real broker imitates other brokers."""

import asyncio
import struct
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaProducer, errors
from aiokafka.admin import NewTopic

from stilltrue.kafka import topics
from stilltrue.kafka.aiokafka_compat.metadata import _Response
from stilltrue.kafka.cluster import END, Cluster
from stilltrue.kafka.consumer import Consumer, PositionLost, flatten
from stilltrue.kafka.producer import Message, Producer
from stilltrue.kafka.tail import Tail
from stilltrue.settings import Settings
from stilltrue_resolver import Unavailable, Unusable
from tests.faults.kafka_proxy import API_VERSIONS, FETCH, METADATA, PRODUCE, KafkaProxy
from tests.support.waiting import until


@pytest.fixture
async def names(kafka, prefix):
    """One topic that is used, and one that is not."""
    names = [f"{prefix}.writes", f"{prefix}.unrelated"]
    async with topics.admin(Settings(kafka=kafka.address)) as client:
        await client.create_topics([NewTopic(name, 1, 1) for name in names])
    cluster = Cluster(Settings(kafka=kafka.address))
    await until(lambda: _exist(cluster, names))
    await cluster.end_offsets(tuple(names))  # which waits for their leaders
    await cluster.close()
    return names


async def _exist(cluster, names):
    return len((await cluster.metadata(names)).topics) == len(names)


@asynccontextmanager
async def proxied(kafka, prefix, rewrite):
    """Yield settings and a `Cluster` whose every connection goes through the proxy."""

    def address(port):
        return b"127.0.0.1" + port.to_bytes(4)

    def redirect(key, version, reply):
        return rewrite(key, version, reply.replace(address(kafka.port), address(proxy.port)))

    async with KafkaProxy(kafka.port, redirect) as proxy:
        settings = Settings(kafka=f"127.0.0.1:{proxy.port}", prefix=prefix)
        cluster = Cluster(settings)
        try:
            yield settings, cluster
        finally:
            await cluster.close()


async def test_no_client_fetches_the_metadata_of_other_topics(kafka, prefix, names):
    replies = []

    def record(key, _, reply):
        if key == METADATA:
            replies.append(reply)
        return reply

    async with proxied(kafka, prefix, record) as (settings, cluster):
        tail, producer = Tail(settings, cluster, names[0]), Producer(settings)
        await tail.start(END)
        await producer.send([Message(names[0], None, b"text")])
        await until(tail.poll)
        assert await cluster._client.force_metadata_update()  # as it does every two seconds
        await asyncio.gather(tail.close(), producer.close())
    assert any(names[0].encode() in reply for reply in replies)
    assert not any(names[1].encode() in reply for reply in replies)


async def test_a_broker_without_topic_ids_is_refused(kafka, prefix, names):
    name = names[0].encode()

    def without_id(key, version, reply):
        if (key, version) != (METADATA, _Response.API_VERSION) or name not in reply:
            return reply
        start = reply.index(name) + len(name)
        return reply[:start] + bytes(16) + reply[start + 16 :]

    async with proxied(kafka, prefix, without_id) as (_, cluster):
        with pytest.raises(Unusable, match=f"gives the topic {names[0]} no id"):
            await cluster.end_offsets((names[0],))


async def test_a_broker_without_metadata_version_10_is_refused(kafka, prefix, names):
    def up_to_version_9(key, _, reply):
        if key != API_VERSIONS:
            return reply
        start = reply.index(struct.pack(">hh", METADATA, 0), 10) + 4  # after its oldest version
        return reply[:start] + (9).to_bytes(2) + reply[start + 2 :]

    async with proxied(kafka, prefix, up_to_version_9) as (_, cluster):
        with pytest.raises(Unusable, match=r"version 10 of the Metadata request.*Kafka 2\.8"):
            await cluster.topics(names)


async def test_a_leader_gives_offsets_only_in_the_epoch_that_was_confirmed(
    kafka, prefix, names, monkeypatch
):
    """The imitation is of a broker whose metadata has an epoch that its log has not yet reached."""
    monkeypatch.setattr("stilltrue.kafka.cluster._SETTLE_WITHIN", 0)
    partition = struct.pack(">hii", 0, 0, 1)  # no error, its number, and its leader

    def in_a_later_epoch(key, version, reply):
        if (key, version) != (METADATA, _Response.API_VERSION):
            return reply
        return reply.replace(partition + bytes(4), partition + (7).to_bytes(4))

    async with proxied(kafka, prefix, in_a_later_epoch) as (_, cluster):
        with pytest.raises(Unavailable, match="partition 0 is changing"):
            await cluster.end_offsets((names[0],))


def failing_once(api_key, topic, error):
    """Return a rewrite that gives the topic's partition this error in the first such reply."""
    codes = [error.errno.to_bytes(2)]

    def rewrite(key, _, reply):
        if key != api_key or not codes:
            return reply
        start = reply.index(topic.encode()) + len(topic) + 8  # after a count and its number
        return reply[:start] + codes.pop() + reply[start + 2 :]

    return rewrite


@asynccontextmanager
async def clients(settings, topic, offset=0, reset="none"):
    """Yield a function that sends a value to the topic, and a consumer of it."""
    producer, consumer = Producer(settings), Consumer(settings, reset)
    try:
        await consumer.start_at({(topic, 0): offset})
        yield lambda value: producer.send([Message(topic, None, value)]), consumer
    finally:
        await asyncio.gather(producer.close(), consumer.close())


async def values(consumer):
    return [record.value for _, record in flatten(await consumer.poll(10, 9_000))]


async def test_a_poll_returns_all_that_was_sent_since_the_last(kafka, names):
    async with clients(Settings(kafka=kafka.address), names[0]) as (send, consumer):
        for _ in range(3):
            await send(b"first")
            await send(b"second")
            assert await values(consumer) == [b"first", b"second"]


async def test_a_poll_ends_at_a_transactions_marker(kafka, names):
    async with (
        clients(Settings(kafka=kafka.address), names[0]) as (_, consumer),
        AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=names[0]) as producer,
    ):
        await producer.begin_transaction()
        await producer.send_and_wait(names[0], b"aborted")
        await producer.abort_transaction()
        assert await consumer.poll(10, timeout_ms=3_600_000) == {}
        assert consumer.positions() == {(names[0], 0): 2}


async def test_a_position_that_kafka_lacks_is_lost_or_reset(kafka, names):
    settings = Settings(kafka=kafka.address)
    async with clients(settings, names[0], offset=5) as (send, consumer):
        await send(b"text")
        with pytest.raises(PositionLost):
            await values(consumer)
    async with clients(settings, names[0], offset=5, reset="earliest") as (_, consumer):
        assert await values(consumer) == [b"text"]


@pytest.mark.parametrize(("api_key", "copies"), [(FETCH, 1), (PRODUCE, 2)])
async def test_a_request_is_repeated_when_the_leader_changes(kafka, prefix, names, api_key, copies):
    rewrite = failing_once(api_key, names[0], errors.NotLeaderForPartitionError)
    async with (
        proxied(kafka, prefix, rewrite) as (settings, _),
        clients(settings, names[0]) as (send, consumer),
    ):
        await send(b"text")
        assert await values(consumer) == [b"text"] * copies


@pytest.mark.parametrize("api_key", [FETCH, PRODUCE])
async def test_a_forbidden_topic_needs_an_operator(kafka, prefix, names, api_key):
    rewrite = failing_once(api_key, names[0], errors.TopicAuthorizationFailedError)
    async with (
        proxied(kafka, prefix, rewrite) as (settings, _),
        clients(settings, names[0]) as (send, consumer),
    ):
        with pytest.raises(Unusable, match=names[0]):
            await (values(consumer) if api_key == FETCH else send(b"text"))


async def test_a_send_to_a_missing_topic_fails(kafka, prefix, names):
    async with clients(Settings(kafka=kafka.address), f"{prefix}.missing") as (send, _):
        with pytest.raises(Unavailable, match="missing does not exist"):
            await send(b"text")


async def test_a_batch_over_the_fetch_size_is_read_while_other_partitions_stay_busy(kafka, prefix):
    settings, topic, large = Settings(kafka=kafka.address), f"{prefix}.large", b"x" * 2_000_000
    async with topics.admin(settings) as client:
        config = {"max.message.bytes": str(topics.MESSAGE_BYTES)}
        await client.create_topics([NewTopic(topic, 4, 1, topic_configs=config)])
    cluster = Cluster(settings)
    await until(lambda: _exist(cluster, [topic]))
    await cluster.close()
    producer, consumer = Producer(settings), Consumer(settings)

    async def large_is_read():
        await producer.send([Message(topic, None, b"small", partition=n) for n in (0, 1, 3)])
        return large in await values(consumer)

    try:
        await producer.send([Message(topic, None, large, partition=2)])
        await consumer.start_at({(topic, number): 0 for number in range(4)})
        await until(large_is_read)
    finally:
        await asyncio.gather(producer.close(), consumer.close())
