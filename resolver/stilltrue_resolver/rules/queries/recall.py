"""Answers a recall: groups the search hits by fact, and finds each fact's current versions.

`status/facts.py` decides which versions are current, and `recall_result.py` builds the result.
"""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

from ...messages import results
from ...messages.requests import Candidate, RecallRequest
from ...messages.result_schemas import Recall
from ...state import row_names
from ...state.rows import Fact, Version
from ...state.transaction import Loading, Transaction
from ...values.times import Instant
from ..status import facts, sources
from . import candidates, recall_result
from .recall_result import HitFact

_NO_FACT = Fact()  # for a hit that has no fact value


def first_rows(request: RecallRequest) -> set[bytes]:
    """Return the rows that `resolve` reads first."""
    return {row_names.TENANT, *[hit.fact or hit.name for hit in request.hits]}


def resolve(tx: Transaction, request: RecallRequest) -> Loading[Recall]:
    """Return one current version for each fact that was hit, and say why other hits are gone."""
    hits, result = request.hits, recall_result.empty(request)
    hit_facts, unlisted = _by_fact(tx, hits, request.as_of)
    if unlisted or request.has_chunks:
        hits = yield from _as_versions(tx, request, unlisted, result)
        hit_facts, _ = _by_fact(tx, hits, request.as_of)
    if not request.by_table:
        tx.prefetch(hit.name for hit in hits)
        yield
        hit_facts = list(_rank_among_themselves(tx, hits, request))

    # Usually a hit has won, and comes back as it is. Only the other facts need further rows.
    expands_ids = request.options.expand_ids
    others, size = [fact for fact in hit_facts if not fact.memory or expands_ids], 0
    for some in results.slices(others):
        if results.is_full(size):  # give up before reading more
            raise results.too_large()
        tx.prefetch(_further_rows(some))
        yield
        if unranked := [fact for fact in some if not fact.is_ranked]:
            yield from _rank_in_table(tx, unranked, request.as_of)
        recall_result.replace_hits(tx, request, some, result)
        if len(some) < len(others):
            size += sum(len(fact.memory or b"") for fact in some)
    recall_result.complete(tx, request, hit_facts, result)
    return result


def _by_fact(
    tx: Transaction, hits: list[Candidate], as_of: Instant
) -> tuple[list[HitFact], list[Candidate]]:
    """Group hits by fact, in the order of each fact's first hit, and read the fact's marks.

    Also return the hits that their fact's row does not prove to be stored versions of it.
    """
    tenant, unlisted = tx.timeline(row_names.TENANT), []
    by_name: dict[bytes, HitFact] = {}
    for hit in hits:
        name = hit.fact or hit.name  # one with no fact is its own
        if name in by_name:
            (fact := by_name[name]).hits.append(hit)
            row = fact.row
        else:
            row = tx.fact(name) if hit.fact else _NO_FACT
            winner = facts.marked(row, tenant, as_of)
            fact = by_name[name] = HitFact([hit], row, winner is not None, winner or None)
        entry = hit.instant, hit.key
        if entry == fact.winner:
            fact.hit = best = candidates.better(fact.hit, hit)
            fact.memory = best.raw
        if entry not in row.recent or row.disputed or row.last_valid_from_write:
            unlisted.append(hit)
    return list(by_name.values()), unlisted


def _as_versions(
    tx: Transaction, request: RecallRequest, unlisted: list[Candidate], result: Recall
) -> Loading[list[Candidate]]:
    """Return the hits that compete, each with the instant and the fact of a version in `tx`."""
    hits = request.hits.copy()
    lacking: list[Candidate] = []  # the hits whose versions the table does not hold
    for hit in (yield from candidates.matched(tx, unlisted)):
        hits[hit.position] = hit
        if not hit.stored:
            lacking.append(hit)
    if request.has_chunks:
        hits = yield from _withhold_stale_chunks(tx, hits, request.as_of, result)
        if tx.timeline(row_names.TENANT).erased:
            hits = yield from tx.load_each(hits, partial(candidates.if_spared, tx, request))
            lacking += [hit for hit in hits if hit.is_spared]
    if lacking:
        result.untracked = candidates.untracked(tx, lacking)
        hits = candidates.count_as_puts(tx, hits, request.as_of)
    return hits


