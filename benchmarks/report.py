"""Formats results as Markdown, for the terminal and for the manual."""

import os
import platform
import re
import sys
from datetime import date
from pathlib import Path

import psutil

from stilltrue.local.cache import KAFKA_VERSION, REDIS_VERSION

DOCS = Path(__file__).parents[1] / "docs"
RESULTS_PAGE = DOCS / "reference" / "benchmark-results.md"
CHART = DOCS / "explanation" / "benchmarks.svg"
OUT = Path(__file__).parent / "out"
CORES = 2  # for each contender, with its servers and the load


def note(text):
    """Print progress on standard error, apart from the tables."""
    print(text, file=sys.stderr, flush=True)


def table(header, rows):
    """Return a Markdown table with aligned columns."""
    rows = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def figure(number):
    """Format a number to three digits, which is more than a second run would reproduce."""
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 99.95 else f"{number:#.3g}"


def at_most(what, value, target):
    """Return a row of `targets` for an upper bound."""
    return what, figure(value), f"at most {target:.3g}", yes_or_no(value <= target)


def targets(rows):
    """Return the table of targets, and whether each was met."""
    return table(("measure", "measured", "target", "met"), rows)


def machine(scale):
    """Return a sentence that gives the date, the hardware and the versions."""
    cores, memory = min(CORES, os.cpu_count()), psutil.virtual_memory().total / 2**30
    return (
        f"Measured on {date.today()} at scale {scale:g}: {cores} cores, {memory:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"Kafka {KAFKA_VERSION}, Redis {REDIS_VERSION}."
    )


def write(name, text):
    """Replace what stands between a section's two marker comments."""
    between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
    path = RESULTS_PAGE
    page, replaced = re.subn(between, lambda _: f"{text}\n", path.read_text())
    if not replaced:
        sys.exit(f"{path} has no <!-- {name} --> and <!-- /{name} --> to write between.")
    path.write_text(page)


def yes_or_no(met):
    """Return the cell that says whether a target was met."""
    return "yes" if met else "**no**"
