"""Turns a tenant's rows into the lines of an export, which `messages/restores.py` reads back.

Each fact or timeline has *items*: its versions, newest first, and then what ended them. Every item
has a place, at which a page may end. Places do not shift when something is written meanwhile.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TypeAlias

from msgspec import Raw

from ...messages.restores import RemovedVersion, RestoredEnding, RestoreMessage
from ...state import losing_copies, retractions, row_names, timelines
from ...state.rows import Retraction, Timeline, Tombstone, Version
from ...state.transaction import Loading, Transaction
from ...values import raw_json, times
from ...values.times import FOREVER, NEVER, Instant
from ..episodes import hooks
from ..status import facts, tombstones
from ..status.erased import is_erased, is_expired
from ..status.lineage import Lineage
from ..updates import redaction
from .history import standing_of
from .listings import Entry, name_in, plain_term

# In the order of an export. What a connection was drawn from comes before it, because a restore
# that is only half done must not take it for erased.
LETTERS = (
    row_names.TENANT,
    row_names.FACT,
    row_names.RECORD,
    *row_names.SOURCES,
    row_names.EPISODE,
    row_names.QUESTION,
    row_names.CONNECTION,
)
_KINDS: dict[bytes, Any] = row_names.KINDS | {row_names.TENANT: "tenant", row_names.FACT: "fact"}

# A place starts with one of these.
_VERSION, _RETRACTION, _OLD_DELETE, _TOMBSTONE, _NOTE, _REUSES = (bytes([n]) for n in range(6))
_WINNER = bytes(4)  # ends the place of the first of an instant's copies

_Item: TypeAlias = tuple[bytes, Version | Retraction | Tombstone | list[int]]  # with its place


def term_of(name: bytes) -> bytes:
    """Return the term of a row, which gives the order of an export."""
    return bytes([1 + LETTERS.index(name[:1])]) + plain_term(name)


def entries(tx: Transaction, terms: list[bytes], after: bytes, size: int) -> Loading[list[Entry]]:
    """Return these terms' lines, starting after a place in the first.

    They end early at a term that has over `size` items.
    """

    def first_items(term: bytes) -> list[_Item]:
        start = after if term is terms[0] else b""
        return list(islice(_items(tx, name_in(term), start), size + 1))

    tx.prefetch([row_names.TENANT, *map(name_in, terms)])
    yield
    listed: list[tuple[bytes, _Item | None, bool]] = []  # and whether its term has more
    for term, items in zip(terms, (yield from tx.load_each(terms, first_items)), strict=True):
        listed += [(term, item, item is not items[-1]) for item in items[:size]]
        if not items:
            listed.append((term, None, False))
        if len(items) > size:
            break
    stored = (item[1] for _, item, _ in listed if item)
    tx.prefetch(version.fact for version in stored if isinstance(version, Version) and version.fact)
    yield
    lineage = Lineage(tx)
    yield from lineage.trace(_editions(tx, [(name_in(term), item) for term, item, _ in listed]))

    def entry(listing: tuple[bytes, _Item | None, bool]) -> Entry:
        term, item, has_more = listing
        line = item and _line(tx, lineage, name_in(term), item)
        # A line break can only stand between the tokens of JSON.
        encoded = raw_json.encode(line).replace(b"\n", b" ").replace(b"\r", b" ") if line else None
        return Entry(term, encoded, item[0] if item and has_more else None)

    return (yield from tx.load_each(listed, entry))


def _items(tx: Transaction, name: bytes, after: bytes) -> Iterator[_Item]:
    """Yield a row's items after a place, in order."""
    row = tx.timeline(name)  # or a fact, which has the same fields for tombstones
    parts: list[Iterator[_Item]] = [_tombstones(tx, name, row, after)]
    if name[:1] in row_names.KINDS:
        parts[:0] = _versions(tx, name, row, after), _retractions(tx, row, after)
    if name[:1] in hooks.SUBJECTS:
        parts.append(_notes(tx, name))
    return (item for item in chain(*parts) if item[0] > after)


def _versions(tx: Transaction, name: bytes, row: Timeline, after: bytes) -> Iterator[_Item]:
    if after[:1] > _VERSION:
        return
    until = max(NEVER, FOREVER - row_names.unpack(after[1:9]))
    for instant in tx.read_ahead(timelines.instants(tx, name, row, until)):
        stored = timelines.copies_at(tx, name, row, instant)
        losers = losing_copies.ranked(tx, name, instant) if row.losing_writes and stored[1:] else ()
        for rank, copy in enumerate(chain(stored, losers)):
            place = _VERSION + row_names.pack(FOREVER - instant) + rank.to_bytes(len(_WINNER))
            if place > after:
                yield place, copy if rank < len(stored) else losing_copies.with_text(tx, name, copy)


def _retractions(tx: Transaction, row: Timeline, after: bytes) -> Iterator[_Item]:
    if row.retractions and after[:1] <= _RETRACTION:
        start = after[1:] if after.startswith(_RETRACTION) else b""
        for member, retraction in retractions.in_order(tx, row, start):
            yield _RETRACTION + member, retraction


