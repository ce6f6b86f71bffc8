"""Offsets, the fence, and workers that race."""

import asyncio

import pytest

from stilltrue_resolver.engine import Fence
from stilltrue_resolver.store.base import Fenced, Unusable
from tests.engine.rig import Rig
from tests.messages import recall, record


def writes(rig, *bodies):
    return [rig.decode("writes", {"tenant": "t"} | body) for body in bodies]


async def test_a_batch_moves_its_offset_in_every_shard(rig):
    await rig.engine.apply(writes(rig, record("m", 1)), await Fence.read(rig.store), {"p": 7})
    fence = await Fence.read(rig.store)
    assert fence.lowest("p") == fence.highest("p") == 7


async def test_a_worker_with_an_outdated_offset_writes_nothing(rig):
    frozen = await Fence.read(rig.store)
    await rig.engine.apply([], await Fence.read(rig.store), {"p": 7})
    with pytest.raises(Fenced):
        await rig.engine.apply(writes(rig, record("m", 1)), frozen, {"p": 3})
    assert (await rig.ask(recall({"id": "m"})))["untracked"] == ["m"]
    assert (await Fence.read(rig.store)).lowest("p") == 7


async def test_workers_that_race_on_the_same_facts_lose_no_version(rig):
    async def work(worker):
        engine = rig.new_engine()
        for batch in range(5):
            numbers = range(1000 * batch + worker, 1000 * (batch + 1), 4)
            await engine.apply(
                writes(rig, *(record(n % 700, 1_700_000_000 + n, n, n % 50) for n in numbers))
            )

    await asyncio.gather(*map(work, range(4)))
    for fact in range(0, 50, 7):
        result = await rig.ask({"op": "history", "fact_id": fact, "limit": 1000})
        assert [version["content"] for version in result["versions"]] == list(
            range(4950 + fact, -1, -50)
        )


async def test_an_answer_comes_from_one_moment_while_writes_go_on(rig):
    async def write():
        for n in range(1, 200):
            await rig.put(
                "writes", *(record(f"{fact}{n}", 1_700_000_000 + n, n, fact) for fact in "ab")
            )

    await rig.put("writes", *(record(fact, 1_700_000_000, 0, fact) for fact in "ab"))
    writing, seen = asyncio.create_task(write()), set()
    while not writing.done():
        result = await rig.ask(recall(record("a", 1_700_000_000, 0, "a"), {"id": "b"}))
        first, second = (memory.get("content", 0) for memory in result["memories"])
        assert first == second
        seen.add(first)
    assert len(seen) > 5


async def test_one_batch_may_touch_more_rows_than_lua_can_unpack(rig):
    await rig.put("writes", *(record(n, 1, n, n) for n in range(9000)))
    await rig.put("writes", *(record(f"new{n}", 2, -n, n) for n in range(9000)))
    assert (await rig.ask(recall({"id": 8999})))["memories"][0]["content"] == -8999


async def test_names_that_look_like_keys_or_each_other_stay_apart(rig):
    tenants = ["a", "a:", "a:b", "{1}", "a\0", "index:a", "**", "a b", "á"]
    for tenant in tenants:
        await rig.put(
            "writes", record("b:m", 1, tenant, "f"), record("m", 2, tenant, "f"), tenant=tenant
        )
    for tenant in tenants:
        assert (await rig.ask(recall({"id": "b:m"}, tenant=tenant)))["memories"][0][
            "content"
        ] == tenant


async def test_a_worker_with_another_fact_key_is_refused(store):
    await Rig(store, "fact_id").engine.open()
    await Rig(store, "/fact_id").engine.open()
    with pytest.raises(Unusable, match="fact key `/fact_id`, but this worker has `/topic`"):
        await Rig(store, "topic").engine.open()
