"""Tells which format a file has, and reads its rows one at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Any, cast

import msgspec

from stilltrue_resolver import Json, Refused

from ...client.reading.export import is_export
from ...errors import BadSettings, InvalidMessage
from . import delimited, json_rows
from .rows import Row
from .tables import Columns

_XLSX, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SAMPLE = 4_096  # bytes from which the format is told
_STARTS_AS_JSON = re.compile(r"\s*(.*[\r\n]\s*)?[\[{]|\s*$").match  # one bad line may come first


class InputFile:
    """A user's file: JSON, JSON Lines, delimited text or a workbook."""

    def __init__(self, file: IO[bytes], name: str = "", encoding: str | None = None) -> None:
        self._bytes = io.BufferedReader(cast(io.RawIOBase, file))
        start = self._bytes.peek(_SAMPLE)[:_SAMPLE]
        if start.startswith(_XLS):
            raise InvalidMessage("The file is an old or encrypted workbook. Save it as plain xlsx.")
        self._encoding = encoding or json.detect_encoding(start)
        try:
            is_json = _STARTS_AS_JSON(start.decode(self._encoding, "replace"))
        except LookupError:
            raise BadSettings(f"--encoding takes a name such as cp1252: {encoding!r}.") from None
        suffix = PurePath(name).suffix.lower()
        self._is_workbook = start.startswith(_XLSX)
        self.is_table = self._is_workbook or suffix in (".csv", ".tsv")
        self.is_table |= not is_json and suffix not in (".json", ".jsonl", ".ndjson")

    def rows(self, columns: Columns, sheet: str | None = None) -> Iterator[Row]:
        """Yield every row. `columns` finds a table's header, and `sheet` names a workbook's."""
        try:
            if self._is_workbook:
                from . import workbooks  # openpyxl is slow to import

                yield from workbooks.rows(self._bytes, columns, sheet)
            elif self.is_table:
                yield from delimited.rows(self.text(), columns)
            else:
                yield from json_rows.rows(self.text())
        except UnicodeError as error:
            raise InvalidMessage(f"The file is not {self._encoding} text: {error}.") from None

    def as_export(self) -> IO[bytes] | None:
        """Return the file if `stilltrue export` wrote it."""
        return self._bytes if is_export(self._bytes.peek(_SAMPLE)) else None

    def text(self) -> IO[str]:
        """Return the file as text. Bytes that are not text are kept, to refuse only their row."""
        return io.TextIOWrapper(self._bytes, self._encoding, "surrogateescape")


def objects(file: IO[bytes], check: Callable[[Json], object] = bool) -> Iterator[Json]:
    """Yield a JSON file's objects. Raise with the line of one that is bad or fails `check`."""
    for row in _json_file(file).rows(Columns()):
        try:
            check(fields := row.read())
        except (Refused, InvalidMessage) as refusal:
            raise InvalidMessage(f"{row.place}: {refusal}") from None
        yield fields


def document(file: IO[bytes]) -> Json:
    """Decode a file that is one JSON object, of any size."""
    try:
        return msgspec.json.decode(_json_file(file).text().read(), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidMessage(f"The file must be one JSON object, in Unicode: {error}.") from None


def _json_file(file: IO[bytes]) -> InputFile:
    if (opened := InputFile(file)).is_table:
        raise InvalidMessage("This command reads JSON, and the file looks like a table or text.")
    return opened
