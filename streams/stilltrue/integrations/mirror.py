"""The order of the two writes, for every wrapper: the table first, then the store.

So a store that fails can only be behind, which a recall corrects.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import UNSET, UnsetType

from stilltrue_resolver.rules.identity import normal

from ..client.adapters.fields import TENANT, Fields, only_fact
from ..client.adapters.hits import Hits
from ..client.answers import Id, Json, Receipt, When
from ..client.blocking import Tenant
from ..errors import InvalidMessage

T = TypeVar("T")

_DELETES = 500  # ids in one call to a store


class Mirror:
    """One tenant's side of a store. `remove` deletes ids there, and passes over unknown ones."""

    def __init__(
        self, tenant: Tenant, fields: Fields | None, remove: Callable[[list[Any]], object]
    ) -> None:
        if not isinstance(tenant, Tenant):
            raise TypeError(
                "A wrapper takes a tenant of the blocking client: StillTrue().tenant()."
            )
        self.tenant = tenant
        self._fields = fields
        self._remove = remove

    def track(self, items: list[T], at: When | None = None) -> list[T]:
        return list(self.tenant.track(items, fields=self._fields, at=at))

    def backfill(self, items: Iterable[Any]) -> int:
        return self.tenant.backfill(iter(items), fields=self._fields)

    def records(self, hits: list[Any]) -> list[Json]:
        return Hits(hits, self._fields, self.tenant.fact_key).records()

    def names_a_fact(self, hit: Any) -> bool:
        return bool(only_fact(self.records([hit])[0], self.tenant.fact_key))

    def current(self, hits: list[T]) -> list[T]:
        return list(self.tenant.current(hits, fields=self._fields)) if hits else []

    def still_current(self, found: list[T]) -> list[T]:
        """For a lookup by id, which must never answer with another record."""
        asked = {normal(record["id"]) for record in self.records(found)}
        current = self.current(found)
        pairs = zip(current, self.records(current), strict=True)
        return [hit for hit, record in pairs if normal(record["id"]) in asked]

    def owns(self, metadata: Mapping[str, Any] | None) -> bool:
        """What has no tenant's stamp belongs to whoever can reach it."""
        stamp = (metadata or {}).get(TENANT)
        return stamp is None or normal(stamp) == normal(str(self.tenant.name))

    def require_own(self, held: Iterable[Mapping[str, Any]]) -> None:
        if not all(map(self.owns, held)):
            raise InvalidMessage("The store holds one of these ids for another tenant.")

    def end(self, ids: Sequence[Id]) -> None:
        self.tenant.delete_all(ids)

    def delete(self, ids: Sequence[Id]) -> None:
        self.end(ids)
        self._remove_all(ids)

    def forget(self, id: Id | UnsetType = UNSET, fact: Any = UNSET) -> Receipt:
        receipt = self.tenant.forget(id, fact=fact)
        ids = receipt.records if isinstance(id, UnsetType) else [id]  # it may never have been put
        rewritten = set(map(normal, receipt.rewritten))
        self._remove_all([one for one in ids if normal(str(one)) not in rewritten])
        return receipt

    def _remove_all(self, ids: Sequence[Id]) -> None:
        for first in range(0, len(ids), _DELETES):
            self._remove(list(ids[first : first + _DELETES]))


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install stilltrue with its `{extra}` extra"
        raise ModuleNotFoundError(f"{error}: {advice}.", name=error.name) from None
