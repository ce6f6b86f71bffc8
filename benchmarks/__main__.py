"""The command line."""

import argparse
import os
import sys
from pathlib import Path

import uvloop

from stilltrue import logs
from stilltrue.local import LocalError
from stilltrue.settings import Settings, variable

from . import race, report
from .bench import Failed, servers
from .contenders import CONTENDERS

SECTIONS = {"peers": race}
OUT = Path(__file__).parent / "out"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add = parser.add_argument
    add("what", nargs="?", default="peers", choices=[*SECTIONS, "all"])
    add("--only", action="append", choices=CONTENDERS)
    add("--repeats", type=int, default=3)
    add("--scale", type=float, default=1)
    options = parser.parse_args()
    options.chart = OUT / "benchmarks.svg"
    return options


async def measure(bench, options):
    for name in SECTIONS if options.what == "all" else [options.what]:
        parts = await SECTIONS[name].measure(bench, options)
        print("\n\n".join([*parts, report.machine(bench.scale)]))


def main():
    options = parse()
    for setting in Settings.__struct_fields__:
        os.environ.pop(variable(setting), None)
    logs.quiet_drivers()
    try:
        with servers(options.scale) as bench:
            uvloop.run(measure(bench, options))
    except (Failed, LocalError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
