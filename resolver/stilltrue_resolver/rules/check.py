"""Answers `check` and `list`. Statuses come from premises, never from what was last noticed."""

from itertools import islice
from typing import Any

from msgspec import Raw

from . import limits, names, notices, results, values
from .errors import Refused
from .identity import Key, key_of, normal
from .intake import use_of
from .requests import CheckMessage, ListMessage, start_of
from .survey import Survey, Verdict
from .table import Reading, Span, Table


def check(table: Table, asked: CheckMessage) -> Reading[dict[str, Any]]:
    if asked.connection_ids is None:
        return (yield from _look_up(table, use_of(asked.receiving_use, asked.conditions)))
    entries = yield from _entries(table, [normal(id) for id in asked.connection_ids])
    ids = asked.connection_ids
    return {"connections": [e | {"id": id} for id, (_, e) in zip(ids, entries, strict=True)]}


def _look_up(table: Table, use: str) -> Reading[dict[str, Any]]:
    span = Span(names.used_for(use), b"", limits.ITEMS + 1)
    members = yield from table.settle(lambda: table.page(span))
    if len(members) > limits.ITEMS:
        raise Refused(f"Over {limits.ITEMS:,} connections have this `receiving_use`.", "too_large")
    entries = yield from _entries(table, [names.unranked(member) for member in members])
    return {"connections": [entry for verdict, entry in entries if verdict.status != "erased"]}


def listing(table: Table, asked: ListMessage) -> Reading[dict[str, Any]]:
    """A page may be short, or empty, and still have a cursor."""
    target = asked.kind and names.timeline(asked.kind, key_of(asked.id, "id"))
    filtered = target or asked.status
    prefix = names.pins(target) if target else names.CONNECTIONS
    span = Span(prefix, start_of(asked.cursor), limits.ITEMS if filtered else asked.limit + 1)
    members = yield from table.settle(lambda: table.page(span))
    keys = [names.split_edition(m)[0] if target else names.unranked(m) for m in members]
    entries = yield from _entries(table, list(dict.fromkeys(keys)))

    found: dict[Key, Raw] = {}
    for verdict, entry in entries:
        pins_target = any(finding.premise.target == target for finding in verdict.findings)
        if asked.status in (None, verdict.status) and (pins_target or not target):
            found[verdict.key] = Raw(values.encode(entry))
    taken = results.fitting(map(len, islice(found.values(), asked.limit)))
    cursor = None
    if taken < len(found):
        cursor = names.ranked(list(found)[taken]).hex()
    elif len(members) == span.size:
        cursor = (names.ranked(keys[-1]) + names.END).hex()
    return {"connections": list(found.values())[:taken], "cursor": cursor}


def _entries(table: Table, keys: list[Key]) -> Reading[list[tuple[Verdict, dict[str, Any]]]]:
    table.want(map(names.noticed, keys))
    survey = Survey(table, limits.CHECK_VISITS)
    yield from survey.judge(keys)
    return [(survey.verdicts[key], _entry(table, survey.verdicts[key])) for key in keys]


def _entry(table: Table, verdict: Verdict) -> dict[str, Any]:
    shown = verdict.status != "erased" and not verdict.unsure
    body = verdict.edition.body if verdict.edition and shown else None
    last = notices.noticed(table, verdict.key)
    return {
        "id": verdict.id,
        "status": verdict.status,
        **verdict.sorted_premises(),
        "connection": body and Raw(body),
        "notice_due": last.gist != notices.gist(verdict),
    }
