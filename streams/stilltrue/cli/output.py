"""Prints for people and for programs. Users' text is never read as markup or terminal escapes."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stilltrue_resolver import Json, Notice

T = TypeVar("T")

_WIDTH = None if sys.stdout.isatty() else 10_000  # in a pipe, a row stays one line
console = Console(highlight=False, markup=False, emoji=False, width=_WIDTH)
errors = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"valid": "green", "current": "green", "reopened": "yellow", "erased": "red"}


def plain(value: Any) -> str:
    """Return a value as text that is safe to print, with its control characters escaped."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def status(name: str) -> Text:
    """Return a status in its colour."""
    return Text(plain(name), _COLOURS.get(name, ""))


def say(*parts: str | Text) -> None:
    """Print one line on standard output."""
    line = Text.assemble(*(part if isinstance(part, Text) else plain(part) for part in parts))
    console.print(line, soft_wrap=True)


def print_error(text: str) -> None:
    """Print an error or a warning on standard error, in red."""
    errors.print(Text("\n".join(map(plain, text.splitlines())), "red"))


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(f"warning: {record.getMessage()}")


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Print the warnings that the client logs during the block."""
    log, printer = logging.getLogger("stilltrue"), _WarningPrinter(logging.WARNING)
    log.addHandler(printer)
    try:
        yield
    finally:
        log.removeHandler(printer)


def print_json(value: Any) -> None:
    """Print a value as one line of JSON."""
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()


def print_result(value: T, as_json: bool, for_people: str | Callable[[T], None]) -> None:
    """Print a command's result as JSON, or else as a sentence or by a function that prints it."""
    if as_json:
        print_json(value)
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people(value)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
    """Print a table, or the sentence `empty` if it has no rows."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold", no_wrap=column in ("id", "connection"))
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    if table.row_count:
        console.print(table)
    elif empty:
        say(empty)


def premise_text(premise: Json) -> str:
    """Return a premise as text, such as `source manual#refunds 7 → 8`."""
    text = f"{premise['kind']} {premise['id']}"
    text += f"#{premise['part']}" if "part" in premise else ""
    text += f" {premise.get('version', '(no version)')}"
    if premise.get("reason") == "connection_reopened":
        return f"{text} is reopened"
    if "reason" not in premise:
        return text
    successor = f"{premise['current_id']} " if "current_id" in premise else ""
    return f"{text} → {successor}{premise['current'] or 'ended'}"


def premises_text(premises: list[Json]) -> str:
    """Return several premises as text, with semicolons between."""
    return "; ".join(map(premise_text, premises))


def print_notice(notice: Notice) -> None:
    """Print a notice as one line: its status, tenant, subject and causes."""
    subject = notice.connection_id if notice.episode_id is None else notice.episode_id
    causes = [notice.change] if notice.change else notice.changed
    about = f"  {notice.tenant}  {subject}  {premises_text(causes)}"
    say(status(notice.status), about.rstrip())
