"""Finds the current edition of a source, authority or model, and whether a premise on it holds."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Raw, Struct
from msgspec.json import Decoder, decode

from ...messages.schemas import ABSENT
from ...state import row_names, timelines
from ...state.rows import Premise, Tombstone, Version
from ...state.transaction import Transaction
from ...values.ids import Key, normalize
from ...values.times import FOREVER, Instant
from . import tombstones
from .erased import is_erased, is_tenant_erased


class _Parts(Struct, gc=False):
    parts: Raw = ABSENT


_decode_parts = Decoder(_Parts).decode


def evaluate(
    tx: Transaction, premise: Premise, as_of: Instant = FOREVER
) -> tuple[bool | None, Key | None]:
    """Return whether a premise holds (None if it is unproven), and the source's current label."""
    name = premise.target
    tx = announcer(tx, name, as_of)
    latest, withdrawn = _current(tx, name, as_of)
    if latest is None or not isinstance(premise.pin, str):
        return False if withdrawn else None, None
    if premise.pin == latest.label:
        return True, latest.label
    value = _part(tx, latest, premise.part)
    pinned = labelled(tx, name, premise.pin, as_of) if value else None
    return pinned is not None and _part(tx, pinned, premise.part) == value, latest.label


def current(tx: Transaction, name: bytes) -> Version | None:
    """Return the current one of the editions in these rows, if there is one."""
    return _current(tx, name, FOREVER)[0]


def is_broken(tx: Transaction, premise: Premise, as_of: Instant) -> bool:
    """Return whether a premise is broken. An unproven one is not."""
    return evaluate(tx, premise, as_of)[0] is False


def is_shared_and_current(tx: Transaction, premise: Premise, as_of: Instant) -> bool:
    """Return whether a chunk with this premise is current text of a shared source."""
    return not has_changes(tx, premise.target, as_of) and bool(evaluate(tx, premise, as_of)[0])


def announcer(tx: Transaction, name: bytes, as_of: Instant = FOREVER) -> Transaction:
    """Return the tenant's own rows if it has changes for this source, and else the shared ones."""
    return tx if has_changes(tx, name, as_of) else tx.shared


def has_changes(tx: Transaction, name: bytes, as_of: Instant = FOREVER) -> bool:
    """Return whether this tenant has itself announced or withdrawn a source."""
    return any(_current(tx, name, as_of))


def erases(tx: Transaction, name: bytes) -> list[Tombstone]:
    """Return the erases that name a source."""
    return [tombstone for tombstone in _tombstones(tx, name) if tombstone.erases]


def labelled(tx: Transaction, name: bytes, label: Key | None, as_of: Instant) -> Version | None:
    """Return the latest edition that still has its text, with this label if one is given."""
    timeline = tx.timeline(name)
    editions = _editions(tx, name, label, as_of)
    return next((edition for edition in editions if not is_erased(tx, timeline, edition)), None)


def was_announced(tx: Transaction, name: bytes, label: Key) -> bool:
    """Return whether any edition had this label, even one that is erased."""
    return any(_editions(tx, name, label, FOREVER))


def _current(tx: Transaction, name: bytes, as_of: Instant) -> tuple[Version | None, bool]:
    """Return the current edition or, if there is none, whether the source was withdrawn."""
    timeline = tx.timeline(name)
    withdrawn = any(end.erases or end.at <= as_of for end in _tombstones(tx, name))
    for edition in _editions(tx, name, None, as_of):
        if edition.instant <= timeline.erased:
            break
        if deletes := tombstones.deletes_over(tx, name, edition, as_of):
            withdrawn = True
            if any(edition.instant <= delete.at for delete in deletes):  # so are all before it
                break
        elif not is_erased(tx, timeline, edition):
            return edition, False
    return None, withdrawn


def _editions(tx: Transaction, name: bytes, label: Key | None, as_of: Instant) -> Iterator[Version]:
    """Yield editions, newest first. Those that an erase of everything covers count as unsent."""
    timeline = tx.timeline(name)
    if label is None:
        instants = timelines.instants(tx, name, timeline, as_of)
    else:
        announced = tx.walk(row_names.labelled(name, label), row_names.pack(as_of), descending=True)
        instants = map(row_names.unpack, announced)
    for instant in instants:
        copies = timelines.copies_at(tx, name, timeline, instant)
        if not copies or instant <= tx.timeline(row_names.TENANT).erased:
            break
        if label in (None, copies[0].label) and not is_tenant_erased(tx, copies[0]):
            yield copies[0]


def _tombstones(tx: Transaction, name: bytes) -> list[Tombstone]:
    """Return a source's deletes and erases, except those that count as unsent."""
    return [
        end
        for end in tx.timeline(name).tombstones
        if not is_tenant_erased(tx, tombstones.as_version(end))
    ]


def _part(tx: Transaction, edition: Version, part: Key | None) -> Key | None:
    """Return the hash or revision that an edition lists for a part."""
    if part is None or (body := edition.body) is None:
        return None
    return tx.memoized(body, lambda: _parsed(bytes(_decode_parts(body).parts))).get(part)


@lru_cache(maxsize=16)  # every tenant's chunks ask about the same few editions
def _parsed(parts: bytes) -> dict[Key, Key]:
    return {normalize(name): normalize(value) for name, value in (decode(parts) or {}).items()}
