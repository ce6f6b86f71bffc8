"""Which versions of a fact are current, and why the others are not."""

from bisect import bisect_left
from collections.abc import Iterator

from . import names, sources, timelines
from .erased import is_erased, is_expired
from .identity import Key
from .rows import Fact, Timeline, Version
from .table import Table
from .times import FOREVER, NEVER, Instant

RECENT = 8  # versions listed in a fact's row; a whole history there would make writes quadratic

_RECORD_LETTER = names.RECORD[0]


def enlist(table: Table, fact_name: bytes, instant: Instant, key: Key) -> None:
    """List a version under its fact."""
    fact = table.fact(fact_name)
    recent, entry = fact.recent, (instant, key)
    if not recent or entry > recent[-1]:
        recent.append(entry)
        fact.newest = names.RECORD + key.encode()
    elif recent[place := bisect_left(recent, entry)] != entry:
        recent.insert(place, entry)
    if len(recent) > RECENT:
        instant, key = recent.pop(0)
        table.index(names.older(fact_name), names.pack(instant) + key.encode())
        fact.older += 1
    table.save(fact_name, fact)


def listed(
    table: Table, fact_name: bytes, until: Instant = FOREVER
) -> Iterator[tuple[Instant, Key]]:
    """The versions listed under a fact, newest first."""
    fact = table.fact(fact_name)
    for entry in reversed(fact.recent):
        if entry[0] <= until:
            yield entry
    if fact.older:
        start = names.pack(until) + names.END
        for member in table.walk(names.older(fact_name), start, descending=True):
            yield names.unpack(member[:8]), member[8:].decode()


def members(table: Table, fact_name: bytes, start: bytes) -> Iterator[bytes]:
    """As `listed`, but as the index spells them, for those who page."""
    fact = table.fact(fact_name)
    for instant, key in reversed(fact.recent):
        if (member := names.pack(instant) + key.encode()) <= start:
            yield member
    if fact.older:
        yield from table.walk(names.older(fact_name), start, descending=True)


def current(table: Table, fact_name: bytes, as_of: Instant = FOREVER) -> list[tuple[Key, Version]]:
    """A fact's current versions. A record with no fact identity passes its own name."""
    if fact_name[0] == _RECORD_LETTER:
        return _current_by_itself(table, fact_name, as_of)
    return _plainly_current(table, fact_name, as_of) or _current_of_fact(table, fact_name, as_of)


def _plainly_current(table: Table, fact_name: bytes, as_of: Instant) -> list[tuple[Key, Version]]:
    """The usual case, in short: the newest version has no tie, and nothing could have ended it."""
    fact = table.fact(fact_name)
    if not fact.newest or fact.deleted or fact.erased or table.timeline(names.TENANT).erased:
        return []
    record = table.timeline(fact.newest)
    if not record.latest or record.deleted or record.erased or record.retractions:
        return []
    recent, version = fact.recent, record.latest[0]
    instant, key = recent[-1]
    if version.valid_until or version.expires_at or version.premises or version.erased:
        return []
    alone = len(recent) == 1 or recent[-2][0] < instant
    return (
        [(key, version)]
        if alone and version.instant == instant <= as_of and version.fact == fact_name
        else []
    )


def _current_of_fact(table: Table, fact_name: bytes, as_of: Instant) -> list[tuple[Key, Version]]:
    found = []
    latest = NEVER
    for instant, key in listed(table, fact_name, as_of):
        if instant < latest:
            break
        name = names.RECORD + key.encode()
        record = table.timeline(name)
        bodies = timelines.bodies_at(table, name, record, instant)
        if not bodies or bodies[0].fact != fact_name or is_retracted(record, instant):
            continue
        latest = instant
        if instant == last_written(table, name, record, as_of) and not ending(
            table, name, record, bodies[0], as_of
        ):
            found.append((key, bodies[0]))
    return found


def _current_by_itself(table: Table, name: bytes, as_of: Instant) -> list[tuple[Key, Version]]:
    record = table.timeline(name)
    bodies = timelines.bodies_at(table, name, record, last_written(table, name, record, as_of))
    if not bodies or bodies[0].fact or ending(table, name, record, bodies[0], as_of):
        return []
    return [(names.key_in(name), bodies[0])]


def last_written(table: Table, name: bytes, record: Timeline, as_of: Instant) -> Instant:
    """The instant of a record's latest unretracted version, which ends all before it."""
    if record.latest and not record.retractions and record.latest[0].instant <= as_of:
        return record.latest[0].instant
    all_up_to = max((r.at for r in record.retractions if not r.version), default=NEVER)
    for instant in timelines.instants(table, name, record, as_of):
        if instant <= all_up_to:
            break
        if not is_retracted(record, instant):
            return instant
    return NEVER


def is_retracted(record: Timeline, instant: Instant) -> bool:
    return bool(record.retractions) and any(r.covers(instant) for r in record.retractions)


def ending(
    table: Table, name: bytes, record: Timeline, version: Version, as_of: Instant
) -> str | None:
    """Why a version has ended, apart from being superseded: the first reason that fits."""
    instant, fact = version.instant, version.fact
    if is_erased(table, record, version):
        return "erased"
    if is_retracted(record, instant):
        return "retracted"
    if _is_deleted(table, name, record, instant, as_of) or (
        fact and _is_deleted(table, fact, table.fact(fact), instant, as_of)
    ):
        return "deleted"
    if (version.valid_until or version.expires_at) and _is_past(table, version, as_of):
        return "expired"
    if version.premises and sources.is_broken(table, version.premises[0], as_of):
        return "source_changed"
    return None


def _is_deleted(
    table: Table, name: bytes, row: Timeline | Fact, instant: Instant, as_of: Instant
) -> bool:
    if row.deleted < instant:
        return False
    if row.deleted <= as_of:
        return True
    first = next(table.walk(names.deletes(name), names.pack(instant)), None)
    return first is not None and names.unpack(first) <= as_of


def _is_past(table: Table, version: Version, as_of: Instant) -> bool:
    if is_expired(table, version):
        return True
    if as_of == FOREVER:
        return table.passed(version.valid_until)
    return NEVER < version.valid_until <= as_of or NEVER < version.expires_at <= as_of
