"""Keeps each fact's list of versions, and its two marks. Only this module changes them.

The marks decide at write time what a recall needs. A fact is `settled` while its newest version
has no tie and no conflicting copy, and nothing but an erase of the whole tenant could have ended
it. It is `ended` once a delete has ended just that version. Readers then need no other row to know
the winner, or that there is none. So whatever may change the winner must clear the marks.
"""

from bisect import insort
from collections.abc import Iterator

from ...state import row_names
from ...state.rows import Fact, Timeline, Version
from ...state.timelines import Copies, instants
from ...state.transaction import Transaction
from ...values.ids import Key
from ...values.times import FOREVER, NEVER, Instant

_RECENT = 8  # versions listed in a fact's row; a whole history there would make writes quadratic
_LINKED_BYTES = 16_000  # a larger version is read only when a rule asks for it


def add_copies(tx: Transaction, key: Key, record: Timeline, before: Copies, copies: Copies) -> None:
    """List the copies that a record has just stored. `before` was its latest until then."""
    is_latest = copies[0].instant == record.latest[0].instant
    if is_latest and before:
        _unmark_record(tx, key, before[0])
    may_settle = is_latest and not (record.deleted or record.erased or record.retractions)
    for version in copies:
        if version.fact:
            fact = tx.fact(version.fact)
            if len(copies) > 1:
                fact.disputed, fact.settled, fact.ended = True, False, False
            if version.written:  # it may have been written after the delete
                fact.last_valid_from_write = max(fact.last_valid_from_write, version.written)
                fact.ended = False
            _add(tx, fact, key, version, may_settle)


def on_tombstone(tx: Transaction, name: bytes, deleted_up_to: Instant) -> None:
    """Correct the marks after a tombstone on the row `name`. Only a delete gives its date."""
    if name.startswith(row_names.FACT):
        _unmark(tx, name, tx.fact(name), deleted_up_to)
    elif name.startswith(row_names.RECORD) and (latest := tx.timeline(name).latest):
        _unmark_record(tx, row_names.key_in(name), latest[0], deleted_up_to)


def _add(tx: Transaction, fact: Fact, key: Key, version: Version, may_settle: bool) -> None:
    """List one version. It `may_settle` the fact if it is its record's latest and has not ended."""
    recent, instant = fact.recent, version.instant
    entry = instant, key
    if not recent or instant > recent[-1][0]:
        recent.append(entry)
        fact.ended = False
        fact.settled = may_settle and not (
            fact.deleted
            or fact.erased
            or fact.disputed
            or version.erased
            or version.valid_until
            or version.expires_at
            or version.premises
            or version.written
        )
    elif entry not in recent:
        if instant == recent[-1][0]:
            fact.settled = fact.ended = False
        insort(recent, entry)
    if recent[-1] == entry:
        is_small = len(version.body or b"") <= _LINKED_BYTES
        fact.link = row_names.RECORD + key.encode() if is_small else b""
    if len(recent) > _RECENT:
        tx.index(row_names.older(version.fact), member(*recent.pop(0)))
        fact.older += 1
    tx.save(version.fact, fact)


def _unmark_record(
    tx: Transaction, key: Key, latest: Version, deleted_up_to: Instant = NEVER
) -> None:
    """Do as `_unmark` for the fact of a record's latest version, if that is the fact's newest."""
    if latest.fact and (fact := tx.fact(latest.fact)).recent and fact.recent[-1][1] == key:
        _unmark(tx, latest.fact, fact, deleted_up_to)


def _unmark(tx: Transaction, name: bytes, fact: Fact, deleted_up_to: Instant) -> None:
    """Clear a fact's marks, but mark it `ended` if a delete covers all its versions by date."""
    if fact.settled or fact.ended:
        is_covered = fact.recent[-1][0] <= deleted_up_to
        fact.settled, fact.ended = False, is_covered and not fact.last_valid_from_write
        tx.save(name, fact)


def listed(tx: Transaction, name: bytes, until: Instant = FOREVER) -> Iterator[tuple[Instant, Key]]:
    """Yield the instant and the record of each of a fact's versions, newest first."""
    return map(entry_of, members(tx, name, row_names.pack(until) + row_names.END))


def members(tx: Transaction, name: bytes, start: bytes) -> Iterator[bytes]:
    """Yield a fact's versions from `start` back, as index members, which also serve as cursors."""
    fact = tx.fact(name)
    yield from filter(start.__ge__, (member(*entry) for entry in reversed(fact.recent)))
    if fact.older:
        yield from tx.walk(row_names.older(name), start, descending=True)


def member(instant: Instant, key: Key) -> bytes:
    """Return the index member for a version."""
    return row_names.pack(instant) + key.encode()


def entry_of(member: bytes) -> tuple[Instant, Key]:
    """Return the instant and the record that an index member names."""
    return row_names.unpack(member[:8]), member[8:].decode()


def versions_under(tx: Transaction, name: bytes, start: bytes) -> Iterator[bytes]:
    """Yield the members for the versions of a fact or a timeline, from a cursor or the newest."""
    if name.startswith(row_names.FACT):
        return members(tx, name, start or row_names.END)
    until, key = row_names.unpack(start[:8]) or FOREVER, row_names.key_in(name)
    return (member(instant, key) for instant in instants(tx, name, tx.timeline(name), until))
