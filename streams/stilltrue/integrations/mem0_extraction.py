"""Hides stale memories from mem0's extraction.

mem0 leaves out whatever it already holds. So after a move back to Paris, it would add nothing
because of the superseded "Lives in Paris", and "Lives in Berlin" would stay current.
"""

from copy import copy
from typing import Any

from mem0 import Memory

from stilltrue_resolver import batched

from ..client.encoding import id_text
from ..client.sync_client import Tenant
from .dual_writer import first_current

_RECALL_BATCH = 250  # ids in one recall


def without_stale(memory: Memory, tenant: Tenant) -> Memory:
    """Return a view of `memory`, for one `add`, whose store finds only current memories."""
    _ = memory.entity_store  # mem0 opens it on first use, and the view must not open its own
    view = copy(memory)
    view.vector_store = _CurrentRows(memory.vector_store, tenant)
    return view


class _CurrentRows:
    """Forwards all calls to a vector store, and drops the stale rows from its searches."""

    def __init__(self, store: Any, tenant: Tenant) -> None:
        self._store = store
        self._tenant = tenant

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def search(self, *, top_k: int, **query: Any) -> list[Any]:
        def fetch(size: int) -> list[Any]:
            return list(self._store.search(top_k=size, **query))

        return first_current(top_k, fetch, self._current)

    def _current(self, rows: list[Any]) -> list[Any]:
        current = set()
        for batch in batched([str(row.id) for row in rows], _RECALL_BATCH):
            current |= {id_text(record["id"]) for record in self._tenant.current(batch)}
        return [row for row in rows if id_text(row.id) in current]
