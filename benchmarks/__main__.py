"""Measures stilltrue on an embedded Kafka and Redis.

docs/explanation/benchmarks.md has the method.
"""

import argparse
import os
import sys
import traceback
from math import inf
from time import perf_counter

import psutil
import uvloop

from stilltrue import logs
from stilltrue.local import LocalError
from stilltrue.local.folders import cache_dir
from stilltrue.settings import Settings, variable

from . import headline, heavy, profiling, report, wide
from .bench import servers
from .contenders import CONTENDERS
from .environments import Skipped
from .headline.goals import Goal, goals_table
from .heavy.cases import CASES as HEAVY_CASES
from .wide.cases import CASES as WIDE_CASES
from .wide.ways import WAYS

SECTIONS = headline.SECTIONS | {"wide": wide, "heavy": heavy, "profile": profiling}
CASES = {"wide": WIDE_CASES, "heavy": HEAVY_CASES}


def parse():
    """Parse and check the command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("what", nargs="?", choices=SECTIONS, help=f"default: {', '.join(headline.SECTIONS)}")
    add("load", nargs="?", choices=profiling.LOADS, help="what to profile")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--repeats", type=int, default=1, help="peers, costs: runs of each (default: 1)")
    add("--processes", type=int, choices=(1, 2), help="only this many (default: each in turn)")
    add("--timeout", type=float, default=90, help="seconds for one run (default: 90)")
    add("--minutes", type=float, default=inf, help="the headline runs end after so many in all")
    for flag, choices, meaning in (
        ("--only", CONTENDERS, "peers, fanout, profile: this contender"),
        ("--case", WIDE_CASES | HEAVY_CASES, "wide, heavy: this case"),
        ("--way", WAYS, "wide: this way in"),
    ):
        help = f"{meaning}; may be repeated ({', '.join(choices)})"
        add(flag, action="append", choices=choices, metavar="NAME", help=help)
    add("--write", action="store_true", help="also put the tables and the chart in docs/")
    options = parser.parse_args()
    if not min(options.scale, options.repeats, options.timeout, options.minutes) > 0:
        parser.error("--scale, --repeats, --timeout and --minutes must be above 0")
    if (options.what == "profile") != bool(options.load):
        parser.error(f"profile, and nothing else, takes one of: {', '.join(profiling.LOADS)}")
    partial = options.load, options.only, options.processes, options.case, options.way
    if options.write and any(partial):
        parser.error("--write takes whole tables: no profile, --only, --processes, --case or --way")
    if foreign := set(options.case or ()) - set(CASES.get(options.what, ())):
        parser.error(f"{options.what or 'the headline run'} has no case {min(foreign)}")
    options.sections = [options.what] if options.what else list(headline.SECTIONS)
    options.processes = [options.processes] if options.processes else [1, 2]
    options.chart = report.CHART if options.write else report.OUT / report.CHART.name
    options.failed = False
    return options


def build_contenders(options):
    """Yield the chosen contenders that can run here, each with its environment built."""
    needed = {"peers": CONTENDERS, "fanout": ("stilltrue", "faust")}
    names = options.only or needed.get(options.what or "peers", ["stilltrue"])
    for contender in map(CONTENDERS.get, names):
        try:
            _ = contender.command
        except (Skipped, LocalError) as reason:
            report.note(f"{contender.name} is left out: {reason}")
        else:
            yield contender


async def measure(bench, options):
    """Run the chosen sections, and print or write the tables of each as soon as it ends."""
    all_goals = []
    for name in options.sections:
        began = perf_counter()
        try:
            parts = await SECTIONS[name].measure(bench, options)
        except Exception:  # the other sections may still have figures
            report.note(traceback.format_exc())
            options.failed = True
            continue
        report.note(f"{name} took {perf_counter() - began:.0f} s")
        goals = [part for part in parts if isinstance(part, Goal)]
        texts = [part for part in parts if isinstance(part, str)]
        publish(name, [*texts, *[goals_table(goals)] * bool(goals), *bench.failures], options)
        options.failed |= bool(bench.failures)
        bench.failures.clear()
        all_goals += goals
    if not options.what:
        publish("goals", [goals_table(all_goals)], options)


def publish(name, parts, options):
    """Print a section, and put it in the manual if that was asked for."""
    text = "\n\n".join([*parts, report.machine(options.scale)])
    print(f"\n## {name}\n\n{text}", flush=True)
    if options.write:
        report.write(name, text)


def main():
    """Run the benchmarks, and exit with 1 if any had no figure."""
    options = parse()
    for setting in Settings.__struct_fields__:  # the worker runs on its defaults
        os.environ.pop(variable(setting), None)
    # Children start from bytecode, as after `pip install`, and leave none in the checkout.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(cache_dir() / "benchmarks" / "bytecode")
    if psutil.LINUX:  # children inherit the cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: report.CORES])
    logs.quiet_drivers()
    report.OUT.mkdir(exist_ok=True)
    try:
        options.contenders = list(build_contenders(options))
        with servers(options.scale, options.timeout, 60 * options.minutes) as bench:
            uvloop.run(measure(bench, options))
    except LocalError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(options.failed)


if __name__ == "__main__":
    main()
