"""Reads JSON Lines, a JSON array or a saved `{"results": [...]}`, a piece at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, cast

from msgspec.json import Decoder

from stilltrue_resolver import Json, Refused, limits, raw_json

from ...errors import InvalidMessage
from .rows import Row

_OBJECT = Decoder(dict[str, Any])
_BETWEEN = re.compile(r"[\s,]*")
_CHUNK = 4 * limits.MESSAGE_BYTES  # room for an indented object that is within the limit
_COMMENTS = ("//", "#", "```")
_RESPONSE_FIELDS = {"results", "relations", "count", "next", "previous"}  # of mem0's `get_all`
_FIELD = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*').match
_decode_at = json.JSONDecoder().raw_decode  # unlike msgspec's, it says where a value ends


def rows(text: IO[str]) -> Iterator[Row]:
    """Yield the file's objects as rows."""
    line = 1
    while (first := text.readline(_CHUNK)).isspace() or first.startswith(_COMMENTS):
        if not first.isspace():
            yield Row(line, f"line {line}", partial(_decode, first))
        line += 1
    start = first.lstrip()
    if start.startswith("[") or start.rstrip() == "{" or _results_start(start, 0):
        yield from _multiline_rows(text, start, line)
    else:
        yield from _json_lines(text, first, line)


def _decode(entry: str) -> Json:
    """Decode an entry, which must be a JSON object within a message's limits."""
    if entry.startswith(_COMMENTS):
        raise Refused("A comment or a code fence is not JSON. Remove it.")
    return raw_json.decode(_OBJECT, raw_json.validate(entry.encode(errors="surrogateescape")))


def _json_lines(text: IO[str], entry: str, line: int) -> Iterator[Row]:
    while entry:
        if not entry.isspace():
            stripped = entry.strip().removeprefix("\ufeff")  # a BOM, if files were joined
            yield Row(line, f"line {line}", partial(_decode, stripped))
        while not entry.endswith("\n") and (entry := text.readline(_CHUNK)):
            pass  # skip the rest of a line that is far past the limit
        entry, line = text.readline(_CHUNK), line + 1


def _multiline_rows(text: IO[str], buffer: str, line: int) -> Iterator[Row]:
    """Yield the items of arrays and responses, or indented objects. A syntax error ends them."""
    at = item = 0
    in_array = in_response = False
    while True:
        if len(buffer) - at < _CHUNK and (more := text.read(2 * _CHUNK)):
            buffer, at = buffer[at:] + more, 0
        start = cast(re.Match[str], _BETWEEN.match(buffer, at)).end()
        line += buffer.count("\n", at, start)
        if start == len(buffer):
            if in_array:
                raise InvalidMessage(f"line {line}: The file ends before its array does.")
            return
        if in_response and buffer[start] == "]":  # skip the response's other fields
            buffer, start = '{"results":[' + buffer[start:], 0
            at, in_array, in_response = _value_end(buffer, start, line), False, False
        elif buffer[start] == ("]" if in_array else "["):
            at, in_array, item = start + 1, not in_array, 0
        elif not in_array and (results := _results_start(buffer, start)):
            at, in_array, in_response, item = results, True, True, 0
        else:
            at, item = _value_end(buffer, start, line), item + 1
            place = f"line {line}, item {item}" if in_array else f"line {line}"
            yield Row(line, place, partial(_decode, buffer[start:at]))
        line += buffer.count("\n", start, at)


def _value_end(buffer: str, start: int, line: int) -> int:
    try:
        return _decode_at(buffer, start)[1]
    except (ValueError, RecursionError) as error:
        where = line + buffer.count("\n", start, getattr(error, "pos", start))
        cause = getattr(error, "msg", "it is too deep or too long")
        raise InvalidMessage(f"line {where}: Not valid JSON ({cause}); stopped here.") from None


def _results_start(buffer: str, start: int) -> int | None:
    """Return where the results start, if the object at `start` is a response and not a row."""
    at = start
    with suppress(ValueError, RecursionError):
        while (field := _FIELD(buffer, at)) and field[1] in _RESPONSE_FIELDS:
            if field[1] == "results" and buffer.startswith("[", field.end()):
                with suppress(ValueError):  # a long response ends beyond the buffer
                    if not _decode_at(buffer, start)[0].keys() <= _RESPONSE_FIELDS:
                        return None
                return field.end() + 1
            _, at = _decode_at(buffer, field.end())
    return None
