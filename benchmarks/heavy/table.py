"""Runs each case on a worker of its own, and makes the tables."""

import asyncio
from typing import NamedTuple

from .. import report
from ..bench import Failed
from ..contenders import STILLTRUE
from ..prober import percentile
from ..report import at_most, figure, note, table
from .cases import CASES
from .tenants import Bystander, HeavyTenant, connect

_QUIET_SECONDS = 0.5
_CASE_SECONDS = 90  # after which a case has no figure


class Outcome(NamedTuple):
    """What one case cost. The waits are the longest at either size, less the quiet median."""

    recall_wait: float  # seconds
    receipt_wait: float
    peak_mb: float
    cpu: float  # seconds of the worker and Redis, at the larger size
    growth: float  # of the CPU for one unit, from the smaller size to the larger


_TARGETS = {
    "recall_wait": ("extra s, eventual recall", 0.5),
    "receipt_wait": ("extra s, erase receipt", 0.5),
    "peak_mb": ("worker's peak MB", 500),
    "growth": ("growth", 1.5),
}
_COLUMNS = [_TARGETS.get(field, ("CPU s",))[0] for field in Outcome._fields]


async def measure(bench, options):
    """Return the table of cases, and the worst of them against each target."""
    rows, outcomes = [], {}
    for name in options.case or CASES:
        case = CASES[name]
        small = bench.scaled(case.size / 10)
        note(f"Heavy: {name}")
        try:
            outcomes[name] = await _run(bench, case, small)
            cells = [_cell(field, value) for field, value in outcomes[name]._asdict().items()]
            cells.append(_verdict(outcomes[name]))
        except Exception as failure:  # the other cases may still have figures
            note(f"error: {name}: {failure if isinstance(failure, Failed) else repr(failure)}")
            options.failed = True
            cells = [""] * len(_COLUMNS) + ["**failed**"]
        rows.append((name, f"{small:,} and {10 * small:,} {case.unit}", *cells))
    targets = []
    for field, (label, target) in _TARGETS.items() if outcomes else ():
        value, worst = max((getattr(outcome, field), name) for name, outcome in outcomes.items())
        targets.append(at_most(f"highest {label} ({worst})", value, target))
    return [table(("case", "sizes", *_COLUMNS, "bounds"), rows), report.targets(targets)]


async def _run(bench, case, small):
    async with bench.run(STILLTRUE) as run, connect(run) as requests:
        try:
            async with asyncio.timeout(_CASE_SECONDS):
                return await _both_sizes(run, requests, case, small)
        except TimeoutError:
            log = run.workers[0].output()[-2_000:]
            problem = f"Not done in {_CASE_SECONDS} s. {await requests.outstanding()}"
            raise Failed(f"{problem} The worker's log:\n{log}") from None


async def _both_sizes(run, requests, case, small):
    bystander = Bystander(requests)
    await bystander.store()
    await bystander.during(asyncio.sleep(0))  # the first of each kind is slow
    quiet = await bystander.during(asyncio.sleep(_QUIET_SECONDS))
    waits, cpu = [0, 0], []
    for size in small, 10 * small:
        load = await case.prepare(HeavyTenant(requests, f"heavy{size}"), size)
        with run.timed(size) as cost:
            times = await bystander.during(load())
        cpu.append(cost.cpu["worker"] + cost.cpu["redis"])
        waits = [
            max(wait, max(loaded) - percentile(usual, 0.5))
            for wait, loaded, usual in zip(waits, times, quiet, strict=True)
        ]
    return Outcome(*waits, run.peak_memory() / 1e6, cpu[1], cpu[1] / cpu[0] / 10)


def _verdict(outcome):
    missed = [field for field, (_, most) in _TARGETS.items() if getattr(outcome, field) > most]
    return f"**missed: {', '.join(missed).replace('_', ' ')}**" if missed else "all hold"


def _cell(field, value):
    text = f"{value:.2f}" if value < 10 else figure(value)
    return f"**{text}**" if field in _TARGETS and value > _TARGETS[field][1] else text
