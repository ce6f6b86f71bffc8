"""Reads CSV, TSV and the like, a line at a time."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from stilltrue_resolver import Refused, limits

from .rows import Row
from .tables import HEADER_WITHIN, Columns, Line, cleaned

_SEPARATORS = ",;\t|"


def rows(text: IO[str], columns: Columns) -> Iterator[Row]:
    """Return the rows, split at the separator that gives the best header."""
    csv.field_size_limit(limits.MESSAGE_BYTES)
    start = list(islice(text, HEADER_WITHIN))
    headers = {separator: columns.header(_split(start, separator)) for separator in _SEPARATORS}
    best = max(headers, key=lambda separator: headers[separator][:-1])
    return columns.rows(headers[best], _split(chain(start, text), best), "line")


def _split(lines: Iterable[str], separator: str) -> Iterator[Line]:
    """Yield each row's cells. The lines that a stray quote swallowed are read again."""
    unread, number = iter(lines), 1
    again: deque[str] = deque()
    taken: list[str] = []  # the lines of the row that is being read

    def take() -> str:
        taken.append(again.popleft() if again else next(unread, ""))
        return taken[-1]

    while True:
        try:
            for cells in csv.reader(
                iter(take, ""), delimiter=separator, skipinitialspace=True, strict=True
            ):
                yield number, list(map(cleaned, cells))
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield number, Refused(f"A quote is not closed, or a cell is too long ({error}).")
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()
