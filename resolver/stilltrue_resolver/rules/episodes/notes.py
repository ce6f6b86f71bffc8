"""What is said about a subject afterwards: corrections, feedback, answers and the like.

A subject's notes share one row. Each has a slot, in which the latest stands.
"""

from typing import TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import limits, names, timelines
from ..erased import is_erased
from ..identity import Key
from ..rows import Version
from ..table import Table
from ..timelines import Bodies
from ..times import Instant
from . import places

T = TypeVar("T")

Slots: TypeAlias = dict[bytes, Bodies]

# The first letter of each kind's slots
CORRECTION, VERIFIED, FEEDBACK, JUDGEMENT, ADOPTED, REUSED = b"c", b"v", b"f", b"j", b"a", b"r"

_decode = msgspec.msgpack.Decoder(Slots).decode


class Note(Struct, gc=False):
    tenant: Key
    name: bytes  # of the subject
    instant: Instant
    slot: bytes
    version: Version


def judgement(question: bytes, label: Key) -> bytes:
    return JUDGEMENT + question + names.SEP + label.encode()


def keep(table: Table, note: Note) -> bool:
    slots = dict(_slots(table, note.name))
    held = slots.get(note.slot, ())
    if held and held[0].instant > note.instant:
        return False
    rivals = held if held and held[0].instant == note.instant else ()
    slots[note.slot] = timelines.merged(rivals, note.version)
    alike = sorted((one[0].instant, s) for s, one in slots.items() if s[:1] == note.slot[:1])
    for _, slot in alike[: -limits.NOTES]:
        del slots[slot]
    if not (timeline := table.timeline(note.name)).named:
        table.save(note.name, timeline)  # an erase of everything finds notes by their subjects
    return _store(table, note.name, slots)


def scrub(table: Table, subject: bytes) -> None:
    _store(table, subject, _slots(table, subject))


def standing(table: Table, subject: bytes, start: bytes) -> dict[bytes, Version]:
    """The notes that have their text, oldest first, by what follows `start` in their slots."""
    found = [
        (slot.removeprefix(start), bodies[0])
        for slot, bodies in _slots(table, subject).items()
        if slot.startswith(start) and not _is_removed(table, subject, bodies[0])
    ]
    return dict(sorted(found, key=lambda one: (one[1].instant, one[0])))


def read(table: Table, subject: bytes, start: bytes, shape: type[T]) -> dict[bytes, T]:
    found = standing(table, subject, start).items()
    return {rest: msgspec.json.decode(note.body or b"", type=shape) for rest, note in found}


def _slots(table: Table, subject: bytes) -> Slots:
    return table.row(places.notes(subject), _decode, dict)


def _store(table: Table, subject: bytes, slots: Slots) -> bool:
    def scrubbed(note: Version) -> Version:
        if _is_removed(table, subject, note):
            return replace(note, body=None, checksum=timelines.checksum(note))
        return note

    slots = {slot: tuple(map(scrubbed, bodies)) for slot, bodies in slots.items()}
    if changed := slots != _slots(table, subject):
        table.save(places.notes(subject), slots)
    return changed


def _is_removed(table: Table, subject: bytes, note: Version) -> bool:
    timeline = table.timeline(subject)
    if note.body is None or is_erased(table, timeline, note):
        return True
    # A connection is also erased through its premises, which leaves no watermark on it.
    return any(
        table.passed(latest.expires_at) or (latest.erased and subject[:1] == names.CONNECTION)
        for latest in timeline.latest[:1]
    )
