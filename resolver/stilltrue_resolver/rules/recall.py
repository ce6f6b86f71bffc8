"""Resolves search hits against the table: one current version for each fact that was hit."""

from collections.abc import Iterable
from typing import Any

from . import facts, names, sources
from .candidates import (
    Candidate,
    bodies_of,
    candidates_of,
    counted_as_puts,
    ending,
    placed,
    speakers,
    unlisted,
)
from .identity import Key
from .requests import Recall
from .resolution import Resolution
from .rows import Version
from .table import Reading, Table
from .times import NEVER, Instant


def resolve(table: Table, recall: Recall) -> Reading[dict[str, Any]]:
    candidates, as_of = candidates_of(recall), recall.as_of
    table.want([names.TENANT, *[one.fact or one.name for one in candidates]])
    yield
    result = Resolution(table, recall)
    if doubtful := unlisted(table, candidates):
        table.want(one.name for one in doubtful)
        yield
        found = yield from table.settle_each(doubtful, lambda one: placed(table, one))
        result.note_untracked(found)
        by_given = dict(zip(doubtful, found, strict=True))
        candidates = [by_given.get(one, one) for one in candidates]
    if recall.has_chunks:
        candidates = yield from _less_stale_chunks(table, candidates, as_of, result)
    if doubtful and not all(one.stored for one in candidates):
        candidates = counted_as_puts(table, candidates)

    if recall.by_table:
        groups = _grouped(candidates, [one.fact for one in candidates])
        table.want(facts.newest_of(table, groups))
        yield
        for fact, group in groups.items():
            result.decide(group, facts.current(table, fact, as_of))
    else:
        table.want(one.name for one in candidates)
        yield
        own_facts = (recall.fact_key.fact_in(one.given.metadata) for one in speakers(candidates))
        rewritten_at = {one.key: one.instant for one in _counting(table, candidates, as_of)}
        for group in _grouped(candidates, own_facts).values():
            result.decide(group, _current_among(table, group, rewritten_at, as_of))
    return result.as_json()


def _less_stale_chunks(
    table: Table, candidates: list[Candidate], as_of: Instant, result: Resolution
) -> Reading[list[Candidate]]:
    chunks = list({one.source[0] for one in candidates if one.source})
    broken = yield from table.settle_each(chunks, lambda one: sources.is_broken(table, one, as_of))
    stale = {(source,) for source, is_broken in zip(chunks, broken, strict=True) if is_broken}
    result.withhold([one for one in candidates if one.source in stale], "source_changed")
    return [one for one in candidates if one.source not in stale]


def _grouped(candidates: list[Candidate], facts: Iterable[bytes]) -> dict[bytes, list[Candidate]]:
    groups: dict[bytes, list[Candidate]] = {}
    for one, fact in zip(candidates, facts, strict=True):
        groups.setdefault(fact or one.name, []).append(one)
    return groups


def _counting(table: Table, candidates: list[Candidate], as_of: Instant) -> list[Candidate]:
    """Those that are neither retracted nor too late, oldest first."""
    return [
        one
        for one in sorted(candidates, key=lambda one: one.instant)
        if one.instant <= as_of and not facts.is_retracted(table.timeline(one.name), one.instant)
    ]


def _current_among(
    table: Table, group: list[Candidate], rewritten_at: dict[Key, Instant], as_of: Instant
) -> list[tuple[Key, Version]]:
    """Under another fact key, only the versions that the candidates stand for compete."""
    latest = max((one.instant for one in _counting(table, group, as_of)), default=NEVER)
    return [
        (one.key, version)
        for one in group
        if one.instant == latest == rewritten_at.get(one.key) and not ending(table, one, as_of)
        for version in bodies_of(table, one)[:1]
    ]
