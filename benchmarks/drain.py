"""Times a contender on a backlog of the standard workload, and checks what it answers."""

import gc
from dataclasses import dataclass
from functools import cache

from .bench import require
from .meter import Cost
from .wire import message
from .workload import Workload

WARM_UP = 0.1  # of the workload


@dataclass
class Outcome:
    writes: Cost
    recalls: Cost
    memory: float  # what Redis grew by, over the bytes written


@cache
def workloads(scale):
    """The warm-up's, and the timed one."""
    both = Workload("w", scale * WARM_UP), Workload("t", scale)
    gc.freeze()  # or a collection of them would stop the observer for a second
    return both


async def standard(run, scale, keyed=True):
    await warm_up(run, scale, keyed)
    _, workload = workloads(scale)
    before = await run.memory()
    written = await writes(run, workload, keyed, "writes")
    await run.rewritten()  # or the recalls would be charged with it
    memory = (await run.memory() - before) / sum(len(value) for _, value in workload.writes)
    return Outcome(written, await recalls(run, workload, keyed, "recalls"), memory)


async def warm_up(run, scale, keyed=True):
    workload, _ = workloads(scale)
    await writes(run, workload, keyed)
    await recalls(run, workload, keyed)
    return workload


async def writes(run, workload, keyed=True, label=None):
    marks = workload.marks("written")
    backlog = [*_keyed(workload.writes, keyed), *map(message, marks)]
    release = await run.wire.hold("writes", backlog)
    with run.timed(len(workload.writes), label) as cost:
        await release()
        await run.contender.applied(run, marks)
    return cost


async def recalls(run, workload, keyed=True, label=None):
    await run.contender.before_recalls(run, workload)
    starts = await run.wire.ends("results")
    release = await run.wire.hold("recalls", _keyed(workload.recalls, keyed))
    with run.timed(len(workload.recalls), label) as cost:
        await release()
        ends = await run.output("results", starts, cost.count)
    unanswered = set(workload.expected)
    async for result in run.wire.read("results", starts, ends):
        require(workload.is_right(result), f"{run.contender.name} answered wrongly: {result}")
        unanswered.discard(result["request_id"])
    require(not unanswered, f"{run.contender.name} left {len(unanswered):,} recalls unanswered.")
    return cost


def _keyed(messages, keyed):
    return messages if keyed else [(None, value) for _, value in messages]
