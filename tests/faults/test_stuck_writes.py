"""A write that cannot be applied holds up no other, and an erase goes ahead of what is stuck."""

import json

from stilltrue import admin
from stilltrue.admin import dead_letters
from tests.faults.cluster import logged
from tests.support.messages import connection, ending, on_record, recall, record
from tests.support.waiting import until

T = {"tenant": "t"}


async def stored(cluster, *ids):
    """Return those of the records that Redis holds."""
    result = await cluster.ask(T | recall(*({"id": id} for id in ids)))
    return [id for id in ids if id not in result["untracked"]]


async def error_of_eventual_recall(cluster, tenant):
    request = recall({"id": "m"}, tenant=tenant, consistency="eventual", timeout_ms=100)
    return (await cluster.ask(request)).get("error", {}).get("message")


async def test_a_write_that_raises_is_set_aside_but_an_erase_is_not(cluster):
    cluster.injections += ("poison",)
    poisoned = cluster.folder / "poisoned"
    poisoned.touch()
    await cluster.start()
    ids = [*map(str, range(20)), "raises", *map(str, range(20, 40))]
    sent = await cluster.send("writes", *(T | record(id, 1) for id in ids), partition=0)
    _, headers = await cluster.letter_for(sent[20])
    assert "raised KeyError in apply" in headers["stilltrue.error"]
    assert await stored(cluster, *ids) == ids[:20] + ids[21:]

    poisoned.unlink()
    async with admin.connect(cluster.settings) as servers:
        (replay,) = await dead_letters.replay(servers, dead_letters.Selection())
    assert not replay.obstacle and await stored(cluster, "raises")

    poisoned.touch()
    await cluster.send("writes", T | ending("erase", 2, id="raises", request_id="erase"))
    await logged(cluster.workers[0], "is never skipped")
    await until(lambda: error_of_eventual_recall(cluster, "t"))
    poisoned.unlink()
    assert (await cluster.result("erase"))["status"] == "ok"
    assert len(cluster.seen["dead-letters"]) == 1
    assert "stored text" not in cluster.workers[0].output() + headers["stilltrue.error"]


async def is_gone(redis_client, text):
    keys = await redis_client.keys("*:rows:*")
    return not any([text in b"".join(await redis_client.hvals(key)) for key in keys])


async def test_an_erase_makes_room_in_a_full_redis(cluster, redis_client):
    await cluster.start()
    await cluster.send("writes", *(T | record(n, 1, "SECRET" * 6_000) for n in range(100)))
    await cluster.send("connections", T | connection("c", 1, on_record(0, 1), note="SECRET"))
    await cluster.quiet()
    cluster.workers[0].kill()  # so that the next one starts on a full Redis, and cannot catch up
    used = (await redis_client.info("memory"))["used_memory"]
    await redis_client.config_set("maxmemory", used - 2_000_000)
    erase = ending("erase", 2, everything=True, request_id="erase")
    await cluster.send("writes", T | record("late", 1, "SECRET"), T | erase, partition=0)
    await cluster.add_worker()
    result = await cluster.ask(T | recall({"id": 0}, consistency="eventual"))
    assert result["withheld"] == [{"id": 0, "reason": "erased"}]

    receipt = await cluster.result("erase")
    assert set(receipt["records"]) == {*range(100), "late"} and receipt["connections"] == ["c"]
    assert await is_gone(redis_client, b"SECRET")
    assert not cluster.seen["dead-letters"]


async def test_an_open_transaction_holds_up_only_the_receipts_that_it_concerns(
    cluster, redis_client
):
    await cluster.start()
    tenants = "free", "inside", "behind"
    await cluster.send("writes", *({"tenant": t} | record("m", 1, "SECRET", "f") for t in tenants))
    await cluster.quiet()
    producer = await cluster.new_producer(transactional_id=cluster.prefix)
    async with producer.transaction():
        late = json.dumps({"tenant": "inside"} | record("late", 1, "SECRET", "f")).encode()
        await producer.send_and_wait(cluster.topic("writes"), late, partition=0)
        for tenant, partition in zip(tenants, (1, 1, 0), strict=True):
            erase = {"tenant": tenant} | ending("erase", 2, fact_id="f", request_id=tenant)
            await cluster.send("writes", erase, partition=partition)
        assert (await cluster.result("free"))["records"] == ["m"]
        await until(lambda: is_gone(redis_client, b"SECRET"))
    assert (await cluster.result("inside"))["records"] == ["late", "m"]
    assert (await cluster.result("behind"))["records"] == ["m"]
    assert await is_gone(redis_client, b"SECRET")
