"""Stores and finds the versions of a record, connection or source."""

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from zlib import crc32

from msgspec.structs import replace

from ..values import raw_json
from ..values.times import FOREVER, Instant
from . import losing_copies, row_names
from .encoding import decode_copies
from .rows import Timeline, Version
from .transaction import IndexRange, Transaction

Copies = tuple[Version, ...]  # the different messages for one id and instant, winner first

_KEPT_COPIES = 2  # of a record's version in its row, which is enough to show a conflict
_EARLIER = 6  # instants that a timeline's row lists, which spares most rewrites an index entry

_rank = attrgetter("date", "sent", "position", "checksum")
_arrival = attrgetter("sent", "position")


def copies_at(tx: Transaction, name: bytes, timeline: Timeline, instant: Instant) -> Copies:
    """Return what a timeline holds at one instant, apart from what `losing_copies` stores."""
    latest = timeline.latest
    if latest and latest[0].instant == instant:
        return latest
    if timeline.older and instant < latest[0].instant:
        return tx.row(row_names.version(name, instant), decode_copies, tuple)
    return ()


def written_at(tx: Transaction, name: bytes, timeline: Timeline, date: Instant) -> Copies:
    """Do as `copies_at`, but also find a version with `valid_from` by the date it was written."""
    if copies := copies_at(tx, name, timeline, date):
        return copies
    if date <= timeline.last_valid_from_write:
        latest = IndexRange(row_names.written_on(name, date), row_names.END, 1, descending=True)
        for instant in tx.page(latest):
            return copies_at(tx, name, timeline, row_names.unpack(instant))
    return ()


def instants(
    tx: Transaction, name: bytes, timeline: Timeline, until: Instant = FOREVER
) -> Iterator[Instant]:
    """Yield a timeline's instants up to `until`, newest first."""
    if timeline.latest and timeline.latest[0].instant <= until:
        yield timeline.latest[0].instant
    if timeline.earlier:
        yield from filter(until.__ge__, timeline.earlier)
    elif timeline.older:
        older = tx.walk(row_names.older(name), row_names.pack(until), descending=True)
        yield from map(row_names.unpack, older)


def store(tx: Transaction, name: bytes, timeline: Timeline, copies: Copies) -> None:
    """Store `copies` in place of any that their instant had."""
    latest = timeline.latest
    for copy in copies:
        if copy.written:
            timeline.last_valid_from_write = max(timeline.last_valid_from_write, copy.written)
            tx.index(row_names.written_on(name, copy.written), row_names.pack(copy.instant))
    if len(copies) > 1 and name.startswith(row_names.RECORD):
        timeline.mixed_facts |= any(copy.fact != copies[0].fact for copy in copies)
        for copy in copies[_KEPT_COPIES:]:
            losing_copies.add(tx, name, timeline, copy)
        copies = copies[:_KEPT_COPIES]
    if not latest or copies[0].instant == latest[0].instant:
        timeline.latest = copies
    else:
        if copies[0].instant > latest[0].instant:
            timeline.latest, copies = copies, latest
        tx.save(row_names.version(name, copies[0].instant), copies)
        _list_earlier(tx, name, timeline, copies[0].instant)
    tx.save(name, timeline)


def _list_earlier(tx: Transaction, name: bytes, timeline: Timeline, instant: Instant) -> None:
    """List an instant in the timeline's row or, once they are too many for that, in the index."""
    instants = {instant, *timeline.earlier}
    if (timeline.earlier or not timeline.older) and len(instants) <= _EARLIER:
        timeline.earlier = tuple(sorted(instants, reverse=True))
    else:
        timeline.earlier = ()
        for each in instants:
            tx.index(row_names.older(name), row_names.pack(each))
    timeline.older += 1


def prefetch_losers(tx: Transaction, name: bytes, copies: Iterable[Version]) -> list[Version]:
    """Prefetch the rows to which these copies go if they lose, and return them with checksums."""
    copies = list(map(_with_checksum, copies))
    tx.prefetch(row_names.losing_copies(name, copy.instant, copy.checksum) for copy in copies)
    return copies


def merged_with_stored(
    tx: Transaction, name: bytes, timeline: Timeline, stored: Copies, arrival: Version
) -> Copies:
    """Do as `merged`, taking out of `losing_copies` those whose rank the message may change.

    Unless this returns `stored` itself, the caller must store the result.
    """
    if not timeline.losing_writes or len(stored) < _KEPT_COPIES:
        return merged(stored, arrival)
    arrival = _with_checksum(arrival)
    row = row_names.losing_copies(name, arrival.instant, arrival.checksum)
    alike = [losing_copies.with_text(tx, name, entry) for entry in losing_copies.entries(tx, row)]
    known = (*stored, *alike)
    if (copies := merged(known, arrival)) is known:
        return stored
    for copy in alike:
        losing_copies.remove(tx, name, timeline, copy)
    if _rank(copies[0]) < _rank(stored[0]):  # the winner was a repeat of this earlier message
        for entry in islice(losing_copies.ranked(tx, name, arrival.instant), 1):
            best = losing_copies.with_text(tx, name, entry)
            losing_copies.remove(tx, name, timeline, best)
            copies = tuple(sorted([*copies, best], key=_rank, reverse=True))
    return copies


def merged(copies: Copies, arrival: Version) -> Copies:
    """Add a message to the copies of its instant. The one written last, then sent last, wins.

    For a repeat of one of them, this returns `copies` itself.
    """
    is_plain_repeat = copies and arrival.body and copies[0].body == arrival.body
    if is_plain_repeat and _arrival(copies[0]) <= _arrival(arrival):
        return copies  # a replay is full of these
    new = arrival = _with_checksum(arrival)
    others = []
    for copy in copies:
        if not _is_same(copy, arrival):
            others.append(_with_checksum(copy))
        elif _arrival(copy) <= _arrival(arrival):
            return copies
        elif copy.body is None:  # text that was removed stays removed
            new = replace(copy, sent=arrival.sent, position=arrival.position)
    return tuple(sorted([*others, new], key=_rank, reverse=True))


def checksum(version: Version) -> int:
    """Return a number that is the same for equal messages, and outlasts their text."""
    return version.checksum or (crc32(_substance(version.body)) if version.body else 0)


def _with_checksum(version: Version) -> Version:
    return version if version.checksum else replace(version, checksum=checksum(version))


def _is_same(stored: Version, arrival: Version) -> bool:
    """Return whether two messages are equal. A restored one may come without its text."""
    if arrival.body and stored.body == arrival.body:
        return True
    if checksum(stored) != arrival.checksum:
        return False
    return (
        not stored.body or not arrival.body or _substance(stored.body) == _substance(arrival.body)
    )


def _substance(body: bytes) -> bytes:
    """Return a message in a form that is the same for all equal ones."""
    return raw_json.canonical(raw_json.without(body, "op", "tenant"))
