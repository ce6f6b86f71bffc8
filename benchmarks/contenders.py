"""How to start each contender, and how to tell from outside that it has applied its input."""

import sys
from contextlib import suppress
from functools import cached_property, partial
from time import time

from aiokafka.errors import KafkaError

from stilltrue.kafka import topics
from stilltrue_resolver.engine.jobs.runner import CLAIM_MS
from stilltrue_resolver.errors import Unavailable
from stilltrue_resolver.store.protocol import SHARDS, shard_of
from stilltrue_resolver.store.redis.keys import ShardKeys

from . import environments
from .bench import TIMEOUT_SECONDS
from .kafka import message

TENANT_BY_SHARD = {shard_of(name): name for name in (f"probe{n}" for n in range(20 * SHARDS))}


class Peer:
    """A program under test. `work` says how much of stilltrue's job it does."""

    def __init__(self, name, work, command, share=1):
        self.name, self.work, self._command = name, work, command
        self.share = share  # of the standard workload

    @cached_property
    def command(self):
        """The command that starts it. The first use may build its environment."""
        return self._command()

    async def ready(self, run):
        """Wait until it can be sent work. A peer needs no wait, since the warm-up covers it."""

    async def applied(self, run, marks):
        """Wait until it has applied its input. `marks` are the last write of each partition."""
        keys = [f"{mark['tenant']}:{mark['metadata']['fact_id']}" for mark in marks]

        async def all_stored():
            return await run.redis.exists(*keys) == len(keys)

        await run.until(all_stored)

    async def jobs_done(self, run):
        """Wait for the work that its input has left in the background."""

    async def before_recalls(self, run, workload):
        """Prepare for the recalls, untimed."""

    async def connected(self, run, source, count):
        """Wait until it has stored `count` connections on this source."""

        async def all_stored():
            return await run.redis.scard(source) == count

        await run.until(all_stored)


class KafkaStreams(Peer):
    """The Java peer, which keeps its versions in a state store of its own."""

    async def before_recalls(self, run, workload):
        """Export the state store to Redis, so that checking the recalls checks the store."""
        exports = [{"tenant": t, "export": list(facts)} for t, facts in workload.facts.items()]
        marks = workload.marks("exported")
        await run.kafka.send("writes", map(message, exports + marks))
        await self.applied(run, marks)


class Stilltrue(Peer):
    """The stilltrue worker."""

    async def ready(self, run):
        """Wait until every worker has its share of the partitions."""

        async def stable():
            with suppress(KafkaError, Unavailable):
                async with topics.admin(run.settings) as admin:
                    names = map(run.settings.topic, ("state", "requests"))
                    replies = [await admin.describe_consumer_groups([name]) for name in names]
                groups = [reply[0].groups[0] for reply in replies]
                return all(g[2] == "Stable" and len(g[5]) == len(run.workers) for g in groups)

        await run.until(stable)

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


def _here(*arguments):
    return lambda: [sys.executable, "-m", *arguments]


def _python(name, module):
    return partial(environments.python, name, module)


_LATEST = "latest only"
STILLTRUE = Stilltrue("stilltrue", "the whole contract", _here("stilltrue", "worker"))
# Faust's cost is for each event, not each row. On the whole workload it would take half the run.
FAUST = Peer("Faust agent", _LATEST, _python("faust", "faust_agent"), share=0.25)
BARE = Peer("bare aiokafka loop", f"{_LATEST}: the ceiling", _here("benchmarks.peers.bare"))
ECHO = Peer("echo", "none", _here("benchmarks.peers.bare", "echo"))
CONTENDERS = {
    "stilltrue": STILLTRUE,
    "faust": FAUST,
    "faststream": Peer("FastStream", _LATEST, _python("faststream", "faststream_app")),
    "quix": Peer("Quix Streams", _LATEST, _python("quix", "quix_app")),
    "kafka-streams": KafkaStreams(
        "Kafka Streams",
        "history, in its own store",
        partial(environments.java, "kafka-streams", "Versioned"),
    ),
    "bare": BARE,
}
