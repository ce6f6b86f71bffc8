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
from ...state.rows import Version
from ...state.transaction import Loading, Transaction
from ...values.times import Instant
from ..status import facts, sources
from . import candidates, recall_result
from .recall_result import HitFact


def first_rows(request: RecallRequest) -> set[bytes]:
    """Return the rows that `resolve` reads first."""
    return {row_names.TENANT, *[hit.fact or hit.name for hit in request.hits]}


def resolve(tx: Transaction, request: RecallRequest) -> Loading[Recall]:
    """Return one current version for each fact that was hit, and say why other hits are gone."""
    hits, result = request.hits, recall_result.empty(request)
    lacking: list[Candidate] = []  # the hits whose versions the table does not hold
    if unlisted := candidates.unlisted(tx, hits):
        hits = hits.copy()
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

    best_hits = candidates.best(hits)
    if request.by_table:
        hit_facts = _marked_winners(tx, hits, best_hits, request.as_of)
    else:
        tx.prefetch(hit.name for hit in hits)
        yield
        hit_facts = list(_rank_among_themselves(tx, hits, best_hits, request))

    # Usually a hit has won, and comes back as it is. Only the other facts need further rows.
    expands_ids = request.options.expand_ids
    others, size = [fact for fact in hit_facts if not fact.memory or expands_ids], 0
    for some in results.slices(others):
        if results.is_full(size):  # give up before reading more
            raise results.too_large()
        for fact in some:
            _prefetch(tx, fact)
        yield
        if unranked := [fact for fact in some if fact.unranked]:
            yield from _rank_in_table(tx, unranked, best_hits, request.as_of)
        recall_result.replace_hits(tx, request, some, result)
        if len(some) < len(others):
            size += sum(len(fact.memory or b"") for fact in some)
    recall_result.complete(tx, request, hit_facts, result)
    return result


def _marked_winners(
    tx: Transaction, hits: list[Candidate], best_hits: candidates.Best, as_of: Instant
) -> list[HitFact]:
    """Group hits by fact, in the order of each fact's first hit, and read the fact's marks."""
    tenant, rows = tx.timeline(row_names.TENANT), tx.facts([hit.fact for hit in hits])
    by_name: dict[bytes, HitFact] = {}
    for hit in hits:
        name = hit.fact or hit.name  # one with no fact is its own
        if name in by_name:
            by_name[name].hits.append(hit)
        elif hit.fact and (current := facts.marked(rows[name], tenant, as_of)) is not None:
            winner = current[0] if current else None
            best = best_hits.get(winner)
            by_name[name] = HitFact([hit], winner, best, best.raw if best else None)
        else:
            by_name[name] = HitFact([hit], unranked=name)
    return list(by_name.values())


def _prefetch(tx: Transaction, fact: HitFact) -> None:
    """Prefetch the record that has won or probably will, or else those that must be withheld."""
    if fact.winner:
        name = row_names.RECORD + fact.winner[1].encode()
        is_small = fact.version or tx.fact(fact.hits[0].fact).link
        tx.prefetch([name] if is_small else [name, row_names.text(name)])
    elif not fact.unranked:
        for hit in fact.hits:
            candidates.prefetch_version(tx, hit)
    elif fact.hits[0].fact and (newest := tx.fact(fact.unranked).newest):
        tx.prefetch([newest])


def _rank_in_table(
    tx: Transaction, hit_facts: list[HitFact], best_hits: candidates.Best, as_of: Instant
) -> Loading[None]:
    """Find each fact's winner: of its current versions, the best-scored, then the higher id."""

    def first_current(fact: HitFact) -> tuple[str, Version] | None:
        return next(facts.current(tx, fact.unranked, as_of, _scored(fact.hits)), None)

    winners = yield from tx.load_each(hit_facts, first_current)
    for fact, winner in zip(hit_facts, winners, strict=True):
        if winner:
            key, fact.version = winner
            fact.winner = fact.version.instant, key
            fact.hit = best_hits.get(fact.winner)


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
    tx: Transaction, hits: list[Candidate], best_hits: candidates.Best, request: RecallRequest
) -> Iterator[HitFact]:
    """Under another fact key, only the versions that the hits stand for compete."""

    def find(_: Instant, hit: Candidate) -> tuple[bytes, Version] | None:
        return (hit.name, version) if (version := candidates.version_of(tx, hit)) else None

    def leading(group: list[Candidate]) -> Iterator[tuple[Candidate, Version]]:
        ranked = sorted(((hit.instant, hit) for hit in group), key=itemgetter(0), reverse=True)
        return facts.unoutranked(tx, ranked, find, request.as_of)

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
            yield HitFact(group, winner, best_hits[winner], version=current[best])
        else:
            yield HitFact(group)
