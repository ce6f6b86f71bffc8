"""Records the premises of a conclusion while it is being drawn."""

from typing import TYPE_CHECKING, Any

from .adapters.fields import Fields
from .answers import Id, Json
from .courier import encode, now

if TYPE_CHECKING:
    from .tenant import Answer, AsyncTenant

_PINS = ("kind", "id", "version", "part")


class AsyncUse:
    def __init__(self, tenant: "AsyncTenant") -> None:
        self._tenant = tenant
        self._premises: dict[bytes, Json] = {}

    @property
    def premises(self) -> list[Json]:
        return list(self._premises.values())

    async def __call__(self, hits: Any, *, fields: Fields | None = None) -> Any:
        """The current versions of the hits. They become premises, as does a fact's having none."""
        recall = await self._tenant.recall(hits, fields=fields, premises=True)
        self.premise(*recall.premises, *recall.absences)
        return recall.memories

    async def cached(self, question: Any, answer: "Answer", **options: Any) -> Any:
        """Another cached answer, which becomes a premise."""
        return self._used(await self._tenant.cached_connection(question, answer, **options))

    async def connection(self, id: Id) -> Any:
        """A stored connection's contribution, or None if it has none. It becomes a premise."""
        checked = await self._tenant.check(id)
        if checked.status == "valid":
            await self._tenant.ledger.reused(id)
        if checked.connection:
            return self._used(checked.connection)
        self.premise({"kind": "connection", "id": id, "version": now()})  # which nothing can prove
        return None

    def premise(self, *premises: Json) -> None:
        """Anything else that the conclusion rests on, such as a model's edition."""
        for premise in premises:
            pins = {field: premise[field] for field in _PINS if field in premise}
            self._premises[encode(pins)] = pins

    def _used(self, connection: Json) -> Any:
        version = connection.get("updated_at") or connection["created_at"]
        self.premise({"kind": "connection", "id": connection["id"], "version": version})
        return connection.get("contribution")
