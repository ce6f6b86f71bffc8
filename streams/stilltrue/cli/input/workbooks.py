"""Reads an Excel workbook a row at a time, and gives each cell as a CSV would hold it."""

import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import BadZipFile
from zlib import error as BadCompression

import openpyxl

from ...errors import InvalidMessage
from .rows import Row
from .tables import HEADER_WITHIN, Columns, Line, cleaned

_DAMAGED = (BadZipFile, BadCompression, EOFError, KeyError, OSError, SyntaxError, ValueError)
_PADS_WITH_ZEROS = re.compile("0+").fullmatch


def rows(file: IO[bytes], columns: Columns, name: str | None) -> Iterator[Row]:
    """Yield the rows of the sheet with this name, or else of the one that has the columns."""
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it does not read
    with TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)  # a workbook is read from its end, which a pipe cannot be
        try:
            with closing(openpyxl.load_workbook(copy, read_only=True, data_only=True)) as book:
                yield from _rows(_sheets(book, name), columns)
        except InvalidMessage:
            raise
        except _DAMAGED as error:
            raise InvalidMessage(f"The file is not a whole xlsx workbook: {error}.") from None


def _sheets(book: Any, name: str | None) -> list[Any]:
    if name is None:
        return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if name not in book.sheetnames:
        raise InvalidMessage(f"There is no sheet {name!r}, only: {', '.join(book.sheetnames)}.")
    return [book[name]]


def _rows(sheets: list[Any], columns: Columns) -> Iterator[Row]:
    headers = {sheet: columns.header(islice(_lines(sheet), HEADER_WITHIN)) for sheet in sheets}
    if len(fitting := [sheet.title for sheet in sheets if columns.fits(headers[sheet])]) > 1:
        raise InvalidMessage(f"The sheets {', '.join(fitting)} all fit. Name one with --sheet.")
    sheet = max(sheets, key=headers.__getitem__)
    return columns.rows(headers[sheet], _lines(sheet, len(headers[sheet].cells)), "row")


def _lines(sheet: Any, width: int = 0) -> Iterator[Line]:
    """Yield each row's cells. With a `width`, notes beside the table are left out."""
    sheet.reset_dimensions()  # some programs write a wrong size, which would cut the table short
    for number, cells in enumerate(sheet.iter_rows(max_col=width or None), 1):
        yield number, list(map(_text, cells)) or [""] * width


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float():
            text = str(int(value)) if value % 1 == 0 else f"{value:.15g}"  # as Excel shows it
            return text.zfill(len(cell.number_format)) if _is_padded(cell) else text
        case datetime():
            return value.date().isoformat() if value.time() == time.min else value.isoformat()
    return cleaned(str(value))


def _is_padded(cell: Any) -> bool:
    """Return whether a number is shown with leading zeros, as 7 is under the format `000`."""
    return bool(_PADS_WITH_ZEROS(cell.number_format or ""))
