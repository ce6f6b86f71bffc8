"""Normalizes a put, so that it does what its caller meant.

Unknown fields are kept, so a misplaced fact or a misnamed date would otherwise be stored as data
and have no effect. `data_fields` names the fields that the caller says are only data.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from stilltrue_resolver import FactKey, Json, Refused

from ...errors import InvalidMessage
from ..encoding import MAPPING, now
from ..types import When
from .dates import DEADLINES, PUT_DATES, first_present

_RECORD_FIELDS = {"tenant", "id", "content", "metadata", "source", *PUT_DATES, *DEADLINES}

# Other programs' names for each date, in lower case and without separators.
_OTHER_NAMES = {
    "updated_at": "timestamp|ts|time|date|datetime|when|asof|(update|create|event)time"
    "|(last|date)?(updated|modified|created|changed|edited|inserted)(at|on|date|time)?",
    "valid_from": "(valid|effective)(from|since|after|at|date)|since",
    "valid_until": "(valid|effective)(until|till|to|through)|until|invalidat",
    "expires_at": "ttl(s|ms|seconds|days)?|expir(e|es|y|ation)(at|in|on|after|date|time)?",
}
_MEANING = re.compile("|".join(f"(?P<{ours}>{theirs})" for ours, theirs in _OTHER_NAMES.items()))
_HAS_A_DATE = re.compile(r"\d{4}|\d[/.-]\d\d?[/.-]\d").search


def normalized(topic: str, message: Mapping[str, Any], fact_key: FactKey) -> Json:
    """Return a copy of a put with its dates and its fact where the workers look for them."""
    if not isinstance(message, MAPPING):
        raise InvalidMessage(f"Each message must be a dict, not {type(message).__name__}.")
    if message.get("op") not in (None, "put"):
        raise InvalidMessage("`op` can only be `put` here.")
    put = with_dates(message)
    # A reassessment sends a stored connection again, dated, with whatever fields it had.
    if topic != "connections" or not has_date(put):
        refuse_misnamed_date(put)
    return with_fact(put, fact_key) if topic == "writes" else put


def has_date(put: Mapping[str, Any]) -> bool:
    """Return whether a put says when it was written."""
    return first_present(put, PUT_DATES) is not None


def with_dates(put: Mapping[str, Any], data_fields: Collection[str] = ()) -> Json:
    """Return a copy in which `at` is `updated_at`, and each `timedelta` deadline is a time."""
    put = dict(put)
    if "at" in put and "at" not in data_fields and not has_date(put):
        put["updated_at"] = put.pop("at")
    for field in DEADLINES:
        if field in put and isinstance(span := put[field], timedelta):
            try:
                put[field] = msgspec.to_builtins(datetime.now(UTC) + span)
            except OverflowError:
                raise Refused(f"`{field}` is too far away to be a time.") from None
    return put


def with_metadata_date(record: Json, data_fields: Collection[str] = ()) -> Json:
    """Give an undated record from another store the date that stands in its metadata."""
    if has_date(record) or not isinstance(metadata := record.get("metadata"), MAPPING):
        return record
    names = [name for name in PUT_DATES if f"/metadata/{name}" not in data_fields]
    field = first_present(metadata, names)
    return record | {field: metadata[field]} if field else record


def with_fact(record: Json, fact_key: FactKey, data_fields: Collection[str] = ()) -> Json:
    """Move a fact value that stands beside the metadata into it."""
    own = fact_key.spec if isinstance(fact_key.spec, str) else "fact_id"
    if record.keys().isdisjoint(("fact_id", "fact", own)):
        return record
    metadata = record.get("metadata") or {}
    if not isinstance(metadata, MAPPING):
        return record  # the parser will refuse it
    names = ["fact_id", "fact"] if "content" in record else ["fact_id"]  # `fact` may be the text
    if own not in _RECORD_FIELDS:
        names.append(own)
    field = first_present(record, [name for name in names if name not in data_fields])
    if field is None:
        return record
    value = record[field]
    in_metadata = fact_key.fact_in(msgspec.to_builtins(metadata, enc_hook=str))
    if not in_metadata:
        rest = {name: record[name] for name in record if name != field}
        return rest | {"metadata": metadata_with_fact(value, metadata, fact_key)}
    if field == fact_key.spec and in_metadata != fact_key.fact(_as_builtins(value)):
        raise Refused(f"`{field}` names another fact than `metadata` does.")
    return record


def metadata_with_fact(fact: Any, metadata: Mapping[str, Any] | None, fact_key: FactKey) -> Json:
    """Return a copy of `metadata` that names this fact."""
    return fact_key.placed(_as_builtins(fact), dict(metadata or {}))


def misnamed_dates(put: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each field that looks like a date which the put lacks, with the name of that date."""
    for field in filter(_meaning, put):
        meant, value = _meaning(field), put[field]
        if value in (None, "") or isinstance(value, bool):
            continue
        similar = {"updated_at": PUT_DATES, "valid_from": (meant,)}.get(meant, DEADLINES[1:])
        if not first_present(put, similar) and (meant == "expires_at" or _HAS_A_DATE(str(value))):
            yield field, meant


def refuse_misnamed_date(put: Mapping[str, Any]) -> None:
    """Refuse a put with a field such as `ttl` or `timestamp`, which would have no effect."""
    for field, meant in misnamed_dates(put):
        advice = {
            "updated_at": "`at` for when it was written",
            "valid_from": "`valid_from` for when a record becomes true",
        }.get(meant, "`valid_until` to end it, or `expires_at` to remove its text too")
        raise Refused(
            f"`{field}` would be stored as data, and have no effect. Give {advice}. "
            "If it is only data, put it in `metadata`."
        )


def dated(put: Mapping[str, Any], otherwise: When | None = None) -> Json:
    """Return a copy that has a date: the put's own, else `otherwise`, else the present."""
    return dict(put) if has_date(put) else {**put, "updated_at": otherwise or now()}


@lru_cache(maxsize=1_024)
def _meaning(field: object) -> str:
    """Return the date that a field of this name probably stands for, or ""."""
    if field in _RECORD_FIELDS:
        return ""
    match = _MEANING.fullmatch(re.sub(r"[\W_]", "", str(field)).lower())
    return (match and match.lastgroup) or ""


def _as_builtins(fact: Any) -> Any:
    try:
        return msgspec.to_builtins(list(fact) if isinstance(fact, tuple) else fact)
    except TypeError:
        return None  # which the fact key refuses