def _further_rows(hit_facts: list[HitFact]) -> list[bytes]:
    """Return the record that has won each fact or probably will, or else those to be withheld."""
    names = []
    for fact in hit_facts:
        if fact.version:
            continue
        if fact.winner:
            names.append(name := fact.row.newest)
            if not fact.row.link:
                names.append(row_names.text(name))
        elif fact.is_ranked:
            names += [name for hit in fact.hits for name in candidates.rows_of(hit)]
        elif fact.row.recent:
            names.append(fact.row.newest)
    return names


def _rank_in_table(tx: Transaction, hit_facts: list[HitFact], as_of: Instant) -> Loading[None]:
    """Find each fact's winner: of its current versions, the best-scored, then the higher id."""

    def first_current(fact: HitFact) -> tuple[str, Version] | None:
        name = fact.hits[0].fact or fact.hits[0].name
        return next(facts.current(tx, name, as_of, _scored(fact.hits)), None)

    winners = yield from tx.load_each(hit_facts, first_current)
    for fact, winner in zip(hit_facts, winners, strict=True):
        if winner:
            key, fact.version = winner
            fact.winner = fact.version.instant, key
            fact.hit = candidates.best(fact.hits).get(fact.winner)


def _scored(hits: list[Candidate]) -> Iterator[facts.Entry]:
    """Yield the versions of the hits that have a score, the best first."""
    for hit in sorted(hits, key=_rank, reverse=True):
        if hit.score is not None:
            yield hit.instant, hit.key


def _rank(hit: Candidate) -> tuple[tuple[bool, float], bytes]:
    return candidates.score_of(hit), row_names.ranked(hit.key)


def _withhold_stale_chunks(
    tx: Transaction, hits: list[Candidate], as_of: Instant, result: Recall
) -> Loading[list[Candidate]]:
    """Withhold the chunks whose source has changed, and return the other hits."""
    premises = list({hit.source[0] for hit in hits if hit.source})
    broken = yield from tx.load_each(premises, lambda p: sources.is_broken(tx, p, as_of))
    stale = {(premise,) for premise, is_broken in zip(premises, broken, strict=True) if is_broken}
    recall_result.add_stale_chunks([hit for hit in hits if hit.source in stale], result)
    return [hit for hit in hits if hit.source not in stale]


def _rank_among_themselves(
    tx: Transaction, hits: list[Candidate], request: RecallRequest
) -> Iterator[HitFact]:
    """Under another fact key, only the versions that the hits stand for compete."""

    def find(_: Instant, hit: Candidate) -> tuple[bytes, Version] | None:
        return (hit.name, version) if (version := candidates.version_of(tx, hit)) else None

    def leading(group: list[Candidate]) -> Iterator[tuple[Candidate, Version]]:
        ranked = sorted(((hit.instant, hit) for hit in group), key=itemgetter(0), reverse=True)
        return facts.unoutranked(tx, ranked, find, request.as_of)

    best_hits = candidates.best(hits)
    by_record: dict[bytes, list[Candidate]] = {}
    by_fact: dict[bytes, list[Candidate]] = {}
    for hit in hits:
        fact = request.fact_key.fact_in(best_hits[hit.instant, hit.key].fields().metadata)
        by_record.setdefault(hit.name, []).append(hit)
        by_fact.setdefault(fact or hit.name, []).append(hit)
    latest = {hit for group in by_record.values() for hit, _ in leading(group)}
    for group in by_fact.values():
        current = {
            hit: version
            for hit, version in leading(group)
            if hit in latest and not facts.end_reason(tx, hit.name, version, request.as_of)
        }
        if best := max(current, key=_rank, default=None):
            winner = best.instant, best.key
            yield HitFact(group, _NO_FACT, True, winner, best_hits[winner], version=current[best])
        else:
            yield HitFact(group, _NO_FACT, True)
