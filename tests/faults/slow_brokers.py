"""A Kafka of three brokers. It is slow to start, so only the soak runs this file."""

import asyncio
import json
import random
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count

import pytest
from msgspec.structs import replace

from stilltrue import admin
from stilltrue.kafka import data_loss, topics
from stilltrue.kafka.aiokafka_compat.clients import Client
from stilltrue.kafka.broker import KafkaBroker
from stilltrue.kafka.cluster import END, Cluster
from stilltrue.kafka.producer import Message, Producer
from stilltrue.kafka.tail import Tail
from stilltrue.local import KafkaServer, free_port
from stilltrue.settings import Settings
from stilltrue_resolver import Unavailable
from stilltrue_resolver.engine import Fence
from tests.faults.cluster import KAFKA_CONFIG
from tests.faults.kafka_proxy import KafkaProxy
from tests.faults.load import LONG_TIMEOUT, Load, numbered
from tests.faults.nemesis import nemesis
from tests.support.messages import recall
from tests.support.waiting import until

pytestmark = pytest.mark.kafka

NODES = (1, 2, 3)
PAIRS, TENANTS = 10_000, 100


class Brokers:
    """Broker 1 is also the controller. The others reach it through a proxy each."""

    def __init__(self, folder):
        ports, controller = {node: free_port() for node in NODES}, free_port()
        self.links = {node: KafkaProxy(free_port()) for node in NODES[1:]}
        names = ["CONTROLLER", *(f"LINK{node}" for node in self.links)]
        shared = KAFKA_CONFIG | {
            "offsets.topic.replication.factor": "3",
            "broker.session.timeout.ms": "9000",  # Kafka's default, which a busy machine needs
            "leader.imbalance.check.interval.seconds": "2",  # a broker that is back leads again
            "listener.security.protocol.map": ",".join(
                f"{name}:PLAINTEXT" for name in ["PLAINTEXT", *names]
            ),
        }
        self.servers = {}
        for node, port in ports.items():
            config = shared | {"node.id": str(node), "listeners": f"PLAINTEXT://127.0.0.1:{port}"}
            if node == 1:
                # A broker goes where the controller advertises, so each link has its own listener.
                own = f"{config['listeners']},CONTROLLER://127.0.0.1:{controller}"
                config["listeners"] = own + self._listeners("target")
                config["advertised.listeners"] = own + self._listeners("port")
                config["controller.listener.names"] = ",".join(names)
                config["controller.quorum.voters"] = f"1@127.0.0.1:{controller}"
            else:
                config["process.roles"] = "broker"
                config["controller.listener.names"] = f"LINK{node}"
                config["controller.quorum.voters"] = f"1@127.0.0.1:{self.links[node].port}"
            self.servers[node] = KafkaServer(folder / f"kafka-{node}", port, config=config)
        self.address = ",".join(server.address for server in self.servers.values())

    def _listeners(self, side):
        return "".join(f",LINK{n}://127.0.0.1:{getattr(p, side)}" for n, p in self.links.items())

    async def leaders(self, topic, according_to=1):
        client = Client(bootstrap_servers=self.servers[according_to].address)
        try:
            await client.bootstrap()
            described = await client.ask((topic,), according_to)
        finally:
            await client.close()
        return (
            set(described.topics[topic].leaders.values())
            if described and described.topics
            else set()
        )

    async def until_led_by(self, topic, nodes):
        async def is_so():
            return await self.leaders(topic) == set(nodes)

        await until(is_so, 170)

    @asynccontextmanager
    async def deposed(self, node, topic):
        """The broker has lost its partitions, does not know it, and still serves clients."""
        await self.until_led_by(topic, NODES)
        with self.links[node].cut():
            await self.until_led_by(topic, set(NODES) - {node})
            assert node in await self.leaders(topic, according_to=node)
            yield

    @asynccontextmanager
    async def killed(self, node, topic):
        await self.until_led_by(topic, NODES)
        self.servers[node].kill()
        await self.until_led_by(topic, set(NODES) - {node})
        yield
        await asyncio.to_thread(self.servers[node].start)


@pytest.fixture(scope="module")
async def brokers(tmp_path_factory):
    brokers = Brokers(tmp_path_factory.mktemp("brokers"))
    async with AsyncExitStack() as undo:
        for link in brokers.links.values():
            await undo.enter_async_context(link)
        for server in brokers.servers.values():
            undo.callback(server.kill)
            server.launch()
        for server in brokers.servers.values():
            await asyncio.to_thread(server.wait_until_ready)
        yield brokers


async def deliver(producer, *messages):
    """Send until Kafka has them."""
    while True:
        with suppress(Unavailable):
            return await producer.send(messages)
        await asyncio.sleep(0.1)


