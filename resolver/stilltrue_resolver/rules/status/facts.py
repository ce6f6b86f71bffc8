"""Decides which versions of a fact are current, and why each of the others is not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, takewhile
from operator import itemgetter
from typing import TypeVar

from ...state import row_names, timelines
from ...state.retractions import is_retracted
from ...state.rows import Fact, Timeline, Tombstone, Version
from ...state.transaction import Transaction
from ...values.ids import Key
from ...values.times import FOREVER, NEVER, Instant
from . import fact_index, sources, tombstones
from .erased import erases_over, is_erased, is_expired

T = TypeVar("T")

Entry = tuple[Instant, Key]  # names a version, by its instant and its record
_Ends = frozenset[Tombstone]  # the deletes and erases that ended a version


def current(
    tx: Transaction,
    name: bytes,
    as_of: Instant = FOREVER,
    preferred: Iterable[Entry] = (),
) -> Iterator[tuple[Key, Version]]:
    """Yield a fact's current versions. A record with no fact identity passes its own name.

    They all have one instant. Those in `preferred` come first and in its order, then the others
    from the highest id down. Each is read only when it is asked for.
    """
    if name.startswith(row_names.RECORD):
        key = row_names.key_in(name)
        latest = (version for version in latest_of(tx, name, as_of) if not version.fact)
        return ((key, version) for version in latest if not end_reason(tx, name, version, as_of))
    if (entry := marked(tx.fact(name), tx.timeline(row_names.TENANT), as_of)) is not None:
        latest_copies = tx.timeline(row_names.RECORD + entry[1].encode()).latest if entry else ()
        return iter([(entry[1], latest_copies[0])] if entry and latest_copies else ())
    listed = _ties_ordered(fact_index.listed(tx, name, as_of), list(preferred))
    leading = _leading(tx, name, listed, as_of)
    return ((key, version) for key, version in leading if _is_in_force(tx, key, version, as_of))


def marked(fact: Fact, tenant: Timeline, as_of: Instant) -> Entry | tuple[()] | None:
    """Return a fact's one current version, or `()` for none, if its marks show that; else None."""
    if tenant.erased:
        return None
    if fact.settled and (newest := fact.recent[-1])[0] <= as_of:
        return newest
    return () if fact.ended and as_of == FOREVER else None


def is_current(tx: Transaction, key: Key, version: Version) -> bool:
    """Return whether one version is current, without reading those that are tied with it."""
    if fact := version.fact:
        if (entry := marked(tx.fact(fact), tx.timeline(row_names.TENANT), FOREVER)) is not None:
            return entry == (version.instant, key)
        later = takewhile(lambda entry: entry[0] > version.instant, fact_index.listed(tx, fact))
        leading = _leading(tx, fact, chain(later, [(version.instant, key)]), FOREVER)
        if all(other.instant != version.instant for _, other in leading):
            return False
    return _is_in_force(tx, key, version, FOREVER)


def is_newest(tx: Transaction, version: Version) -> bool:
    """Return whether its fact lists nothing later than a version. `is_current` is then cheap."""
    recent = tx.fact(version.fact).recent if version.fact else ()
    return not recent or recent[-1][0] <= version.instant


def latest_of(tx: Transaction, name: bytes, as_of: Instant) -> list[Version]:
    """Return the versions of a record that no other version of it outranks, newest first."""
    record = tx.timeline(name)
    for latest in record.latest[:1]:
        if _counts(tx, name, latest, as_of) and not _ends(tx, name, latest, as_of):
            return [latest]  # with no tombstones it outranks all the others, so look no further
    key = row_names.key_in(name)
    instants = timelines.instants(tx, name, record, as_of)
    for retraction in record.retractions[:1]:  # stop where all earlier versions are retracted
        if not retraction.version and record.last_valid_from_write <= retraction.at:
            instants = takewhile(retraction.at.__lt__, instants)
    entries = ((instant, key) for instant in instants)
    return [version for _, version in _leading(tx, name, entries, as_of)]


