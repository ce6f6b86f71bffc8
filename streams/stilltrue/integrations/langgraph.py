"""A LangGraph store that gives only what is still true."""

from asyncio import to_thread
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from datetime import UTC, datetime
from itertools import count
from typing import Any

from msgspec import UNSET

from stilltrue_resolver.rules.identity import normal

from ..client.adapters.fields import DATE, Fields, unstamped
from ..client.adapters.libraries import LangGraphItem
from ..client.answers import Id, Receipt
from ..client.blocking import StillTrue
from ..errors import BadSettings, InvalidMessage
from .mirror import Mirror, needs

with needs("langgraph"):
    from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchOp

Namespace = tuple[str, ...]

_PAGE = 500


class CurrentStore(BaseStore):
    """`tenant` says whose a namespace is. One for which it gives None is left as it is."""

    def __init__(
        self,
        store: BaseStore,
        client: StillTrue,
        *,
        tenant: Callable[[Namespace], Id | None],
        fields: Fields | None = None,
    ) -> None:
        if store.ttl_config and store.ttl_config.get("default_ttl"):
            raise BadSettings("The store has a `default_ttl`, which the table could not follow.")
        self.store = store
        self._client = client
        self._tenant_of = tenant
        self._fields = fields

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        puts = [place for place, op in enumerate(ops) if isinstance(op, PutOp)]
        reads = [place for place, op in enumerate(ops) if not isinstance(op, PutOp)]
        results: list[Result] = [None] * len(ops)
        # As in LangGraph's own stores, a batch's reads do not see its writes.
        for place, found in zip(reads, self._run([ops[at] for at in reads]), strict=True):
            results[place] = self._resolved(ops[place], found)
        self._run([self._tracked(ops[place]) for place in puts])
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await to_thread(self.batch, list(ops))

    def forget(self, tenant: Id, *, fact: Any = UNSET) -> Receipt:
        """Erase a fact, or the whole tenant, here and in the store."""
        receipt = self._mirror(tenant).forget(fact=fact)
        if fact is UNSET:  # what was never tracked is in no receipt
            own = [
                namespace for namespace in self._namespaces(()) if self._is_of(tenant, namespace)
            ]
            self._run([PutOp(n, item.key, None) for n in own for item in self._items(n)])
        return receipt

    def backfill(self, prefix: Namespace = ()) -> int:
        """Load what the store already holds under `prefix`."""
        owners = [(self._tenant_of(one), one) for one in self._namespaces(prefix)]
        return sum(self._mirror(t).backfill(self._items(n)) for t, n in owners if t is not None)

    def _run(self, ops: list[Op]) -> list[Result]:
        return self.store.batch(ops) if ops else []

    def _mirror(self, tenant: Id) -> Mirror:
        return Mirror(
            self._client.tenant(tenant), self._fields, lambda ids: self._remove(tenant, ids)
        )

    def _is_of(self, tenant: Id, namespace: Namespace) -> bool:
        owner = self._tenant_of(namespace)
        return owner is not None and normal(str(owner)) == normal(str(tenant))

    def _tracked(self, op: Any) -> PutOp:
        put: PutOp = op
        if put.ttl is not None:
            raise InvalidMessage("`ttl` is not supported, since the table could not follow it.")
        if (tenant := self._tenant_of(put.namespace)) is None:
            return put
        if put.value is None:
            self._mirror(tenant).end([LangGraphItem.id(put.namespace, put.key)])
            return put
        now = datetime.now(UTC)
        item = Item(
            value=dict(put.value),
            key=put.key,
            namespace=put.namespace,
            created_at=now,
            updated_at=now,
        )
        return put._replace(value=self._mirror(tenant).track([item])[0].value)

    def _resolved(self, op: Op, found: Any) -> Any:
        if isinstance(op, SearchOp):
            return self._current(found)
        if not isinstance(op, GetOp) or found is None:
            return found
        if (tenant := self._tenant_of(found.namespace)) is None:
            return found
        return next(map(_bare, self._mirror(tenant).still_current([found])), None)

    def _current(self, items: list[Any]) -> list[Any]:
        """A search may span tenants, and each resolves only its own."""
        by_tenant: dict[Id | None, list[Any]] = defaultdict(list)
        for item in items:
            by_tenant[self._tenant_of(item.namespace)].append(item)
        current = [
            item
            for tenant, own in by_tenant.items()
            for item in (own if tenant is None else map(_bare, self._mirror(tenant).current(own)))
        ]
        if len(by_tenant) > 1:
            current.sort(key=lambda item: (item.score is None, -(item.score or 0)))
        return current

    def _remove(self, tenant: Id, ids: list[Any]) -> None:
        places = filter(None, map(LangGraphItem.place, ids))
        self._run([PutOp(*place, None) for place in places if self._is_of(tenant, place[0])])

    def _namespaces(self, prefix: Namespace) -> Iterator[Namespace]:
        return _paged(lambda **page: self.store.list_namespaces(prefix=prefix or None, **page))

    def _items(self, namespace: Namespace) -> Iterator[Item]:
        found = _paged(lambda **page: self.store.search(namespace, **page))
        return (item for item in found if item.namespace == namespace)


def _paged(read: Callable[..., list[Any]]) -> Iterator[Any]:
    for offset in count(0, _PAGE):
        yield from (page := read(limit=_PAGE, offset=offset))
        if len(page) < _PAGE:
            return


def _bare(item: Any) -> Any:
    """The value as it was put, with its date in `updated_at`, where `use` will look for it."""
    item = copy(item)  # an in-memory store hands out its own objects
    if date := item.value.get(DATE):
        item.updated_at = datetime.fromisoformat(date)
    item.value = unstamped(item.value)
    return item
