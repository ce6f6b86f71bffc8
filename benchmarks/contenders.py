"""How to start each contender, and how to tell from outside that it has applied its input."""

import sys
from functools import cached_property, partial
from time import time

from stilltrue_resolver.engine.jobs.runner import CLAIM_MS
from stilltrue_resolver.store.protocol import SHARDS, shard_of
from stilltrue_resolver.store.redis.keys import ShardKeys

from . import environments
from .bench import TIMEOUT_SECONDS
from .kafka import message
from .peers import database

TENANT_BY_SHARD = {shard_of(name): name for name in (f"probe{n}" for n in range(20 * SHARDS))}


class Peer:
    """A program under test. `lacks` says which parts of stilltrue's job it does not do."""

    warm_ups = 1  # how often it answers the warm-up's recalls

    def __init__(self, name, lacks, command, groups=("writes", "recalls"), share=1):
        self.name, self.lacks, self._command, self._groups = name, lacks, command, groups
        self.share = share  # of the standard workload

    @cached_property
    def command(self):
        """The command that starts it. The first use may build its environment."""
        return self._command()

    def groups(self, settings):
        """Return the names of its consumer groups. With none of its own, the prefix is the name."""
        return [*map(settings.topic, self._groups)] or [settings.prefix]

    async def launch(self, run, processes):
        """Start it, with this many processes."""
        for _ in range(processes):
            run.launch(self.command)

    async def applied(self, run, marks):
        """Wait until it has applied its input. `marks` are the last write of each partition."""
        keys = _fact_keys(marks)

        async def all_stored():
            return await run.redis.exists(*keys) == len(keys)

        await run.until(all_stored)

    async def connected(self, run, source, count):
        """Wait until it has stored `count` connections on this source."""

        async def all_stored():
            return await run.redis.scard(source) == count

        await run.until(all_stored)


class KafkaStreams(Peer):
    """The Java peer. It takes more cores with threads, which cost less than a second JVM."""

    warm_ups = 10  # or the JVM would still be compiling while it is timed

    async def launch(self, run, processes):
        run.launch([*self.command, str(processes)])


class Postgres(Peer):
    """The peer that keeps its versions in a Postgres of its own."""

    async def launch(self, run, processes):
        run.postgres = await run.closing.enter_async_context(database.postgres())
        run.env["POSTGRES"] = run.postgres.url
        await super().launch(run, processes)

    async def applied(self, run, marks):
        keys = _fact_keys(marks)

        async def all_stored():
            return await run.postgres.count_facts(keys) == len(keys)

        await run.until(all_stored)


class Stilltrue(Peer):
    """The stilltrue worker."""

    async def launch(self, run, processes):
        run.launch([*self.command, f"--processes={processes}"])

    async def applied(self, run, marks=()):
        """Wait for strong requests, which pass the barrier: first one, then one for each shard."""
        tenants = list(TENANT_BY_SHARD.values())
        probe = {"request_id": "probe", "op": "check", "connection_ids": []}
        probe["timeout_ms"] = TIMEOUT_SECONDS * 1_000
        for probed in tenants[:1], tenants[1:]:
            starts = await run.kafka.ends("results")
            await run.kafka.send("recalls", [message(probe | {"tenant": name}) for name in probed])
            await run.output("results", starts, len(probed))

    async def connected(self, run, source, count):
        await self.jobs_done(run)

    async def jobs_done(self, run):
        """Wait for the input and its background jobs. No request shows those, so read Redis."""

        async def none_pending():
            pipeline = run.redis.pipeline(transaction=False)
            for shard in range(SHARDS):
                jobs = ShardKeys(run.settings.prefix, shard).jobs
                pipeline.zcount(jobs, 0, time() * 1_000 + CLAIM_MS)  # due, or claimed
            return not any(await pipeline.execute())

        await self.applied(run)
        await run.until(none_pending)


def _fact_keys(writes):
    return [f"{write['tenant']}:{write['metadata']['fact_id']}" for write in writes]


def _here(*arguments):
    return lambda: [sys.executable, "-m", *arguments]


def _python(name, module):
    return partial(environments.python, name, module)


_ANY_PEER = "validation, strong recalls, connections, erasure, unkeyed producers"
_LATEST_ONLY = f"history, {_ANY_PEER}"
STILLTRUE = Stilltrue("stilltrue", "", _here("stilltrue", "worker"), ("state", "requests"))
POSTGRES = Postgres("Postgres", _ANY_PEER, _python("postgres", "postgres"))
KAFKA_STREAMS = KafkaStreams(
    "Kafka Streams", _ANY_PEER, partial(environments.java, "kafka-streams", "Versioned"), groups=()
)
# Faust's cost is for each event, not each row. On the whole workload it would take half the run.
FAUST = Peer("Faust agent", _LATEST_ONLY, _python("faust", "faust_agent"), groups=(), share=0.2)
ECHO = Peer("echo", "everything", _here("benchmarks.peers.bare", "echo"))
CONTENDERS = {
    "stilltrue": STILLTRUE,
    "postgres": POSTGRES,
    "kafka-streams": KAFKA_STREAMS,
    "bare": Peer("bare aiokafka loop", _LATEST_ONLY, _here("benchmarks.peers.bare")),
    "faststream": Peer("FastStream", _LATEST_ONLY, _python("faststream", "faststream_app")),
    "quix": Peer("Quix Streams", _LATEST_ONLY, _python("quix", "quix_app"), groups=()),
    "faust": FAUST,
}
