"""Keeps entries in step with their subjects. The write path and the scrubber call in here."""

from collections.abc import Iterable

from .. import names
from ..rows import Version
from ..table import Reading, Span, Table
from ..timelines import Bodies
from ..times import FOREVER, Instant
from . import catalogue, changes, matches, notes, places, queues, reuses, subjects
from .catalogue import Entry
from .notes import Note
from .subjects import Wording

SUBJECTS = (names.EPISODE, names.CONNECTION, names.QUESTION)

_LISTS = {names.EPISODE: places.EPISODES, names.QUESTION: places.QUESTIONS}
_REFILED_FOR = (notes.CORRECTION, notes.JUDGEMENT, notes.ADOPTED)


def written(table: Table, name: bytes, editions: Bodies) -> None:
    """After a write to any timeline but a record's. `editions` are those that it concerns."""
    if name[:1] in _LISTS:
        table.index(_LISTS[name[:1]], names.ranked(names.key_in(name)))
        queues.file(table, name)
    elif name.startswith(names.CONNECTION):
        if any(map(_may_have_conditions, editions)):
            queues.file(table, name)
    else:
        for edition in filter(changes.text_of, editions):
            change = places.change(name, edition.label)
            table.index(places.SUMMARIES, names.pack(edition.instant) + change)
            queues.compare(table, change)


def note(table: Table, given: Note) -> None:
    kind = given.slot[:1]
    if kind == notes.REUSED:
        reuses.note(table, given.name, given.instant)
    elif notes.keep(table, given):
        if kind == notes.JUDGEMENT:
            table.index(places.judged(given.slot[1:].split(names.SEP)[0]), given.name)
        if kind in _REFILED_FOR:
            queues.file(table, given.name)


def rows_about(timelines: Iterable[bytes]) -> list[bytes]:
    """What `withdraw` reads first."""
    kinds = places.notes, places.entry, places.matches
    return [row(name) for name in timelines if name[:1] in SUBJECTS for row in kinds]


def withdraw(table: Table, name: bytes) -> None:
    """Some of a timeline's text may be gone, so all that was made from it goes in this commit."""
    if name[:1] not in SUBJECTS:
        return
    notes.scrub(table, name)
    if catalogue.entry(table, name):
        catalogue.replace(table, name, None)
        queues.file(table, name)  # a later edition may live on
    if subjects.wording(table, name) is None:
        _retire(table, name)


def waiting(table: Table, size: int) -> Reading[tuple[dict[bytes, Wording | None], bool]]:
    """The next subjects to file, and whether connections need vectors."""
    span = Span(places.TO_FILE, b"", size)
    queued, listing = yield from table.settle(
        lambda: (table.page(span), catalogue.directory(table))
    )
    wordings = yield from table.settle_each(queued, lambda name: subjects.wording(table, name))
    return dict(zip(queued, wordings, strict=True)), listing.embedded


def embed_again(table: Table, stale: list[bytes]) -> Reading[None]:
    listing = yield from table.settle(lambda: catalogue.directory(table))
    listing.embedded = True
    table.save(places.DIRECTORY, listing)
    for name in stale:
        queues.file(table, name)


def file(table: Table, made: dict[bytes, tuple[Wording | None, Entry | None]]) -> Reading[None]:
    """Store the entries that were made from these wordings, unless a subject has moved on."""
    table.want([places.DIRECTORY, places.QUEUED, *rows_about(made)])
    now = yield from table.settle_each(made, lambda name: subjects.wording(table, name))
    yield
    filed = {name: one for name, one in zip(made, now, strict=True) if one == made[name][0]}
    for name, wording in filed.items():
        table.unindex(places.TO_FILE, name)
        catalogue.replace(table, name, made[name][1])
        notes.scrub(table, name)
        if wording is None:
            _retire(table, name)
    yield from _look_back(table, {name: one for name, one in filed.items() if one})


def _retire(table: Table, name: bytes) -> None:
    if name.startswith(names.QUESTION):  # it may have added matches to episodes
        for change in matches.of(table, name):
            queues.compare(table, change)
    matches.keep(table, name, {})


def _look_back(table: Table, filed: dict[bytes, Wording]) -> Reading[None]:
    """A later change may have arrived first, and one that matched the old words may not now."""
    oldest: dict[int, Instant] = {}
    for name, wording in filed.items():
        most = matches.reach(name)
        oldest[most] = min(wording.since, oldest.get(most, FOREVER))
    later = yield from table.settle_each(oldest, lambda n: changes.since(table, oldest[n], n))
    matched = [matches.of(table, name) for name in filed]
    queues.is_busy(table)
    for change in {change for some in (*later, *matched) for change in some}:
        queues.compare(table, change)


def _may_have_conditions(edition: Version) -> bool:
    return edition.body is not None and b'"conditions"' in edition.body
