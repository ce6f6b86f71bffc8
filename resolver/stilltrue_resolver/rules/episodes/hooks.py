"""All that the other rules call in episodes: on a write, a note, a redaction or a request."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from ...messages.episode_schemas import Inquiry
from ...messages.schemas import CheckMessage
from ...messages.writes import Note
from ...state import episode_names, row_names
from ...state.rows import Version
from ...state.timelines import Copies
from ...state.transaction import Loading, Transaction
from . import (
    changes,
    indexing,
    ledger,
    notes,
    queries,
    questions,
    queues,
    reuses,
    search_index,
    subjects,
)
from .indexing import subject_rows
from .subjects import SUBJECTS

__all__ = ["SUBJECTS", "answer", "notes_on", "on_note", "on_redaction", "on_write", "subject_rows"]

_LISTS = {row_names.EPISODE: episode_names.EPISODES, row_names.QUESTION: episode_names.QUESTIONS}
_NOTES_THAT_AFFECT_MATCHES = (
    episode_names.CORRECTION,
    episode_names.JUDGEMENT,
    episode_names.ADOPTED,
)
_QUERIES: dict[str | None, Callable[[Transaction, Any], Loading[Struct]]] = {
    "check": queries.check,
    "episodes": queries.list_episodes,
    "matches": queries.connection_matches,
    "sample": queries.sample,
    "questions": questions.list_questions,
    "test_question": questions.trial,
    "stats": ledger.stats,
    "review": ledger.review,
}


def on_write(tx: Transaction, name: bytes, editions: Copies) -> None:
    """Queue the matching that follows a write to any timeline but a record's.

    `editions` are those that the write added, replaced or ended.
    """
    if name[:1] in _LISTS:
        tx.index(_LISTS[name[:1]], row_names.ranked(row_names.key_in(name)))
        queues.add_subject(tx, name)
    elif name.startswith(row_names.CONNECTION):
        # Searching the bytes is far cheaper than decoding them, and a false alarm does no harm.
        if any(b'"conditions"' in (edition.body or b"") for edition in editions):
            queues.add_subject(tx, name)
    else:
        for edition in filter(changes.text_of, editions):
            change = episode_names.change(name, edition.label)
            tx.index(episode_names.SUMMARIES, row_names.pack(edition.instant) + change)
            queues.add_change(tx, change)


def on_note(tx: Transaction, note: Note) -> None:
    """Store a note about a subject, and queue the matching that follows from it."""
    kind = note.slot[:1]
    if kind == episode_names.REUSED:
        reuses.add(tx, note.name, note.instant)
    elif kind == episode_names.REUSES:
        for hashed in decode(note.version.body or b""):
            reuses.add_hashed(tx, note.name, hashed)
    elif notes.add(tx, note):
        if kind == episode_names.JUDGEMENT:
            question = note.slot[1:].split(row_names.SEP)[0]
            tx.index(episode_names.judged(question), note.name)
        if kind in _NOTES_THAT_AFFECT_MATCHES:
            queues.add_subject(tx, note.name)


def on_redaction(tx: Transaction, name: bytes) -> None:
    """Remove what was made from a timeline's text, in the commit that redacts any of that text.

    The caller must have loaded `subject_rows` the timeline.
    """
    if name[:1] not in SUBJECTS:
        return
    notes.redact(tx, name)
    if search_index.entry(tx, name):
        search_index.set_entry(tx, name, None)
        queues.add_subject(tx, name)  # a later edition may still have its text
    if subjects.wording(tx, name) is None:
        indexing.drop_matches(tx, name)


def notes_on(tx: Transaction, subject: bytes) -> tuple[dict[bytes, Version], list[int]]:
    """Return a subject's notes that may be shown, by slot, and the hashes of its reuses."""
    is_connection = subject.startswith(row_names.CONNECTION)
    return notes.visible(tx, subject, b""), reuses.hashes(tx, subject) if is_connection else []


def answer(tx: Transaction, request: Inquiry | CheckMessage) -> Loading[Struct]:
    """Answer a request about episodes. The result says whether matching had yet to catch up."""
    pending = yield from tx.load(lambda: queues.is_pending(tx))
    return replace((yield from _QUERIES[request.op](tx, request)), pending=pending)
