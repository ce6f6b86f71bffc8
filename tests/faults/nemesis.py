"""The faults. Each one is made, lasts a moment, and is healed by the time it returns."""

import asyncio
import json
import shutil
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count

from aiokafka.admin import NewPartitions
from aiokafka.errors import KafkaError
from redis.asyncio import Redis

from stilltrue.local import KafkaServer, RedisServer, free_port
from tests.faults.cluster import KAFKA_CONFIG, FaultyCluster, exited
from tests.faults.load import numbered
from tests.faults.proxy import Proxy
from tests.faults.servers import back_up, frozen, in_sync, restore
from tests.support.waiting import until

STEPS = (
    "batch polled",
    "dead letter sent",
    "batch decided",
    "batch half committed",
    "batch committed",
    "job claimed",
    "job done, not yet removed",
    "notice sent",
    "request answered",
    "result sent",
)
REDIS_CONFIG = {"repl-diskless-sync-delay": "0"}


@asynccontextmanager
async def nemesis(folder, rng, injections, kafka=None, size=2):
    """`size` workers and partitions, on servers that are theirs alone to break."""
    async with AsyncExitStack() as undo:
        if kafka is None:
            kafka = KafkaServer(folder / "kafka", free_port(), config=KAFKA_CONFIG)
            undo.callback(kafka.kill)
            kafka.start()
        redis = RedisServer(folder / "redis", free_port(), config=REDIS_CONFIG)
        proxy = await undo.enter_async_context(Proxy(redis.port))
        cluster = FaultyCluster(
            kafka.address, f"redis://127.0.0.1:{proxy.port}", folder.name, folder, size
        )
        cluster.injections = injections
        faults = Nemesis(cluster, kafka, redis, proxy, rng)
        undo.callback(lambda: faults.redis.kill())
        undo.push_async_callback(cluster.close)
        redis.start()
        await cluster.start(workers=size)
        yield faults


class Nemesis:
    def __init__(self, cluster, kafka, redis, proxy, rng):
        self.cluster, self.kafka, self.redis, self.proxy, self.rng = (
            cluster,
            kafka,
            redis,
            proxy,
            rng,
        )
        self.done = Counter()
        self.longest = 12  # seconds that a fault may last: past the workers' timeout for Kafka
        self._ended = []  # the workers that a fault ended
        self._numbers = count(1)
        deaths = {f"worker killed: {step}": partial(self.kill_at, step) for step in STEPS}
        # Faults of different families may overlap.
        self.families = {
            "worker": deaths | named(self.worker_frozen, self.worker_joins_and_leaves),
            "redis": named(
                self.redis_killed,
                self.redis_restarted_empty,
                self.redis_restored,
                self.redis_failed_over,
                self.redis_full,
                self.redis_scripts_flushed,
                self.redis_reply_lost,
            ),
            "kafka": named(
                self.kafka_killed,
                self.kafka_frozen,
                self.partition_added,
                self.transaction_aborted,
                self.transaction_left_open,
            ),
        }

    async def inflict(self, *names):
        faults = {
            name: fault for family in self.families.values() for name, fault in family.items()
        }
        await asyncio.gather(*(faults[name]() for name in names))
        self.done.update(names)
        dead = [w for w in self.cluster.workers if not w.running and w not in self._ended]
        assert not dead, f"a worker died by itself:\n{dead[0].output()}"

    async def _a_while(self, most=1.5):
        await asyncio.sleep(self.rng.uniform(0.3, min(most, self.longest)))

    # Workers

    async def kill_at(self, step):
        victim = self.rng.choice(self.cluster.running_workers)
        self._ended.append(victim)
        self.cluster.arm(victim, step)
        await exited(victim)
        await self.cluster.add_worker()

    async def worker_frozen(self):
        worker = self.rng.choice(self.cluster.running_workers)
        with frozen(worker):
            await until(lambda: self.cluster.groups_have(1), 150)
            await self._a_while()

    async def worker_joins_and_leaves(self):
        leaver = self.rng.choice(self.cluster.running_workers)
        await self.cluster.add_worker()
        await self._a_while()
        self._ended.append(leaver)
        leaver.terminate()
        assert '"stopped"' in await exited(leaver)

    # Redis

    async def redis_killed(self):
        self.redis.kill()
        await self._a_while()
        await asyncio.to_thread(self.redis.start)

    async def redis_restarted_empty(self):
        self.redis.kill()
        shutil.rmtree(self.redis.data)
        await asyncio.to_thread(self.redis.start)

    async def redis_restored(self):
        backup = await back_up(self.redis)
        await self._a_while(3)
        await restore(self.redis, backup)

    async def redis_failed_over(self):
        folder = self.cluster.folder / f"redis-{next(self._numbers)}"
        old, new = self.redis, RedisServer(folder, free_port(), config=REDIS_CONFIG)
        await asyncio.to_thread(new.start)
        async with Redis.from_url(new.url) as replica:
            await replica.execute_command("REPLICAOF", "127.0.0.1", old.port)
            await until(lambda: in_sync(replica))
            await replica.execute_command("REPLICAOF", "NO", "ONE")  # from now on, it lags
            await until(lambda: _logging(replica))
        await self._a_while(3)
        self.redis, self.proxy.target = new, new.port
        old.kill()
        shutil.rmtree(old.data)

    async def redis_full(self):
        async with Redis.from_url(self.redis.url) as redis:
            await redis.config_resetstat()
            await redis.config_set("maxmemory", 1)
            await until(lambda: _has_refused(redis), 150)
            await self._a_while()
            await redis.config_set("maxmemory", 0)

    async def redis_scripts_flushed(self):
        async with Redis.from_url(self.redis.url) as redis:
            await redis.script_flush()

    async def redis_reply_lost(self):
        self.proxy.replies_to_lose = 5
        await until(lambda: not self.proxy.replies_to_lose, 150)

    # Kafka

    async def kafka_killed(self):
        self.kafka.kill()
        await asyncio.to_thread(self.kafka.start)

    async def kafka_frozen(self):
        with frozen(self.kafka):
            await self._a_while(12)

    async def partition_added(self):
        topic = self.cluster.topic(self.rng.choice(["writes", "connections", "changes", "recalls"]))
        (described,) = await self.cluster.admin.describe_topics([topic])
        await self.cluster.admin.create_partitions(
            {topic: NewPartitions(len(described["partitions"]) + 1)}
        )
        await self.cluster.producer.client.force_metadata_update()

    async def transaction_aborted(self):
        """Were it ever applied, the counter would never be right again."""
        async with self._transaction(numbered("counter-0", 10**6) | {"content": -1}) as producer:
            await producer.abort_transaction()

    async def transaction_left_open(self):
        async with self._transaction(numbered("bystander", next(self._numbers))) as producer:
            await self._a_while(4)
            await producer.commit_transaction()

    @asynccontextmanager
    async def _transaction(self, body):
        producer = await self.cluster.new_producer(transactional_id=f"n{next(self._numbers)}")
        await producer.begin_transaction()
        await producer.send_and_wait(self.cluster.topic("writes"), json.dumps(body).encode())
        yield producer
        with suppress(KafkaError):
            await producer.stop()


def named(*faults):
    return {fault.__name__.replace("_", " "): fault for fault in faults}


async def _has_refused(redis):
    return "errorstat_OOM" in await redis.info("errorstats")


async def _logging(redis):
    info = await redis.info("persistence")
    return not info["aof_rewrite_in_progress"] and not info["aof_rewrite_scheduled"]
