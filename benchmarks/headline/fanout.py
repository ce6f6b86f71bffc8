"""One change to a source that every tenant shares, and a notice for each dependant."""

from dataclasses import dataclass

from .. import throughput
from ..bench import require
from ..contenders import FAUST, STILLTRUE
from ..kafka import message
from ..meter import Cost
from ..prober import probing
from ..report import figure, table
from ..workload import change, connection, edition
from .goals import Goal, ratio

DEPENDANTS, TENANTS = 100_000, 2_000
PROBES = 10  # recalls a second: enough to show a stall, too few to slow the fan-out


@dataclass
class Outcome:
    """What one contender's fan-out cost, and how recalls fared meanwhile."""

    stored: Cost
    notices: Cost
    trips: list[float]


async def measure(bench, options):
    """Return the tables that compare stilltrue's fan-out with the Faust agent's."""
    rows, best = [], {}
    for contender in (c for c in (STILLTRUE, FAUST) if c in options.contenders):
        for processes in options.processes:
            if outcome := await bench.attempt(contender, processes, scenario):
                rows.append((contender.name, processes, *_cells(outcome)))
                best[contender] = max(best.get(contender, 0), outcome.notices.rate)
    header = "who", "processes", "notices", "notices/s", "worker µs", "Redis µs"
    return [
        table((*header, "connections stored/s", "slowest recall ms"), rows),
        "Each dependant got its notice, and nothing else did.",
        Goal("notices/s, to the Faust agent", ratio(best.get(STILLTRUE), best.get(FAUST)), 3, 5),
    ]


async def scenario(run):
    """Store the dependants, change their source, and time and check the notices."""
    await run.kafka.send("changes", [message(change("*", id, 1)) for id in ("warm-up", "manual")])
    workload = await throughput.warm_up(run, run.bench.scale * run.contender.share)
    size = run.bench.scaled(DEPENDANTS * run.contender.share, least=10)
    few, _ = await _store(run, "warm-up", round(size * throughput.WARM_UP))
    await _notify(run, "warm-up", len(few))

    dependants, stored = await _store(run, "manual", size, "connections")
    starts = await run.kafka.ends("reassessments")
    async with probing(run, workload) as prober:
        await prober.trip()
        notices, trips = await prober.during(_notify(run, "manual", size, "fanout"), PROBES)
    for notice in await throughput.check_notices(run, starts, dependants):
        right = notice["changed"][0]["current"] == "2"
        require(right, f"{run.contender.name} sent a wrong notice: {notice}")
    return Outcome(stored, notices, trips)


async def _store(run, source, size, label=None):
    dependants = [(f"c{n % TENANTS}", f"{source}-{n}") for n in range(size)]
    backlog = [message(connection(*names, edition(source, 1))) for names in dependants]
    release = await run.kafka.hold("connections", backlog)
    with run.timed(size, label) as cost:
        await release()
        await run.contender.connected(run, source, size)
    return set(dependants), cost


async def _notify(run, source, size, label=None):
    starts = await run.kafka.ends("reassessments")
    with run.timed(size, label) as cost:
        await run.kafka.send("changes", [message(change("*", source, 2))])
        await run.output("reassessments", starts, size)
    return cost


def _cells(outcome):
    notices = outcome.notices
    cpu = notices.micros("worker"), notices.micros("redis")
    figures = notices.rate, *cpu, outcome.stored.rate, max(outcome.trips)
    return f"{notices.count:,}", *map(figure, figures)
