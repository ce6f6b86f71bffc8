"""Stores and finds a record's retractions.

Each has a row of its own, and the record's row keeps only the widest, without its grounds. Format 1
kept them all in the record's row; they move out when the record is next retracted.
"""

from collections.abc import Iterator

from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from ..values.times import NEVER, Instant
from . import row_names
from .rows import Retraction, RetractionSummary, Timeline, Version
from .transaction import IndexRange, Transaction

_decode = Decoder(Retraction).decode
_decode_instant = Decoder(Instant).decode


def prefetch(tx: Transaction, name: bytes, version: Instant, at: Instant) -> None:
    """Prefetch the rows that `add` reads for a retraction."""
    tx.prefetch(
        [row_names.retraction(name, version, at), row_names.latest_retraction(name, version)]
    )


def add(tx: Transaction, name: bytes, record: Timeline, new: Retraction) -> bool:
    """Store a retraction, and return whether that changed anything. The caller saves the record."""
    is_first = record.retraction_summary is None
    if record.retraction_summary is None:
        record.retraction_summary = RetractionSummary(name)
        for old in record.retractions:
            _store(tx, record.retraction_summary, old)
    widest = min((*record.retractions, new), key=Retraction.sort_key)
    record.retractions = (replace(widest, grounds=None),)
    return _store(tx, record.retraction_summary, new) or is_first


def is_retracted(tx: Transaction, record: Timeline, version: Version) -> bool:
    """Return whether a retraction covers a version."""
    if not record.retractions:
        return False
    if any(retraction.covers(version) for retraction in record.retractions):
        return True
    if not (summary := record.retraction_summary):
        return False
    misses = tx.needs.misses
    named = [at for at in {version.instant, version.date} if at <= summary.last_version]
    latest = max((_latest_date(tx, summary, instant) for instant in named), default=NEVER)
    # After a miss, say yes. The search for a version that counts then goes on, and reads ahead.
    return (latest != NEVER and version.date <= latest) or tx.needs.misses > misses


def first_over(tx: Transaction, record: Timeline, version: Version) -> Retraction | None:
    """Return the earliest of the retractions that cover a version."""
    covering = [retraction for retraction in record.retractions if retraction.covers(version)]
    if summary := record.retraction_summary:
        covering = []
        for named in {NEVER, version.instant, version.date}:
            prefix = row_names.retraction_dates(summary.name, named)
            for at in tx.page(IndexRange(prefix, row_names.pack(version.date), 1)):
                covering += filter(None, [_stored(tx, summary, named, row_names.unpack(at))])
    return min(covering, key=lambda one: (one.at, one.version, one.grounds or b""), default=None)


def in_order(tx: Transaction, record: Timeline, start: bytes) -> Iterator[tuple[bytes, Retraction]]:
    """Yield a record's retractions from `start` on, each after the bytes that it is sorted by."""
    if not (summary := record.retraction_summary):
        members = {
            row_names.pack(old.version) + row_names.SEP + row_names.pack(old.at): old
            for old in record.retractions
        }
        yield from ((member, members[member]) for member in sorted(members) if member >= start)
        return
    for member in tx.read_ahead(tx.walk(row_names.retractions(summary.name), start)):
        version, at = row_names.unpack(member[:8]), row_names.unpack(member[-8:])
        if retraction := _stored(tx, summary, version, at):
            yield member, retraction


def with_grounds(
    tx: Transaction, name: bytes, start: bytes, size: int
) -> tuple[list[Retraction], bytes | None]:
    """Return a page of those that still have grounds, and where the next page starts."""
    if not (record := tx.timeline(name)).retraction_summary:
        return [retraction for retraction in record.retractions if retraction.grounds], None
    members = tx.page(IndexRange(row_names.with_grounds(name), start, size + 1))
    return list(map(_decode, members[:size])), members[size] if len(members) > size else None


def remove_grounds(tx: Transaction, record: Timeline, retraction: Retraction) -> None:
    """Remove a retraction's grounds. The caller saves the record."""
    bare = replace(retraction, grounds=None)
    if summary := record.retraction_summary:
        tx.save(row_names.retraction(summary.name, bare.version, bare.at), bare)
        tx.unindex(row_names.with_grounds(summary.name), encode(bare))
        summary.writes += 1
    else:
        kept = (bare if old == retraction else old for old in record.retractions)
        record.retractions = tuple(dict.fromkeys(kept))


def _store(tx: Transaction, summary: RetractionSummary, new: Retraction) -> bool:
    """Merge a retraction with any other of its version and date.

    The result has the first arrival and the least grounds, in whatever order they come. Grounds
    that were removed stay removed.
    """
    name = summary.name
    latest = _latest_date(tx, summary, new.version)
    if old := _stored(tx, summary, new.version, new.at):
        first = min(old, new, key=lambda one: (one.sent, one.position))
        new = replace(first, grounds=old.grounds and new.grounds and min(old.grounds, new.grounds))
        if new == old:
            return False
        tx.unindex(row_names.with_grounds(name), encode(replace(old, grounds=None)))
    tx.save(row_names.retraction(name, new.version, new.at), new)
    tx.save(row_names.latest_retraction(name, new.version), max(latest, new.at))
    tx.index(row_names.retraction_dates(name, new.version), row_names.pack(new.at))
    if new.grounds:
        tx.index(row_names.with_grounds(name), encode(replace(new, grounds=None)))
    summary.last_version = max(summary.last_version, new.version)
    summary.writes += 1
    return True


def _stored(
    tx: Transaction, summary: RetractionSummary, version: Instant, at: Instant
) -> Retraction | None:
    return tx.row(row_names.retraction(summary.name, version, at), _decode, lambda: None)


def _latest_date(tx: Transaction, summary: RetractionSummary, version: Instant) -> Instant:
    row = row_names.latest_retraction(summary.name, version)
    return tx.row(row, _decode_instant, lambda: NEVER)
