"""Builds the result of a recall from the winner of each fact."""

from operator import attrgetter
from typing import Any

from msgspec import UNSET, Raw, Struct
from msgspec.json import Decoder

from ...messages.requests import Candidate, RecallRequest
from ...messages.result_schemas import Json, Recall
from ...messages.schemas import RecordMessage
from ...state.rows import Fact, Version
from ...state.transaction import Transaction
from ...values import raw_json, times
from ...values.times import UNDATED, Instant
from ..status import facts
from .candidates import version_of

_RECORD = Decoder(RecordMessage)
_LEFT_OUT: Any = UNSET  # for a list that was not asked for


class HitFact(Struct, gc=False):
    """A fact that the search has hit, and its winner if it has one."""

    hits: list[Candidate]
    row: Fact
    is_ranked: bool  # False if its row has no marks to show the winner
    winner: facts.Entry | None = None
    hit: Candidate | None = None  # the best one for the winner
    memory: Raw | None = None  # what is returned for it: that hit, or else the stored winner
    version: Version | None = None  # the winner, if it was read

    @property
    def winner_id(self) -> Any:
        """The winner's id in its original form, or None if there is no winner."""
        if self.hit:
            return self.hit.id
        return self.version.id(self.winner[1]) if self.winner and self.version else None


def empty(request: RecallRequest) -> Recall:
    """Return a result with no memories, and with only the lists that the request asks for."""
    options = request.options
    return Recall(
        memories=[],
        superseded=[] if options.include_supersession_chain else _LEFT_OUT,
        premises=[] if options.include_premises else _LEFT_OUT,
        absences=[] if options.include_premises else _LEFT_OUT,
        basis="table" if request.by_table else "candidates",
        outcomes=[{}] * len(request.hits) if options.include_outcomes else _LEFT_OUT,
    )


def add_stale_chunks(hits: list[Candidate], result: Recall) -> None:
    """Withhold hits because their source has changed."""
    for hit in hits:
        result.withheld.append({"id": hit.id, "reason": "source_changed"})
        if result.outcomes is not _LEFT_OUT:
            result.outcomes[hit.position] = _outcome(hit, "source_changed", None)


def replace_hits(
    tx: Transaction, request: RecallRequest, hit_facts: list[HitFact], result: Recall
) -> None:
    """Promote or expand each fact's winner, or withhold its hits, unless a hit stays as it is."""
    options = request.options
    for fact in hit_facts:
        hit = fact.hit
        if fact.winner:
            version = fact.version = fact.version or _latest(tx, fact)
            if hit:
                expands = options.expand_ids and _is_bare_id(hit)
                fact.memory = promoted(version, hit.score) if expands else hit.raw
                continue
            if options.promote:
                fact.memory = promoted(version, fact.hits[0].score)
                result.promoted.append(version.id(fact.winner[1]))
                continue
        for hit in fact.hits:
            reason = _end_reason(tx, hit, request.as_of) or "superseded"
            result.withheld.append({"id": hit.id, "reason": reason})


def complete(
    tx: Transaction, request: RecallRequest, hit_facts: list[HitFact], result: Recall
) -> None:
    """Put all the memories in order, and add what the request's options ask for."""
    options = request.options
    result.memories = [fact.memory for fact in hit_facts if fact.memory]
    if options.include_premises:
        for fact in hit_facts:
            _add_premises(fact, result)
    if options.include_supersession_chain:
        result.superseded = [link for fact in hit_facts for link in _chain(tx, request, fact)]
    if options.include_outcomes:
        for fact in hit_facts:
            for hit in fact.hits:
                standing = _standing(tx, hit, fact.winner, request.as_of)
                result.outcomes[hit.position] = _outcome(hit, standing, fact.winner_id)


def promoted(version: Version, score: float | None) -> Raw:
    """Return a stored version as a memory, with the score of the hit that it replaces."""
    body = version.body
    assert body is not None  # a version without its text is not current
    if score is None:
        return Raw(body)
    has_score = body.find(b'"score"') >= 0 and "score" in raw_json.fields(body)  # `find` is quick
    return Raw(raw_json.merged(body, {"hit_score" if has_score else "score": score}))


def _is_bare_id(hit: Candidate) -> bool:
    return hit.stored and raw_json.fields(hit.raw).keys() <= {"id", "score"}


def _latest(tx: Transaction, fact: HitFact) -> Version:
    """Return the winner of a marked fact, which is its record's latest version."""
    return tx.timeline(fact.row.newest).latest[0]


def _end_reason(tx: Transaction, hit: Candidate, as_of: Instant) -> str | None:
    version = version_of(tx, hit)
    return facts.end_reason(tx, hit.name, version, as_of) if version else None


def _standing(tx: Transaction, hit: Candidate, winner: facts.Entry | None, as_of: Instant) -> str:
    """Return why a hit won or lost."""
    if (hit.instant, hit.key) == winner:
        return "current"
    if reason := _end_reason(tx, hit, as_of):
        return reason
    version = version_of(tx, hit)
    if version and not facts.has_begun(tx, version, as_of):
        return "scheduled"
    if winner and hit.instant == winner[0] and version in facts.latest_of(tx, hit.name, as_of):
        return "tied"
    return "outdated" if hit.instant == UNDATED else "superseded"


def _outcome(hit: Candidate, standing: str, winner_id: Any) -> Json:
    version = times.format(hit.instant)
    return {"id": hit.id, "standing": standing, "version": version, "winner": winner_id}


def _chain(tx: Transaction, request: RecallRequest, fact: HitFact) -> list[Json]:
    """Return the hits that lost to a fact's winner, newest first."""
    losers = [hit for hit in fact.hits if (hit.instant, hit.key) != fact.winner]
    if not (fact.winner and losers):
        return []
    fact_key, hit = request.fact_key, fact.hit or fact.hits[0]
    value = fact_key.value(hit.fields().metadata)
    named = fact_key.fact(value)
    if request.by_table and named != hit.fact:  # only the table knows this hit's fact
        body = (fact.version or _latest(tx, fact)).body
        if body:
            named, value = hit.fact, fact_key.value(raw_json.decode(_RECORD, body).metadata)
    winner_id, superseded_at = fact.winner_id, times.format(fact.winner[0])
    return [
        {
            "id": loser.id,
            "fact_id": value if named else None,
            "superseded_by": winner_id,
            "superseded_at": superseded_at,
            "prior_updated_at": times.format(loser.instant),
        }
        for loser in sorted(losers, key=attrgetter("instant"), reverse=True)
    ]


def _add_premises(fact: HitFact, result: Recall) -> None:
    """Add the premises of a fact's memory, or its absence.

    For a hit that the table lacks, they name its chunk id and its fact, so that an erase of either
    finds what was drawn from it.
    """
    hit = fact.hit
    if not fact.winner:
        result.absences.append(_pin("absence", fact.hits[0].id, fact.hits[0].instant))
    elif fact.memory:
        record = _pin("record", fact.winner_id, fact.winner[0])
        source = (hit and hit.source) or (fact.version and fact.version.premises)
        if hit and not hit.stored:
            premise = source[0].as_json() | {"chunk": hit.id} if source else record
            if hit.fact:
                premise["fact_hash"] = hit.fact[1:].hex()
            result.premises.append(premise)
        else:
            result.premises += (source[0].as_json(), record) if source else (record,)


def _pin(kind: str, id: Any, instant: Instant) -> Json:
    if instant > UNDATED:
        return {"kind": kind, "id": id, "version": times.format(instant)}
    return {"kind": kind, "id": id}
