"""Reads a file's dates in the format and time zone that the user gave."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stilltrue_resolver import Instant, Refused, times

from ...client.adapters.fields import instant
from ...errors import BadSettings

NULLS = (None, "", "NULL", "null", "\\N")  # as databases write an empty date in a CSV

_IS_ISO = re.compile(r"\d{4}-\d\d-\d\d").match


class DateReader:
    """Applies `--time-format` and `--time-zone`. What they do not fit is read as in any message."""

    def __init__(self, format: str | None = None, zone: str | None = None) -> None:
        if format is not None and not re.search("%[Yy]", format):
            raise BadSettings("--time-format needs a year, as in '%d/%m/%Y %H:%M'.")
        try:
            self._zone = None if zone is None else ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise BadSettings(f"--time-zone takes a name such as Europe/Paris: {zone!r}.") from None
        self._format = format

    def read(self, value: Any, column: str) -> Any:
        """Return a date as it came if a message means the same by it, and else in RFC 3339."""
        if parsed := self._parsed(value):
            return times.format(self._zoned_instant(parsed, column))
        self._plain_instant(value, column)
        return value

    def instant(self, value: Any, column: str) -> Instant:
        """Return the instant that a date names, or refuse it by its column's name."""
        if parsed := self._parsed(value):
            return self._zoned_instant(parsed, column)
        return self._plain_instant(value, column)

    def _zoned_instant(self, time: datetime, column: str) -> Instant:
        return instant(self._zoned(time, column).isoformat(), column)

    def _plain_instant(self, value: Any, column: str) -> Instant:
        try:
            return instant(value, column)
        except Refused as refusal:
            shown = repr(str(value)[:40])
            if self._format:
                why = f"`{column}` is {shown}, which does not fit --time-format {self._format!r}."
            else:
                advice = "Or give its format, as in --time-format '%d/%m/%Y %H:%M'."
                why = f"{refusal} It is {shown}. {advice}"
            raise Refused(why) from None

    def _parsed(self, value: Any) -> datetime | None:
        text = value.strip() if isinstance(value, str) else ""
        if self._format:
            with suppress(ValueError, re.error):
                return datetime.strptime(text, self._format)
        if self._zone and _IS_ISO(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        return None

    def _zoned(self, time: datetime, column: str) -> datetime:
        if time.tzinfo or not self._zone:
            return time
        first, second = (time.replace(tzinfo=self._zone, fold=fold) for fold in (0, 1))
        if first.timestamp() < second.timestamp():
            raise Refused(f"`{column}` is {time}, which {self._zone} had twice. Add its offset.")
        return first
