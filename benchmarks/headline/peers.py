"""stilltrue beside its peers: first on a backlog, then on a paced stream."""

from dataclasses import dataclass
from math import ceil
from statistics import median

from .. import throughput
from ..contenders import CONTENDERS, KAFKA_STREAMS, POSTGRES, STILLTRUE
from ..meter import Cost
from ..prober import percentile, probing
from ..report import figure, note, table
from ..workload import WRITE_BYTES
from . import chart
from .goals import Goal, ratio

STREAM_WRITES, STREAM_RECALLS = 5_000, 250  # a second, which the slowest peer can take
STREAM_SECONDS = 3
_PHASES = "writes", "recalls"
_STORES = "redis", "postgres"
_BUSY = 0.6  # of each core, which leaves room to catch up after an outage


@dataclass
class Outcome:
    """What one run measured."""

    writes: Cost
    recalls: Cost
    memory: float  # Redis's growth, divided by the bytes written
    stream: Cost
    trips: list[float]  # of the stream's recalls


async def measure(bench, options):
    """Run each contender with each number of processes. Draw the chart, and return the tables."""
    outcomes = {}  # the runs, by contender and then by number of processes
    for _ in range(options.repeats):  # interleaved, so that a slow minute hits them all
        for contender in options.contenders:
            for processes in options.processes:
                if outcome := await bench.attempt(contender, processes, _scenario):
                    outcomes.setdefault(contender, {}).setdefault(processes, []).append(outcome)
                    rates = (f"{figure(getattr(outcome, p).rate)} {p}/s" for p in _PHASES)
                    note(f"  {', '.join(rates)}")
    rates = {
        phase: {c: max(_rate(runs, phase) for runs in by.values()) for c, by in outcomes.items()}
        for phase in _PHASES
    }
    if outcomes:
        options.chart.write_text(_chart(rates))
    lacks = [(contender.name, contender.lacks) for contender in outcomes]
    return [
        *(_backlog_table(phase, outcomes, options.processes) for phase in _PHASES),
        f"A stream of {STREAM_WRITES:,} writes and {STREAM_RECALLS:,} recalls a second:",
        _stream_table(outcomes),
        table(("who", "what it does not do"), lacks),
        f"Runs of each: {options.repeats}. Every answer was checked.",
        *_projection(outcomes.get(STILLTRUE, {}).get(1)),
        *_goals(rates, outcomes.get(STILLTRUE, {})),
    ]


async def _scenario(run):
    scale = run.bench.scale * run.contender.share
    warm, workload = throughput.workloads(scale)
    live = throughput.further_writes(workload, STREAM_WRITES * STREAM_SECONDS)
    backlog = await throughput.standard(run, scale)
    async with probing(run, warm) as prober:
        await prober.trip()
        with run.timed(len(live)) as cost:
            sending = throughput.paced(run, live, STREAM_WRITES)
            _, trips = await prober.during(sending, STREAM_RECALLS)
            await throughput.send_and_wait(run, [], workload.marks("streamed"))
    cost.count += len(trips)
    return Outcome(*backlog, cost, trips)


def _rate(runs, phase):
    return median(getattr(outcome, phase).rate for outcome in runs)


def _cpu_cells(costs):
    parties = ["worker"], _STORES, ["kafka"]
    return [figure(median(cost.micros(*names) for cost in costs)) for names in parties]


def _backlog_table(phase, outcomes, counts):
    rows = []
    for contender, by_count in outcomes.items():
        best = max(by_count.values(), key=lambda runs: _rate(runs, phase))
        each = [figure(_rate(by_count[n], phase)) if n in by_count else "failed" for n in counts]
        cpu = _cpu_cells([getattr(outcome, phase) for outcome in best])
        rows.append((contender.name, figure(_rate(best, phase)), *each, *cpu))
    header = "who", f"{phase}/s", *(f"with {n}" for n in counts)
    return table((*header, "worker µs", "store µs", "Kafka µs"), rows)


def _stream_table(outcomes):
    rows = []
    for contender, by_count in outcomes.items():
        trips = {n: [t for outcome in runs for t in outcome.trips] for n, runs in by_count.items()}
        _, best = min((percentile(times, 0.99), n) for n, times in trips.items())
        times = [figure(percentile(trips[best], share)) for share in (0.5, 0.99)]
        cpu = _cpu_cells([outcome.stream for outcome in by_count[best]])
        rows.append((contender.name, best, *times, *cpu))
    header = "who", "processes", "recall's median ms", "p99 ms"
    return table((*header, "worker µs", "store µs", "Kafka µs"), rows)


def _projection(runs):
    """Yield what a million writes a second would need, by the arithmetic of the sizing page."""
    if not runs:
        return
    # A microsecond for each of a million writes is one core.
    cores = {p: median(run.writes.micros(p) for run in runs) for p in ("worker", "redis")}
    memory = median(run.memory for run in runs) * WRITE_BYTES / 1_000
    rows = [
        ("worker processes, and at least as many partitions", ceil(cores["worker"] / _BUSY)),
        ("Redis primaries", ceil(cores["redis"] / _BUSY)),
        ("Redis memory", f"{memory:.2f} GB a second"),
        ("Kafka, before replication", f"{WRITE_BYTES} MB a second"),
    ]
    yield table(("for a million writes a second, stilltrue needs", "projected"), rows)


def _goals(rates, ours):
    memory = [outcome.memory for runs in ours.values() for outcome in runs]
    others = [contender for contender in CONTENDERS.values() if contender is not STILLTRUE]
    return [
        _against("writes", "the faster peer that keeps history", rates, [POSTGRES, KAFKA_STREAMS]),
        _against("recalls", "the fastest peer of any kind", rates, others),
        Goal("Redis memory, to the bytes written", median(memory) if memory else None, 1.65, 1.2),
    ]


def _against(phase, description, rates, peers):
    rates = rates[phase]
    fastest = max((peer for peer in peers if peer in rates), key=rates.get, default=None)
    what = f"{phase}/s, to {description}"
    if fastest:
        missing = ", ".join(peer.name for peer in peers if peer not in rates)
        what += f" ({fastest.name}; not measured: {missing})" if missing else f" ({fastest.name})"
    return Goal(what, ratio(rates.get(STILLTRUE), rates.get(fastest)), 1, 2)


def _chart(rates):
    special = {STILLTRUE: chart.OURS, POSTGRES: chart.HISTORY, KAFKA_STREAMS: chart.HISTORY}
    colours = {c.name: special.get(c, chart.LATEST_ONLY) for c in rates["writes"]}
    panels = {f"{phase.title()} a second": list(rate.values()) for phase, rate in rates.items()}
    return chart.bars(colours, panels)
