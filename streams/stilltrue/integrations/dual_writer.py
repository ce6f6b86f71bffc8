"""What all wrappers share: each write goes to stilltrue first, and then to the wrapped store.

A store that fails can then only be behind, which a recall corrects.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import UNSET, UnsetType

from stilltrue_resolver import Json, Receipt, batched, normalize

from ..client.adapters.chunks import is_shared_chunk
from ..client.adapters.fields import TENANT, Fields
from ..client.adapters.hits import Hits
from ..client.encoding import id_text
from ..client.sync_client import Tenant
from ..client.types import Id, When
from ..errors import InvalidMessage

T = TypeVar("T")

_DELETE_BATCH = 500  # ids in one call to a store
# An option with one of these words in its name chooses where a store writes.
_LOCATION_WORDS = ("namespace", "partition", "shard", "collection", "tenant")
_RECALL_BATCH = 250  # hits in one recall, which leaves room for as many from earlier recalls


class DualWriter:
    """Writes and resolves one tenant's items. `remove` deletes ids from the wrapped store."""

    def __init__(
        self,
        tenant: Tenant,
        fields: Fields | None,
        remove: Callable[[list[Any]], object] = lambda ids: None,
    ) -> None:
        if not isinstance(tenant, Tenant):
            raise TypeError(
                "A wrapper takes a tenant of the blocking client: StillTrue().tenant()."
            )
        self.tenant = tenant
        self._fields = fields
        self._remove = remove

    def track(self, items: list[T], at: When | None = None) -> list[T]:
        """Store new versions, and return the stamped copies for the wrapped store."""
        return list(self.tenant.track(items, fields=self._fields, at=at))

    def backfill(self, items: Iterable[Any]) -> int:
        """Store what the wrapped store already holds, and return the count."""
        return self.tenant.backfill(iter(items), fields=self._fields)

    def records(self, hits: list[Any]) -> list[Json]:
        """Return the hits as records."""
        return Hits(hits, self._fields, self.tenant.fact_key).records()

    def identities(self, hits: list[Any]) -> list[Json]:
        """Return records for their ids and facts only, even if their dates are malformed."""
        return Hits(hits, self._fields, self.tenant.fact_key).identities()

    def fact_of(self, hit: Any) -> bytes:
        """Return the key of the hit's fact, which is empty if it has none."""
        return self.tenant.fact_key.fact_in(self.identities([hit])[0].get("metadata"))

    def current(self, hits: list[T], admits: Callable[[T], bool] | None = None) -> list[T]:
        """Return the current versions of any number of hits.

        `admits` says whether the search's filter allows a version that the search did not return.
        """
        returned = set(map(id, hits))  # a hit that is still current comes back as the same object
        where = admits and (lambda hit: id(hit) in returned or admits(hit))

        def resolve(batch: list[T]) -> list[T]:
            return list(self.tenant.current(batch, fields=self._fields, where=where))

        if len(hits) <= _RECALL_BATCH:
            return resolve(hits) if hits else []
        winners: dict[bytes | str, list[T]] = {}  # by the key that they state, which may be old
        for batch in batched(hits, _RECALL_BATCH):
            # A fact's winner so far competes again, since its versions may be untracked.
            contested = [key for key in dict.fromkeys(map(self._key, batch)) if key in winners]
            resolved = resolve([hit for key in contested for hit in winners[key]] + batch)
            winners |= {key: [] for key in contested}
            for hit in resolved:
                winners.setdefault(self._key(hit), []).append(hit)
        return list({self._id(hit): hit for group in winners.values() for hit in group}.values())

    def _key(self, hit: Any) -> bytes | str:
        return self.fact_of(hit) or self._id(hit)

    def _id(self, hit: Any) -> str:
        return normalize(self.identities([hit])[0]["id"])

    def still_current(self, hits: list[T]) -> list[T]:
        """Drop the stale hits without replacing them, as a lookup by id must."""
        wanted = {normalize(record["id"]) for record in self.records(hits)}
        current = self.current(hits)
        pairs = zip(current, self.records(current), strict=True)
        return [hit for hit, record in pairs if normalize(record["id"]) in wanted]

    def owns(self, item: Any) -> bool:
        """Return whether a document or node is this tenant's, as is one with no tenant's stamp."""
        stamp = (item.metadata or {}).get(TENANT)
        return stamp is None or normalize(stamp) == id_text(self.tenant.name)

    def removable(self, ids: list[Any], stored: list[Any]) -> list[Any]:
        """Return the ids except those of `stored` items that are shared or another tenant's."""
        pairs = zip(stored, self.identities(stored), strict=True)
        kept = {id_text(r["id"]) for item, r in pairs if is_shared_chunk(r) or not self.owns(item)}
        return [id for id in ids if id_text(id) not in kept]

    def require_own(self, items: Iterable[Any]) -> None:
        """Raise `InvalidMessage` if any of the items is another tenant's."""
        if not all(map(self.owns, items)):
            raise InvalidMessage("The store holds one of these ids for another tenant.")

    def mark_deleted(self, ids: Sequence[Id]) -> None:
        """Delete records in stilltrue only; the caller deletes them from the wrapped store."""
        self.tenant.delete_all(ids)

    def delete(self, ids: Sequence[Id]) -> None:
        """Delete records in stilltrue, and then from the wrapped store."""
        self.mark_deleted(ids)
        self._remove_all(ids)

    def forget(self, id: Id | UnsetType = UNSET, fact: Any = UNSET) -> Receipt:
        """Erase in stilltrue, and then remove the erased records from the wrapped store."""
        receipt = self.tenant.forget(id, fact=fact)
        ids = receipt.records if isinstance(id, UnsetType) else [id]  # it may be untracked
        rewritten = set(map(normalize, receipt.rewritten))
        self._remove_all([erased for erased in ids if id_text(erased) not in rewritten])
        return receipt

    def _remove_all(self, ids: Sequence[Id]) -> None:
        for batch in batched(list(ids), _DELETE_BATCH):
            self._remove(batch)


def require_default_location(options: Mapping[str, Any]) -> None:
    """Refuse an option that sends one write to another namespace, partition or collection.

    What is written there would be promoted into searches here, and missed by `forget`.
    """
    for name, value in options.items():
        if value is not None and any(word in name for word in _LOCATION_WORDS):
            raise InvalidMessage(
                f"`{name}` cannot be chosen for one write. Set it on the store, and give each such "
                "store its own wrapper and its own tenant."
            )


def first_current(
    k: int, search: Callable[[int], list[T]], resolve: Callable[[list[T]], list[T]]
) -> list[T]:
    """Ask `search` for more and more hits, until `k` are current or the store has no more.

    Old versions would otherwise crowd out the current ones.
    """
    size = k
    while True:
        hits = search(size)
        current = resolve(hits)
        if len(current) >= k or len(hits) < size:
            return current[:k]
        size *= 4


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Add the name of the extra to install to the error of a failed import."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install stilltrue with its `{extra}` extra"
        raise ModuleNotFoundError(f"{error}: {advice}.", name=error.name) from None
