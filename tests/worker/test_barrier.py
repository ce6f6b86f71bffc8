"""A request sees all that Kafka had committed, however it was sent."""

import asyncio
import json

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import NewTopic


def version(tenant, number):
    body = {"tenant": tenant, "id": f"m{number}", "content": number, "metadata": {"fact_id": "n"}}
    return body | {"updated_at": 1_700_000_000 + number}


def recall(tenant, **options):
    return {
        "tenant": tenant,
        "current_fact_resolver": {},
        "candidates": [version(tenant, 0)],
    } | options


def content(result):
    (memory,) = result["memories"]
    return memory["content"]


async def test_each_recall_sees_the_write_before_it(deployment, tenant):
    for number in range(1, 200):
        await deployment.send("writes", version(tenant, number))
        assert content(await deployment.ask(recall(tenant))) == number


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
async def test_compressed_messages_are_read(deployment, tenant, codec):
    producer = await deployment.new_producer(compression_type=codec)
    value = json.dumps(version(tenant, 1) | {"padding": "x" * 1000}).encode()
    await producer.send_and_wait(deployment.topic("writes"), value)
    assert content(await deployment.ask(recall(tenant))) == 1


async def test_committed_transactions_are_seen_and_aborted_ones_never(deployment, tenant):
    producer = await deployment.new_producer(transactional_id=tenant)
    for number in range(1, 20, 2):
        for sent, end in (
            (number, producer.commit_transaction),
            (number + 1, producer.abort_transaction),
        ):
            await producer.begin_transaction()
            await producer.send_and_wait(
                deployment.topic("writes"), json.dumps(version(tenant, sent)).encode()
            )
            await end()
            assert content(await deployment.ask(recall(tenant))) == number


async def test_an_open_transaction_holds_up_strong_requests_and_no_others(deployment, tenant):
    producer = await deployment.new_producer(transactional_id=tenant)
    async with producer.transaction():
        await producer.send_and_wait(
            deployment.topic("writes"), json.dumps(version(tenant, 1)).encode()
        )
        patient = asyncio.create_task(deployment.ask(recall(tenant)))
        hasty = await deployment.ask(recall(tenant, timeout_ms=200))
        assert hasty["error"]["code"] == "behind"
        for _ in range(20):  # enough to share a partition with the one that waits
            assert content(await deployment.ask(recall(tenant, consistency="eventual"))) == 0
        assert not patient.done()
    assert content(await patient) == 1


async def test_a_result_goes_to_reply_to(deployment, tenant):
    topic = deployment.topic(f"results.{tenant}")
    await deployment.admin.create_topics([NewTopic(topic, 1, 1)])
    options = {"bootstrap_servers": deployment.kafka, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        await deployment.send("recalls", recall(tenant, request_id=7, reply_to=topic))
        result = json.loads((await consumer.getone()).value)
    assert (result["request_id"], content(result)) == (7, 0)
