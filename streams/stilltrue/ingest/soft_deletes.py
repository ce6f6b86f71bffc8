"""Reads the column that marks a row as deleted, for `import` and for the Debezium bridge."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stilltrue_resolver import NEVER, Instant, Json, Refused, normalize, times

from ..client.adapters.fields import instant
from ..client.validation.dates import is_ahead

_YES = ("true", "t", "yes", "y", "1")
_NO = ("", "false", "f", "no", "n", "0", "null", "\\n")
_ZERO_DATES = ("0000-00-00", "0001-01-01", "1970-01-01")  # what a NOT NULL column has for none


class SoftDelete(NamedTuple):
    """What a row says about its own deletion."""

    is_deleted: bool
    at: Instant = NEVER  # when it was or will be deleted, if the row says so

    def scheduled(self, put: Json) -> Json:
        """Return the put of a row that is not deleted yet, ending when the row will be."""
        ends = times.optional(put.get("valid_until"), "valid_until") or times.FOREVER
        return put | {"valid_until": times.format(self.at)} if NEVER < self.at < ends else put


def soft_delete(
    value: Any, column: str, now: Instant, parse: Callable[[Any, str], Instant] = instant
) -> SoftDelete:
    """Read a boolean or a time, which `parse` reads. Refuse anything else."""
    text = "" if value is None else (normalize(value) or str(value)).strip().lower()
    if text in _YES or text in _NO or text.startswith(_ZERO_DATES):
        return SoftDelete(text in _YES)
    if not any(map(str.isdigit, text)):
        raise Refused(f"`{column}` must be true, false, a time or empty.")
    at = parse(value, column)
    return SoftDelete(not is_ahead(at, now), at)
