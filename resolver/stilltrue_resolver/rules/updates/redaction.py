"""Removes erased and expired text from rows. Ids, instants and premises stay."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ...state import losing_copies, retractions, row_names, timelines
from ...state.rows import Retraction, Timeline, Version
from ...state.timelines import Copies
from ...state.transaction import Transaction
from ...values.ids import Key
from ...values.times import Instant
from ..episodes import hooks
from ..status import tombstones
from ..status.erased import is_erased, is_expired

IsDrawn = Callable[[Version], bool]  # whether an edition was drawn from something erased


def read_copies(tx: Transaction, name: bytes, instant: Instant) -> Copies:
    """Return the copies at an instant, and read all the rows that redacting them will need."""
    if name.startswith(row_names.LOSING_COPIES):
        timeline, copies = tx.timeline(row_names.record_of(name)), losing_copies.entries(tx, name)
    else:
        timeline = tx.timeline(name)
        copies = timelines.copies_at(tx, name, timeline, instant)
    for copy in copies:
        is_erased(tx, timeline, copy)
    if name.startswith(row_names.LOSING_COPIES):
        _is_move_erased(tx, row_names.record_of(name), instant)
    tx.timeline(row_names.TENANT)
    return copies


def redact(tx: Transaction, name: bytes, instant: Instant, drawn: IsDrawn | None = None) -> Copies:
    """Redact the erased or expired copies that are stored at one instant, and return them all.

    An erasure passes `drawn`. A record's losing copies are reached by the names of their own rows.
    """
    if name.startswith(row_names.LOSING_COPIES):
        return _redact_losers(
            tx, row_names.record_of(name), instant, losing_copies.entries(tx, name)
        )
    timeline = tx.timeline(name)
    before, stored = timeline.latest, timelines.copies_at(tx, name, timeline, instant)
    copies = redacted(tx, name, stored, drawn)
    if timeline.moved and name.startswith(row_names.RECORD) and copies and copies[0].erased:
        copies = tuple(map(_without_text, copies))
    if copies != stored:
        timelines.store(tx, name, timeline, copies)
        if name.startswith(row_names.CONNECTION):
            reindex_use(tx, row_names.key_in(name), before, timeline.latest)
    if any(copy.body is None for copy in copies):
        hooks.on_redaction(tx, name)
    return copies


def redacted(tx: Transaction, name: bytes, copies: Copies, drawn: IsDrawn | None = None) -> Copies:
    """Return these copies without the text of those that are erased or expired."""
    timeline, results = tx.timeline(name), []
    for copy in copies:
        erased = is_erased(tx, timeline, copy) or (drawn is not None and drawn(copy))
        if erased or is_expired(tx, copy):
            checksum = timelines.checksum(copy)
            label = "" if name.startswith(row_names.CONNECTION) else copy.label  # hashes its use
            copy = replace(copy, body=None, label=label, checksum=checksum, erased=erased)
        timeline.redacted |= erased
        results.append(copy)
    return tuple(results)


def are_grounds_erased(tx: Transaction, record: Timeline, retraction: Retraction) -> bool:
    """Return whether an erase covers a retraction, or has removed its record's latest text."""
    latest = record.latest[:1]
    facts = [tx.fact(copy.fact) for copy in latest if copy.fact]
    erases = tombstones.erases(record, tx.timeline(row_names.TENANT), *facts)
    return any(copy.erased for copy in latest) or any(
        tombstones.covers(erase, tombstones.as_version(retraction)) for erase in erases
    )


def redact_grounds(
    tx: Transaction, name: bytes, some: Iterable[Retraction], erased: Copies
) -> None:
    """Remove the grounds of those of a record's retractions that are erased, or cover `erased`."""
    record = tx.timeline(name)
    for retraction in some:
        if are_grounds_erased(tx, record, retraction) or any(map(retraction.covers, erased)):
            retractions.remove_grounds(tx, record, retraction)
            tx.save(name, record)


def reindex_use(tx: Transaction, key: Key, before: Copies, after: Copies) -> None:
    """Keep a connection indexed under the use of its latest edition, while that has its text."""
    old, new = before[0].label if before else "", after[0].label
    if old and old != new:
        tx.unindex(row_names.used_for(old), row_names.ranked(key))
    if new and old != new:
        tx.index(row_names.used_for(new), row_names.ranked(key))


def _is_move_erased(tx: Transaction, name: bytes, instant: Instant) -> bool:
    record = tx.timeline(name)
    winners = timelines.copies_at(tx, name, record, instant)[:1]
    return record.moved and any(is_erased(tx, record, winner) for winner in winners)


def _without_text(copy: Version) -> Version:
    """After a move, a copy has the text of the one that overwrote it, and so loses it too."""
    return replace(copy, body=None, erased=True, checksum=timelines.checksum(copy))


def _redact_losers(tx: Transaction, name: bytes, instant: Instant, entries: Copies) -> Copies:
    """Redact those of a record's losing copies that are erased or expired, and return them all."""
    record, copies = tx.timeline(name), redacted(tx, name, entries)
    if _is_move_erased(tx, name, instant):
        copies = tuple(map(_without_text, copies))
    for before, after in zip(entries, copies, strict=True):
        if before != after:
            losing_copies.remove(tx, name, record, before)
            losing_copies.add(tx, name, record, after)
            tx.save(name, record)
    return copies
