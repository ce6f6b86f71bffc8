"""Profiles one timed part of a benchmark with py-spy."""

import os
import shutil
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from signal import SIGINT

from stilltrue.local.process import Process

from . import throughput
from .bench import require
from .headline import fanout
from .report import OUT, figure, table

_STANDARD = lambda run: throughput.standard(run, run.bench.scale)  # noqa: E731
_FANOUT = fanout.scenario
LOADS = {"writes": _STANDARD, "recalls": _STANDARD, "connections": _FANOUT, "fanout": _FANOUT}
_ROWS = 30


async def measure(bench, options):
    """Return tables of the functions in which the worker spent most time."""
    path = os.pathsep.join((str(Path(sys.executable).parent), *os.get_exec_path()))
    spy = shutil.which("py-spy", path=path)
    require(spy, "Profiling needs py-spy: pip install py-spy.")
    stacks = OUT / f"{options.load}.stacks"
    stacks.unlink(missing_ok=True)

    @contextmanager
    def profiler(label, pid):
        if label != options.load:
            yield
            return
        flags = "--nonblocking", "--function", "--rate=250", "--format=raw", f"--output={stacks}"
        log = bench.stack.data / "py-spy.log"
        process = Process([spy, "record", f"--pid={pid}", *flags], OUT, log)
        try:
            while process.running and "Sampling" not in process.output():
                time.sleep(0.01)
            require(process.running, f"py-spy could not attach:\n{process.output()}")
            yield
            os.kill(process.pid, SIGINT)
            process.wait(30)
        finally:
            process.kill()

    bench.profiler = profiler
    async with bench.run(options.contenders[0]) as run:
        await LOADS[options.load](run)
    return [*_tables(stacks.read_text()), f"The stacks are in {stacks}; speedscope opens them."]


def _tables(stacks):
    own, within = Counter(), Counter()
    for line in stacks.splitlines():
        stack, _, samples = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(samples)
        within.update(dict.fromkeys(frames, int(samples)))
    for title, counts in ("% in itself", own), ("% with its callees", within):
        rows = [(figure(100 * n / own.total()), name) for name, n in counts.most_common(_ROWS)]
        yield table((title, "function"), rows)
