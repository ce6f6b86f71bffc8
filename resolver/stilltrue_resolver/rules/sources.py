"""The editions of a source, authority or model, and whether a premise on one holds."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Raw, Struct
from msgspec.json import Decoder, decode

from . import names, timelines
from .erased import is_erased
from .identity import Key, normal
from .messages import ABSENT
from .rows import Premise, Version
from .table import Table
from .times import FOREVER, Instant


class _Parts(Struct, gc=False):
    parts: Raw = ABSENT


_decode_parts = Decoder(_Parts).decode


def weigh(table: Table, premise: Premise, as_of: Instant = FOREVER) -> tuple[bool | None, Key]:
    """Whether the premise holds (None: unproven), and the current label."""
    name = premise.target
    current = latest(table, name, as_of)
    if current is None:
        table = table.shared
        current = latest(table, name, as_of)
    if current is None or not isinstance(premise.pin, str):
        return None, ""
    if premise.pin == current.label:
        return True, current.label
    value = _part(table, current, premise.part)
    pinned = labelled(table, name, premise.pin, as_of) if value else None
    return pinned is not None and _part(table, pinned, premise.part) == value, current.label


def is_broken(table: Table, premise: Premise, as_of: Instant) -> bool:
    return weigh(table, premise, as_of)[0] is False


def latest(table: Table, name: bytes, as_of: Instant) -> Version | None:
    return _first(table, name, timelines.instants(table, name, table.timeline(name), as_of))


def labelled(table: Table, name: bytes, label: Key, as_of: Instant) -> Version | None:
    announced = table.walk(names.labelled(name, label), names.pack(as_of), descending=True)
    return _first(table, name, map(names.unpack, announced), label)


def _first(
    table: Table, name: bytes, instants: Iterable[Instant], label: Key | None = None
) -> Version | None:
    """The first of these editions that counts. Erased changes count as never sent."""
    timeline = table.timeline(name)
    for instant in instants:
        bodies = timelines.bodies_at(table, name, timeline, instant)
        if not bodies or instant <= table.timeline(names.TENANT).erased:
            break
        if label in (None, bodies[0].label) and not is_erased(table, timeline, bodies[0]):
            return bodies[0]
    return None


def _part(table: Table, edition: Version, part: Key | None) -> Key | None:
    if part is None or edition.body is None:
        return None
    parts = table.memo.get(edition.body)
    if parts is None:
        parts = table.memo[edition.body] = _parsed(bytes(_decode_parts(edition.body).parts))
    return parts.get(part)


@lru_cache(maxsize=16)  # every tenant's chunks ask about the same few editions
def _parsed(parts: bytes) -> dict[Key, Key]:
    return {normal(name): normal(value) for name, value in (decode(parts) or {}).items()}
