"""Lists the LangGraph namespaces in which a tenant has facts.

Such a fact is stored once for each namespace, under a value that includes it. So the wrapper keeps
a note of each namespace, as a record with no text, and the calls that name a fact read the notes.
"""

from typing import Any

from stilltrue_resolver import NAMESPACES_FACT, FactKey

from .adapters.fields import namespaced
from .adapters.libraries import LangGraphItem
from .encoding import as_json, decode
from .session import TenantSession

NOTE = "namespace:"  # starts a note's id, and is followed by the namespace as JSON


def notes_fact(fact_key: FactKey) -> Any:
    """Return the fact under which the notes are stored."""
    spec = fact_key.spec
    return [NAMESPACES_FACT] * len(spec) if isinstance(spec, list) else NAMESPACES_FACT


async def in_namespaces(session: TenantSession, fact: Any, *, wait: bool) -> list[Any]:
    """Return a fact's value in each namespace. Unless `wait`, give up if no worker answers."""
    fact, notes = as_json(fact), notes_fact(session.fact_key)
    is_namespaced = LangGraphItem.split_id(fact[0] if isinstance(fact, list) else fact)
    if is_namespaced or not (wait or any(await session.are_known("fact", [notes]))):
        return []
    page = await session.ask_pages("versions", op="history", fact_id=notes)
    ids = sorted({note["id"] for note in page["versions"]})
    return [namespaced(fact, decode(id.removeprefix(NOTE))) for id in ids]
