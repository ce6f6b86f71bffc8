"""A LangGraph store that returns only what is still true."""

from asyncio import InvalidStateError, get_running_loop, to_thread
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import count
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from stilltrue_resolver import Receipt

from ..client.adapters.fields import DATE, TENANT, VALIDITY, Fields, namespaced, unstamped
from ..client.adapters.filters import surely_matches
from ..client.adapters.libraries import LangGraphItem
from ..client.encoding import as_json, encode, id_text
from ..client.namespaces import NOTE
from ..client.sync_client import StillTrue
from ..client.types import Id
from ..errors import BadSettings, InvalidMessage
from . import langgraph_facts
from .dual_writer import DualWriter, first_current, requires_extra

with requires_extra("langgraph"):
    from langgraph.store.base import BaseStore, Item, Op, PutOp, Result, SearchOp

Namespace = tuple[str, ...]

_PAGE = 500
_SPLIT_CACHE_SIZE = 100_000  # how many facts a wrapper remembers having checked


class CurrentStore(BaseStore):
    """Wraps a LangGraph store, so that it returns only current items. Use it as any other store.

    `store` is your own store, and `client` a `StillTrue`. `tenant` is a function that returns the
    tenant of a namespace, or None for a namespace that is to be left as it is. `fields` says where
    an item's value holds its fact and dates. Items in different namespaces are different facts,
    even within one tenant. Raises `BadSettings` if the store has a `default_ttl`.
    """

    def __init__(
        self,
        store: BaseStore,
        client: StillTrue,
        *,
        tenant: Callable[[Namespace], Id | None],
        fields: Fields | None = None,
    ) -> None:
        if store.ttl_config and store.ttl_config.get("default_ttl"):
            raise BadSettings("The store has a `default_ttl`, which stilltrue could not follow.")
        self.store = store
        self._client = client
        self._tenant_of = tenant
        self._fields = fields
        self._split_once = lru_cache(_SPLIT_CACHE_SIZE)(self._split)
        self._note_once = lru_cache(_SPLIT_CACHE_SIZE)(self._note)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run LangGraph operations and return their results; `get`, `put` and `search` call this.

        Raises `InvalidMessage` for a put with a `ttl`.
        """
        ops = list(ops)
        # As in LangGraph's own stores, a batch's reads do not see its writes.
        results = [None if isinstance(op, PutOp) else self._read(op) for op in ops]
        if puts := [op for op in ops if isinstance(op, PutOp)]:
            self._require_no_loop()
            tracked: list[Op] = []
            try:
                for put in puts:
                    tracked.append(self._tracked(put))
            finally:  # if one put fails, the store still gets those that stilltrue has
                self._run(tracked)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `batch` in a thread."""
        return await to_thread(self.batch, list(ops))

    def forget(
        self,
        tenant: Id,
        *,
        fact: Any = UNSET,
        namespace: Namespace | UnsetType = UNSET,
        key: str | UnsetType = UNSET,
    ) -> Receipt:
        """Erase a `fact`, the item with this `namespace` and `key`, or else the whole tenant.

        It is erased in stilltrue and removed from the store, and the `Receipt` is returned. A fact
        is erased in `namespace`, or without one in all the tenant's namespaces. Raises
        `InvalidMessage` if the namespace is not this tenant's, or if you give a key as `fact` or
        a fact as `key`.
        """
        self._require_no_loop()
        writer = self._writer(tenant)
        if fact is key is namespace is UNSET:
            receipt = writer.forget()
            receipt.records = [id for id in receipt.records if not str(id).startswith(NOTE)]
            self._delete(item for own in self._own_namespaces(tenant) for item in self._items(own))
            return receipt
        if not isinstance(namespace, UnsetType) and not self._belongs_to(tenant, namespace):
            raise InvalidMessage(f"The namespace {namespace} is not this tenant's.")
        if fact is UNSET and isinstance(key, str) and not isinstance(namespace, UnsetType):
            return self._forget_key(writer, namespace, key)
        fact = None if fact is UNSET else as_json(fact)
        if key is not UNSET or not writer.tenant.fact_key.fact(fact):
            raise InvalidMessage("`forget` takes a `fact`, or a `namespace` and a `key`.")
        return self._forget_fact(writer, fact, namespace)

    async def aforget(self, tenant: Id, **target: Any) -> Receipt:
        """Run `forget` in a thread. Use this with an asynchronous store."""
        return await to_thread(self.forget, tenant, **target)

    def backfill(self, prefix: Namespace = ()) -> int:
        """Register the items already stored under the namespace `prefix`, and return how many."""
        count = 0
        for namespace in self._namespaces(prefix):
            if (tenant := self._tenant_of(namespace)) is not None:
                writer = self._writer(tenant)
                items = list(map(_without_tenant, self._items(namespace)))
                self._split_facts(writer, items)
                count += writer.backfill(items)
        return count

    async def abackfill(self, prefix: Namespace = ()) -> int:
        """Run `backfill` in a thread. Use this with an asynchronous store."""
        return await to_thread(self.backfill, prefix)

    def _require_no_loop(self) -> None:
        """Refuse a call from an async store's own loop now, before stilltrue gets the write."""
        with suppress(RuntimeError):  # no loop is running
            if get_running_loop() is getattr(self.store, "_loop", None):
                raise InvalidStateError(
                    "The store is asynchronous: use `aput`, `aforget` and so on."
                )

    def _forget_key(self, writer: DualWriter, namespace: Namespace, key: str) -> Receipt:
        receipt = writer.forget(LangGraphItem.id(namespace, key))
        if not receipt.records and self._with_fact(writer, key, self._items(namespace)):
            raise InvalidMessage(f"{key!r} is a fact, so its items remain. Give it as `fact`.")
        return receipt

    def _forget_fact(self, writer: DualWriter, fact: Any, only: Namespace | UnsetType) -> Receipt:
        if isinstance(only, UnsetType):
            namespaces, value = self._own_namespaces(writer.tenant.name), fact
        else:
            namespaces, value = [only], namespaced(fact, only)
            langgraph_facts.split(writer.tenant, fact)
        items = [item for namespace in namespaces for item in self._items(namespace)]
        stored = self._with_fact(writer, fact, items)
        for item in stored:  # so that the erase reaches what was drawn from an untracked item
            self._note_once(writer.tenant.name, item.namespace)
        receipt = writer.forget(fact=value)
        self._delete(stored)  # what was never tracked is in no receipt
        if not (stored or receipt.records) and any(item.key == fact for item in items):
            raise InvalidMessage(
                f"{fact!r} is a key, so its item remains. Give `namespace` and `key`."
            )
        return receipt

    def _with_fact(self, writer: DualWriter, fact: Any, items: Iterable[Item]) -> list[Item]:
        key_of = writer.tenant.fact_key.fact
        return [
            item
            for item in items
            if key_of(fact) and writer.fact_of(item) == key_of(namespaced(fact, item.namespace))
        ]

    def _run(self, ops: list[Op]) -> list[Result]:
        return self.store.batch(ops) if ops else []

    def _writer(self, tenant: Id) -> DualWriter:
        return DualWriter(self._client.tenant(tenant), self._fields, partial(self._remove, tenant))

    def _belongs_to(self, tenant: Id, namespace: Namespace) -> bool:
        owner = self._tenant_of(namespace)
        return owner is not None and id_text(owner) == id_text(tenant)

    def _tracked(self, op: Any) -> PutOp:
        put: PutOp = op
        if put.ttl is not None:
            raise InvalidMessage("`ttl` is not supported, since stilltrue could not follow it.")
        if (tenant := self._tenant_of(put.namespace)) is None:
            return put
        writer = self._writer(tenant)
        if put.value is None:
            writer.mark_deleted([LangGraphItem.id(put.namespace, put.key)])
            return put
        now = datetime.now(UTC)
        item = Item(
            value=dict(put.value),
            key=put.key,
            namespace=put.namespace,
            created_at=now,
            updated_at=now,
        )
        self._split_facts(writer, [item])
        return put._replace(value=writer.track([item])[0].value)

    def _read(self, op: Op) -> Any:
        if isinstance(op, SearchOp):
            return self._search(op)
        (result,) = self._run([op])
        if not isinstance(result, Item) or (tenant := self._tenant_of(result.namespace)) is None:
            return result
        writer, items = self._writer(tenant), [_without_tenant(result)]
        self._split_facts(writer, items)
        return next(map(_without_stamps, writer.still_current(items)), None)

    def _search(self, op: SearchOp) -> list[Any]:
        """Search, with `offset` counting current items, so that pages have no gap or overlap."""

        def fetch(size: int) -> Any:
            return self._run([op._replace(offset=0, limit=size)])[0]

        current = first_current(op.offset + op.limit, fetch, lambda hits: self._current(hits, op))
        return current[op.offset :]

    def _current(self, items: list[Any], op: SearchOp) -> list[Any]:
        """Resolve a search's items, each with its own tenant, since a search may span several."""
        by_tenant: dict[Id | None, list[Any]] = defaultdict(list)
        for item in items:
            by_tenant[self._tenant_of(item.namespace)].append(item)
        current = []
        for tenant, own in by_tenant.items():
            if tenant is None:
                current += own
                continue
            writer, own = self._writer(tenant), list(map(_without_tenant, own))
            self._split_facts(writer, own)
            current += map(_without_stamps, writer.current(own, partial(_admits, op, tenant)))
        if len(by_tenant) > 1:
            current.sort(key=lambda item: (item.score is None, -(item.score or 0)))
        return current

    def _split_facts(self, writer: DualWriter, items: list[Item]) -> None:
        for item, record in zip(items, writer.identities(items), strict=True):
            if "fact_in_namespace" in record:
                self._note_once(writer.tenant.name, item.namespace)
                self._split_once(writer.tenant.name, encode(record["fact_in_namespace"]))

    def _note(self, tenant: Id, namespace: Namespace) -> None:
        langgraph_facts.note(self._client.tenant(tenant), namespace)

    def _split(self, tenant: Id, fact: bytes) -> None:
        langgraph_facts.split(self._client.tenant(tenant), msgspec.json.decode(fact))

    def _delete(self, items: Iterable[Item]) -> None:
        self._run([PutOp(item.namespace, item.key, None) for item in items])

    def _own_namespaces(self, tenant: Id) -> list[Namespace]:
        return list(filter(partial(self._belongs_to, tenant), self._namespaces(())))

    def _remove(self, tenant: Id, ids: list[Any]) -> None:
        pairs = filter(None, map(LangGraphItem.split_id, ids))
        self._run([PutOp(ns, key, None) for ns, key in pairs if self._belongs_to(tenant, ns)])

    def _namespaces(self, prefix: Namespace) -> Iterator[Namespace]:
        return _paged(lambda **page: self.store.list_namespaces(prefix=prefix or None, **page))

    def _items(self, namespace: Namespace) -> Iterator[Item]:
        items = _paged(lambda **page: self.store.search(namespace, **page))
        return (item for item in items if item.namespace == namespace)


def _paged(read: Callable[..., list[Any]]) -> Iterator[Any]:
    for offset in count(0, _PAGE):
        yield from (page := read(limit=_PAGE, offset=offset))
        if len(page) < _PAGE:
            return


def _admits(op: SearchOp, tenant: Id, item: Item) -> bool:
    """Return whether a promoted item passes the filter. Its namespace is the stale hit's."""
    return surely_matches(op.filter or {}, item.value | {TENANT: str(tenant)})


def _without_tenant(item: Any) -> Any:
    """Return a copy without the tenant's stamp, since only the namespace decides the tenant."""
    item = copy(item)
    item.value = {name: value for name, value in item.value.items() if name != TENANT}
    return item


def _without_stamps(item: Any) -> Any:
    """Return a copy with the value as it was put, and its date in `updated_at` for `use`."""
    item = copy(item)  # an in-memory store hands out its own objects
    if date := item.value.get(VALIDITY["valid_from"]) or item.value.get(DATE):
        item.updated_at = datetime.fromisoformat(date)
    item.value = unstamped(item.value)
    return item
