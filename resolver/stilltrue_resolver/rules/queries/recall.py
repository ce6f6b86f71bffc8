"""Answers a recall: groups the search hits by fact, and finds each fact's current versions.

`status/facts.py` decides which versions are current, and `recall_result.py` builds the result.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter

from ...messages import results
from ...messages.requests import Candidate, RecallRequest
from ...messages.result_schemas import Recall
from ...state import row_names
from ...state.rows import Version
from ...state.transaction import Loading, Transaction
from ...values.times import Instant
from ..status import facts, sources
from . import candidates
from .recall_result import ResultBuilder

_Groups = dict[bytes, list[Candidate]]  # by fact, in the order of each fact's first hit


def first_rows(request: RecallRequest) -> list[bytes]:
    """Return the rows that `resolve` reads first."""
    return [row_names.TENANT, *[hit.fact or hit.name for hit in request.hits]]


def resolve(tx: Transaction, request: RecallRequest) -> Loading[Recall]:
    """Return one current version for each fact that was hit, and say why other hits are gone."""
    builder = ResultBuilder(tx, request)
    hits = yield from candidates.matched(tx, request.hits)
    lacking = [hit for hit in hits if not hit.stored]
    if request.has_chunks:
        hits = yield from _withhold_stale_chunks(tx, hits, request.as_of, builder)
    if lacking:
        builder.note_untracked(lacking)
        hits = candidates.count_as_puts(tx, hits, request.as_of)
    builder.best_hits = candidates.best(hits)

    if request.by_table:
        for groups in results.slices(list(_grouped(hits, [hit.fact for hit in hits]).items())):
            yield from _add_winners(tx, dict(groups), request, builder)
    else:
        tx.prefetch(hit.name for hit in hits)
        yield
        _rank_among_themselves(tx, hits, request, builder)
    return builder.result


def _add_winners(
    tx: Transaction, groups: _Groups, request: RecallRequest, builder: ResultBuilder
) -> Loading[None]:
    """Add each fact's winner: of its current versions, the best-scored, then the higher id.

    A fact's marks usually name the winner. Its record is then read only if it must be returned.
    """
    as_of, options = request.as_of, request.options
    winners: dict[bytes, facts.Entry] = {}
    wanted, unmarked = [], []
    for name, hits in groups.items():
        if entries := facts.marked(tx, name, as_of):
            winners[name] = winner = entries[0]
            if winner not in builder.best_hits or options.expand_ids:
                wanted.append(row_names.RECORD + winner[1].encode())
        elif entries is None:
            unmarked.append(name)
            wanted.append(name if name.startswith(row_names.RECORD) else tx.fact(name).newest)
        else:
            for hit in hits:  # each needs the reason for which it is withheld
                candidates.prefetch_version(tx, hit)
    tx.prefetch(filter(None, wanted))
    yield

    versions: dict[bytes, Version] = {}
    if unmarked:
        ranked = yield from tx.load_each(
            unmarked, lambda name: next(facts.current(tx, name, as_of, _scored(groups[name])), None)
        )
        for name, first in zip(unmarked, ranked, strict=True):
            if first:
                key, versions[name] = first
                winners[name] = versions[name].instant, key
    for name, hits in groups.items():
        builder.add_fact(hits, winners.get(name), versions.get(name))


def _scored(hits: list[Candidate]) -> Iterator[facts.Entry]:
    """Yield the versions of the hits that have a score, the best first."""
    for hit in sorted(hits, key=_rank, reverse=True):
        if hit.score is not None:
            yield hit.instant, hit.key


def _rank(hit: Candidate) -> tuple[tuple[bool, float], bytes]:
    return candidates.score_of(hit), row_names.ranked(hit.key)


def _withhold_stale_chunks(
    tx: Transaction, hits: list[Candidate], as_of: Instant, builder: ResultBuilder
) -> Loading[list[Candidate]]:
    """Withhold the chunks whose source has changed, and return the other hits."""
    premises = list({hit.source[0] for hit in hits if hit.source})
    broken = yield from tx.load_each(premises, lambda p: sources.is_broken(tx, p, as_of))
    stale = {(premise,) for premise, is_broken in zip(premises, broken, strict=True) if is_broken}
    builder.add_stale_chunks([hit for hit in hits if hit.source in stale])
    return [hit for hit in hits if hit.source not in stale]


def _rank_among_themselves(
    tx: Transaction, hits: list[Candidate], request: RecallRequest, builder: ResultBuilder
) -> None:
    """Under another fact key, only the versions that the hits stand for compete."""

    def find(_: Instant, hit: Candidate) -> tuple[bytes, Version] | None:
        return (hit.name, version) if (version := candidates.version_of(tx, hit)) else None

    def leading(group: list[Candidate]) -> Iterator[tuple[Candidate, Version]]:
        ranked = sorted(((hit.instant, hit) for hit in group), key=itemgetter(0), reverse=True)
        return facts.unoutranked(tx, ranked, find, request.as_of)

    records = _grouped(hits, [b""] * len(hits)).values()
    latest = {hit for record in records for hit, _ in leading(record)}
    best_hits = (builder.best_hits[hit.instant, hit.key] for hit in hits)
    own_facts = (request.fact_key.fact_in(hit.fields().metadata) for hit in best_hits)
    for group in _grouped(hits, own_facts).values():
        current = {
            hit: version
            for hit, version in leading(group)
            if hit in latest and not facts.end_reason(tx, hit.name, version, request.as_of)
        }
        if best := max(current, key=_rank, default=None):
            builder.add_fact(group, (best.instant, best.key), current[best])
        else:
            builder.add_fact(group, None, None)


def _grouped(hits: list[Candidate], fact_names: Iterable[bytes]) -> _Groups:
    """Group hits by fact. One with none is its own fact."""
    groups: _Groups = {}
    for hit, fact in zip(hits, fact_names, strict=True):
        groups.setdefault(fact or hit.name, []).append(hit)
    return groups
