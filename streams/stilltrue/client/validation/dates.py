"""Finds a message's date, and refuses dates that are evidently mistakes."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from stilltrue_resolver import Instant, Json, Refused, Time, times

from ..encoding import MAPPING, as_json

PUT_DATES = ("updated_at", "created_at")
DEADLINES = ("valid_from", "valid_until", "expires_at")

_MINUTES_AHEAD = 5  # more than clocks differ, and less than time zones do
_JUST_NOW = timedelta(seconds=5)


def first_present(message: Mapping[str, Any], fields: Iterable[str]) -> str | None:
    """Return the first of these fields that is neither absent, null nor empty."""
    for field in fields:  # a hot path, where a loop is twice as quick as `next`
        if field in message and message[field] not in (None, ""):
            return field
    return None


def date_field(topic: str, message: Mapping[str, Any]) -> str:
    """Return the name of the field that says when a message was written."""
    if message.get("op") not in (None, "put", "question"):
        return "at"
    return "changed_at" if topic == "changes" else times.date_field(message)


def date_of(topic: str, message: Mapping[str, Any]) -> Instant:
    """Return when a message says that it was written, or NEVER if it has no date."""
    field = date_field(topic, message)
    return _parsed(message.get(field), field)


def instant_of(version: Mapping[str, Any]) -> Instant:
    """Return the instant by which a record's version is ranked."""
    valid_from = times.optional(as_json(version.get("valid_from")), "valid_from")
    return valid_from or date_of("writes", version)


def metadata_deadlines(record: Mapping[str, Any]) -> Json:
    """Return the validity dates that a record has only in its metadata, where no worker looks."""
    metadata = record.get("metadata")
    if not isinstance(metadata, MAPPING) or metadata.keys().isdisjoint(DEADLINES):
        return {}
    return {name: metadata[name] for name in DEADLINES if metadata.get(name) and name not in record}


def is_ahead(date: Instant, now: Instant) -> bool:
    """Return whether a date lies further in the future than clock skew explains."""
    return date > now + _MINUTES_AHEAD * 60 * times.SECOND


def dated_ahead(field: str, date: Instant) -> Refused:
    """Return the refusal of a future date, which would outrank all that is written until then."""
    return Refused(
        f"`{field}` is {times.format(date)}, over {_MINUTES_AHEAD} minutes ahead. It says when "
        "this was written; for a record that becomes true later, give `valid_from`. If you meant "
        "the present, check the time zone: a time without one counts as UTC."
    )


def refuse_mistakes(topic: str, message: Mapping[str, Any], now: Instant | None) -> None:
    """Refuse a local time that would be read as UTC and, given `now`, a date in the future."""
    dated_by = date_field(topic, message)
    for field in (dated_by, *DEADLINES):
        if field in message and isinstance(time := message[field], datetime):
            _refuse_local_time(time, field, is_deadline=field != dated_by)
    if now and is_ahead(date := _parsed(message.get(dated_by), dated_by), now):
        raise dated_ahead(dated_by, date)


def _parsed(date: Any, field: str) -> Instant:
    if isinstance(date, str):
        return times.optional(date, field)
    date = as_json(date)
    return times.optional(date if isinstance(date, Time | None) else "?", field)


def _refuse_local_time(time: datetime, field: str, *, is_deadline: bool) -> None:
    """Refuse a naive `datetime` that evidently came from `datetime.now()`, west of Greenwich.

    Read as UTC it lies hours back: the write would lose to older ones, or expire at once.
    """
    if time.tzinfo is not None:
        return
    local, utc = datetime.now(), datetime.now(UTC).replace(tzinfo=None)
    latest = utc if is_deadline else local
    if utc - local > _JUST_NOW and local - _JUST_NOW <= time <= latest:
        raise Refused(
            f"`{field}` has no time zone, so it counts as UTC, but it looks like local time. "
            "Use `datetime.now(UTC)`, or add a zone with `.astimezone()`."
        )
