"""Redis goes backwards, while Kafka still holds all that it forgot."""

import json
from collections import Counter

import pytest

from stilltrue.kafka import groups
from stilltrue.worker.state import sent_notices
from stilltrue_resolver.engine.rewind import RewindGuard
from stilltrue_resolver.errors import Fenced
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.protocol import Commit, Edit, Group
from stilltrue_resolver.store.redis import RedisStore
from tests.faults.load import numbered
from tests.faults.servers import back_up, restore
from tests.support.messages import change, connection, on_source, recall
from tests.support.rig import Rig
from tests.support.waiting import until

T = {"tenant": "t"}


async def announce(cluster, label, day):
    await cluster.send("changes", T | change("s", label, day))
    await cluster.quiet()


def sequences(cluster):
    """Without the repeats that delivery may add."""
    notices = {notice["notice_id"]: notice for notice in cluster.notices("t")}
    return [(notice["sequence"], notice["status"]) for notice in notices.values()]


async def three_notices_after_a_backup(cluster, redis):
    await cluster.start()
    await cluster.send("connections", T | connection("c", 1, on_source("s", "a")))
    await announce(cluster, "a", 1)
    backup = await back_up(redis)
    for day, label in enumerate("bab", 2):
        await announce(cluster, label, day)
    assert sequences(cluster) == [(1, "reopened"), (2, "valid"), (3, "reopened")]
    return backup


async def test_notices_go_on_from_those_that_redis_forgot(cluster, redis, redis_client):
    backup = await three_notices_after_a_backup(cluster, redis)

    await restore(redis, backup)
    await cluster.quiet()
    assert sequences(cluster)[3:] == []  # the last one is still true
    await announce(cluster, "a", 5)
    assert sequences(cluster)[3:] == [(4, "valid")]

    await redis_client.flushall()  # which no error shows
    await cluster.quiet()
    assert sequences(cluster)[4:] == []

    cluster.workers[0].kill()
    await redis_client.flushall()
    await cluster.send("changes", T | change("s", "b", 6))
    await cluster.add_worker()
    await cluster.quiet()
    assert sequences(cluster)[4:] == [(5, "reopened")]

    # Two from a worker that was frozen through a rewind: one repeats a sequence, one is ahead.
    for sequence in (5, 9):
        late = T | {"connection_id": "c", "status": "valid", "sequence": sequence}
        late["notice_id"] = f"late {sequence}"
        await cluster.send(
            "reassessments", b'{"tenant":0}', late, key=json.dumps(["t", "c"]).encode()
        )
        await cluster.quiet()
        assert sequences(cluster)[-1] == (sequence + 1, "reopened")


async def test_notices_are_read_back_once_a_long_fan_out_has_ended(cluster, redis_client):
    await cluster.start()
    ids = range(2_500)  # several pages
    await cluster.send("connections", *(T | connection(n, 1, on_source("s", "a")) for n in ids))
    await announce(cluster, "a", 1)
    await announce(cluster, "b", 2)
    await redis_client.flushall()
    await cluster.quiet()
    await announce(cluster, "a", 3)
    assert Counter(sequences(cluster)) == {(1, "reopened"): len(ids), (2, "valid"): len(ids)}


def test_reading_back_waits_for_a_fan_out_but_not_for_ever(monkeypatch):
    now, is_fanning_out = 0, False
    monkeypatch.setattr(sent_notices, "monotonic", lambda: now)
    notices = sent_notices.SentNotices(Rig(MemoryStore()).engine, dict, id, lambda: is_fanning_out)
    waits = []
    for now, is_fanning_out in (0, False), (1, True), (60, True), (61, False), (62, True):  # noqa: B007
        waits.append(notices.can_wait())
    assert waits == [False, True, False, False, True]


async def test_without_reading_back_the_last_notice_would_be_untrue(cluster, redis):
    cluster.injections += ("no_notice_recovery",)
    await restore(redis, await three_notices_after_a_backup(cluster, redis))
    await announce(cluster, "a", 5)
    assert max(sequences(cluster)) == (3, "reopened")


async def test_an_eventual_request_waits_for_an_emptied_redis_to_catch_up(cluster, redis_client):
    await cluster.start()
    await cluster.send("writes", numbered("t", 1))
    request = T | recall(numbered("t", 0), consistency="eventual")

    async def reported():
        return await groups.noted(cluster.settings)

    async def cannot_catch_up():
        """Reads still work, and would find nothing."""
        settings = await redis_client.hgetall(f"{cluster.prefix}:settings")
        async with redis_client.pipeline() as at_once:
            at_once.flushall().hset(f"{cluster.prefix}:settings", mapping=settings)
            await at_once.config_set("maxmemory", 1).execute()

    await until(reported)
    await cannot_catch_up()
    cluster.workers[0].kill()
    await cluster.add_worker()
    assert (await cluster.ask(request | {"timeout_ms": 100}))["error"]["code"] == "unavailable"
    await redis_client.config_set("maxmemory", 0)
    assert (await cluster.ask(request))["promoted"] == ["m1"]

    await cannot_catch_up()  # and under a worker that is running
    assert (await cluster.ask(request | {"timeout_ms": 100}))["error"]["code"] == "unavailable"


@pytest.mark.parametrize(
    "conclusion",
    [Commit([], {"p": (None, 7)}), Commit([Group(done=[b"job"])])],
    ids=["offset", "job"],
)
async def test_a_rewind_between_two_commits_refuses_the_second(redis, conclusion):
    store = RedisStore(redis.url, "p")
    await store.commit({0: Commit([Group(enqueue={b"job": 1})])}, 0)
    backup = await back_up(redis)
    guard = RewindGuard()
    await guard.commit(store, {0: Commit([Group([Edit("t", write={b"row": b"1"})])])}, 0)
    await restore(redis, backup)
    with pytest.raises(Fenced):
        await guard.commit(store, {0: conclusion}, 0)
    assert (await store.read({0: []}, offsets=True))[0].offsets == {}
    assert await store.job_counts(1) == (1, 1)
    await store.close()
