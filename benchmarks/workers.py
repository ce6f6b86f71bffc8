"""Whether more workers waste work: the total CPU for a message, which few cores can still show."""

from . import drain, report
from .contenders import STILLTRUE
from .race import WORKS
from .report import at_most, figure, note, table

COUNTS = (1, 2, 4)
SHARE = 0.3  # of the standard workload


async def measure(bench, options):
    rows, targets = [], []
    for keyed, producer in (True, "keyed"), (False, "unkeyed"):
        costs = {work: [] for work in WORKS}
        for count in COUNTS:
            note(f"Workers: {count}, {producer}")
            async with bench.run(STILLTRUE, count) as run:
                outcome = await drain.standard(run, bench.scale * SHARE, keyed)
            cells = []
            for work, totals in costs.items():
                cost = getattr(outcome, work)
                totals.append(cost.micros("worker", "redis"))
                cells += figure(totals[-1]), figure(cost.micros("redis")), figure(cost.rate)
            rows.append((producer, count, *cells))
        for work, totals in costs.items():
            what = f"{producer} {work}: highest CPU, to one worker's"
            targets.append(at_most(what, max(totals) / totals[0], 1.3))
    header = [name for w in WORKS for name in (f"µs a {w[:-1]}", "of that, Redis", f"{w}/s")]
    return [table(("producer", "workers", *header), rows), report.targets(targets)]
