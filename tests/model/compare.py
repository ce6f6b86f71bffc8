"""Compares a result with what a worked case or the model expects.

Only the fields in `expect` count. Both sides are brought to one spelling, then must be equal.
"""

import math
from itertools import pairwise

from tests.model.values import Refused, canonical, fact_identity, instant, name, rfc3339, without

TIMES = ("updated_at", "created_at", "valid_from", "valid_until", "expires_at")
PREMISE_LISTS = ("changed", "holding", "unproven")


def assert_matches(result, expect):
    __tracebackhide__ = True
    try:
        _compare_result(result, expect)
    except (AssertionError, Refused) as difference:
        raise AssertionError(
            f"{difference}\nwhole result: {canonical(result)}\nwhole expect: {canonical(expect)}"
        ) from None


def _compare_result(result, expect):
    # The status comes first, since it explains every other difference.
    for field in sorted(expect, key=lambda field: field != "status"):
        got, want = _field("result", result, field), expect[field]
        if field == "memories":
            promoted = expect.get("promoted", result.get("promoted", []))
            _compare_memories(got, want, {name(id_) for id_ in promoted})
        elif field == "records":
            _same(field, list(map(_stored, got)), list(map(_stored, want)))
        elif field == "record":
            _same(field, got and _stored(got), want and _stored(want))
        elif field == "connections":
            _compare_connections(got, want)
        elif field in UNORDERED:
            _same_items(field, got, want, UNORDERED[field])
        elif field in ("tenant", "request_id"):
            _same(field, name(got), name(want))
        elif field == "error":
            _same(field, {key: _field(field, got, key) for key in want}, want)
        else:
            _same(field, got, want)
        if field == "superseded":
            _newest_first(got)


def _compare_memories(got, want, promoted):
    _same("ids of memories", _ids("memories", got), _ids("memories", want))
    for index, (memory, wanted) in enumerate(zip(got, want, strict=True)):
        if name(wanted["id"]) in promoted:
            _same(f"memories[{index}], promoted", _stored(memory), _stored(wanted))
        else:
            _same(f"memories[{index}], a candidate", memory, wanted)


def _compare_connections(got, want):
    _same("ids of connections", _ids("connections", got), _ids("connections", want))
    for entry, wanted in zip(got, want, strict=True):
        if entry.get("status") in ("unknown", "erased"):
            # These list no premises and hold no text, by an empty field or by none.
            entry = {field: [] for field in PREMISE_LISTS} | {"connection": None} | entry
        where = f"connection {wanted['id']!r}"
        for field in sorted(without(wanted, "id"), key=lambda field: field != "status"):
            value = _field(where, entry, field)
            if field in PREMISE_LISTS:
                _same_items(f"{where}: {field}", value, wanted[field], _premise)
            elif field == "connection":
                _same(f"{where}: stored", _connection(value), _connection(wanted[field]))
            else:
                _same(f"{where}: {field}", value, wanted[field])


def _newest_first(chain):
    # A winner belongs to one fact, and unlike a `fact_id` it is never null.
    for winner in {name(entry["superseded_by"]) for entry in chain}:
        dates = [e["prior_updated_at"] for e in chain if name(e["superseded_by"]) == winner]
        instants = [-math.inf if date is None else instant(date) for date in dates]
        if any(earlier < later for earlier, later in pairwise(instants)):
            raise AssertionError(f"superseded by {winner!r} is not newest first: {dates}")


def _time(value):
    at = instant(value)
    return value if at is None else rfc3339(at)


def _stored(body):
    times = {field: _time(body[field]) for field in TIMES if field in body}
    return without(body, "tenant", "op") | times | {"id": name(body.get("id"))}


def _connection(body):
    if body is None:
        return None
    premises = [premise | _premise(premise) for premise in body.get("depends_on") or []]
    return {"kind": "assessment"} | _stored(body) | {"depends_on": premises}


def _premise(premise):
    """What a premise pins, and its reason. Absence counts: no `version` is not any version."""
    kind, version = premise.get("kind"), premise.get("version")
    if version is not None:
        version = _time(version) if kind in ("record", "absence", "connection") else name(version)
    pinned = {"kind": kind, "id": name(premise.get("id")), "version": version}
    chunk = None if premise.get("chunk") is None else name(premise["chunk"])
    pinned |= {"fact_hash": premise.get("fact_hash")}
    return pinned | {"part": premise.get("part"), "chunk": chunk, "reason": premise.get("reason")}


def _withheld(entry):
    return {"id": name(entry.get("id")), "reason": entry.get("reason")}


def _chain_entry(entry):
    fact_id = _field("superseded", entry, "fact_id")
    return {
        "id": name(entry.get("id")),
        "fact_id": fact_identity(fact_id) or fact_id,
        "superseded_by": name(entry.get("superseded_by")),
        "superseded_at": _time(_field("superseded", entry, "superseded_at")),
        "prior_updated_at": _time(_field("superseded", entry, "prior_updated_at")),
    }


UNORDERED = {
    "promoted": name,
    "untracked": name,
    "withheld": _withheld,
    "superseded": _chain_entry,
    "premises": _premise,
    "absences": _premise,
}


def _field(where, entry, field):
    if field not in entry:
        raise AssertionError(f"{where} has no {field!r}")
    return entry[field]


def _list(where, value):
    if not isinstance(value, list):
        raise AssertionError(f"{where} is not a list: {value!r}")
    return value


def _ids(where, entries):
    return [name(_field(where, entry, "id")) for entry in _list(where, entries)]


def _same(where, got, want):
    if canonical(got) != canonical(want):
        raise AssertionError(f"{where}:\n  got      {canonical(got)}\n  expected {canonical(want)}")


def _same_items(where, got, want, spell):
    """The same items as often, in any order."""
    extra, missing = [canonical(spell(item)) for item in _list(where, got)], []
    for item in (canonical(spell(item)) for item in want):
        if item in extra:
            extra.remove(item)
        else:
            missing.append(item)
    if extra or missing:
        lines = [f"  missing    {item}" for item in missing]
        lines += [f"  unexpected {item}" for item in extra]
        raise AssertionError("\n".join([f"{where}:", *lines]))
