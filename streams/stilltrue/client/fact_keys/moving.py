"""Moves a record to another fact key."""

from typing import Any

from stilltrue_resolver import Json, times

from ...errors import InvalidMessage
from ..adapters.fields import CHOSEN, MOVED
from ..encoding import now
from ..namespaces import note_namespaces
from ..session import TenantSession
from ..types import Id
from ..validation.dates import date_of, instant_of
from .choosing import has_text, with_key
from .known import drop_index

_ADDED_BY_HISTORY = ("standing", "retraction")


async def move_record(session: TenantSession, id: Id, fact: Any) -> Json:
    """Move all of a record's versions that have its present key, and return the latest."""
    versions, key = list(filter(has_text, await _history(session, id))), session.fact_key
    if not versions:
        await session.refuse_wrong_keyword(id=id)
        raise InvalidMessage(f"There is no record {id!r} to move, or its text was removed.")
    latest = next((old for old in versions if old["standing"] != "retracted"), versions[0])
    old_fact = key.fact_in(latest.get("metadata"))
    versions = [old for old in versions if key.fact_in(old.get("metadata")) == old_fact]

    # A put for the same id and instant takes the version's place. The date of the move makes it
    # differ from every earlier put, since a mere repeat would lose.
    marks = {CHOSEN: False, MOVED: now()}
    moved = [with_key(as_written(old), fact, key) | marks for old in versions]
    await session.refuse_erased("writes", moved)
    await note_namespaces(session, moved)
    await session.send("writes", moved)
    drop_index(session)

    # A delete of the old fact, unlike one of the id, no longer covers them.
    if deleted := {instant_of(old) for old in versions if old["standing"] == "deleted"}:
        for new in await _history(session, id):
            if instant_of(new) in deleted and new["standing"] != "deleted":
                await session.send_op(
                    "writes", "delete", times.format(date_of("writes", new)), id=id
                )
    return moved[versions.index(latest)]


def as_written(version: Json) -> Json:
    """Return a version from a history as it was put. History renames fields that clash with its."""
    names = {f"own_{name}": name for name in _ADDED_BY_HISTORY}
    return {names.get(n, n): value for n, value in version.items() if n not in _ADDED_BY_HISTORY}


async def _history(session: TenantSession, id: Id) -> list[Json]:
    return list((await session.ask_pages("versions", op="history", id=id))["versions"])
