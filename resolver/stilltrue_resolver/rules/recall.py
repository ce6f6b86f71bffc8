"""Resolves search hits against the table: one current version for each fact that was hit."""

from collections.abc import Iterable
from itertools import filterfalse
from typing import Any

from . import facts, names, sources
from .hits import Hit, bodies_of, count_as_puts, ending, is_listed, place, speakers
from .identity import Key
from .requests import Recall
from .resolution import Resolution
from .rows import Version
from .table import Reading, Table
from .times import Instant


def resolve(table: Table, recall: Recall) -> Reading[dict[str, Any]]:
    candidates = recall.candidates
    table.want([c.fact or names.RECORD + c.key.encode() for c in candidates])
    table.want((names.TENANT,))
    yield
    hits = [Hit(c, c.instant, c.fact, is_listed(table, c)) for c in candidates]
    result = Resolution(table, recall)
    if unlisted := [hit for hit in hits if not hit.stored]:
        table.want(hit.name for hit in unlisted)
        yield
        yield from table.settle_each(unlisted, lambda hit: place(table, hit))
        result.note_untracked(unlisted)
    if chunks := [hit for hit in hits if hit.candidate.source]:
        broken = yield from table.settle_each(
            chunks, lambda hit: sources.is_broken(table, hit.candidate.source[0], recall.as_of)
        )
        stale = [hit for hit, is_broken in zip(chunks, broken, strict=True) if is_broken]
        result.withhold(stale, "source_changed")
        hits = list(filterfalse(set(stale).__contains__, hits))
    if unlisted:
        count_as_puts(table, [hit for hit in hits if not hit.stored])

    if recall.by_table:
        groups = _grouped(hits, (hit.fact for hit in hits))
        table.want(_likely_winners(table, groups))
        yield
        for fact, group in groups.items():
            result.decide(group, facts.current(table, fact, recall.as_of))
    else:
        fact_key = recall.fact_key
        own = (
            fact_key.fact(fact_key.value(hit.candidate.given.metadata)) for hit in speakers(hits)
        )
        table.want(hit.name for hit in hits)
        yield
        for group in _grouped(hits, own).values():
            result.decide(group, _current_among(table, group, hits, recall.as_of))
    return result.as_json()


def _grouped(hits: list[Hit], their_facts: Iterable[bytes]) -> dict[bytes, list[Hit]]:
    groups: dict[bytes, list[Hit]] = {}
    for hit, fact in zip(hits, their_facts, strict=True):
        groups.setdefault(fact or hit.name, []).append(hit)
    return groups


def _likely_winners(table: Table, groups: Iterable[bytes]) -> list[bytes]:
    recents = [table.fact(name).recent for name in groups if name.startswith(names.FACT)]
    return [names.RECORD + recent[-1][1].encode() for recent in recents if recent]


def _current_among(
    table: Table, group: list[Hit], hits: list[Hit], as_of: Instant
) -> list[tuple[Key, Version]]:
    """Under another fact key, only the versions that the candidates stand for compete."""

    def counts(hit: Hit) -> bool:
        return hit.instant <= as_of and not facts.is_retracted(
            table.timeline(hit.name), hit.instant
        )

    latest = max((hit.instant for hit in group if counts(hit)), default=None)
    return [
        (hit.key, version)
        for hit in group
        if hit.instant == latest
        and not any(h.key == hit.key and h.instant > hit.instant and counts(h) for h in hits)
        and not ending(table, hit, as_of)
        for version in bodies_of(table, hit)[:1]
    ]
