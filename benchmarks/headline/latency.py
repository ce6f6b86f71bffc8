"""A strong recall's round trip when idle, under writes and during an import, beside an echo's."""

import asyncio
import sys
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import orjson

from .. import throughput
from ..bench import require
from ..contenders import ECHO, STILLTRUE
from ..prober import percentile, probing
from ..report import figure, table
from ..workload import record
from .goals import Goal, ratio

IDLE_TRIPS = 500  # after as many to warm up
PROBES = 125  # recalls a second, under load
LOAD_SECONDS = 8
IMPORT_ROWS = 1_000_000
IMPORT_SECONDS = 60  # after which the import is stopped, and the table says how far it came


@dataclass
class Loaded:
    """The round trips of one run, when idle and at half of its highest rate."""

    highest: float  # writes a second
    reached: float
    idle: list[float]
    trips: list[float]


@dataclass
class Importing:
    """The round trips during an import: first beside the other tenants' writes, then alone."""

    rows: int
    seconds: float
    with_writes: list[float]
    alone: list[float]


async def measure(bench, options):
    """Return the table of round trips, and their ratios to the echo's median."""
    rows, loaded = {}, {}
    for processes in options.processes:
        if outcome := await bench.attempt(STILLTRUE, processes, _under_writes):
            loaded[processes] = outcome
            rates = f"{figure(outcome.reached)} writes/s, of {figure(outcome.highest)} at most"
            rows["idle", processes] = outcome.idle
            rows[f"at {rates}", processes] = outcome.trips

    best = min(loaded, key=lambda n: percentile(loaded[n].trips, 0.99), default=None)
    importing, notes = None, []
    if best:
        scenario = partial(_under_import, rate=loaded[best].highest / 2)
        importing = await bench.attempt(STILLTRUE, best, scenario, extra_seconds=IMPORT_SECONDS)
    if importing:
        rows["during an import, at the same writes/s", best] = importing.with_writes
        rows["during the rest of the import, with no other writes", best] = importing.alone
        notes.append(f"The import sent {importing.rows:,} rows in {importing.seconds:.0f} s.")
    if echo := await bench.attempt(ECHO, 1, _idle):  # last, as the broker gets faster with use
        rows["a bare echo, idle", 1] = echo

    def to_echo(trips):
        return ratio(trips and percentile(trips, 0.99), echo and percentile(echo, 0.5))

    header = "round trip", "processes", "trips", "median ms", "p99 ms", "slowest ms"
    half_load = "p99 of a strong recall at half the highest write rate, to a bare echo's median"
    imports = f"the same while another tenant imports {bench.scaled(IMPORT_ROWS):,} rows"
    return [
        table(header, [(*names, *_cells(trips)) for names, trips in rows.items()]),
        *notes,
        Goal(half_load, to_echo(best and loaded[best].trips), 25, 10),
        Goal(imports, to_echo(importing and importing.with_writes), 70, 25),
        Goal(f"{imports}, with no other writes", to_echo(importing and importing.alone), 70, 25),
    ]


def _cells(trips):
    return f"{len(trips):,}", *(figure(percentile(trips, share)) for share in (0.5, 0.99, 1))


async def _idle(run):
    warm, _ = throughput.workloads(run.bench.scale)
    trips = run.bench.scaled(IDLE_TRIPS, least=50)
    async with probing(run, warm) as prober:
        return (await prober.one_by_one(2 * trips))[trips:]


async def _fill(run):
    """Apply the workload, and return the rate at which its writes were both sent and applied."""
    _, workload = throughput.workloads(run.bench.scale)
    await throughput.warm_up(run, run.bench.scale)
    await throughput.store(run, workload)
    with run.timed(len(workload.writes)) as cost:
        await throughput.send_and_wait(run, workload.writes)
        await STILLTRUE.jobs_done(run)
    await run.aof_at_rest()
    return cost.rate


def _load(run, rate):
    """Return the writes that a steady load at this rate sends."""
    _, workload = throughput.workloads(run.bench.scale)
    seconds = max(1, LOAD_SECONDS * run.bench.scale)
    return throughput.further_writes(workload, round(rate * seconds))


async def _under_writes(run):
    warm, _ = throughput.workloads(run.bench.scale)
    highest = await _fill(run)
    writes, idle = _load(run, highest / 2), await _idle(run)
    async with probing(run, warm) as prober:
        await prober.trip()
        reached, trips = await prober.during(throughput.paced(run, writes, highest / 2), PROBES)
    return Loaded(highest, reached, idle, trips)


async def _under_import(run, rate):
    warm, _ = throughput.workloads(run.bench.scale)
    await _fill(run)
    writes, path = _load(run, rate), run.folder / "import.jsonl"
    _write_rows(path, run.bench.scaled(IMPORT_ROWS))
    starts = await run.kafka.ends("writes")
    async with probing(run, warm) as prober:
        await prober.trip()
        importer = run.start([sys.executable, "-m", "stilltrue", "import", str(path)], "import")

        async def begun():
            return not importer.running or await run.kafka.ends("writes") != starts

        await run.until(begun)
        began = perf_counter()
        _, with_writes = await prober.during(throughput.paced(run, writes, rate), PROBES)
        _, alone = await prober.during(_exit(importer, began + IMPORT_SECONDS), PROBES)
    rows = sum(await run.kafka.ends("writes")) - sum(starts) - len(writes)
    require(not any(await run.kafka.ends("dead-letters")), "Some rows were refused.")
    return Importing(rows, perf_counter() - began, with_writes, alone)


def _write_rows(path, count):
    number = "n" * 7
    row = orjson.dumps(record("importer", f"m{number}", f"f{number}", 0)) + b"\n"
    template = row.replace(number.encode(), b"%(n)07d")
    with path.open("wb") as file:
        file.writelines(template % {b"n": n} for n in range(count))


async def _exit(importer, deadline):
    """Wait until the import has succeeded, or stop it at the deadline."""
    while importer.running:
        if perf_counter() > deadline:
            importer.kill()
            return
        await asyncio.sleep(0.1)
    require(importer.wait(0), f"The import failed:\n{importer.output()[-3_000:]}")