@pytest.mark.timeout(600)
async def test_a_deposed_leader_misleads_no_reader(brokers, cluster):
    """Each reader knows only the deposed broker's address, and last saw it lead."""
    cluster.kafka, cluster.partitions = brokers.address, 3
    await cluster.start()
    writes = cluster.topic("writes")
    await brokers.until_led_by(writes, NODES)
    misled = Settings(kafka=brokers.servers[2].address, redis=cluster.redis, prefix=cluster.prefix)
    batch = [
        Message(writes, str(n).encode(), json.dumps(numbered("t", n)).encode()) for n in range(30)
    ]
    async with AsyncExitStack() as undo:
        readers = [KafkaBroker(misled) for _ in range(10)]
        for reader in readers:
            undo.push_async_callback(reader.close)
            assert await reader.end_offsets() == {}
        before = await readers[0].cluster.topics([writes])
        await undo.enter_async_context(brokers.deposed(2, writes))
        await deliver(readers[0].producer, *batch)
        ends = await readers[0].cluster.offsets(before, END)
        assert sum(ends.values()) >= len(batch) and all(ends.values())
        for reader in readers:
            assert await reader.end_offsets() == ends
            assert await reader.cluster.offsets(before, END, committed=True) == ends

        tails = [Tail(misled, reader.cluster, writes) for reader in readers]
        for tail in tails:
            await tail.start()
            undo.push_async_callback(tail.close)
        await deliver(readers[0].producer, *(replace(m, headers=[("new", b"")]) for m in batch))
        for tail in tails:
            records = []
            while len(records) < len(batch):
                records += [record for _, record in await tail.poll()]
            assert all(record.headers for record in records)

        servers = await undo.enter_async_context(admin.connect(misled))

        async def applied():
            fence = await Fence.read(servers.store)
            return all(fence.highest(partition) >= end for partition, end in ends.items())

        await until(applied, 170)
        for reader in readers:
            assert (await data_loss.compare(reader, servers.store, {})).lost == []
    assert cluster.running_workers


class Pairs:
    """Writes, each followed by a recall that must see it, until they are cancelled."""

    def __init__(self, settings):
        self.settings = settings
        self.counts = Counter()
        self._results = defaultdict(asyncio.Future)  # by request id

    async def run(self):
        cluster, producer = Cluster(self.settings), Producer(self.settings)
        tail = Tail(self.settings, cluster, self.settings.topic("results"))
        await tail.start()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen(tail))
                for number in range(TENANTS):
                    tasks.create_task(self._repeat(producer, f"pairs-{number}"))
        finally:
            await asyncio.gather(tail.close(), producer.close(), cluster.close())

    async def more(self, pairs):
        """Wait until this many more have been answered."""
        goal = self.counts["answered"] + pairs
        await until(lambda: self.counts["answered"] >= goal, 300)

    async def _repeat(self, producer, tenant):
        for number in count(1):
            request_id = f"{tenant}-{number}"
            request = recall(numbered(tenant, 0), tenant=tenant, request_id=request_id)
            bodies = {"writes": numbered(tenant, number), "recalls": request | LONG_TIMEOUT}
            for topic, body in bodies.items():
                key, value = random.randbytes(4), json.dumps(body).encode()  # any partition
                await deliver(producer, Message(self.settings.topic(topic), key, value))
            (memory,) = (await self._results[request_id])["memories"]
            self.counts.update(answered=1, stale=int(memory["content"] != number))

    async def _listen(self, tail):
        last = {}  # the offset that was last read, by partition
        while True:
            with suppress(Unavailable):
                for partition, record in await tail.poll():
                    assert record.offset > last.get(partition, -1), "the tail went back"
                    last[partition] = record.offset
                    result = json.loads(record.value)
                    if not (future := self._results[result["request_id"]]).done():
                        future.set_result(result)


@pytest.mark.timeout(1_800)
async def test_ten_thousand_pairs_under_partitions_and_failovers(brokers, tmp_path):
    """The pairs never pause, so they also meet each leader change as a broker leaves or returns."""
    share = PAIRS // 5
    async with nemesis(tmp_path, random.Random(0), (), brokers, size=3) as faults:
        writes, pairs = faults.cluster.topic("writes"), Pairs(faults.cluster.settings)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(pairs.run())
            await pairs.more(TENANTS)
            for node in (2, 3):
                async with brokers.deposed(node, writes):
                    await pairs.more(share)
                    await faults.inflict("redis failed over")
                    await pairs.more(share // 2)
                print(f"broker {node} was deposed: {dict(pairs.counts)}", flush=True)
            async with brokers.killed(2, writes):
                await pairs.more(share)
            await brokers.until_led_by(writes, NODES)
            await pairs.more(share)
            running.cancel()
        print(f"in all: {dict(pairs.counts)}")
        assert pairs.counts["answered"] >= PAIRS
        assert pairs.counts["stale"] == 0
        assert len(faults.cluster.running_workers) == 3


async def test_three_brokers_lose_one(cluster, brokers):
    cluster.kafka, cluster.partitions = brokers.address, 3
    await cluster.start(workers=2)
    for name, config in (await topics.configs(cluster.settings)).items():
        (topic,) = await cluster.admin.describe_topics([name])
        assert {len(partition["replicas"]) for partition in topic["partitions"]} == {3}
        assert config["min.insync.replicas"] == "2"
    async with Load(cluster) as load:
        await load.progress(3)
        async with brokers.killed(2, cluster.topic("writes")):
            await load.progress(3)
    assert (await load.report()).problems == {}
    assert len(cluster.running_workers) == 2
