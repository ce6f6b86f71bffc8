"""Stores the conflicting copies of a record's version that do not fit beside the winner.

None is dropped. A copy wins after all if those above it prove to be repeats of earlier messages,
and a repeat of it must not pass for a new message. Each has an entry under its checksum, a member
in an index by rank, and a row for its text, so that an erasure can remove that without reading it.
"""

from collections.abc import Iterator
from struct import Struct

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from ..values.times import Instant
from . import row_names
from .jobs import Expire
from .rows import Timeline, Version
from .transaction import Transaction

_HAS_TEXT = b"{}"  # the body of an entry whose text is in its own row

_pack_rank = Struct(">QQQI").pack  # as bytes that sort as the numbers do
_decode_entries = Decoder(tuple[Version, ...]).decode
_decode_copy = Decoder(Version).decode


def add(tx: Transaction, name: bytes, record: Timeline, copy: Version) -> None:
    """Store a copy. The caller saves the record."""
    row = row_names.losing_copies(name, copy.instant, copy.checksum)
    tx.save(row, (*entries(tx, row), replace(copy, body=copy.body and _HAS_TEXT)))
    tx.index(row_names.losing_ranks(name, copy.instant), member := _member(copy))
    record.losing_writes += 1
    if copy.body:
        tx.save(row_names.losing_text(name, copy.instant, member), copy)
        record.losing_texts += 1
        if copy.expires_at:
            tx.enqueue(Expire(tx.tenant, row, copy.instant, tx.nonce()), copy.expires_at)


def remove(tx: Transaction, name: bytes, record: Timeline, copy: Version) -> None:
    """Remove a copy, given whole or as its entry. The caller saves the record."""
    row, member = row_names.losing_copies(name, copy.instant, copy.checksum), _member(copy)
    tx.save(row, tuple(other for other in entries(tx, row) if _member(other) != member) or None)
    tx.unindex(row_names.losing_ranks(name, copy.instant), member)
    record.losing_writes += 1
    if copy.body:
        tx.save(_text_row(name, copy), None)
        record.losing_texts -= 1


def entries(tx: Transaction, row: bytes) -> tuple[Version, ...]:
    """Return the copies with one checksum, without their text."""
    return tx.row(row, _decode_entries, tuple) or ()


def ranked(tx: Transaction, name: bytes, instant: Instant) -> Iterator[Version]:
    """Yield the copies of an instant without their text, the best first."""
    members = tx.walk(row_names.losing_ranks(name, instant), row_names.END, descending=True)
    for member in tx.read_ahead(members):
        row = row_of(name, instant, member)
        yield from (entry for entry in entries(tx, row) if _member(entry) == member)


def row_of(name: bytes, instant: Instant, rank: bytes) -> bytes:
    """Return the name of the row that has the entry for a member of the index of ranks."""
    return row_names.losing_copies(name, instant, int.from_bytes(rank[-4:]))


def with_text(tx: Transaction, name: bytes, entry: Version) -> Version:
    """Return the whole copy for an entry."""
    return tx.row(_text_row(name, entry), _decode_copy, lambda: entry) if entry.body else entry


def _member(copy: Version) -> bytes:
    return _pack_rank(copy.date, copy.sent, copy.position, copy.checksum)


def _text_row(name: bytes, copy: Version) -> bytes:
    return row_names.losing_text(name, copy.instant, _member(copy))
