"""Sends the standard workload to a contender, times it, and checks what it answers."""

import asyncio
import gc
from collections import defaultdict
from functools import cache
from time import perf_counter

import orjson

from .bench import require
from .contenders import STILLTRUE
from .kafka import message
from .report import note
from .workload import Workload

WARM_UP = 0.1  # of the workload
_TICK = 0.005  # seconds between the sends of a paced stream
_further = defaultdict(list)  # by workload


@cache
def workload(name, scale, tenants=None):
    """Return a workload, made once for all runs."""
    made = Workload(name, scale, tenants)
    gc.freeze()  # or a garbage collection would pause this process for a second
    return made


def workloads(scale):
    """Return the warm-up's workload and the timed one."""
    return workload("w", scale * WARM_UP), workload("t", scale)


def further_writes(workload, count):
    """Return the `count` writes that follow a workload's, which are the same for every run."""
    made = _further[workload]
    made += workload.more_writes(max(0, count - len(made)))
    gc.freeze()
    return made[:count]


async def standard(run, scale):
    """Return the cost of the writes, that of the recalls, and Redis's growth for a byte written."""
    await warm_up(run, scale)
    _, timed = workloads(scale)
    before = await run.memory()
    await store(run, timed)
    written = await writes(run, timed, label="writes")
    await run.aof_at_rest()  # or the recalls would be charged with it
    sent = sum(len(value) for _, value in (*timed.stored, *timed.connections, *timed.writes))
    memory = (await run.memory() - before) / sent
    return written, await recalls(run, timed, timed.recalls, label="recalls"), memory


async def warm_up(run, scale):
    """Run a small workload, and return it."""
    warm = workload("w", scale * WARM_UP)
    await store(run, warm)
    await writes(run, warm)
    await recalls(run, warm, warm.recalls * run.contender.warm_ups)
    return warm


async def store(run, workload):
    """Send what the workload's tenants hold at first, and wait until it is applied."""
    await send_and_wait(run, workload.stored, workload.marks("stored"))
    if run.contender is STILLTRUE:  # no peer follows premises on records
        await run.kafka.send("connections", workload.connections)
        await STILLTRUE.jobs_done(run)
    await run.aof_at_rest()


async def send_and_wait(run, writes, marks=()):
    """Send writes as fast as Kafka takes them, and wait until they are applied."""
    await run.kafka.send("writes", [*writes, *map(message, marks)])
    await run.contender.applied(run, marks)


async def writes(run, workload, keyed=True, label=None):
    """Time a backlog of the workload's writes. For stilltrue that includes their notices."""
    marks, starts = workload.marks("written"), await run.kafka.ends("reassessments")
    reopened = workload.reopened if run.contender is STILLTRUE else set()
    backlog = workload.writes if keyed else [(None, value) for _, value in workload.writes]
    release = await run.kafka.hold("writes", [*backlog, *map(message, marks)])
    with run.timed(len(backlog), label) as cost:
        await release()
        await run.contender.applied(run, marks)
        readable = perf_counter()
        if reopened:
            await STILLTRUE.jobs_done(run)
            await run.output("reassessments", starts, len(reopened))
            tail = perf_counter() - readable
    if reopened and label:
        note(f"  {tail:.2f} of the writes' {cost.seconds:.2f} s were the wait for their notices")
    await check_notices(run, starts, reopened)
    return cost


async def check_notices(run, starts, reopened):
    """Require that the notices since `starts` reopen exactly these connections, and return them."""
    ends = await run.kafka.ends("reassessments")
    notices = [notice async for notice in run.kafka.read("reassessments", starts, ends)]
    found = {(notice["tenant"], notice["connection_id"], notice["status"]) for notice in notices}
    wrong = len(found ^ {(*names, "reopened") for names in reopened})
    require(not wrong, f"{run.contender.name}: {wrong:,} notices are missing or uncalled for.")
    return notices


async def recalls(run, workload, requests, label=None):
    """Time a backlog of the workload's recalls, and check every answer."""
    starts = await run.kafka.ends("results")
    release = await run.kafka.hold("recalls", requests)
    with run.timed(len(requests), label) as cost:
        await release()
        ends = await run.output("results", starts, cost.count)
    unanswered = {orjson.loads(value)["request_id"] for _, value in requests}
    async for result in run.kafka.read("results", starts, ends):
        require(workload.is_right(result), f"{run.contender.name} answered wrongly: {result}")
        unanswered.discard(result["request_id"])
    require(not unanswered, f"{run.contender.name} left {len(unanswered):,} recalls unanswered.")
    return cost


async def paced(run, writes, rate):
    """Send the writes at a steady rate, and return the rate that was reached."""
    began, sent = perf_counter(), 0
    while sent < len(writes):
        await asyncio.sleep(_TICK)
        due = int((perf_counter() - began) * rate)
        await run.kafka.send("writes", writes[sent:due])
        sent = due
    return len(writes) / (perf_counter() - began)
