"""Which versions of a fact are current, and why the others are not."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import takewhile

from . import names, sources, timelines
from .erased import is_erased, is_expired
from .identity import Key
from .rows import Fact, Retraction, Timeline, Version
from .table import Table
from .timelines import Bodies
from .times import FOREVER, NEVER, Instant

RECENT = 8  # versions listed in a fact's row; a whole history there would make writes quadratic

_RECORD_LETTER = names.RECORD[0]


def file(table: Table, key: Key, record: Timeline, before: Bodies, bodies: Bodies) -> None:
    """List bodies that were just kept under their facts. `before` was the record's latest.

    A fact is settled while its newest version has no tie and no rival, and nothing but an erase of
    the whole tenant could have ended it. Readers then need no other row to know the winner, so
    whatever may end that version must call `unsettle`.
    """
    if before and bodies is record.latest:
        unsettle(table, key, before)
    unended = not (record.deleted or record.erased or record.retractions)
    for body in bodies:
        if body.fact:
            fact = table.fact(body.fact)
            fact.disputed |= len(bodies) > 1
            fact.settled &= not fact.disputed
            enlist(table, fact, key, body, unended and bodies is record.latest)


def enlist(table: Table, fact: Fact, key: Key, version: Version, stands: bool) -> None:
    """`stands` says that its own record has neither rewritten the version nor seen it end."""
    recent, instant = fact.recent, version.instant
    entry = instant, key
    if not recent or instant > recent[-1][0]:
        recent.append(entry)
        fact.newest = names.RECORD + key.encode()
        fact.settled = stands and not (
            fact.deleted
            or fact.erased
            or fact.disputed
            or version.erased
            or version.valid_until
            or version.expires_at
            or version.premises
        )
    elif entry not in recent:
        insort(recent, entry)
        fact.newest = names.RECORD + recent[-1][1].encode()
        fact.settled &= instant < recent[-1][0]
    if len(recent) > RECENT:
        instant, key = recent.pop(0)
        table.index(names.older(version.fact), names.pack(instant) + key.encode())
        fact.older += 1
    table.written[version.fact] = fact  # `save`, for a row that has been read


def unsettle(table: Table, key: Key, latest: Bodies) -> None:
    """These bodies, the latest of the record `key`, may have ended."""
    if latest and (name := latest[0].fact):
        fact = table.fact(name)
        if fact.settled and fact.recent[-1][1] == key:
            fact.settled = False
            table.save(name, fact)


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


def newest_of(table: Table, fact_names: Iterable[bytes]) -> list[bytes]:
    """The rows that `current` will need first."""
    rows = (name if name[0] == _RECORD_LETTER else table.fact(name).newest for name in fact_names)
    return list(filter(None, rows))


def current(table: Table, fact_name: bytes, as_of: Instant = FOREVER) -> list[tuple[Key, Version]]:
    """A fact's current versions. A record with no fact identity passes its own name."""
    if fact_name[0] == _RECORD_LETTER:
        return _current_by_itself(table, fact_name, as_of)
    fact = table.fact(fact_name)
    if fact.settled and fact.recent[-1][0] <= as_of and not table.timeline(names.TENANT).erased:
        return [(fact.recent[-1][1], version) for version in table.timeline(fact.newest).latest]
    return _current_of_fact(table, fact_name, as_of)


def _current_of_fact(table: Table, fact_name: bytes, as_of: Instant) -> list[tuple[Key, Version]]:
    found = []
    latest = NEVER
    for instant, key in listed(table, fact_name, as_of):
        if instant < latest:
            break
        if version := _counting(table, fact_name, instant, key):
            latest = instant
            if _stands(table, names.RECORD + key.encode(), version, as_of):
                found.append((key, version))
    return found


def is_current(table: Table, name: bytes, version: Version) -> bool:
    """As `current`, but it reads none of the versions that are tied with this one."""
    if version.fact:
        later = takewhile(lambda entry: entry[0] > version.instant, listed(table, version.fact))
        if any(_counting(table, version.fact, *entry) for entry in later):
            return False
    return _stands(table, name, version, FOREVER)


def _stands(table: Table, name: bytes, version: Version, as_of: Instant) -> bool:
    """Whether its record has neither rewritten it nor seen it end."""
    record = table.timeline(name)
    is_last = version.instant == last_written(table, name, record, as_of)
    return is_last and not ending(table, name, record, version, as_of)


def _counting(table: Table, fact_name: bytes, instant: Instant, key: Key) -> Version | None:
    """A listed version, unless it was retracted or lost to a rival in another fact."""
    name = names.RECORD + key.encode()
    record = table.timeline(name)
    bodies = timelines.bodies_at(table, name, record, instant)
    counts = bodies and bodies[0].fact == fact_name and not is_retracted(record, instant)
    return bodies[0] if counts else None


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
    all_up_to = sum(first.at for first in record.retractions[:1] if not first.version)
    for instant in timelines.instants(table, name, record, as_of):
        if instant <= all_up_to:
            break
        if not is_retracted(record, instant):
            return instant
    return NEVER


def is_retracted(record: Timeline, instant: Instant) -> bool:
    retractions = record.retractions
    if not retractions:
        return False
    place = bisect_left(retractions, (instant, -FOREVER), key=Retraction.place)
    return any(one.covers(instant) for one in (retractions[0], *retractions[place : place + 1]))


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
