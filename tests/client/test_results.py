"""A client over Kafka reads few of the results that are meant for others."""

import pytest
from aiokafka.admin import NewPartitions, NewTopic

from stilltrue import AsyncStillTrue
from stilltrue.kafka.results import reply_partition
from stilltrue.kafka.results.listener import PAUSE_AFTER
from stilltrue.kafka.tail import Tail
from stilltrue_resolver import results
from tests.support.waiting import until


@pytest.fixture
def read(monkeypatch):
    """The partition of each record that this process's clients read."""
    read, poll = [], Tail.poll

    async def counting(tail):
        records = await poll(tail)
        read.extend(number for (_, number), _ in records)
        return records

    monkeypatch.setattr(Tail, "poll", counting)
    return read


async def new_reply_topic(deployment, name, partitions):
    topic = deployment.topic(f"results.{name}")
    await deployment.admin.create_topics([NewTopic(topic, partitions, 1)])

    async def exists():
        (described,) = await deployment.admin.describe_topics([topic])
        return len(described["partitions"]) == partitions

    await until(exists)
    return topic


async def test_it_reads_one_partition_and_next_to_nothing_while_idle(deployment, tenant, read):
    topic = await new_reply_topic(deployment, tenant, 2)

    async def others_get(count, partition):
        await deployment.send(f"results.{tenant}", *[{}] * count, partition=partition)

    async with AsyncStillTrue(deployment.kafka, prefix=deployment.prefix, reply_to=topic) as st:
        alice = st.tenant(tenant)
        paris = await alice.remember("Paris")
        assert await alice.current([paris]) == [paris]
        own = read[0]

        await others_get(1_000, 1 - own)
        assert await alice.current([paris]) == [paris]
        assert len(read) == 2

        await others_get(PAUSE_AFTER + 1, own)
        await until(lambda: len(read) == 2 + PAUSE_AFTER + 1)
        await others_get(1_000, own)
        assert (await alice.forget(id=paris["id"])).records == [paris["id"]]
        assert len(read) == 3 + PAUSE_AFTER + 1


async def test_a_result_goes_to_a_partition_that_was_just_added(deployment, tenant, monkeypatch):
    topic = await new_reply_topic(deployment, tenant, 1)
    monkeypatch.setattr("secrets.choice", max)

    async def ask():
        options = {"prefix": deployment.prefix, "reply_to": topic, "timeout": 10}
        async with AsyncStillTrue(deployment.kafka, **options) as st:
            await st.tenant(tenant).check("c")
            return st.session.transport._results.partition

    async def is_answered_on_the_new_one():
        return await ask() == 1

    assert await ask() == 0
    await deployment.admin.create_partitions({topic: NewPartitions(2)})
    await until(is_answered_on_the_new_one)


async def test_a_request_that_chooses_no_such_partition_is_answered(deployment, tenant):
    request_id = reply_partition.new_request_id(999)
    await deployment.send("recalls", {"tenant": tenant, "request_id": request_id, "candidates": []})
    assert (await deployment.result(request_id))["status"] == "ok"


@pytest.mark.parametrize(
    ("tenant", "request_id", "chosen"),
    [("t", "r@partition-3", 3), ("t@partition-3", "r", None), ("t", "r@partition-3x", None)],
)
def test_only_the_end_of_the_id_chooses(tenant, request_id, chosen):
    assert reply_partition.chosen_by(results.key(tenant, request_id)) == chosen
