"""Stores what a change matched, and tells those who asked to be told."""

from typing import Any, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import limits, names, results, times, values
from ..identity import Key, digest
from ..table import Reading, Table
from ..times import Instant
from ..work import REASSESSMENTS, Outgoing, Send
from . import changes, notes, places, subjects
from .changes import Summary
from .messages import JudgeMessage
from .subjects import ANYONE, Wording

STANDING = {"status": "potentially_relevant", "present_situation": "unknown"}


class Hit(Struct, frozen=True, array_like=True, gc=False):
    """A passage that a summary reached."""

    label: Key
    by: tuple[str, ...]
    words: float
    meaning: float | None


class Match(Struct, frozen=True, array_like=True, gc=False):
    instant: Instant  # the change's
    hits: tuple[Hit, ...] = ()
    questions: tuple[tuple[Key, Key], ...] = ()  # the ids and labels of those that added it
    audience: bytes = ANYONE
    noticed: bool = False

    def why(self) -> dict[str, Any]:
        """Holds no text, so a notice may carry it."""
        why: dict[str, Any] = {"by": []}
        if self.hits:
            best = max(self.hits, key=lambda hit: (len(hit.by), hit.meaning or 0, hit.words))
            why = {"by": list(best.by), "words": best.words, "meaning": best.meaning}
            why["open_questions"] = [int(hit.label) for hit in self.hits if hit.label]
        if self.questions:
            why["by"].append("question")
            why["questions"] = [{"id": id, "version": label} for id, label in self.questions]
        return why


Found: TypeAlias = dict[bytes, Match | None]  # by subject; None where it no longer matches

_decode = msgspec.msgpack.Decoder(dict[bytes, Match]).decode


def of(table: Table, subject: bytes) -> dict[bytes, Match]:
    """By change."""
    return table.row(places.matches(subject), _decode, dict) or {}


def standing(table: Table, subject: bytes) -> list[tuple[Summary, Match]]:
    """Newest first, less the changes that were since erased, or hidden by the tenant's own."""
    found = reversed(of(table, subject).items())
    return [(one, match) for change, match in found if (one := changes.summary(table, change))]


def subjects_of(table: Table, change: bytes) -> list[tuple[bytes, bytes]]:
    """The audience and name of all that it matched."""
    size = len(ANYONE)
    return [(member[:size], member[size:]) for member in table.walk(places.matched(change), b"")]


def reach(subject: bytes) -> int:
    """How many of the latest changes it is compared with when filed, and keeps matches for."""
    return limits.ITEMS if subject.startswith(names.QUESTION) else limits.LOOK_BACK


def outcome(
    table: Table, change: bytes, summary: Summary | None, hits: dict[bytes, list[Hit]]
) -> Reading[Found]:
    """What to store: the hits, what adopted questions add to them, and what is to be undone."""
    before = yield from table.settle(lambda: subjects_of(table, change))
    found: Found = {subject: None for _, subject in before}
    if summary is None:
        return found
    found |= {subject: Match(summary.instant, tuple(some)) for subject, some in hits.items()}
    for question in sorted(name for name in hits if name.startswith(names.QUESTION)):
        for episode, label in (yield from _recognised(table, question, hits[question])):
            match = found.get(episode) or Match(summary.instant)
            added = names.key_in(question), label
            found[episode] = replace(match, questions=(*match.questions, added))
    return found


def record(table: Table, change: bytes, found: Found) -> Reading[None]:
    table.want(map(places.matches, found))
    wordings = yield from table.settle_each(found, lambda name: subjects.wording(table, name))
    yield
    notices = []
    for (subject, match), wording in zip(found.items(), wordings, strict=True):
        kept = dict(of(table, subject))
        old = kept.pop(change, None)
        noticed = old is not None and old.noticed
        if match and wording and wording.since <= match.instant:
            told = noticed or wording.notify
            kept[change] = replace(match, audience=wording.audience, noticed=told)
        latest = sorted(kept.items(), key=lambda one: (one[1].instant, one[0]))[-reach(subject) :]
        keep(table, subject, dict(latest))
        if wording and (new := dict(latest).get(change)) and new.noticed and not noticed:
            notices.append(_notice(table.tenant, subject, wording, change, new))
    if notices:
        table.owe(Send(table.tenant, notices))


def keep(table: Table, subject: bytes, kept: dict[bytes, Match]) -> None:
    before = of(table, subject)
    if kept == before:
        return
    for edit, these, others in ((table.unindex, before, kept), (table.index, kept, before)):
        for change, match in these.items():
            if others.get(change) != match:
                edit(places.matched(change), match.audience + subject)
    table.save(places.matches(subject), kept or None)


def as_json(change: bytes, match: Match) -> dict[str, Any]:
    named = changes.as_json(change) | {"changed_at": times.spell(match.instant)}
    return STANDING | {"change": named, "why": match.why()}


def answer(table: Table, episode: bytes, question: bytes, label: Key) -> str | None:
    """What was recorded for this version of a question."""
    given = notes.read(table, episode, notes.judgement(question, label), JudgeMessage).get(b"")
    return given.answer if given else None


def _recognised(table: Table, question: bytes, hits: list[Hit]) -> Reading[list[tuple[bytes, Key]]]:
    label = yield from table.settle(lambda: subjects.question(table, question).adopted)
    if label is None or all(hit.label != label for hit in hits):
        return []
    judged = yield from table.settle(lambda: list(table.walk(places.judged(question), b"")))
    answers = yield from table.settle_each(judged, lambda one: answer(table, one, question, label))
    return [(one, label) for one, said in zip(judged, answers, strict=True) if said == "yes"]


def _notice(tenant: Key, subject: bytes, wording: Wording, change: bytes, match: Match) -> Outgoing:
    notice = {
        "notice_id": digest(names.SEP.join((tenant.encode(), subject, change))).hex(),
        "tenant": tenant,
        f"{names.KINDS[subject[:1]]}_id": wording.id,
        **as_json(change, match),
    }
    return Outgoing(REASSESSMENTS, results.key(tenant, wording.id), values.encode(notice))
