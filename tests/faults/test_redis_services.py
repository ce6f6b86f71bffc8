"""The store on a Redis that has a managed service's limits, refuses commands, or moves."""

from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from redis.asyncio import Redis

from stilltrue.local import free_port
from stilltrue_resolver import Fenced, Unavailable, Unusable, Unwritable
from stilltrue_resolver.store.protocol import Commit, Edit, Group, Read
from stilltrue_resolver.store.redis import RedisNode, RedisStore
from tests.faults.proxy import Proxy
from tests.faults.sharded_proxy import ShardedProxy
from tests.support.messages import connection, on_record, record
from tests.support.rig import Rig
from tests.support.waiting import until


@asynccontextmanager
async def opened(url, prefix):
    store = RedisStore(url, prefix)
    try:
        yield store
    finally:
        await store.close()


@pytest.fixture
async def proxy(redis):
    async with ShardedProxy(redis.port) as proxy:
        yield proxy


@pytest.fixture
async def proxied(proxy, prefix):
    async with opened(proxy.url, prefix) as store:
        yield store


@pytest.fixture
async def direct(redis, prefix):
    async with opened(redis.url, prefix) as store:
        yield store


async def put_in_many_shards(rig, day):
    bodies = [
        record(f"m{day}-{n}", day, fact=f"f{n}", tenant=f"t{tenant}")
        for tenant in range(4)
        for n in range(110)
    ]
    await rig.engine.apply(rig.decode("writes", body) for body in bodies)


async def test_no_command_or_transaction_crosses_slots(proxy, proxied):
    rig = Rig(proxied)
    for day in (1, 2):
        await put_in_many_shards(rig, day)
    assert proxy.commands["EXEC"] and not proxy.commands["CROSSES-SLOTS"]
    for tenant in range(4):
        history = await rig.ask({"op": "history", "fact_id": "f7", "tenant": f"t{tenant}"})
        assert [version["id"] for version in history["versions"]] == ["m2-7", "m1-7"]


async def test_a_large_batch_of_one_tenant_fits_the_argument_limit(proxied):
    rig = Rig(proxied)
    await rig.put("writes", record("old", 1, "before", "f7"))
    await rig.put("connections", connection("c", 1, on_record("old", 1)))
    await rig.drain()
    await rig.put("writes", *(record(f"a{n}", 2, fact=f"g{n}") for n in range(2_100)))
    await rig.put("writes", *(record(f"b{n}", 2, fact=f"f{2_099 - n}") for n in range(2_100)))
    assert [notice["status"] for notice in await rig.notices()] == ["reopened"]
    history = await rig.ask({"op": "history", "fact_id": "g2099"})
    assert [version["id"] for version in history["versions"]] == ["a2099"]


@pytest.mark.parametrize("follow", [False, True])
async def test_a_large_read_fits_the_argument_limit(proxied, follow):
    rows = {b"row%d" % n: b"\x91\xc4\x06linked%d" % n for n in range(8_100)}
    await proxied.commit({0: Commit([Group([Edit("t", write=rows | {b"linked": b"x"})])])}, 0)
    reads = [Read("t", [*rows, b"absent"], follow=follow), Read("t"), Read("t", [b"linked"])]
    result = (await proxied.read({0: reads}))[0]
    assert result.rows == [[*rows.values(), None], [], [b"x"]]
    assert result.linked == ({0: [(b"linked", b"x")] * len(rows)} if follow else {})


@pytest.mark.parametrize("refused", [[], [5], [4_095]])
async def test_a_commit_of_many_tenants_moves_its_offsets_only_if_whole(proxied, refused):
    groups = [
        Group([Edit(f"t{n}", {b"row": b"other" if n in refused else None}, {b"row": b"new"})])
        for n in range(4_100)
    ]
    with pytest.raises(Fenced):
        await proxied.commit({0: Commit(groups, {"p": (3, 7)})}, 0)
    assert (await proxied.commit({0: Commit(groups, {"p": (None, 7)})}, 0))[0].refused == refused
    reads = [Read(f"t{n}", [b"row"]) for n in range(4_100)]
    result = (await proxied.read({0: reads}, offsets=True))[0]
    assert [n for n, rows in enumerate(result.rows) if rows != [b"new"]] == refused
    assert result.offsets == ({} if refused else {"p": 7})


async def test_each_reason_to_refuse_writes_is_named(redis_client, direct):
    rig = Rig(direct)

    async def is_refused_with(cause):
        for attempt in (direct.check_writable(), rig.put("writes", record("m", 1))):
            with pytest.raises(Unwritable, match=cause):
                await attempt
        assert (await rig.ask({"op": "history", "id": "m"}))["versions"] == []

    await direct.check_writable()
    assert await redis_client.dbsize() == 0
    for setting, cause in (("maxmemory", "is full"), ("min-replicas-to-write", "too few replicas")):
        await redis_client.config_set(setting, 1)
        await is_refused_with(cause)
        await redis_client.config_set(setting, 0)

    Path((await redis_client.config_get("dir"))["dir"], "dump.rdb").mkdir()
    await redis_client.config_set("save", "3600 1")
    await redis_client.bgsave()

    async def save_failed():
        return (await redis_client.info("persistence"))["rdb_last_bgsave_status"] == "err"

    await until(save_failed)
    await is_refused_with("cannot write its log or snapshot")


async def test_a_replica_is_named(redis, new_redis, prefix):
    replica = new_redis({"replicaof": f"127.0.0.1 {redis.port}"})
    async with opened(replica.url, prefix) as store:
        with pytest.raises(Unwritable, match="is a replica"):
            await store.check_writable()


async def test_errors_that_last_are_not_outages(new_redis, prefix):
    server = new_redis({"rename-command EVALSHA": "HIDDEN"})
    async with opened(server.url, prefix) as store:
        with pytest.raises(Unusable, match="unknown command 'EVALSHA'") as refusal:
            await Rig(store).put("writes", record("m", 1, "private"))
        assert "private" not in str(refusal.value)
        await (await store.client()).set(f"{prefix}:settings", "another program's")
        with pytest.raises(Unusable, match="Another program"):
            await store.settings()
    async with opened(f"{server.url}/99", prefix) as store:
        with pytest.raises(Unusable, match="DB index is out of range"):
            await store.settings()


async def test_a_redis_that_is_too_old_is_refused(direct, monkeypatch):
    """The version is imitated, since the tests have only one Redis."""
    execute = RedisNode.execute

    async def as_version_6(node, *command):
        reply = await execute(node, *command)
        if command[0] == "HELLO":
            reply[reply.index(b"version") + 1] = b"6.2.6"
        return reply

    monkeypatch.setattr(RedisNode, "execute", as_version_6)
    with pytest.raises(Unusable, match=r"Redis 6\.2\.6 is too old"):
        await Rig(direct).engine.open()


async def test_a_cluster_whose_nodes_all_move_is_found_again(new_redis, prefix):
    """The proxy stands for the name in the URL, which leads to the new addresses."""
    config = {"cluster-enabled": "yes"}
    old, new = (new_redis(config | {"cluster-port": str(free_port())}) for _ in range(2))
    for node in (old, new):
        async with Redis.from_url(node.url) as client:
            await client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16_383)

    async def is_writable():
        with suppress(Unavailable):
            await store.check_writable()
            return True

    async with Proxy(old.port) as name, opened(f"redis://127.0.0.1:{name.port}", prefix) as store:
        await until(is_writable)
        old.kill()
        name.target = new.port
        await until(is_writable, 20)
