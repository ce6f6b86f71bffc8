"""Each open subject's entry: the terms and vectors that changes are scored against.

Entries lie in buckets, and the directory stamps each bucket, so that a worker which holds some in
memory can tell which to let go.
"""

import msgspec
from msgspec import Struct

from .. import names
from ..identity import Key, digest
from ..table import Table
from ..times import Instant
from . import places


class Passage(Struct, frozen=True, array_like=True, gc=False):
    label: Key
    terms: bytes  # a hash for each stem, as 32-bit integers
    weights: bytes  # for each term, as 16-bit integers
    vector: bytes  # 8-bit integers; empty without a model


class Entry(Struct, frozen=True, array_like=True, gc=False):
    since: Instant
    audience: bytes
    model: str
    passages: tuple[Passage, ...]


class Directory(Struct, array_like=True, gc=False):
    buckets: dict[int, tuple[bytes, int]] = {}  # the stamp and size of each that has entries
    open: dict[bytes, int] = {}  # episodes, by audience
    embedded: bool = False  # a change has needed vectors, so connections get theirs when filed


decode_entry = msgspec.msgpack.Decoder(Entry).decode
decode_directory = msgspec.msgpack.Decoder(Directory).decode


def entry(table: Table, subject: bytes) -> Entry | None:
    return table.row(places.entry(subject), decode_entry, lambda: None)


def directory(table: Table) -> Directory:
    return table.row(places.DIRECTORY, decode_directory, Directory) or Directory()


def shuffled(subject: bytes) -> bytes:
    return digest(subject)[:4] + subject


def replace(table: Table, subject: bytes, new: Entry | None) -> None:
    old = entry(table, subject)
    if new == old:
        return
    table.save(places.entry(subject), new)
    listing = directory(table)
    was_empty = not listing.buckets
    for one, step in ((old, -1), (new, 1)):
        if one:
            _list(table, listing, subject, one, step)
    table.save(places.DIRECTORY, listing if listing.buckets else None)
    if was_empty != (not listing.buckets):
        shared = table.shared
        (shared.index if was_empty else shared.unindex)(places.ROSTER, table.tenant.encode())


def _list(table: Table, listing: Directory, subject: bytes, one: Entry, step: int) -> None:
    edit = table.index if step > 0 else table.unindex
    number = places.bucket_of(subject)
    edit(places.bucket(number), subject)
    if size := listing.buckets.pop(number, (b"", 0))[1] + step:
        listing.buckets[number] = table.snapshot.nonce(), size
    if subject.startswith(names.EPISODE):
        edit(places.shuffled(one.audience), shuffled(subject))
        if count := listing.open.pop(one.audience, 0) + step:
            listing.open[one.audience] = count
