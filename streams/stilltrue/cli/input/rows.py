"""A row of a file, in any format."""

from collections.abc import Callable
from typing import NamedTuple

from stilltrue_resolver import Json


class Row(NamedTuple):
    """Where a row stands, and how to read it. It is read late, so that a bad one ends no file."""

    line: int  # where it starts; in a workbook, the row's number
    place: str  # the same, as an error says it
    read: Callable[[], Json]  # returns its fields, or raises `Refused`
