"""Runs the cases, each on a new worker."""

import asyncio
from contextlib import AsyncExitStack
from time import perf_counter

from stilltrue import StillTrueError

from .. import report, throughput
from ..bench import Failed, require
from ..contenders import STILLTRUE
from ..kafka import message
from ..report import at_most, figure, note, table
from .cases import CASES
from .ways import TOPICS, WAYS, Topics

GROWTH = 1.5
CASE_SECONDS = 90  # one slow case must not hold up the rest
_WARM_UP = 0.05  # of the standard warm-up
_PARTIES = "observer", "worker", "redis"  # the observer is the client here


async def measure(bench, options):
    """Run the chosen cases, and return the table of their costs and growth."""
    rows, growths, failures = [], [], []
    for case in (CASES[name] for name in options.case or CASES):
        began = perf_counter()
        small = bench.scaled(case.size, least=min(case.size, 10))
        costs = {WAYS[name]: [] for name in options.way or WAYS}
        try:
            async with (
                bench.run(STILLTRUE) as run,
                asyncio.timeout(CASE_SECONDS * max(1, bench.scale)),
            ):
                await _case(run, case, (small, 10 * small), costs)
        except (Failed, StillTrueError, TimeoutError) as error:
            failures.append(f"**{case.name} did not finish**: {str(error) or 'it ran out of time'}")
            note(failures[-1])
            options.failed = True
        note(f"Wide: {case.name} took {perf_counter() - began:.0f} s")
        for way, way_costs in costs.items():
            if way_costs:
                cells, growth = _cells(way_costs)
                rows.append((case.name, f"{small:,} {case.of}", case.per, way.name, *cells))
                growths += [(growth, f"{case.name}, {way.name}")] if growth else []
    header = ("case", "size", "cost per", "way in", "CPU µs", "at 10 times", "growth")
    parts = [table((*header, "elapsed µs at 10 times"), rows)]
    if growths:
        growth, where = max(growths)
        parts.append(report.targets([at_most(f"highest growth ({where})", growth, GROWTH)]))
    return parts + failures


async def _case(run, case, sizes, costs):
    """Measure one case at each size through each way in, and append to `costs`."""
    await throughput.warm_up(run, _WARM_UP)
    async with AsyncExitStack() as closing:
        ways = [way for cls in costs if (way := cls(run)).carries(case.plan("any", sizes[0]))]
        for size in sizes:
            plan = None
            for number, way in enumerate(ways):
                if plan is None or plan.kind in TOPICS:  # requests can share what was stored
                    plan = case.plan(f"t{size}.{number}", size)
                    for topic, bodies in plan.setup.items():
                        await run.kafka.send(topic, map(message, bodies))
                # One at a time: an open client reads every result, the other ways' too.
                await way.open()
                closing.push_async_callback(way.close)
                costs[type(way)].append(await _cell(run, way, plan))
                await closing.aclose()
    require(not any(await run.kafka.ends("dead-letters")), "Some messages were refused.")


async def _cell(run, way, plan):
    """Time one plan through one way in, and check its results."""
    calls = way.calls(plan)
    earlier, calls = calls[: -way.most_calls], calls[-way.most_calls :]
    if plan.kind in TOPICS:
        await run.kafka.send(
            TOPICS[plan.kind], [message(body) for call in earlier for body in call]
        )
    await STILLTRUE.jobs_done(run)
    await run.aof_at_rest()
    starts = await run.kafka.ends("reassessments")
    with run.timed(sum(map(len, calls)) * plan.units) as cost:
        results = await way.perform(plan, calls)
        if plan.notices:
            await run.output("reassessments", starts, plan.notices)
        elif plan.kind in TOPICS and plan.kind != "erase":  # which has waited for its receipt
            await STILLTRUE.jobs_done(run)
    _check_results(way, plan, results)
    if plan.then:
        _check_results(way, plan.then, await Topics(run).perform(plan.then, [plan.then.bodies]))
    return cost


def _check_results(way, plan, results):
    for result in results if plan.right else ():
        if not plan.right(result):
            raise Failed(f"A wrong answer, with the {way.name}: {str(result)[:300]}")


def _cells(costs):
    cpu = [cost.micros(*_PARTIES) for cost in costs]
    if len(costs) == 1:
        return (figure(cpu[0]), "did not finish", "", ""), None
    growth = cpu[1] / cpu[0]
    mark = "**" * (growth > GROWTH)
    return (*map(figure, cpu), f"{mark}{growth:.2f}{mark}", figure(1e6 / costs[1].rate)), growth
