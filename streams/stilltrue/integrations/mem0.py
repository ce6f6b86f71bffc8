"""A mem0 `Memory` that gives only what is still true."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, UnsetType

from stilltrue_resolver.rules import times
from stilltrue_resolver.rules.identity import normal

from ..client.adapters.fields import DATE, Fields, instant, stamps_of
from ..client.answers import Id, Json, Receipt, When
from ..client.blocking import StillTrue
from ..client.courier import now, refusals
from ..client.memories import UNDATED
from ..errors import InvalidMessage
from .mirror import Mirror, needs

with needs("mem0"):
    from mem0 import Memory
    from mem0.memory.main import _build_session_scope

_SCOPES = ("user_id", "agent_id", "run_id")


class CurrentMemory:
    """`tenant_field` says which of mem0's ids is the tenant. Every call must name it."""

    def __init__(
        self,
        memory: Memory,
        client: StillTrue,
        *,
        tenant_field: str = "user_id",
        fields: Fields | None = None,
    ) -> None:
        if not isinstance(memory, Memory) or tenant_field not in _SCOPES:
            raise TypeError(f"This wraps a `mem0.Memory`, by one of {', '.join(_SCOPES)}.")
        self.memory = memory
        self._client = client
        self._field = tenant_field
        self._fields = fields

    def add(
        self, messages: Any, *, metadata: Json | None = None, at: When | None = None, **options: Any
    ) -> Json:
        """mem0 makes the ids, so here its write comes first. `at` is the date.

        With a fact in `metadata`, `infer` is off by default: inference drops a text that mem0
        has seen before, so a fact could never return to an earlier value.
        """
        mirror = self._mirror(options)
        with refusals():
            stamps = stamps_of(date=now() if at is None else at, tenant=mirror.tenant.name)
        metadata = (metadata or {}) | stamps
        draft = {"id": "draft", "memory": "", "hash": None, "metadata": metadata}
        if mirror.names_a_fact(draft):
            options.setdefault("infer", False)
        added: Json = self.memory.add(messages, metadata=metadata, **options)
        mirror.backfill(self.memory.get(one["id"]) for one in added["results"])
        return added

    def update(
        self, memory_id: str, text: str | None = None, metadata: Json | None = None, **options: Any
    ) -> Json:
        """New text is a new version. Tagging a row leaves it where it stands among its fact's."""
        old = self._existing(memory_id)
        text = options.pop("data", None) if text is None else text
        new = old | options | {"metadata": (old.get("metadata") or {}) | (metadata or {})}
        mirror, at = self._mirror(old), None
        if text is None or text == old["memory"]:
            (record,) = mirror.records([self._dated(old)])
            at = times.spell(instant(record["updated_at"]) + 1)
        else:
            new["memory"] = text
        (stamped,) = mirror.track([new], at)
        result: Json = self.memory.update(memory_id, text, stamped["metadata"], **options)
        return result

    def search(self, query: str, *, filters: Json, **options: Any) -> Json:
        mirror = self._mirror(filters)
        found = self.memory.search(query, filters=filters, **options)
        return {**found, "results": mirror.current(found["results"])}

    def get_all(self, *, filters: Json, **options: Any) -> Json:
        mirror = self._mirror(filters)
        found = self.memory.get_all(filters=filters, **options)
        return {**found, "results": mirror.current(found["results"])}

    def get(self, memory_id: str) -> Json | None:
        found = self.memory.get(memory_id)
        return next(iter(self._mirror(found).still_current([found])), None) if found else None

    def history(self, memory_id: str) -> list[Json]:
        return list(self.memory.history(memory_id))

    def delete(self, memory_id: str) -> Json:
        self._mirror(self._existing(memory_id)).end([memory_id])
        return dict(self.memory.delete(memory_id))

    def delete_all(self, user_id: Id | None = None, **others: Id | None) -> Json:
        """They stopped being true. Both histories keep their text; `forget` removes it."""
        scope = {name: id for name, id in (others | {"user_id": user_id}).items() if id is not None}
        self._mirror(scope).end([one["id"] for one in self._all(scope)])
        return dict(self.memory.delete_all(**scope))

    def forget(self, tenant: Id, id: str | UnsetType = UNSET, *, fact: Any = UNSET) -> Receipt:
        """Erase a memory, a fact or the whole tenant: here, in mem0, and in mem0's history."""
        mirror = self._mirror({self._field: tenant})
        receipt = mirror.forget(id, fact)
        if id is fact is UNSET:  # what was never tracked is in no receipt
            name = str(mirror.tenant.name)
            self._remove(name, [one["id"] for one in self._all({self._field: name})])
            self._drop_messages(name)
        return receipt

    def backfill(self, tenant: Id) -> int:
        """Load what mem0 already holds for a tenant."""
        scope = {self._field: tenant}
        return self._mirror(scope).backfill(map(self._dated, self._all(scope)))

    def _mirror(self, scope: Mapping[str, Any]) -> Mirror:
        given = scope.get(self._field)
        if not isinstance(given, Id) or not (name := str(given).strip()):  # as mem0 trims it
            raise InvalidMessage(f"`{self._field}` must name one tenant.")
        return Mirror(self._client.tenant(name), self._fields, lambda ids: self._remove(name, ids))

    def _existing(self, memory_id: str) -> Json:
        if found := self.memory.get(memory_id):
            return dict(found)
        raise InvalidMessage(f"mem0 has no memory with the id {memory_id}.")

    def _all(self, scope: Json) -> list[Json]:
        """mem0 has no paging, so ask for more until it has no more."""
        most = 1_000
        while True:
            found = self.memory.get_all(filters=scope, top_k=most, show_expired=True)["results"]
            if len(found) < most:
                return list(found)
            most *= 4

    def _dated(self, memory: Json) -> Json:
        stamps = stamps_of(date=self._written_at(memory))
        return memory | {"metadata": (memory.get("metadata") or {}) | stamps}

    def _written_at(self, memory: Json) -> When:
        """When its text last changed, which `updated_at` does not say."""
        if stamp := (memory.get("metadata") or {}).get(DATE):
            return str(stamp)
        dates = [memory.get("created_at") or UNDATED]
        if memory.get("updated_at") != memory.get("created_at"):
            changes = (c for c in self.history(memory["id"]) if c["old_memory"] != c["new_memory"])
            dates += [change["updated_at"] for change in changes if change["updated_at"]]
        return str(max(dates, key=instant))

    def _remove(self, tenant: str, ids: list[Any]) -> None:
        for id in filter(_is_mem0s, map(str, ids)):
            found = self.memory.get(id)
            if found and found.get(self._field) != tenant:
                continue
            if found:
                self.memory.delete(id)
            self._sql("DELETE FROM history WHERE memory_id = ?", id)

    def _drop_messages(self, tenant: str) -> None:
        """mem0 keeps each scope's last messages, as context for its inference."""
        scope = f"&{_build_session_scope({self._field: tenant})}&"
        self._sql("DELETE FROM messages WHERE instr('&' || session_scope || '&', ?)", scope)

    def _sql(self, statement: str, value: str) -> None:
        """mem0 has no call that removes text from its SQLite file."""
        with self.memory.db._lock, self.memory.db.connection as connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute(statement, [value])


def _is_mem0s(id: str) -> bool:
    """A tenant may have other records too, and some vector stores fail on their ids."""
    return len(id) == 36 and normal(id) != id
