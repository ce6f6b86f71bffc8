"""Times a contender on a backlog of the standard workload, and checks what it answers."""

import gc
from dataclasses import dataclass
from functools import cache

from .bench import require
from .kafka import message
from .meter import Cost
from .workload import Workload

WARM_UP = 0.1  # of the workload


@dataclass
class Outcome:
    """What the writes and the recalls of one run cost."""

    writes: Cost
    recalls: Cost
    memory: float  # Redis's growth, divided by the bytes written


@cache
def workloads(scale):
    """Return the warm-up's workload and the timed one."""
    both = Workload("w", scale * WARM_UP), Workload("t", scale)
    gc.freeze()  # or a garbage collection would pause this process for a second
    return both


async def standard(run, scale, keyed=True):
    """Warm up, then time the standard workload's writes and recalls."""
    await warm_up(run, scale, keyed)
    _, workload = workloads(scale)
    before = await run.memory()
    await store(run, workload)
    written = await writes(run, workload, keyed, "writes")
    await run.aof_at_rest()  # or the recalls would be charged with it
    sent = *workload.stored, *workload.connections, *workload.writes
    memory = (await run.memory() - before) / sum(len(value) for _, value in sent)
    return Outcome(written, await recalls(run, workload, keyed, "recalls"), memory)


async def warm_up(run, scale, keyed=True):
    """Run a small workload, and return it."""
    workload, _ = workloads(scale)
    await store(run, workload)
    await writes(run, workload, keyed)
    await recalls(run, workload, keyed)
    return workload


async def store(run, workload):
    """Send what the workload's tenants hold at first, and wait until it is applied."""
    marks = workload.marks("stored")
    await run.kafka.send("writes", [*workload.stored, *map(message, marks)])
    await run.contender.applied(run, marks)
    await run.kafka.send("connections", workload.connections)
    await run.contender.jobs_done(run)


async def writes(run, workload, keyed=True, label=None):
    """Time a backlog of the workload's writes."""
    marks = workload.marks("written")
    backlog = [*_keyed(workload.writes, keyed), *map(message, marks)]
    release = await run.kafka.hold("writes", backlog)
    with run.timed(len(workload.writes), label) as cost:
        await release()
        await run.contender.applied(run, marks)
        await run.contender.jobs_done(run)
    return cost


async def recalls(run, workload, keyed=True, label=None):
    """Time a backlog of the workload's recalls, and check every answer."""
    await run.contender.before_recalls(run, workload)
    starts = await run.kafka.ends("results")
    release = await run.kafka.hold("recalls", _keyed(workload.recalls, keyed))
    with run.timed(len(workload.recalls), label) as cost:
        await release()
        ends = await run.output("results", starts, cost.count)
    unanswered = set(workload.expected)
    async for result in run.kafka.read("results", starts, ends):
        require(workload.is_right(result), f"{run.contender.name} answered wrongly: {result}")
        unanswered.discard(result["request_id"])
    require(not unanswered, f"{run.contender.name} left {len(unanswered):,} recalls unanswered.")
    return cost


def _keyed(messages, keyed):
    return messages if keyed else [(None, value) for _, value in messages]
