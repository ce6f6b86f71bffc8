"""Answers `check` and `list`. Statuses come from premises, never from what was last noticed."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from . import limits, names, notices, results, values
from .errors import Refused
from .identity import Key, key_of, normal
from .intake import use_of
from .requests import CheckMessage, ListMessage, start_of
from .survey import Survey, Verdict
from .table import Reading, Span, Table
from .times import FOREVER


def check(table: Table, asked: CheckMessage) -> Reading[dict[str, Any]]:
    if asked.connection_ids is None:
        return (yield from _look_up(table, use_of(asked.receiving_use, asked.conditions)))
    ids = asked.connection_ids
    verdicts = yield from _judged(table, [normal(id) for id in ids], limits.CHECK_VISITS)
    return _all_of(_entry(table, one) | {"id": id} for id, one in zip(ids, verdicts, strict=True))


def _look_up(table: Table, use: str) -> Reading[dict[str, Any]]:
    span = Span(names.used_for(use), b"", limits.ITEMS + 1)
    members = yield from table.settle(lambda: table.page(span))
    if len(members) > limits.ITEMS:
        raise Refused(f"Over {limits.ITEMS:,} connections have this `receiving_use`.", "too_large")
    verdicts = yield from _judged(table, list(map(names.unranked, members)), limits.CHECK_VISITS)
    return _all_of(_entry(table, verdict) for verdict in verdicts if verdict.status != "erased")


def _all_of(entries: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Gives up as soon as the result is too large, not after building it."""
    found, size = [], 0
    for entry in entries:
        found.append(Raw(values.encode(entry)))
        if (size := size + len(found[-1])) > limits.MESSAGE_BYTES:
            limit = f"{limits.MESSAGE_BYTES:,} bytes"
            raise Refused(f"The result would be over {limit}. Ask for less at once.", "too_large")
    return {"connections": found}


def listing(table: Table, asked: ListMessage) -> Reading[dict[str, Any]]:
    """A page may be short, or empty, and still have a cursor."""
    target = asked.kind and names.timeline(asked.kind, key_of(asked.id, "id"))
    filtered = target or asked.status
    prefix = names.pins(target) if target else names.CONNECTIONS
    span = Span(prefix, start_of(asked.cursor), limits.ITEMS if filtered else asked.limit + 1)
    members = yield from table.settle(lambda: table.page(span))
    keys = [names.split_edition(m)[0] if target else names.unranked(m) for m in members]
    verdicts = yield from _judged(table, list(dict.fromkeys(keys)), FOREVER)
    wanted = [
        verdict
        for verdict in verdicts
        if asked.status in (None, verdict.status)
        and (not target or any(finding.premise.target == target for finding in verdict.findings))
    ]
    found = [Raw(results.trimmed(_entry(table, verdict))) for verdict in wanted[: asked.limit]]
    taken = results.fitting(map(len, found))
    cursor = None
    if taken < len(wanted):
        cursor = names.ranked(wanted[taken].key).hex()
    elif len(members) == span.size:
        cursor = (names.ranked(keys[-1]) + names.END).hex()
    return {"connections": found[:taken], "cursor": cursor}


def _judged(table: Table, keys: list[Key], limit: int) -> Reading[list[Verdict]]:
    table.want(map(names.noticed, keys))
    survey = Survey(table, limit)
    yield from survey.judge(keys)
    return [survey.verdicts[key] for key in keys]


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
