"""The two tenants of a run: the heavy one, and a bystander whose requests are timed."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from time import perf_counter, time

import orjson

from stilltrue_resolver import SHARDS, shard_of
from stilltrue_resolver.engine.jobs.failures import kind_of
from stilltrue_resolver.engine.jobs.runner import CLAIM_MS
from stilltrue_resolver.state.jobs import Purge
from stilltrue_resolver.store.redis.keys import ShardKeys

from ..bench import require
from ..contenders import TENANT_BY_SHARD
from ..kafka import message, partition_of
from ..workload import date, hit, recall, record

_RECALL_INTERVAL, _ERASE_INTERVAL = 0.05, 0.2  # seconds
_BYSTANDER = "bystander"


@asynccontextmanager
async def connect(run):
    """Yield a `Requests` on the run's topics."""
    starts = await run.kafka.ends("results")
    async with (
        run.kafka.new_producer() as producer,
        run.kafka.reader("results", starts) as consumer,
    ):
        requests = Requests(run, producer)
        listening = asyncio.create_task(requests.listen(consumer))
        try:
            yield requests
        finally:
            listening.cancel()


class Requests:
    """Sends requests by way of Kafka, and matches up their results."""

    def __init__(self, run, producer):
        self.run, self._producer = run, producer
        self._numbers = count()
        self._awaited = {}

    async def listen(self, consumer):
        """Hand each result to the `ask` that waits for it."""
        async for received in consumer:
            result = orjson.loads(received.value)
            arrival, _ = self._awaited.pop(result["request_id"], (None, None))
            if arrival and not arrival.done():
                arrival.set_result(result)

    async def ask(self, request, topic="recalls"):
        """Send a request under a new id, and return its result."""
        id = f"r{next(self._numbers)}"
        arrival = asyncio.Future()
        self._awaited[id] = arrival, request.get("op", "recall")
        key, value = message(request | {"request_id": id})
        await self._producer.send(self.run.settings.topic(topic), value, key)
        return await arrival

    async def settle(self):
        """Wait until all input is applied, and its background jobs are done."""
        check = {"op": "check", "connection_ids": [], "timeout_ms": 600_000}
        await asyncio.gather(*(self.ask(check | {"tenant": t}) for t in TENANT_BY_SHARD.values()))
        await self.run.until(self._jobs_are_done)

    async def pending_jobs(self):
        """Return some jobs that are due or claimed, apart from the bystander's and their purge."""
        pipeline = self.run.redis.pipeline(transaction=False)
        for shard in range(SHARDS):
            key = ShardKeys(self.run.settings.prefix, shard).jobs
            pipeline.zrangebyscore(key, 0, time() * 1_000 + CLAIM_MS, 0, 200)
        jobs = (job for jobs in await pipeline.execute() for job in jobs)
        return [job for job in jobs if _BYSTANDER.encode() not in job and kind_of(job) is not Purge]

    async def outstanding(self):
        """Say what has not finished, for a case that takes too long."""
        jobs = [job[:60] for job in await self.pending_jobs()]
        return f"Unanswered: {Counter(kind for _, kind in self._awaited.values())}. Jobs: {jobs}."

    async def _jobs_are_done(self):
        return not await self.pending_jobs()


class HeavyTenant:
    """A new tenant in the bystander's shard and partition, where it can do the most harm."""

    def __init__(self, requests, label):
        self.requests, self.run = requests, requests.run
        names = (f"{label}-{n}" for n in count())
        self.name = next(name for name in names if _place(name) == _place(_BYSTANDER))

    async def hold(self, messages):
        """Send writes in an open transaction, and return the function that commits it.

        They go to another partition than the bystander's, since Kafka gives no consumer of
        committed messages anything that follows them.
        """
        keys = (b"%d" % n for n in count())
        key = next(key for key in keys if partition_of(key) != partition_of(_BYSTANDER.encode()))
        return await self.run.kafka.hold("writes", [(key, value) for _, value in messages])

    def messages(self, bodies):
        """Return the keys and values of messages, which are this tenant's unless they name one."""
        return [message({"tenant": self.name} | body) for body in bodies]

    async def send(self, topic, messages):
        """Send keys and values, and wait for all the work that they cause."""
        await self.run.kafka.send(topic, messages)
        await self.requests.settle()

    async def store(self, topic, bodies):
        """As `send`, for bodies."""
        await self.send(topic, self.messages(bodies))

    async def ask(self, request, allowed_error=None):
        """Return the result of a request, which must not be an error but the allowed one."""
        result = await self.requests.ask({"tenant": self.name} | request)
        error = result.get("error", {"code": allowed_error})
        require(error["code"] == allowed_error, f"The heavy tenant got the error {error}")
        return result


class Bystander:
    """Sends eventual recalls and erases at a steady rate, and keeps the seconds that each took."""

    def __init__(self, requests):
        self._requests = requests
        self._old, self._new = (record(_BYSTANDER, f"m{n}", "city", n) for n in (1, 2))
        self._erased = count()

    async def store(self):
        """Store the records that the recalls are about."""
        await self._requests.run.kafka.send("writes", [message(self._old), message(self._new)])
        await self._requests.settle()

    async def during(self, work):
        """Run `work`, and return the times of the recalls and of the erases begun meanwhile."""
        working = asyncio.ensure_future(work)
        try:
            return await asyncio.gather(
                _repeat(self._recall, _RECALL_INTERVAL, working),
                _repeat(self._erase, _ERASE_INTERVAL, working),
            )
        finally:
            working.cancel()

    async def _recall(self):
        request = recall(_BYSTANDER, "", [hit(self._old)], consistency="eventual")
        result = await self._requests.ask(request)
        require(result.get("promoted") == ["m2"], f"A recall was answered wrongly: {result}")

    async def _erase(self):
        id = f"gone{next(self._erased)}"
        await self._requests.run.kafka.send("writes", [message(record(_BYSTANDER, id, id, 0))])
        erase = {"op": "erase", "tenant": _BYSTANDER, "id": id, "at": date(1)}
        receipt = await self._requests.ask(erase, "writes")
        require(receipt.get("records") == [id], f"An erase got a wrong receipt: {receipt}")


def _place(tenant):
    return shard_of(tenant), partition_of(tenant.encode())


async def _repeat(request, interval, working):
    """Start requests whether or not earlier ones are back, so that a stall counts in full."""

    async def timed():
        began = perf_counter()
        await request()
        return perf_counter() - began

    trips = []
    try:
        while not working.done():
            trips.append(asyncio.create_task(timed()))
            await asyncio.wait([working], timeout=interval)
        working.result()
        return await asyncio.gather(*trips)
    finally:
        for trip in trips:
            trip.cancel()
