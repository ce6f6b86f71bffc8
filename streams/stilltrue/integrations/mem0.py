"""A mem0 `Memory` that returns only what is still true."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec import UNSET, UnsetType

from stilltrue_resolver import Json, Receipt, times

from ..client.adapters.adapter import pick
from ..client.adapters.fields import DATE, Fields, Parts, instant, stamps_of
from ..client.adapters.filters import surely_matches
from ..client.encoding import as_json, now, refusals, without_none
from ..client.records import UNDATED
from ..client.sync_client import StillTrue
from ..client.types import Id, When
from ..errors import InvalidMessage, Unreachable
from .dual_writer import DualWriter, first_current, requires_extra

with requires_extra("mem0"):
    from mem0 import Memory
    from mem0.memory.main import _normalize_expiration_date

    from .mem0_erasure import Eraser, list_all, require_store
    from .mem0_extraction import without_stale

_SCOPES = ("user_id", "agent_id", "run_id")


class CurrentMemory:
    """Wraps a mem0 `Memory`, so that it returns only current memories.

    `memory` is your own, and `client` a `StillTrue`. `tenant_field` says which of mem0's ids is the
    tenant: `user_id`, `agent_id` or `run_id`. A call that adds, searches or lists must give that
    id, or it raises `InvalidMessage`. `fields` says where metadata holds the fact and dates.
    """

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
        self._eraser = Eraser(memory, tenant_field)

    def add(
        self, messages: Any, *, metadata: Json | None = None, at: When | None = None, **options: Any
    ) -> Json:
        """Add memories as mem0's `add` does, and return its result. `at` is their date.

        With a fact in `metadata`, what the user says in `messages` is stored as one memory, and
        `infer` is off by default. Inference drops a text that mem0 has seen before, so a fact could
        never return to an earlier value.

        Without a fact, the client's `fact_of` hook chooses one for each memory that mem0 extracts.

        Because mem0 makes the ids, it is written to first. If stilltrue then refuses the memories,
        or the hook fails, they are removed from mem0 again, and the error is raised.
        """
        writer, metadata = self._writer(options), dict(metadata or {})
        with refusals():
            draft = Parts(None, metadata)
            date = (self._fields or Fields()).date_of_write(draft) if at is None else at
            metadata |= stamps_of(date or now(), tenant=writer.tenant.name)
        metadata.setdefault("created_at", datetime.now(UTC).isoformat())  # as mem0 would
        if writer.fact_of(_row({"id": "draft", "memory": ""}, metadata, options)):
            options.setdefault("infer", False)
            messages = messages if options["infer"] else _user_statement(messages)
        has_hook = self._client.session.fact_of is not None
        memory = without_stale(self.memory, writer.tenant) if has_hook else self.memory
        added: Json = memory.add(messages, metadata=metadata, **options)
        rows = [
            self.memory.get(new["id"]) or _row(new, metadata, options) for new in added["results"]
        ]
        try:
            writer.track(rows, metadata[DATE])
        except Unreachable:  # stilltrue may have them all the same
            raise
        except BaseException:  # left in mem0, they would keep a second try from adding them
            self._eraser.erase(str(writer.tenant.name), [row["id"] for row in rows])
            raise
        return added

    def update(
        self, memory_id: str, text: str | None = None, metadata: Json | None = None, **options: Any
    ) -> Json:
        """Update a memory as mem0's `update` does, and return its result.

        New text is a new version, dated now. A change of metadata alone does not make an old memory
        current again. Raises `InvalidMessage` if there is no such memory.
        """
        old = self._existing(memory_id)
        text = options.pop("data", None) if text is None else text
        new = old | options | {"metadata": (old.get("metadata") or {}) | (metadata or {})}
        writer, at = self._writer(old), None
        if text is None or text == old["memory"]:
            (record,) = writer.records([self._dated(old)])
            at = times.format(instant(record["updated_at"]) + 1)
        else:
            new["memory"] = text
        (stamped,) = writer.track([new], at)
        result: Json = self.memory.update(memory_id, text, stamped["metadata"], **options)
        return result

    def search(self, query: str, *, filters: Json, top_k: int = 20, **options: Any) -> Json:
        """Return the `top_k` most similar current memories, in the form of mem0's `search`."""
        return self._current(partial(self.memory.search, query, **options), filters, top_k)

    def get_all(self, *, filters: Json, top_k: int = 20, **options: Any) -> Json:
        """Return up to `top_k` current memories, in the form of mem0's `get_all`."""
        return self._current(partial(self.memory.get_all, **options), filters, top_k)

    def get(self, memory_id: str) -> Json | None:
        """Return the memory, or None if it does not exist or is no longer current."""
        row = self.memory.get(memory_id)
        return next(iter(self._writer(row).still_current([row])), None) if row else None

    def history(self, memory_id: str) -> list[Json]:
        """Return mem0's own history of the memory."""
        return list(self.memory.history(memory_id))

    def delete(self, memory_id: str) -> Json:
        """Record that a memory stopped being true, and delete it from mem0.

        Its text stays in the histories of stilltrue and of mem0; to remove it, use `forget`.
        """
        self._writer(self._existing(memory_id)).mark_deleted([memory_id])
        return dict(self.memory.delete(memory_id))

    def delete_all(self, user_id: Id | None = None, **others: Id | None) -> Json:
        """Delete all the memories of a user, agent or run, as `delete` does for one."""
        scope = without_none(**others, user_id=user_id)
        self._writer(scope).mark_deleted([row["id"] for row in self._all(scope)])
        return dict(self.memory.delete_all(**scope))

    def forget(self, tenant: Id, id: str | UnsetType = UNSET, *, fact: Any = UNSET) -> Receipt:
        """Erase the memory `id`, a `fact`, or else the whole tenant, and return the `Receipt`.

        It is erased in stilltrue, and from mem0's vectors, history and entities. All the tenant's
        raw messages go too, since nothing says which memory came from which message.
        """
        writer = self._writer({self._field: tenant})
        name = str(writer.tenant.name)
        receipt = writer.forget(id, fact)
        self._eraser.erase_messages(name)
        if id is UNSET:  # what was never tracked is in no receipt
            rows = self._all({self._field: name})
            if fact is not UNSET:
                erased = writer.tenant.fact_key.fact(as_json(fact))
                rows = [row for row in rows if writer.fact_of(row) == erased]
            self._eraser.erase(name, [row["id"] for row in rows])
        if id is fact is UNSET:
            self._eraser.erase_entities(name)
        return receipt

    def backfill(self, tenant: Id) -> int:
        """Register the memories that mem0 already holds for a tenant, and return how many."""
        scope = {self._field: tenant}
        return self._writer(scope).backfill(map(self._dated, self._all(scope)))

    def _writer(self, scope: Mapping[str, Any]) -> DualWriter:
        tenant = scope.get(self._field)
        if not isinstance(tenant, Id) or not (name := str(tenant).strip()):  # as mem0 trims it
            raise InvalidMessage(f"`{self._field}` must name one tenant.")
        return DualWriter(
            self._client.tenant(name), self._fields, partial(self._eraser.erase, name)
        )

    def _existing(self, memory_id: str) -> Json:
        if row := self.memory.get(memory_id):
            return dict(row)
        raise InvalidMessage(f"mem0 has no memory with the id {memory_id}.")

    def _current(self, search: Callable[..., Json], filters: Json, k: int) -> Json:
        writer = self._writer(filters)
        conditions = {name: value for name, value in filters.items() if name != self._field}

        def admits(row: Json) -> bool:
            return surely_matches(conditions, row["metadata"] | row)

        def fetch(size: int) -> list[Json]:
            return list(search(filters=filters, top_k=size)["results"])

        return {"results": first_current(k, fetch, partial(writer.current, admits=admits))}

    def _all(self, scope: Json) -> list[Json]:
        get_all = partial(self.memory.get_all, filters=scope, show_expired=True)
        if not (rows := list_all(lambda k: get_all(top_k=k)["results"])):
            require_store(self.memory)
        return rows

    def _dated(self, memory: Json) -> Json:
        stamps = stamps_of(self._written_at(memory))
        return memory | {"metadata": (memory.get("metadata") or {}) | stamps}

    def _written_at(self, memory: Json) -> When:
        """Return when a memory's text last changed, which `updated_at` does not say."""
        if stamp := (memory.get("metadata") or {}).get(DATE):
            return str(stamp)
        dates = [memory.get("created_at") or UNDATED]
        if memory.get("updated_at") != memory.get("created_at"):
            changes = (c for c in self.history(memory["id"]) if c["old_memory"] != c["new_memory"])
            dates += [change["updated_at"] for change in changes if change["updated_at"]]
        return str(max(dates, key=instant))


def _user_statement(messages: Any) -> Any:
    """Return the user's turns as one message. Stored apart, a reply would supersede the fact."""
    if not isinstance(messages, list) or len(messages) < 2:
        return messages
    turns = [turn for turn in messages if isinstance(turn, dict) and turn.get("role") == "user"]
    if not turns or not all(isinstance(turn.get("content"), str) for turn in turns):
        raise InvalidMessage("With a fact, `messages` must be one message, or hold a user's text.")
    return [turns[0] | {"content": "\n".join(turn["content"] for turn in turns)}]


def _row(added: Json, metadata: Json, options: Json) -> Json:
    """Return what `get` will give for a new memory, for stores that show writes late."""
    fields = {name: str(options[name]).strip() for name in _SCOPES if options.get(name)}
    fields |= without_none(
        expiration_date=_normalize_expiration_date(options.get("expiration_date"))
    )
    lifted = (*_SCOPES, "created_at", "updated_at", "expiration_date", "actor_id", "role")
    return {
        **pick(metadata, "created_at", "expiration_date"),
        **without_none(**added),
        **fields,
        "hash": None,
        "metadata": {name: value for name, value in metadata.items() if name not in lifted},
    }
