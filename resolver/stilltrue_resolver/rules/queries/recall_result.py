"""Builds the result of a recall from the winner of each fact."""

from operator import attrgetter
from typing import Any

from msgspec import UNSET, Raw
from msgspec.json import Decoder

from ...messages import results
from ...messages.requests import Candidate, RecallRequest
from ...messages.result_schemas import Json, Recall
from ...messages.schemas import RecordMessage
from ...state import row_names
from ...state.rows import Version
from ...state.transaction import Transaction
from ...values import raw_json, times
from ...values.ids import Key
from ...values.times import UNDATED, Instant
from ..status import facts
from .candidates import version_of

_RECORD = Decoder(RecordMessage)
_LEFT_OUT: Any = UNSET  # for a list that was not asked for


class ResultBuilder:
    """Fills `result`, one fact at a time."""

    best_hits: dict[facts.Entry, Candidate]  # for each version; set before any fact is added

    def __init__(self, tx: Transaction, request: RecallRequest) -> None:
        self._tx = tx
        self._request = request
        self._stored_bytes = 0  # of the memories that come from the table
        options = request.options
        self.result = Recall(
            memories=[],
            superseded=[] if options.include_supersession_chain else _LEFT_OUT,
            premises=[] if options.include_premises else _LEFT_OUT,
            absences=[] if options.include_premises else _LEFT_OUT,
            basis="table" if request.by_table else "candidates",
            outcomes=[{}] * len(request.hits) if options.include_outcomes else _LEFT_OUT,
        )

    def note_untracked(self, hits: list[Candidate]) -> None:
        """List the ids of those of these hits that no write has named."""
        ids = {hit.key: hit.id for hit in hits if not self._tx.timeline(hit.name).named}
        self.result.untracked = list(ids.values())

    def add_stale_chunks(self, hits: list[Candidate]) -> None:
        """Withhold hits because their source has changed."""
        for hit in hits:
            self.result.withheld.append({"id": hit.id, "reason": "source_changed"})
            if self._request.options.include_outcomes:
                self._add_outcome(hit, "source_changed", None)

    def add_fact(
        self, hits: list[Candidate], winner: facts.Entry | None, version: Version | None
    ) -> None:
        """Add a fact's winner, or withhold its hits if it has none.

        `version` is the winner's, but None for a settled fact, whose record may not be loaded.
        """
        result, options = self.result, self._request.options
        id = None
        if winner:
            id = self._add_winner(hits, winner, version)
        else:
            self._withhold(hits)
            if options.include_premises:
                result.absences.append(_pin("absence", hits[0].id, hits[0].instant))
        if options.include_outcomes:
            for hit in hits:
                self._add_outcome(hit, self._standing(hit, winner), id)

    def _add_winner(
        self, hits: list[Candidate], winner: facts.Entry, version: Version | None
    ) -> Any:
        """Add the memory for a winner, with its chain and its premises, and return its id."""
        result, options = self.result, self._request.options
        hit = self.best_hits.get(winner)
        if hit and not (options.expand_ids and _is_bare_id(hit)):
            id = hit.id
            result.memories.append(hit.raw)
        else:
            version = version or self._latest(winner[1])
            id = hit.id if hit else version.id(winner[1])
            if hit or options.promote:
                self._add_stored(version, (hit or hits[0]).score)
            else:
                self._withhold(hits)
            if options.promote and not hit:
                result.promoted.append(id)
        if options.include_supersession_chain:
            self._add_superseded(hits, winner, id, version)
        if options.include_premises and (hit or options.promote):
            result.premises += _premises(id, winner[0], version, hit)
        return id

    def _latest(self, key: Key) -> Version:
        return self._tx.timeline(row_names.RECORD + key.encode()).latest[0]

    def _add_stored(self, version: Version, score: float | None) -> None:
        """Add a memory from the table, and give up at once if that makes the result too large."""
        self.result.memories.append(memory := promoted(version, score))
        self._stored_bytes += len(memory)
        if results.is_full(self._stored_bytes):
            raise results.too_large()

    def _withhold(self, hits: list[Candidate]) -> None:
        for hit in hits:
            reason = self._end_reason(hit) or "superseded"
            self.result.withheld.append({"id": hit.id, "reason": reason})

    def _end_reason(self, hit: Candidate) -> str | None:
        version, as_of = version_of(self._tx, hit), self._request.as_of
        return facts.end_reason(self._tx, hit.name, version, as_of) if version else None

    def _standing(self, hit: Candidate, winner: facts.Entry | None) -> str:
        """Return why a hit won or lost."""
        if (hit.instant, hit.key) == winner:
            return "current"
        if reason := self._end_reason(hit):
            return reason
        version, as_of = version_of(self._tx, hit), self._request.as_of
        if version and not facts.has_begun(self._tx, version, as_of):
            return "scheduled"
        if winner and hit.instant == winner[0]:
            is_tied = version in facts.latest_of(self._tx, hit.name, as_of)
            return "tied" if is_tied else "superseded"
        return "outdated" if hit.instant == UNDATED else "superseded"

    def _add_outcome(self, hit: Candidate, standing: str, winner_id: Any) -> None:
        outcome = {"id": hit.id, "standing": standing, "version": times.format(hit.instant)}
        self.result.outcomes[hit.position] = outcome | {"winner": winner_id}

    def _add_superseded(
        self, hits: list[Candidate], winner: facts.Entry, id: Any, version: Version | None
    ) -> None:
        """List the hits that lost to the winner, newest first."""
        losers = [hit for hit in hits if (hit.instant, hit.key) != winner]
        if not losers:
            return
        fact_key, hit = self._request.fact_key, self.best_hits.get(winner) or hits[0]
        value = fact_key.value(hit.fields().metadata)
        if self._request.by_table and fact_key.fact(value) != hit.fact:  # the hit lacks it
            body = (version or self._latest(winner[1])).body
            value = fact_key.value(raw_json.decode(_RECORD, body).metadata) if body else value
        fact_id, superseded_at = value if fact_key.fact(value) else None, times.format(winner[0])
        self.result.superseded += [
            {
                "id": loser.id,
                "fact_id": fact_id,
                "superseded_by": id,
                "superseded_at": superseded_at,
                "prior_updated_at": times.format(loser.instant),
            }
            for loser in sorted(losers, key=attrgetter("instant"), reverse=True)
        ]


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


def _premises(
    id: Any, instant: Instant, version: Version | None, hit: Candidate | None
) -> list[Json]:
    """Return the premises of a memory.

    For a hit that the table lacks, they name its chunk id and its fact, so that an erase of either
    finds what was drawn from it.
    """
    premises = [_pin("record", id, instant)]
    for source in (hit and hit.source) or (version.premises if version else ()):
        premises.insert(0, source.as_json())
    if hit is None or hit.stored:
        return premises
    premise = premises[0] | {"chunk": id} if premises[1:] else premises[0]
    return [premise | {"fact_hash": hit.fact[1:].hex()} if hit.fact else premise]


def _pin(kind: str, id: Any, instant: Instant) -> Json:
    if instant > UNDATED:
        return {"kind": kind, "id": id, "version": times.format(instant)}
    return {"kind": kind, "id": id}