def unoutranked(
    tx: Transaction,
    ranked: Iterable[tuple[Instant, T]],
    find: Callable[[Instant, T], tuple[bytes, Version] | None],
    as_of: Instant,
    last_valid_from_write: Instant = FOREVER,
) -> Iterator[tuple[T, Version]]:
    """Yield the versions that count and that no later one outranks. This is the ranking rule.

    A version outranks every earlier one, even once it has ended. There are two exceptions. One
    that a delete or an erase ended does not outrank what was written after that tombstone, and
    one that was ended before its `valid_from` outranks nothing.

    For example, take Paris (June), erased in July, and Rome, written in August as valid from
    January. Paris ranks higher, but the erase does not cover Rome, so both are yielded. Paris has
    ended, which leaves Rome current.

    `ranked` is newest first, and is read no further than needed. `find` gives an entry's record
    name and version.
    """
    later: set[_Ends] = set()  # for each later version, the tombstones that ended it
    tied: set[_Ends] = set()  # the same for the versions at this instant
    tied_at = outranked_up_to = NEVER  # by the date on which a version was written
    for instant, entry in tx.read_ahead(ranked):
        if tied and instant != tied_at:
            earliest_ends = (min((end.at for end in ends), default=FOREVER) for ends in tied)
            outranked_up_to = max(outranked_up_to, *earliest_ends)
            later, tied = _widest(later, tied), set()
        if max(instant, last_valid_from_write) <= outranked_up_to:
            return
        if (stored := find(instant, entry)) and _counts(tx, *stored, as_of):
            name, version = stored
            ends = _ends(tx, name, version, as_of)
            if any(tombstones.cancels(end, version) for end in ends):
                continue
            # A later version that nothing ended has no tombstones, so it always outranks.
            if not any(all(tombstones.covers(end, version) for end in other) for other in later):
                yield entry, version
            tied.add(frozenset(ends))
            tied_at = instant


def end_reason(tx: Transaction, name: bytes, version: Version, as_of: Instant) -> str | None:
    """Return the first reason for which a version has ended, apart from being superseded."""
    record = tx.timeline(name)
    if is_erased(tx, record, version):
        return "erased"
    if is_retracted(tx, record, version):
        return "retracted"
    if _deletes(tx, name, version, as_of):
        return "deleted"
    if (version.valid_until or version.expires_at) and _is_past_deadline(tx, version, as_of):
        return "expired"
    if version.premises and sources.is_broken(tx, version.premises[0], as_of):
        return "source_changed"
    return None


def has_begun(tx: Transaction, version: Version, as_of: Instant) -> bool:
    """Return whether `as_of`, or without one the clock, has reached a version's `valid_from`."""
    if as_of == FOREVER:
        return not version.written or tx.passed(version.instant)
    return version.instant <= as_of


def _widest(kept: set[_Ends], new: set[_Ends]) -> set[_Ends]:
    """Join the ends of later versions, without those of a version that outranks no more."""

    def includes(wider: _Ends, other: _Ends) -> bool:
        return all(any(tombstones.includes(end, rival) for rival in other) for end in wider)

    for ends in new:
        if not any(includes(other, ends) for other in kept):
            kept = {ends, *(other for other in kept if not includes(ends, other))}
    return kept


def _ties_ordered(entries: Iterable[Entry], preferred: Sequence[Entry]) -> Iterator[Entry]:
    """Order the entries of each instant: the preferred ones, then from the highest id down."""
    for instant, tied in groupby(entries, itemgetter(0)):
        first = [entry for entry in preferred if entry[0] == instant]
        yield from first
        others = sorted({key for _, key in tied} - {key for _, key in first}, reverse=True)
        yield from ((instant, key) for key in sorted(others, key=len, reverse=True))


def _leading(
    tx: Transaction, row: bytes, entries: Iterable[Entry], as_of: Instant
) -> Iterator[tuple[Key, Version]]:
    """Rank the stored versions of the fact or record `row`."""

    def find(instant: Instant, key: Key) -> tuple[bytes, Version] | None:
        name = row_names.RECORD + key.encode()
        copies = timelines.copies_at(tx, name, tx.timeline(name), instant)
        # The winning copy of a listed version may belong to another fact.
        return (name, copies[0]) if copies and row in (name, copies[0].fact) else None

    return unoutranked(tx, entries, find, as_of, tx.timeline(row).last_valid_from_write)


def _counts(tx: Transaction, name: bytes, version: Version, as_of: Instant) -> bool:
    return not is_retracted(tx, tx.timeline(name), version) and has_begun(tx, version, as_of)


def _is_in_force(tx: Transaction, key: Key, version: Version, as_of: Instant) -> bool:
    """Return whether a version has neither been rewritten by its own record nor ended."""
    name = row_names.RECORD + key.encode()
    is_latest = any(other.instant == version.instant for other in latest_of(tx, name, as_of))
    return is_latest and not end_reason(tx, name, version, as_of)


def _ends(tx: Transaction, name: bytes, version: Version, as_of: Instant) -> list[Tombstone]:
    """Return the erases and the deletes that have ended a version."""
    return erases_over(tx, tx.timeline(name), version) + _deletes(tx, name, version, as_of)


def _deletes(tx: Transaction, name: bytes, version: Version, as_of: Instant) -> list[Tombstone]:
    """Return the deletes of its record or its fact that have ended a version."""
    deletes = tombstones.deletes_over(tx, name, version, as_of)
    if version.fact:
        deletes += tombstones.deletes_over(tx, version.fact, version, as_of)
    return deletes


def _is_past_deadline(tx: Transaction, version: Version, as_of: Instant) -> bool:
    if is_expired(tx, version):
        return True
    if as_of == FOREVER:
        return tx.passed(version.valid_until)
    return NEVER < version.valid_until <= as_of or NEVER < version.expires_at <= as_of
