"""Lists the LangGraph namespaces in which a tenant has facts.

Such a fact is stored once for each namespace, under a value that includes it. So the wrapper keeps
a note of each namespace, as a record with no text, and the calls that name a fact read the notes.
"""

from collections.abc import Iterable
from typing import Any

from stilltrue_resolver import NAMESPACES_FACT, FactKey, Json

from .adapters.fields import namespaced
from .adapters.libraries import LangGraphItem
from .encoding import as_json, decode, encode
from .session import TenantSession

NOTE = "namespace:"  # starts a note's id, and is followed by the namespace as JSON


def notes_fact(fact_key: FactKey) -> Any:
    """Return the fact under which the notes are stored."""
    spec = fact_key.spec
    return [NAMESPACES_FACT] * len(spec) if isinstance(spec, list) else NAMESPACES_FACT


def namespace_of(record: Json) -> tuple[str, ...]:
    """Return the namespace of a LangGraph item's record. Any other record has the empty one."""
    location = str(record["id"]).startswith("[") and LangGraphItem.split_id(record["id"])
    return location[0] if location else ()


def note_id(namespace: tuple[str, ...]) -> str:
    """Return the id of a namespace's note."""
    return NOTE + encode(namespace).decode()


async def note_namespaces(session: TenantSession, records: Iterable[Json]) -> None:
    """Store a note for each of these records' namespaces that has none."""
    metadata = session.fact_key.put(notes_fact(session.fact_key), {})
    for id in map(note_id, filter(None, set(map(namespace_of, records)))):
        if not (await session.ask(op="history", id=id, limit=1))["versions"]:
            await session.put("writes", [{"id": id, "metadata": metadata}])


async def in_namespaces(session: TenantSession, fact: Any, *, wait: bool) -> list[Any]:
    """Return a fact's value in each namespace. Unless `wait`, give up if no worker answers."""
    fact, notes = as_json(fact), notes_fact(session.fact_key)
    if LangGraphItem.split_id(fact[0] if isinstance(fact, list) else fact):  # it names its own
        return []
    if not wait:
        (has_notes,) = await session.are_known("fact", [notes])
        if has_notes is False or (has_notes is None and session.shared.checks.is_paused):
            return []
    page = await session.ask_pages("versions", op="history", fact_id=notes)
    ids = sorted({note["id"] for note in page["versions"]})
    return [namespaced(fact, decode(id.removeprefix(NOTE))) for id in ids]
