"""Whether stilltrue's CPU for a message depends on the tenants, the premises or the keys."""

from functools import partial
from statistics import median

from .. import throughput
from ..contenders import STILLTRUE
from ..report import figure, table
from .goals import Goal, ratio

FEW_TENANTS = 300
UNKEYED_PROCESSES = 4
_CHECKED = 2_000  # recalls, which show that the writes were applied


async def measure(bench, options):
    """Return the table of costs, and their ratios."""
    _, usual = throughput.workloads(bench.scale)
    few = throughput.workload("f", bench.scale, FEW_TENANTS)
    many_name, few_name = (f"a write, {w.tenants:,} tenants" for w in (usual, few))
    unkeyed_name = f"an unkeyed write, {usual.tenants:,} tenants, {UNKEYED_PROCESSES} processes"
    scenarios = [
        (1, partial(_writes_and_premises, many_name, usual)),
        (1, partial(_writes, few_name, few)),
        (UNKEYED_PROCESSES, partial(_writes, unkeyed_name, usual, keyed=False)),
    ]
    costs = {}
    for processes, scenario in scenarios * options.repeats:
        for name, cost in await bench.attempt(STILLTRUE, processes, scenario) or ():
            costs.setdefault(name, []).append(cost)

    def micros(name, *parties):
        return median(cost.micros(*parties) for cost in costs[name])

    total = {name: micros(name, "worker", "redis") for name in costs}
    rows = [(name, figure(total[name]), figure(micros(name, "redis"))) for name in sorted(costs)]
    by_tenants = ratio(total.get(many_name), total.get(few_name))
    by_premises = ratio(total.get(_recall_name(True)), total.get(_recall_name(False)))
    return [
        table(("message", "CPU µs", "of that, Redis"), rows),
        Goal(
            f"CPU for a write, {usual.tenants:,} tenants against {FEW_TENANTS}", by_tenants, 1.5, 1
        ),
        Goal("CPU for a recall with premises, against without", by_premises, 1.25, 1),
    ]


async def _writes(name, workload, run, keyed=True):
    await throughput.warm_up(run, run.bench.scale)
    await throughput.store(run, workload)
    cost = await throughput.writes(run, workload, keyed)
    await throughput.recalls(run, workload, workload.recalls[:_CHECKED])
    return [(name, cost)]


async def _writes_and_premises(name, workload, run):
    costs = await _writes(name, workload, run)
    await run.aof_at_rest()
    half = len(workload.recalls) // 2
    for premises in False, True, True, False:  # in this order, a drift counts for both alike
        requests = workload.asking(workload.recalls[:half], premises)
        costs.append((_recall_name(premises), await throughput.recalls(run, workload, requests)))
    return costs


def _recall_name(premises):
    return f"a recall {'with' if premises else 'without'} premises"
