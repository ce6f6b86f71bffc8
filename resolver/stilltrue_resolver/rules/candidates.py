"""Which version each candidate stands for."""

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from . import facts, names, timelines, values
from .erased import is_erased, text
from .identity import Key
from .intake import chunk_source, deadlines
from .requests import CandidateMessage, Recall
from .rows import Premise, Timeline, Version
from .table import Table
from .times import FOREVER, UNDATED, Instant

_decode = Decoder(CandidateMessage).decode


class Candidate(Struct, frozen=True, eq=False, gc=False):
    raw: Raw
    given: CandidateMessage
    key: Key
    instant: Instant  # NEVER if undated, until the table says which version it stands for
    fact: bytes
    source: tuple[Premise, ...] = ()
    stored: bool = True  # until the table says otherwise

    @property
    def name(self) -> bytes:
        return names.RECORD + self.key.encode()


def candidates_of(recall: Recall) -> list[Candidate]:
    given = list(map(_decode, recall.raws))
    sources = [chunk_source(one.source) if recall.has_chunks else () for one in given]
    columns = recall.raws, given, recall.keys, recall.instants, recall.facts, sources
    return list(map(Candidate, *columns))


def unlisted(table: Table, candidates: list[Candidate]) -> list[Candidate]:
    """Those whose fact's row does not itself show that the table holds them, as it mostly does."""
    return [
        one
        for one in candidates
        if not one.fact
        or (one.instant, one.key) not in (fact := table.fact(one.fact)).recent
        or fact.disputed
    ]


def placed(table: Table, candidate: Candidate) -> Candidate:
    """The candidate with the instant and the fact of the version that it stands for."""
    name, instant = candidate.name, candidate.instant
    record = table.timeline(name)
    if not instant and record.latest:
        instant = facts.last_written(table, name, record, FOREVER) or record.latest[0].instant
    if bodies := timelines.bodies_at(table, name, record, instant):
        body = text(table, record, bodies[0])
        if candidate.instant or not _differs(candidate, body):
            return replace(candidate, instant=instant, fact=bodies[0].fact)
    _stays_erased(table, record)  # reads what counting it as a put will need
    return replace(candidate, instant=candidate.instant or UNDATED, stored=False)


def _differs(candidate: Candidate, body: bytes | None) -> bool:
    content = values.field(candidate.raw, "content") if body else None
    return content is not None and content != values.field(body, "content")


def _stays_erased(table: Table, record: Timeline) -> bool:
    """Only a write lifts the erasure of an id."""
    return is_erased(table, record, record.latest[0]) if record.latest else bool(record.erased)


def speakers(candidates: list[Candidate]) -> list[Candidate]:
    """For each, the one that speaks for its version: the best-scored, then the first."""
    best: dict[tuple[Key, Instant], Candidate] = {}
    for one in sorted(candidates, key=score_of, reverse=True):
        best.setdefault((one.key, one.instant), one)
    return [best[one.key, one.instant] for one in candidates]


def counted_as_puts(table: Table, candidates: list[Candidate]) -> list[Candidate]:
    """Adds the versions that the table lacks, for this request only."""
    best = speakers(candidates)
    lacking = [one for one in dict.fromkeys(best) if not one.stored]
    erased = {one.key: _stays_erased(table, table.timeline(one.name)) for one in lacking}
    for one in lacking:
        valid_until, expires_at = deadlines(one.given)
        version = Version(
            instant=one.instant,
            sent=FOREVER,
            offset=0,
            body=bytes(one.raw),
            fact=one.fact,
            valid_until=valid_until,
            expires_at=expires_at,
            erased=erased[one.key],
        )
        record, bodies = table.timeline(one.name), (version,)
        before = record.latest
        timelines.keep(table, one.name, record, bodies)
        facts.file(table, one.key, record, before, bodies)
    return [replace(one, fact=speaker.fact) for one, speaker in zip(candidates, best, strict=True)]


def bodies_of(table: Table, candidate: Candidate) -> timelines.Bodies:
    name = candidate.name
    return timelines.bodies_at(table, name, table.timeline(name), candidate.instant)


def ending(table: Table, candidate: Candidate, as_of: Instant) -> str | None:
    name, bodies = candidate.name, bodies_of(table, candidate)
    return facts.ending(table, name, table.timeline(name), bodies[0], as_of) if bodies else None


def score_of(candidate: Candidate | None) -> tuple[bool, float]:
    score = candidate.given.score if candidate else None
    return (False, 0) if score is None else (True, score)
