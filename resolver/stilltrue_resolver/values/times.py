"""Parses every accepted form of a time into an instant, which is one comparable integer."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from ciso8601 import parse_rfc3339
from msgspec import to_builtins

from ..errors import Refused

# Microseconds since the day before year 1. All instants are positive, so they sort as bytes,
# and zero, the cheapest number to store, is free to mean "never".
Instant: TypeAlias = int
Time: TypeAlias = str | int | float  # as it stands in a message

NEVER = 0
UNDATED = 1  # older than every date
FOREVER = 2**63 - 1
MILLISECOND = 1_000
SECOND = 1_000_000
HOUR = 3_600 * SECOND
FIRST = 24 * HOUR  # the earliest date

_MICROSECOND = timedelta(microseconds=1)
_YEAR_ONE = datetime.min.replace(tzinfo=UTC)
_LAST = FIRST + (datetime.max - datetime.min) // _MICROSECOND
EPOCH = FIRST + (datetime(1970, 1, 1) - datetime.min) // _MICROSECOND
_EARLIEST_EPOCH = FIRST + (datetime(1985, 1, 1) - datetime.min) // _MICROSECOND

# What databases and spreadsheets make of RFC 3339, with parts left out or another zone syntax.
_LOOSE_TEXT = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?"
    r"(?: ?(?:[Zz]|UTC|([+-]\d\d)(?::?(\d\d))?))?)?",
    re.ASCII,
).fullmatch
_EPOCH_TEXT = re.compile(r"\d{1,19}(?:\.\d+)?", re.ASCII).fullmatch
_AMBIGUOUS = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b").match


# Subtracting is several times quicker within one time zone.
_epoch_in = lru_cache(4_096)(datetime.fromtimestamp(0, UTC).astimezone)


def parse(time: Time, field: str) -> Instant:
    """Return the instant that `time` names, or refuse it with an error that names `field`."""
    try:
        moment = parse_rfc3339(time)  # type: ignore[arg-type]
        span = moment - _epoch_in(moment.tzinfo)
        instant = EPOCH + (span.days * 86_400 + span.seconds) * SECOND + span.microseconds
    except (TypeError, ValueError):
        instant = _from_other_form(time, field)
    if FIRST <= instant <= _LAST:
        return instant
    raise Refused(f"`{field}` is not a time: use RFC 3339, as in 2026-06-01T09:00:00Z.")


def optional(time: Time | None, field: str) -> Instant:
    """Parse a time that may be null or empty, which gives NEVER."""
    return NEVER if time is None or time == "" else parse(time, field)


def format(instant: Instant) -> str | None:
    """Return an instant as RFC 3339 in UTC, or None if it stands for no date."""
    if instant < FIRST:
        return None
    text: str = to_builtins(_YEAR_ONE + (instant - FIRST) * _MICROSECOND)  # beats `isoformat`
    return text


def written_date(updated_at: Any, created_at: Any) -> tuple[str, Any]:
    """Return the field that dates a put, and its value: `updated_at`, or else `created_at`."""
    if updated_at or updated_at not in (None, "") or created_at in (None, ""):
        return "updated_at", updated_at
    return "created_at", created_at


def date_field(message: Mapping[str, Any]) -> str:
    """Return the name of the field that dates a put."""
    return written_date(message.get("updated_at"), message.get("created_at"))[0]


def date_of(message: Mapping[str, Any]) -> Instant:
    """Return the instant at which a put says that it was written, or NEVER."""
    field = date_field(message)
    return optional(message.get(field), field)


def _from_other_form(time: Time, field: str) -> Instant:
    """Read an epoch number, or rewrite loose text as RFC 3339. Return NEVER for anything else."""
    if not isinstance(time, str) or _EPOCH_TEXT(time):
        return _from_epoch(time, field)
    if date := _AMBIGUOUS(time):
        raise Refused(f"`{field}` is ambiguous: write {date[0]} as YYYY-MM-DD.")
    if not (match := _LOOSE_TEXT(time)):
        return NEVER
    day, clock, seconds, zone_hours, zone_minutes = match.groups("")
    start, zone = f"{day}T{clock or '00:00'}", f"{zone_hours or '+00'}:{zone_minutes or '00'}"
    if seconds.startswith(":60"):  # a leap second counts as its day's last microsecond
        midnight = parse(f"{start}:59{zone}", field) + SECOND
        return midnight - 1 if midnight % (24 * HOUR) == 0 else NEVER
    text = f"{start}{seconds or ':00'}{zone}"
    return NEVER if text == time else parse(text, field)


def _from_epoch(time: Time, field: str) -> Instant:
    """Read epoch seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    number = time if isinstance(time, int) else Decimal(str(time))
    size = abs(int(number))
    nanoseconds = 10**9 if size < 10**11 else 10**6 if size < 10**14 else 10**3
    instant = EPOCH + int(number * nanoseconds if size < 10**17 else number) // 1_000
    if instant < _EARLIEST_EPOCH:
        raise Refused(
            f"`{field}` is too small to be an epoch time since 1985. For a date, a day"
            " number or a duration, write the time out, as in 2026-06-01T09:00:00Z."
        )
    return instant
