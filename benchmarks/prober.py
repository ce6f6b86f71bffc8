"""Times single recalls from the outside: sent to Kafka, until the result is read."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count, cycle
from random import expovariate
from time import perf_counter

import orjson

from .bench import TIMEOUT_SECONDS, require
from .contenders import ECHO


def percentile(times, share):
    """Return the value below which this share of the times lies."""
    return sorted(times)[min(len(times) - 1, int(share * len(times)))]


@asynccontextmanager
async def probing(run, workload):
    """Yield a `Prober` for a workload whose writes have been applied."""
    starts = await run.kafka.ends("results")
    async with (
        run.kafka.new_producer() as producer,
        run.kafka.reader("results", starts) as consumer,
    ):
        prober = Prober(run, workload, producer)
        listening = asyncio.create_task(prober.listen(consumer))
        try:
            yield prober
        finally:
            listening.cancel()


class Prober:
    """Sends a workload's recalls one at a time, and times their round trips."""

    def __init__(self, run, workload, producer):
        self._run, self._workload, self._producer = run, workload, producer
        self._recalls = zip(count(), cycle(workload.recalls))
        self._awaited = {}

    async def listen(self, consumer):
        """Hand each result to the `trip` that waits for it."""
        async for record in consumer:
            now, result = perf_counter(), orjson.loads(record.value)
            if (arrival := self._awaited.pop(result["request_id"], None)) and not arrival.done():
                arrival.set_result((now, result))

    async def trip(self):
        """Send one recall, check its result, and return the round trip in milliseconds."""
        number, (key, value) = next(self._recalls)
        request = orjson.loads(value)
        value = orjson.dumps(request | {"request_id": f"p{number}"})
        arrival = self._awaited[f"p{number}"] = asyncio.Future()
        began = perf_counter()
        await self._producer.send(self._run.settings.topic("recalls"), value, key)
        ended, result = await asyncio.wait_for(arrival, TIMEOUT_SECONDS)
        result["request_id"] = request["request_id"]
        right = self._run.contender is ECHO or self._workload.is_right(result)
        require(right, f"{self._run.contender.name} answered wrongly: {result}")
        return (ended - began) * 1_000

    async def one_by_one(self, trips):
        """Return the times of this many round trips, made in turn."""
        return [await self.trip() for _ in range(trips)]

    async def during(self, work, per_second):
        """Return the result of `work`, and the times of the round trips begun meanwhile.

        They start at random, whether or not earlier ones are back, so a stall counts in full.
        """
        working, trips = asyncio.create_task(work), []
        try:
            while not working.done():
                trips.append(asyncio.create_task(self.trip()))
                await asyncio.wait([working], timeout=expovariate(per_second))
            return working.result(), await asyncio.gather(*trips)
        finally:
            for task in working, *trips:
                task.cancel()
