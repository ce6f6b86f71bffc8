"""`status`, `doctor` and `dead-letters`."""

import json
import os
import time

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stilltrue import admin
from stilltrue.admin import doctor, round_trip
from tests.faults.cluster import exited
from tests.faults.load import numbered
from tests.support.messages import recall, record
from tests.support.waiting import until


async def printed(cluster, *arguments):
    flag = "--redis", cluster.redis
    code, output, errors = await cluster.run(*arguments, *flag, STILLTRUE_REDIS="redis://:unused")
    assert (code, errors) == (0, "")
    return json.loads(output) if "--json" in arguments else output


async def test_status_shows_workers_lag_and_work(cluster):
    await cluster.start()
    await cluster.send("writes", record("m", 1, tenant="t", expires_at="2125-01-01"))
    await cluster.quiet()
    status = await printed(cluster, "status", "--json")
    assert (status["workers"], status["work_due"], status["work_later"]) == (["127.0.0.1"], 0, 1)
    assert {(lag["messages"], lag["seconds"]) for lag in status["lag"]} == {(0, 0)}

    cluster.workers[0].terminate()
    await exited(cluster.workers[0])
    an_hour_ago = int(time.time() - 3_600) * 1000
    oldest = await cluster.send_in_turn("writes", numbered("t", 1), timestamp_ms=an_hour_ago)
    assert "Workers: 0" in await printed(cluster, "status")
    await cluster.send("writes", numbered("t", 2), numbered("t", 3))
    await cluster.send("recalls", recall(tenant="t", request_id="r"))
    age = time.time() - oldest / 1000
    async with admin.connect(cluster.settings) as servers:
        assert "No worker is running" in (await admin.examine(servers))[-1].text
        lags = {lag.topic: lag for lag in (await admin.status(servers)).lag}
    writes, recalls = lags[cluster.topic("writes")], lags[cluster.topic("recalls")]
    assert (writes.messages, recalls.messages) == (3, 1)
    assert recalls.seconds < writes.seconds and round(age, 1) <= writes.seconds < 3_600


async def test_doctor_names_the_setting_to_change(cluster, redis, redis_client, monkeypatch):
    async def complaints():
        async with admin.connect(cluster.settings) as servers:
            return [f"{f.level} {f.text}" for f in await admin.examine(servers) if f.level != "ok"]

    assert "A worker creates them" in (await complaints())[0]
    await cluster.start()
    output = await printed(cluster, "doctor")
    assert "kept 7 days" in output and "warning" not in output
    assert "applied and recalled" in output and "Redis's version is 8." in output
    assert await redis_client.keys(f"*{round_trip.PROBE_TENANT}*") == []

    monkeypatch.setattr(doctor, "_OPEN_SECONDS", 0)
    producer = await cluster.new_producer(transactional_id=cluster.prefix)
    async with producer.transaction():
        value = json.dumps(numbered("t", 1)).encode()
        await producer.send_and_wait(cluster.topic("writes"), value, partition=1)
        (complaint,) = await complaints()
        assert complaint.startswith("error A transaction has been open")
        assert f"{cluster.topic('writes')} partition 1 at offset" in complaint
        monkeypatch.setattr(round_trip, "_TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(doctor, "_OPEN_SECONDS", 3_600)
        assert "error A test write was not applied" in (await complaints())[0]
    monkeypatch.undo()
    assert await complaints() == []
    assert await redis_client.keys(f"*{round_trip.PROBE_TENANT}*") == []  # nor the one applied late

    await redis_client.config_set("maxmemory", 1)
    assert (await complaints())[-1].startswith("error Redis is full")
    await redis_client.config_set("maxmemory", 0)

    unsafe = {"cleanup.policy": "compact", "retention.ms": "1000"}
    resource = ConfigResource(ConfigResourceType.TOPIC, cluster.topic("writes"), unsafe)
    await cluster.admin.alter_configs([resource])
    await redis_client.config_set("appendonly", "no")
    await redis_client.config_set("maxmemory-policy", "allkeys-lfu")

    async def all_named():
        text = "\n".join(await complaints())
        named = ("cleanup.policy", "retention.ms", "max.message.bytes", "appendonly", "noeviction")
        return all(name in text for name in named)

    await until(all_named)
    redis.kill()
    assert (await complaints())[-1].startswith("error Redis:")


async def test_dead_letters_are_listed_and_replayed(cluster, redis_client):
    await cluster.start()
    topic = cluster.topic("results.late")
    request = recall(tenant="ida", request_id="r", reply_to=topic)
    options = {"key": b"key", "headers": [("mine", b"kept")]}
    await cluster.send("recalls", request, **options)
    await cluster.send("writes", {"tenant": "olu", "id": "m"}, os.urandom(2_200_000))
    await cluster.send("dead-letters", b"not a letter")
    await until(lambda: len(cluster.seen["dead-letters"]) == 4)
    await redis_client.flushall()  # so that the writes are refused again
    await until(lambda: len(cluster.seen["dead-letters"]) == 6)

    async with admin.connect(cluster.settings) as servers:

        async def tenants(**filters):
            letters = await admin.letters(servers, admin.Selection(**filters))
            return sorted(letter.tenant or "" for letter in letters)

        assert await tenants() == ["", "ida", "olu"]
        assert await tenants(topic="writes") == ["", "olu"]
        assert await tenants(error="UPDATED_AT") == await tenants(tenant="olu") == ["olu"]
        assert await tenants(since="2125-01-01") == []
        assert len(await tenants(since="2025-01-01", limit=2)) == 2
        assert all(letter.obstacle for letter in await admin.replay(servers, admin.Selection()))
    (letter,) = await printed(cluster, "dead-letters", "list", "--tenant", "ida", "--json")
    assert json.loads(letter["message"]) == request

    await cluster.admin.create_topics([NewTopic(topic, 1, 1)])
    planned = await printed(cluster, "dead-letters", "replay", "--dry-run")
    assert "1 would be sent; 2 would be refused again." in planned
    assert "1 sent" in await printed(cluster, "dead-letters", "replay", letter["id"])
    reading = {"bootstrap_servers": cluster.kafka, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **reading) as results:
        assert json.loads((await results.getone()).value)["status"] == "ok"
    async with AIOKafkaConsumer(cluster.topic("recalls"), **reading) as recalls:
        first, again = await recalls.getone(), await recalls.getone()
        assert sum((await recalls.end_offsets(list(recalls.assignment()))).values()) == 2
    assert (again.key, again.value) == (first.key, first.value)
    assert list(again.headers) == [*first.headers, *cluster.first_sent(first.timestamp)]
