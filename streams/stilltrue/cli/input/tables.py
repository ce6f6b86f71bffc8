"""Finds a table's header, and names the cells below it. It serves CSV files and workbooks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stilltrue_resolver import Json, Refused

from ...errors import InvalidMessage
from .rows import Row

HEADER_WITHIN = 50  # lines

Line = tuple[int, list[str] | Refused]  # its number, and its cells or why they cannot be read

_IS_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE).fullmatch


class Header(NamedTuple):
    """A line that may be a table's header. The greatest one is the likeliest."""

    required: int  # how many of the required columns it has
    optional: int
    width: int
    above: int  # minus its line number, so that the first of equals wins
    cells: list[str]


class Columns:
    """The columns that a reader looks for. Case, spaces and punctuation in names do not count."""

    def __init__(self, required: Iterable[str] = (), optional: Iterable[str] = ()) -> None:
        self._required = {_folded(name): name for name in required}
        self._known = {_folded(name): name for name in optional} | self._required

    def header(self, lines: Iterable[Line]) -> Header:
        """Return the line that has the most known columns."""
        headers = [Header(0, 0, 0, 0, [])]
        for number, cells in lines:
            if isinstance(cells, list):
                names = set(map(_folded, cells)) - {""}
                required, known = names & self._required.keys(), names & self._known.keys()
                width = 0 if known else len(names)  # only to show the likeliest in an error
                headers.append(Header(len(required), len(known), width, -number, cells))
        return max(headers)

    def fits(self, header: Header) -> bool:
        """Return whether a header has all that is required, and anything known."""
        return header.required == len(self._required) and header.optional > 0

    def rows(self, header: Header, lines: Iterable[Line], unit: str) -> Iterator[Row]:
        """Yield the rows below the header, but for empty ones and repeats of the header."""
        if not header.cells:
            return
        names = self._names(header)
        for number, cells in lines:
            is_data = isinstance(cells, Refused) or (any(cells) and cells != header.cells)
            if is_data and number > -header.above:
                yield Row(number, f"{unit} {number}", partial(_fields, names, cells))

    def _names(self, header: Header) -> list[str]:
        """Return each column's name, spelled as the reader knows it."""
        names = [self._known.get(_folded(cell), cell) for cell in header.cells]
        if not self.fits(header):
            missing = [f"`{name}`" for name in self._required.values() if name not in names]
            listed = ", ".join(filter(None, header.cells))[:500]
            raise InvalidMessage(
                f"The table has no column {' or '.join(missing or ['`content`'])}. Its header "
                f"seems to be: {listed}. Name its columns, as with --content-field."
            )
        for name, count in Counter(names).items():
            if count > 1 and name in self._known.values():
                raise InvalidMessage(f"The table has {count} columns named `{name}`.")
        while not names[-1]:
            names.pop()
        return names


def cleaned(text: str) -> str:
    """Return a cell's text without outer spaces, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip())


def _fields(names: Sequence[str], cells: list[str] | Refused) -> Json:
    if isinstance(cells, Refused):
        raise cells
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise Refused(f"The row has {len(cells)} cells, and the header has {len(names)}.")
    fields = {name: cell or None for name, cell in zip(names, cells, strict=False) if name}
    if None in fields.values() and _IS_TOTAL(next(filter(None, cells))):
        raise Refused("The row looks like a total, and not like a record. Remove it.")
    return fields


def _folded(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", cleaned(name)).casefold()
