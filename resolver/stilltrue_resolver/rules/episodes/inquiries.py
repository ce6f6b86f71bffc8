"""Answers the requests about episodes: `check`, `episodes`, `matches` and `sample`."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from .. import limits, names, results, times, values
from ..errors import Refused
from ..identity import Id, digest, normal
from ..requests import CheckMessage, start_of
from ..survey import Survey
from ..table import Reading, Span, Table
from . import catalogue, changes, matches, notes, places, subjects, words
from .messages import (
    EpisodesMessage,
    FeedbackMessage,
    MatchesMessage,
    Paged,
    SampleMessage,
)

Json = dict[str, Any]

_WINDOW = 1_000  # episodes, neighbours by hash, that a sample is drawn from


def check(table: Table, asked: CheckMessage) -> Reading[Json]:
    def entry(id: Id) -> Json:
        return _entry(table, names.timeline("episode", normal(id)), asked.audience) | {"id": id}

    return {"episodes": (yield from table.settle_each(asked.episode_ids or [], entry))}


def listing(table: Table, asked: EpisodesMessage) -> Reading[Json]:
    def entry(name: bytes) -> Json | None:
        found = _entry(table, name, asked.audience)
        return found if asked.status in (None, found["status"]) else None

    return page(table, asked, "episode", places.EPISODES, entry)


def page(
    table: Table, asked: Paged, kind: str, prefix: bytes, entry: Callable[[bytes], Json | None]
) -> Reading[Json]:
    """A page may be short, or empty, and still have a cursor."""
    span = Span(prefix, start_of(asked.cursor), asked.limit + 1)
    members = yield from table.settle(lambda: table.page(span))
    listed = [names.timeline(kind, names.unranked(member)) for member in members[: asked.limit]]
    entries = yield from table.settle_each(listed, entry)
    encoded = [values.encode(one) if one else b"" for one in entries]
    taken = results.fitting(map(len, encoded))
    cursor = members[taken].hex() if taken < len(members) else None
    return {f"{kind}s": [Raw(one) for one in encoded[:taken] if one], "cursor": cursor}


def connection_matches(table: Table, asked: MatchesMessage) -> Reading[Json]:
    survey = Survey(table, limits.CHECK_VISITS)
    yield from survey.judge(map(normal, asked.connection_ids))

    def entry(id: Id) -> Json:
        verdict = survey.verdicts[normal(id)]
        if verdict.status == "erased" or verdict.unsure:
            return {"id": id, "status": verdict.status, "matches": [], "feedback": []}
        name = names.timeline("connection", verdict.key)
        return {"id": id, "status": verdict.status} | _findings(table, name)

    return {"connections": (yield from table.settle_each(asked.connection_ids, entry))}


def sample(table: Table, asked: SampleMessage) -> Reading[Json]:
    change = changes.named(asked.change)
    summary = yield from table.settle(lambda: changes.summary(table, change))
    if summary is None:
        raise Refused("`change` names no change that was announced with a `summary`.")
    unmatched, drawn = yield from table.settle(lambda: _draw(table, asked, change))
    entries = yield from table.settle_each(drawn, lambda one: _entry(table, one, asked.audience))
    shown = [entry for entry in entries if entry["status"] == "open"]
    return {
        "episodes": shown,
        "scope": f"{len(shown):,} of {unmatched:,}",
        "unmatched": unmatched,
        "text_bytes": sum(len(values.encode(entry["episode"])) for entry in shown),
        "seed": asked.seed,
    }


def _draw(table: Table, asked: SampleMessage, change: bytes) -> tuple[int, list[bytes]]:
    """How many open episodes the change did not match, and some of them."""
    audiences = {subjects.ANYONE, subjects.audience_of(asked.audience)}
    matched = {
        name
        for audience, name in matches.subjects_of(table, change)
        if audience in audiences and name.startswith(names.EPISODE)
    }
    seed = digest(change + names.SEP + b"%d" % asked.seed)
    size = _WINDOW + len(matched)
    near = {
        member
        for audience in audiences
        for start in (seed[:4], b"")  # the order is a circle
        for member in table.page(Span(places.shuffled(audience), start, size))
    }
    window = [member[4:] for member in sorted(near, key=lambda m: (m < seed[:4], m))[:size]]
    drawn = sorted(set(window) - matched, key=lambda name: digest(seed + name))
    counts = catalogue.directory(table).open
    return sum(counts.get(one, 0) for one in audiences) - len(matched), drawn[: asked.size]


def _entry(table: Table, name: bytes, audience: Id | None) -> Json:
    status, episode = subjects.look(table, name, audience)
    if episode is None:
        key, latest = names.key_in(name), table.timeline(name).latest
        entry = {"id": latest[0].id(key) if latest else key, "status": status, "episode": None}
        return entry | {"corrections": [], "verified_at": None, "matches": [], "feedback": []}
    verified = notes.standing(table, name, notes.VERIFIED).get(b"")
    return {
        "id": episode.id,
        "status": status,
        "episode": episode.as_json(),
        "corrections": [
            {"correction": one.correction, "grounds": one.grounds, "at": one.at}
            for one in episode.corrections
        ],
        "verified_at": verified and times.spell(verified.instant),
        **_findings(table, name),
    }


def _findings(table: Table, name: bytes) -> Json:
    """A subject's matches, newest first, and what was said of them."""
    shown = []
    if wording := subjects.wording(table, name):
        own = " ".join(f"{topic.text} {topic.focus}" for topic in wording.topics)
        for summary, match in matches.standing(table, name):
            found = matches.as_json(summary.change, match)
            found["why"]["shared_words"] = words.shared(own, summary.text)
            shown.append(found | {"summary": summary.text})
    feedback = [
        {"change": changes.as_json(change), "verdict": s.verdict, "grounds": s.grounds, "at": s.at}
        for change, s in notes.read(table, name, notes.FEEDBACK, FeedbackMessage).items()
    ]
    return {"matches": shown, "feedback": feedback}
