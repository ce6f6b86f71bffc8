"""Which version each candidate stands for."""

from . import facts, names, timelines, values
from .erased import is_erased, text
from .identity import Key
from .intake import deadlines
from .messages import ABSENT
from .requests import Candidate
from .rows import Timeline, Version
from .table import Table
from .times import FOREVER, UNDATED, Instant


class Hit:
    """A candidate, and the version that it stands for."""

    __slots__ = ("candidate", "fact", "instant", "key", "stored")

    def __init__(self, candidate: Candidate, instant: Instant, fact: bytes, stored: bool) -> None:
        self.candidate = candidate
        self.key = candidate.key
        self.instant = instant
        self.fact = fact
        self.stored = stored

    @property
    def name(self) -> bytes:
        return names.RECORD + self.key.encode()


def is_listed(table: Table, candidate: Candidate) -> bool:
    """Whether the fact's row alone shows that the table holds this version, as it mostly does."""
    if not candidate.fact:
        return False
    fact = table.fact(candidate.fact)
    return (candidate.instant, candidate.key) in fact.recent and not fact.disputed


def place(table: Table, hit: Hit) -> None:
    """Find the stored version that a candidate stands for."""
    candidate, name = hit.candidate, hit.name
    record = table.timeline(name)
    instant = candidate.instant
    if not instant and record.latest:
        instant = facts.last_written(table, name, record, FOREVER) or record.latest[0].instant
    bodies = timelines.bodies_at(table, name, record, instant)
    if bodies and bodies[0].fact:
        table.fact(bodies[0].fact)
    hit.stored = bool(bodies) and (
        bool(candidate.instant) or not _differs(candidate, text(table, record, bodies[0]))
    )
    if hit.stored:
        hit.instant, hit.fact = instant, bodies[0].fact
    else:
        hit.instant, hit.fact = candidate.instant or UNDATED, candidate.fact
        _stays_erased(table, record)


def _differs(candidate: Candidate, body: bytes | None) -> bool:
    content = candidate.given.content
    if content == ABSENT or body is None:
        return False
    return values.canonical(content) != values.field(body, "content")


def _stays_erased(table: Table, record: Timeline) -> bool:
    """Only a write lifts the erasure of an id."""
    return is_erased(table, record, record.latest[0]) if record.latest else bool(record.erased)


def speakers(hits: list[Hit]) -> list[Hit]:
    """For each hit, the one that speaks for its version: the best-scored, then the first."""
    best: dict[tuple[Key, Instant], Hit] = {}
    for hit in sorted(hits, key=score_of, reverse=True):
        best.setdefault((hit.key, hit.instant), hit)
    return [best[hit.key, hit.instant] for hit in hits]


def count_as_puts(table: Table, hits: list[Hit]) -> None:
    """Add the versions that the table lacks, for this request only."""
    best = speakers(hits)
    for hit, speaker in zip(hits, best, strict=True):
        hit.fact = speaker.fact
    erased = {hit.key: _stays_erased(table, table.timeline(hit.name)) for hit in hits}
    for hit in dict.fromkeys(best):
        candidate = hit.candidate
        valid_until, expires_at = deadlines(candidate.given)
        version = Version(
            instant=hit.instant,
            sent=FOREVER,
            offset=0,
            body=bytes(candidate.raw),
            fact=hit.fact,
            valid_until=valid_until,
            expires_at=expires_at,
            erased=erased[hit.key],
        )
        timelines.keep(table, hit.name, table.timeline(hit.name), (version,))
        if hit.fact:
            facts.enlist(table, hit.fact, hit.instant, hit.key)


def bodies_of(table: Table, hit: Hit) -> timelines.Bodies:
    return timelines.bodies_at(table, hit.name, table.timeline(hit.name), hit.instant)


def ending(table: Table, hit: Hit, as_of: Instant) -> str | None:
    bodies = bodies_of(table, hit)
    record = table.timeline(hit.name)
    return facts.ending(table, hit.name, record, bodies[0], as_of) if bodies else None


def score_of(hit: Hit | None) -> tuple[bool, float]:
    score = hit.candidate.given.score if hit else None
    return (False, 0) if score is None else (True, score)
