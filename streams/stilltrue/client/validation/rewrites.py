"""Compares a rewrite with the stored versions, so that it takes effect.

The workers rank a record's versions by instant, not in the order of writing. So a correction with
an earlier `valid_from` would lose, and a postponed change would still happen on its first date.
"""

from collections.abc import Iterable

from stilltrue_resolver import NEVER, Json, times, wall_clock

from .dates import date_of, instant_of
from .erased import Checker

_PAGE_SIZE = 5  # usually only the newest version matters
_OUTRANK_NOTHING = ("retracted", "deleted", "erased")


async def first_pages(session: Checker, puts: Iterable[Json]) -> list[Json]:
    """Return the first page of each put's history. It is empty if no worker answers."""
    return await _pages(session, [(put, None) for put in puts])


async def retractions(session: Checker, puts: list[Json], pages: list[Json]) -> list[Json]:
    """Return a retraction for each earlier write of a put's id that outranks it or is scheduled.

    `pages` are the puts' first pages.
    """
    messages: list[Json] = []
    while puts:
        pending = []
        for put, page in zip(puts, pages, strict=True):
            since = min(instant_of(put), wall_clock())
            later = [old for old in page["versions"] if instant_of(old) > since]
            messages += [_retraction(old) for old in later if _replaces(put, old)]
            if page["cursor"] and later == page["versions"]:
                pending.append((put, page["cursor"]))
        puts, pages = [put for put, _ in pending], await _pages(session, pending)
    return messages


async def follows_stored_version(session: Checker, topic: str, message: Json) -> bool:
    """Return whether a stored version is as late as this write, which is dated in the future.

    Otherwise nothing could replace a version that was written under a fast clock.
    """
    id = message.get("id")
    lookups: dict[str, Json] = {
        "writes": {"op": "history", "id": id, "limit": 1},
        "connections": {"op": "history", "connection_id": id, "limit": 1},
        "episodes": {"op": "check", "episode_ids": [id]},
    }
    if topic not in lookups or id is None or message.get("op") == "erase":
        return False
    (result,) = await session.try_asking([(message["tenant"], lookups[topic])])
    result = result or {}
    stored = result.get("versions") or [e.get("episode") for e in result.get("episodes", ())]
    latest = max((date_of("writes", version) for version in stored if version), default=NEVER)
    return date_of(topic, message) <= latest + 1


async def _pages(session: Checker, cursors: list[tuple[Json, str | None]]) -> list[Json]:
    pages = await session.try_asking(
        (put["tenant"], {"op": "history", "id": put["id"], "limit": _PAGE_SIZE, "cursor": cursor})
        for put, cursor in cursors
    )
    return [page or {"versions": [], "cursor": None} for page in pages]


def _replaces(put: Json, old: Json) -> bool:
    """A put that is dated before the stored version is a late copy, and rightly loses."""
    is_rewrite = date_of("writes", old) < date_of("writes", put)
    return is_rewrite and old["standing"] not in _OUTRANK_NOTHING


def _retraction(version: Json) -> Json:
    return {
        "op": "retract",
        "id": version["id"],
        "version": times.format(instant_of(version)),
        "at": times.format(date_of("writes", version)),
        "grounds": "The record was rewritten with another `valid_from`.",
    }
