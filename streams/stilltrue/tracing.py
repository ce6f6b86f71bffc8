"""W3C trace context, which passes unchanged from a request to its result."""

import re
from collections.abc import Iterable
from typing import TypeAlias

Trace: TypeAlias = list[tuple[str, bytes]]

_SHAPES = {
    "traceparent": re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[!-~]{2,200}").fullmatch,
    "tracestate": re.compile(rb"[ -~]{1,512}").fullmatch,
}
HEADERS = tuple(_SHAPES)


def trace_in(headers: Iterable[tuple[str, bytes | None]]) -> Trace:
    """Malformed ones are dropped, as the standard asks."""
    found = {
        name: value for name, value in headers if value and name in _SHAPES and _SHAPES[name](value)
    }
    return list(found.items()) if "traceparent" in found else []
