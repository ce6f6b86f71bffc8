"""Reads episodes, connections' conditions and questions, with the watermarks applied."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from .. import limits, names, timelines, values
from ..erased import is_erased, text
from ..identity import Id, Key, digest, normal
from ..rows import Version
from ..table import Table
from ..times import NEVER, Instant
from . import notes
from .messages import AdoptMessage, CorrectMessage, EpisodeMessage, QuestionMessage, Status

FIELDS = (  # that a question may need
    "observation",
    "interpretation",
    "rejected",
    "open_questions",
    "corrections",
    "receiving_use",
    "purpose",
    "source_ref",
)
ANYONE = digest(b"")

_decode_episode = msgspec.json.Decoder(EpisodeMessage).decode
_decode_question = msgspec.json.Decoder(QuestionMessage).decode


class Episode(Struct, gc=False):
    name: bytes
    editions: list[Version]  # those that have their text, newest first
    said: EpisodeMessage  # the latest, with the first observation
    corrections: list[CorrectMessage]

    @property
    def id(self) -> str | int:
        return self.editions[0].id(names.key_in(self.name))

    def as_json(self) -> dict[str, Any]:
        shown: dict[str, Any] = values.fields(self.editions[0].body or b"")
        if self.said.observation is not None:
            shown["observation"] = self.said.observation
        return shown

    def has(self, field: str) -> bool:
        value = self.corrections if field == "corrections" else getattr(self.said, field)
        return bool(value) and value != Raw(b"null")


class Question(Struct, gc=False):
    versions: dict[Key, QuestionMessage]  # newest first
    adopted: Key | None


class Topic(NamedTuple):
    label: Key  # a question's version, or the place of an episode's open question
    text: str
    focus: str = ""  # an open question, which counts for more than the rest


class Wording(Struct, frozen=True, gc=False):
    """What changes are compared with. Each topic is scored alone."""

    id: str | int
    topics: tuple[Topic, ...]
    since: Instant  # older changes are nothing new to it
    audience: bytes = ANYONE
    notify: bool = False


def audience_of(audience: Id | None) -> bytes:
    return digest(normal(audience).encode())


def editions(table: Table, name: bytes, most: int | None = None) -> list[Version]:
    """Those that have their text, newest first; none once the latest has lost it."""
    timeline = table.timeline(name)
    if not timeline.latest or text(table, timeline, timeline.latest[0]) is None:
        return []
    instants = islice(timelines.instants(table, name, timeline), most)
    found = (timelines.bodies_at(table, name, timeline, instant) for instant in instants)
    return [bodies[0] for bodies in found if bodies and text(table, timeline, bodies[0])]


def episode(table: Table, name: bytes) -> Episode | None:
    if not (kept := editions(table, name)):
        return None
    said = [_decode_episode(edition.body or b"") for edition in kept]
    said[0].observation = next((one.observation for one in said[::-1] if one.observation), None)
    corrections = notes.read(table, name, notes.CORRECTION, CorrectMessage)
    return Episode(name, kept, said[0], list(corrections.values()))


def look(table: Table, name: bytes, audience: Id | None) -> tuple[Status, Episode | None]:
    """An episode as a reader who names this audience may see it."""
    timeline = table.timeline(name)
    if not timeline.latest:
        return "unknown", None
    if (found := episode(table, name)) is None:
        return "erased" if is_erased(table, timeline, timeline.latest[0]) else "expired", None
    if audience_of(found.said.audience) not in (ANYONE, audience_of(audience)):
        return "restricted", None
    return "closed" if _is_closed(table, name) else "open", found


def question(table: Table, name: bytes) -> Question:
    versions: dict[Key, QuestionMessage] = {}
    for edition in editions(table, name):
        versions.setdefault(edition.label, _decode_question(edition.body or b""))
    for note in notes.standing(table, name, notes.ADOPTED).values():
        label = normal(msgspec.json.decode(note.body or b"", type=AdoptMessage).version)
        if label in versions and note.instant > table.timeline(name).deleted:
            return Question(versions, label)
    return Question(versions, None)


def wording(table: Table, name: bytes) -> Wording | None:
    """None for a subject that is not to be matched."""
    if name.startswith(names.QUESTION):
        versions = question(table, name).versions.items()
        topics = tuple(Topic(label, _joined(q.text, *q.cues or ())) for label, q in versions)
        return Wording(names.key_in(name), topics, NEVER) if topics else None
    if _is_closed(table, name):
        return None
    if name.startswith(names.CONNECTION):
        return _conditions(table, name)
    found = episode(table, name)
    return _own_words(found) if found else None


def _own_words(found: Episode) -> Wording:
    """A rejected interpretation is what the episode is not about, and a use is only a tag."""
    said = found.said
    corrections = (one.correction for one in found.corrections)
    known = _joined(said.observation, said.interpretation, *corrections)
    asked = tuple(Topic(str(n), known, one) for n, one in enumerate(said.open_questions or ()))
    topics = asked or (Topic("", known),)
    since = found.editions[-1].instant
    return Wording(found.id, topics, since, audience_of(said.audience), bool(said.notify))


def _conditions(table: Table, name: bytes) -> Wording | None:
    timeline = table.timeline(name)
    body = text(table, timeline, timeline.latest[0]) if timeline.latest else None
    conditions = values.field(body, "conditions")
    if conditions is None or not (words := _joined(*_strings(conditions))):
        return None
    latest, notify = timeline.latest[0], values.field(body, "notify") == b"true"
    topic = Topic("", words[: limits.SUMMARY_CHARACTERS])
    return Wording(latest.id(names.key_in(name)), (topic,), latest.instant, notify=notify)


def _strings(value: bytes | Raw) -> Iterator[str]:
    """Names and text. Numbers are left unread, since JSON allows some that Python does not."""
    first = bytes(value)[:1]
    if first == b'"':
        yield msgspec.json.decode(value, type=str)
    elif first == b"[":
        for item in msgspec.json.decode(value, type=list[Raw]):
            yield from _strings(item)
    elif first == b"{":
        for name, item in values.fields(value).items():
            yield name.replace("_", " ")
            yield from _strings(item)


def _is_closed(table: Table, name: bytes) -> bool:
    timeline = table.timeline(name)
    return any(latest.instant <= timeline.deleted for latest in timeline.latest[:1])


def _joined(*texts: str | None) -> str:
    return " ".join(filter(None, texts))
