"""Keeps deletes and erases in their rows, and decides which versions each one covers.

A tombstone stands in the row of the record, fact, source or tenant that it names. Every reader
applies it, so it counts from the moment that it is stored.
"""

from msgspec.structs import replace

from ...state import row_names
from ...state.rows import Fact, Retraction, Timeline, Tombstone, Version
from ...state.transaction import Transaction
from ...values import limits, times
from ...values.ids import EVERY_TENANT
from ...values.times import FOREVER, NEVER, Instant

PARTITION_SHIFT = 48  # a position is a partition's number, then this many bits of offset

_KEPT = 8  # deletes, and as many erases, in one row
_CLOCK_ERROR = limits.HOURS_AHEAD * times.HOUR


def covers(tombstone: Tombstone, version: Version) -> bool:
    """Return whether a version was written before a tombstone, by its date or by broker time."""
    if version.date <= tombstone.at:
        return True
    # It is dated later, perhaps by a fast clock, so the broker's clock decides. An erase covers all
    # that was sent before it, unless it is a replay. A delete covers what was sent by its date.
    sent_by_its_date = version.sent <= tombstone.at
    if tombstone.erases:
        return sent_by_its_date if _is_replay(tombstone) else _precedes(version, tombstone)
    if version.instant <= tombstone.at:  # `valid_from` dates it back to before the delete
        return _precedes(version, tombstone) or _is_replay(tombstone)
    return sent_by_its_date and _precedes(version, tombstone)


def includes(wider: Tombstone, other: Tombstone) -> bool:
    """Return True only if a tombstone covers every version that another does."""
    if (wider.erases, _is_replay(wider)) != (
        other.erases,
        _is_replay(other),
    ) or wider.at < other.at:
        return False
    if wider.sent != other.sent:
        return wider.sent > other.sent
    same_partition = wider.position >> PARTITION_SHIFT == other.position >> PARTITION_SHIFT
    return same_partition and wider.position >= other.position


def cancels(tombstone: Tombstone, version: Version) -> bool:
    """Return whether a tombstone that covers a version came before that version's `valid_from`."""
    return bool(version.written) and max(tombstone.at, sent_until(tombstone)[0]) < version.instant


def as_version(message: Tombstone | Retraction) -> Version:
    """Return a version with this message's date and arrival, to ask whether an erase covers it."""
    return Version(message.at, message.sent, message.position, None)


def sent_until(tombstone: Tombstone) -> tuple[Instant, int]:
    """Return the broker time and position up to which an erase covers what was sent."""
    return (
        (tombstone.at, FOREVER) if _is_replay(tombstone) else (tombstone.sent, tombstone.position)
    )


def add(tx: Transaction, name: bytes, row: Timeline | Fact, new: Tombstone) -> bool:
    """Add a tombstone to its row, unless that has an earlier copy of it. Return whether it did."""
    if new.sent == NEVER and not new.erases:  # a restored delete of which only the date is known
        add_delete_date(tx, name, row, new.at)
        return True
    same_op = [old for old in row.tombstones if old.erases == new.erases]
    if len(same_op) == _KEPT and new.at < min(old.at for old in same_op):
        new = replace(new, sent=FOREVER, up_to_now=False)  # it may repeat one that was dropped
    copies = [old for old in same_op if (old.at, old.request) == (new.at, new.request)]
    if any((old.sent, old.position) <= (new.sent, new.position) for old in copies):
        return False
    kept = sorted([*(old for old in same_op if old not in copies), new], key=sent_until)[-_KEPT:]
    row.tombstones = (*(old for old in row.tombstones if old not in same_op), *kept)
    if new.erases:
        row.erased = max(row.erased, new.at)
        if name[:1] in row_names.SOURCES and tx.tenant != EVERY_TENANT:
            _note_source_erase(tx)
    else:
        add_delete_date(tx, name, row, new.at)
    return True


def add_delete_date(tx: Transaction, name: bytes, row: Timeline | Fact, at: Instant) -> None:
    """Keep the latest date in the row and the others in the index, where `as_of` finds them."""
    if row.deleted and row.deleted != at:
        tx.index(row_names.deletes(name), row_names.pack(min(row.deleted, at)))
    row.deleted = max(row.deleted, at)


def erases(*rows: Timeline | Fact) -> list[Tombstone]:
    """Return the erases that name these rows."""
    tombstones = []
    for row in rows:
        own = [tombstone for tombstone in row.tombstones if tombstone.erases]
        # Format 1 kept only the date of the latest erase.
        if row.erased and all(tombstone.at < row.erased for tombstone in own):
            own.append(Tombstone(True, row.erased))
        tombstones += own
    return tombstones


def deletes_over(tx: Transaction, name: bytes, version: Version, as_of: Instant) -> list[Tombstone]:
    """Return the deletes that name this row and had ended a version by `as_of`."""
    row = tx.timeline(name)  # or a fact, which has the same fields for tombstones
    if not row.deleted:
        return []
    kept = [t for t in row.tombstones if not t.erases and t.at <= as_of and covers(t, version)]
    if kept or row.deleted < version.date:
        return kept
    at = row.deleted  # of the deletes that the row does not keep, only the dates are known
    if at > as_of:
        first = next(tx.walk(row_names.deletes(name), row_names.pack(version.date)), None)
        at = at if first is None else row_names.unpack(first)
    return [Tombstone(False, at)] if at <= as_of else []


def _note_source_erase(tx: Transaction) -> None:
    """Tell readers to look at a chunk's source for erases, which most tenants are spared."""
    if not (tenant := tx.timeline(row_names.TENANT)).source_erased:
        tenant.source_erased = True
        tx.save(row_names.TENANT, tenant)


def _is_replay(tombstone: Tombstone) -> bool:
    """Return whether it was sent long after its own date, as in a replay of old history."""
    return not tombstone.up_to_now and tombstone.sent - tombstone.at > _CLOCK_ERROR


def _precedes(version: Version, tombstone: Tombstone) -> bool:
    """Return whether the broker may have had the version first. Its clock counts milliseconds."""
    if version.sent != tombstone.sent:
        return version.sent < tombstone.sent
    same_partition = version.position >> PARTITION_SHIFT == tombstone.position >> PARTITION_SHIFT
    return not same_partition or version.position <= tombstone.position