def _tombstones(tx: Transaction, name: bytes, row: Timeline, after: bytes) -> Iterator[_Item]:
    """Yield the deletes of which only the date is known, and then the other tombstones."""
    deletes = [tombstone for tombstone in row.tombstones if not tombstone.erases]
    if row.deleted and after[:1] <= _OLD_DELETE:
        start = after[1:] if after.startswith(_OLD_DELETE) else b""
        older = map(row_names.unpack, tx.walk(row_names.deletes(name), start))
        for at in chain(older, [row.deleted]):
            if all(delete.at != at for delete in deletes):
                yield _OLD_DELETE + row_names.pack(at), Tombstone(False, at, NEVER)
    places = {
        _TOMBSTONE + row_names.pack(kept.at) + bytes([kept.erases]) + kept.request: kept
        for kept in (*deletes, *tombstones.erases(row))
    }
    yield from sorted(places.items())


def _notes(tx: Transaction, name: bytes) -> Iterator[_Item]:
    notes, reuses = hooks.notes_on(tx, name)
    yield from ((_NOTE + slot, notes[slot]) for slot in sorted(notes))
    if reuses:
        yield _REUSES, reuses


def _editions(tx: Transaction, items: list[tuple[bytes, _Item | None]]) -> Iterator[Version]:
    """Yield the editions of connections whose erasure would hide any of these items."""
    for name, item in items:
        if item and name.startswith(row_names.CONNECTION):
            place, stored = item
            if isinstance(stored, Version) and place.startswith(_VERSION):
                yield stored
            else:
                yield from tx.timeline(name).latest[:1]


def _line(tx: Transaction, lineage: Lineage, name: bytes, item: _Item) -> RestoreMessage | None:
    place, stored = item
    line, row = RestoreMessage("restore", tx.tenant, _KINDS[name[:1]]), tx.timeline(name)
    if name.startswith(row_names.FACT):
        line.fact_hash = name[1:].hex()
    elif name != row_names.TENANT:
        line.id = row_names.key_in(name)
    is_connection = name.startswith(row_names.CONNECTION)
    match stored:
        case Tombstone():
            line.ending = _ending(stored, "close" if name[:1] in hooks.SUBJECTS else "delete")
        case Retraction():
            _add_retraction(tx, line, name, stored)
        case list():
            line.reuses = stored
        case Version() if place.startswith(_NOTE):
            if is_connection and any(map(lineage.is_drawn_from_erased, row.latest[:1])):
                return None
            line.kind, line.message = "note", Raw(stored.body or b"")
            line.sent_at, line.position = _time(stored.sent), stored.position
        case Version():
            is_drawn = is_connection and lineage.is_drawn_from_erased(stored)
            _add_version(tx, line, name, stored, is_drawn or is_erased(tx, row, stored))
            if line.standing is None and not place.endswith(_WINNER):
                line.standing = "overwritten"
            elif line.standing is None and name.startswith(row_names.RECORD):
                line.standing = standing_of(tx, name, stored)
                _add_fact_delete(tx, line, name, stored)
    return line


def _add_version(
    tx: Transaction, line: RestoreMessage, name: bytes, version: Version, erased: bool
) -> None:
    """Add a version's message or, if that may not be shown, what stays of it."""
    line.id = version.id(row_names.key_in(name))
    line.sent_at, line.position = _time(version.sent), version.position
    if version.body and not erased and not is_expired(tx, version):
        line.message = Raw(version.body)
        return
    line.standing = "erased" if erased else "expired"
    line.fact_hash = version.fact[1:].hex() or None
    premises: Any = [premise.as_json() for premise in version.premises]
    drawn_from: Any = [premise.as_json() for premise in version.drawn_from]
    line.removed = RemovedVersion(
        erased,
        _time(version.date) or "",
        timelines.checksum(version),
        _time(version.instant) if version.written else None,
        _time(version.valid_until),
        _time(version.expires_at),
        "" if name.startswith(row_names.CONNECTION) else version.label,  # that hashes its use
        premises,
        drawn_from,
    )


def _add_fact_delete(tx: Transaction, line: RestoreMessage, name: bytes, version: Version) -> None:
    """Add the delete of its fact that ended a version, unless its record had been rewritten."""
    deletes = tombstones.deletes_over(tx, version.fact, version, FOREVER) if version.fact else ()
    if first := min(deletes, key=lambda delete: delete.at, default=None):
        latest = facts.latest_of(tx, name, max(first.at, version.instant))
        if all(other.instant <= version.instant for other in latest):
            line.fact_hash, line.fact_deleted = version.fact[1:].hex(), _ending(first, "delete")


def _ending(tombstone: Tombstone, unless_erase: Any) -> RestoredEnding:
    return RestoredEnding(
        "erase" if tombstone.erases else unless_erase,
        _time(tombstone.at) or "",
        _time(tombstone.sent),
        tombstone.position,
        tombstone.up_to_now,
        tombstone.request.hex() or None,
        tombstone.sent == NEVER,
    )


def _add_retraction(tx: Transaction, line: RestoreMessage, name: bytes, stored: Retraction) -> None:
    """Add a retraction, without grounds that an erasure is about to remove."""
    at, sent_at, version = _time(stored.at) or "", _time(stored.sent), _time(stored.version)
    line.ending = RestoredEnding("retract", at, sent_at, stored.position, version=version)
    row = tx.timeline(name)
    named = timelines.written_at(tx, name, row, stored.version) if stored.version else row.latest
    is_hidden = redaction.are_grounds_erased(tx, row, stored) or any(
        stored.covers(copy) and is_erased(tx, row, copy) for copy in named
    )
    if stored.grounds and not is_hidden:
        line.grounds = Raw(stored.grounds)


def _time(instant: Instant) -> str | None:
    return None if instant in (NEVER, FOREVER) else times.format(instant)
