"""Redis Cluster, Sentinel, and a Kafka of three brokers, each hurt under load."""

import asyncio
from contextlib import ExitStack

import pytest
from redis.asyncio import Redis

from stilltrue import admin
from stilltrue.kafka import topics
from stilltrue.local import KafkaServer, free_port
from tests.faults.crew import KAFKA_CONFIG
from tests.faults.load import Load
from tests.faults.servers import PURGE, RIGHTS, SentinelServer, back_up, in_sync, redis_cli, restore
from tests.waiting import until

SLOTS = 16_384


async def spell(load):
    for _ in range(3):
        await load.progress()


async def cluster_of(nodes):
    clients = [Redis.from_url(node.url, decode_responses=True) for node in nodes]
    for n, client in enumerate(clients):
        slots = n * SLOTS // 3, (n + 1) * SLOTS // 3 - 1
        await client.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
        await client.execute_command("CLUSTER SET-CONFIG-EPOCH", n + 1)
    for node in nodes[1:]:
        bus = node.config["cluster-port"]
        await clients[0].execute_command("CLUSTER MEET", "127.0.0.1", node.port, bus)

    async def formed():
        states = [await redis_cli("-p", node.port, "cluster", "info") for node in nodes]
        return all("cluster_state:ok" in state for state in states)

    await until(formed)
    return clients


async def move_slot(slot, source, target, port, halfway):
    """As `redis-cli --cluster reshard` does, but pausing with the slot's keys on both nodes."""
    ids = [await node.execute_command("CLUSTER MYID") for node in (source, target)]
    await target.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", ids[0])
    await source.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", ids[1])
    while keys := await source.execute_command("CLUSTER GETKEYSINSLOT", slot, 1):
        await source.migrate("127.0.0.1", port, keys, 0, 60_000)
        await halfway()
    for node in (target, source):
        await node.execute_command("CLUSTER SETSLOT", slot, "NODE", ids[1])


async def test_a_redis_cluster_reshards_and_one_node_goes_backwards(crew, new_redis):
    users = crew.folder / "users.acl"
    users.write_text(f"user ida on >secret ~{crew.prefix}:* {RIGHTS} {PURGE}\n")
    config = {"cluster-enabled": "yes", "cluster-node-timeout": "60000", "aclfile": str(users)}
    nodes = [new_redis(config | {"cluster-port": str(free_port())}) for _ in range(3)]
    clients = await cluster_of(nodes)
    crew.redis = nodes[0].url.replace("//", "//ida:secret@")
    await crew.start(workers=2)
    async with Load(crew, counters=12) as load:
        await spell(load)
        shards = await clients[0].keys("*:offsets")
        assert len(shards) in (5, 6)
        for key in shards:
            slot = await clients[0].execute_command("CLUSTER KEYSLOT", key)
            await move_slot(slot, *clients[:2], nodes[1].port, lambda: asyncio.sleep(0.02))
        await spell(load)
        backup = await back_up(nodes[1])
        await spell(load)
        await restore(nodes[1], backup)
        await spell(load)
    assert (await load.verdict()).problems == {}
    assert len(crew.living) == 2
    async with admin.connect(crew.settings) as servers:
        assert admin.Finding("ok", "Redis answers. Primaries: 3.") in await admin.examine(servers)
        assert await servers.store.can_purge()
        await servers.store.purge()
    for client in clients:
        assert (await client.info("persistence"))["aof_rewrites"]
        await client.aclose()


async def test_sentinel_fails_over_to_a_replica_that_lags(crew, new_redis):
    config = {"requirepass": "secret", "masterauth": "secret", "repl-diskless-sync-delay": "0"}
    primary = new_redis(config)
    replica = new_redis(config | {"replicaof": f"127.0.0.1 {primary.port}"})
    async with Redis(host="127.0.0.1", port=replica.port, password="secret") as client:
        await until(lambda: in_sync(client))
        watching = {
            "requirepass": "other-secret",
            "sentinel monitor main": f"127.0.0.1 {primary.port} 1",
            "sentinel auth-pass main": "secret",
            "sentinel down-after-milliseconds main": "1000",
            "sentinel failover-timeout main": "3000",
        }
        sentinel = new_redis(watching, SentinelServer)
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"  # the first is down
        crew.redis = f"redis+sentinel://:secret@{hosts}/main?sentinel_password=other-secret"
        await crew.start()
        async with Load(crew) as load:
            await spell(load)
            await client.config_set("masterauth", "no longer")
            await client.client_kill_filter(_type="master")
            await spell(load)
            primary.kill()
            await spell(load)
        assert (await load.verdict()).problems == {}
        assert (await client.info("replication"))["role"] == "master"
    assert "secret" not in crew.workers[0].output()


@pytest.fixture
def brokers(tmp_path):
    """The first is also the controller."""
    ports, controller = [free_port() for _ in range(3)], f"127.0.0.1:{free_port()}"
    shared = KAFKA_CONFIG | {"controller.quorum.voters": f"1@{controller}"}
    shared["offsets.topic.replication.factor"] = "3"
    with ExitStack() as undo:
        servers = []
        for node, port in enumerate(ports, 1):
            config = {"node.id": str(node), "listeners": f"PLAINTEXT://127.0.0.1:{port}"}
            if node == 1:
                config["listeners"] += f",CONTROLLER://{controller}"
            else:
                config["process.roles"] = "broker"
            servers.append(KafkaServer(tmp_path / f"kafka-{node}", port, config=shared | config))
            undo.callback(servers[-1].kill)
            servers[-1].launch()
        for server in servers:
            server.wait_until_ready()
        yield servers


async def test_three_brokers_lose_one(crew, brokers):
    crew.kafka, crew.partitions = ",".join(broker.address for broker in brokers), 3
    await crew.start(workers=2)
    for name, config in (await topics.configs(crew.settings)).items():
        (topic,) = await crew.admin.describe_topics([name])
        assert {len(partition["replicas"]) for partition in topic["partitions"]} == {3}
        assert config["min.insync.replicas"] == "2"
    async with Load(crew) as load:
        await spell(load)
        brokers[1].kill()
        await spell(load)
    assert (await load.verdict()).problems == {}
    assert len(crew.living) == 2
