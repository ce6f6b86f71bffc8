"""Each kind of listing: where its terms come from, and what a page shows for them."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import Raw, Struct

from ...clock import Clock
from ...concurrency import gather_all
from ...messages import reading_schemas as schemas
from ...messages.requests import Request
from ...rules.queries import export, listings
from ...rules.queries.listings import Entry, name_in, plain_term
from ...state import row_names
from ...state.transaction import Loading, Transaction
from ...store import budget
from ...store.protocol import BOOKKEEPING, SHARDS, Offsets, Read, Store, shard_of
from ...values import raw_json, times
from ...values.batches import batched
from ...values.fact_key import FactKey
from ...values.ids import EVERY_TENANT, PROBE_TENANT, normalize
from .. import loader
from ..loader import Task

T = TypeVar("T")

_ROWS_AT_ONCE = 1_000
_TENANTS_AT_ONCE = 32


class Listing(ABC):
    """One request's listing. Unless a subclass says otherwise, its terms are a tenant's rows."""

    letters: tuple[bytes, ...] = ()  # with which the names of those rows start
    term_of = staticmethod(plain_term)

    def __init__(self, store: Store, clock: Clock, fact_key: FactKey, request: Request) -> None:
        self.store, self.clock, self.fact_key = store, clock, fact_key
        self.tenant = request.tenant
        self.message: Any = request.body
        self.key: Hashable = type(self), self.tenant
        self.scanned = [self.tenant]

    @property
    def shards(self) -> Iterable[int]:
        """The shards that must have applied all earlier input."""
        return set(map(shard_of, self.scanned))

    @property
    def prefixes(self) -> list[bytes]:
        """What the terms that it lists start with, in order."""
        return [b""]

    async def offsets(self) -> Offsets:
        """Return how much of the input all of its shards have applied."""
        read = await self.store.read({shard: [] for shard in self.shards}, offsets=True)
        first, *others = (result.offsets for result in read.values())
        return {name: min([at, *(o.get(name, 0) for o in others)]) for name, at in first.items()}

    async def revision(self) -> object:
        """Return the revisions of the tenants whose rows are scanned."""
        reads = ({shard_of(name): [Read(name, [row_names.REVISION])]} for name in self.scanned)
        results = await gather_all(map(self.store.read, reads))
        return [result.rows for by_shard in results for result in by_shard.values()]

    async def terms(self, known: Mapping[bytes, bytes]) -> AsyncIterator[list[bytes]]:
        """Yield the terms of the scanned tenants' rows."""
        for tenant in self.scanned:
            async for names in self.rows(tenant, self.letters):
                yield list(map(self.term_of, names))

    @abstractmethod
    async def entries(self, terms: list[bytes], within: bytes | None) -> list[Entry]:
        """Return the entries of these terms. Those of the first start at `within`."""

    @abstractmethod
    def result(self, entries: list[Entry], cursor: str | None) -> Struct:
        """Return the page with these entries."""

    async def rows(self, tenant: str, letters: tuple[bytes, ...]) -> AsyncIterator[list[bytes]]:
        """Yield the names of those of a tenant's rows that start with one of these letters."""
        cursor: bytes | None = b""
        while cursor is not None:
            names, cursor = await self.store.scan_rows(tenant, cursor)
            for batch in batched([n for n in names if n.startswith(letters)], _ROWS_AT_ONCE):
                yield batch

    async def run(self, rule: Callable[[Transaction], Loading[T]], tenant: str | None = None) -> T:
        """Run a rule on the rows of the request's tenant, or of another."""
        task = Task(shard_of(tenant or self.tenant), tenant or self.tenant, rule)
        await loader.run(self.store, self.clock, [task], follow=False)
        return task.result


class Facts(Listing):
    """The current record of each of a tenant's facts."""

    letters = row_names.FACT, row_names.RECORD

    @property
    def prefixes(self) -> list[bytes]:
        return listings.term_prefixes(self.message.prefix)

    async def terms(self, known: Mapping[bytes, bytes]) -> AsyncIterator[list[bytes]]:
        """Yield the terms of facts and records. Only a fact that is not `known` has to be read."""
        unknown: list[bytes] = []
        async for names in self.rows(self.tenant, self.letters):
            yield [known[name] for name in names if name in known]
            unknown += [name for name in names if name not in known]
            if len(unknown) >= _ROWS_AT_ONCE:
                yield await self._read_terms(unknown)
                unknown = []
        yield await self._read_terms(unknown)

    async def entries(self, terms: list[bytes], within: bytes | None) -> list[Entry]:
        as_of = times.optional(self.message.as_of, "as_of") or times.FOREVER
        options = self.fact_key, self.message.prefix, as_of, self.message.include_premises
        return await self.run(lambda tx: listings.fact_entries(tx, terms, *options))

    def result(self, entries: list[Entry], cursor: str | None) -> Struct:
        premises: Any = Raw(b"[%b]" % b"".join(entry.premises for entry in entries)[:-1])
        return schemas.FactPage(_encoded(entries), cursor, premises)

    async def _read_terms(self, names: list[bytes]) -> list[bytes]:
        if not names:
            return []
        try:
            with budget.limit(budget.BATCH_BYTES if names[1:] else budget.left()):
                return await self.run(
                    partial(listings.fact_terms, names=names, fact_key=self.fact_key)
                )
        except budget.OverBudget:
            parts = batched(names, max(1, len(names) // budget.PARTS))
        return [term for part in parts for term in await self._read_terms(part)]


class Sources(Listing):
    """A tenant's own sources, and the shared ones."""

    letters = row_names.SOURCES

    def __init__(self, store: Store, clock: Clock, fact_key: FactKey, request: Request) -> None:
        super().__init__(store, clock, fact_key, request)
        self.scanned = list({self.tenant, EVERY_TENANT})

    async def entries(self, terms: list[bytes], within: bytes | None) -> list[Entry]:
        return await self.run(lambda tx: listings.source_entries(tx, terms))

    def result(self, entries: list[Entry], cursor: str | None) -> Struct:
        return schemas.SourcePage(_encoded(entries), cursor)


class Export(Listing):
    """All that a tenant holds."""

    letters = export.LETTERS
    term_of = staticmethod(export.term_of)
    _items = 1  # that are read of each term; it grows while the page has room

    async def entries(self, terms: list[bytes], within: bytes | None) -> list[Entry]:
        self._items = min(4 * self._items, max(16, _ROWS_AT_ONCE // len(terms)))
        while True:
            rule = partial(export.entries, terms=terms, after=within or b"", size=self._items)
            try:
                with budget.limit(budget.BATCH_BYTES if self._items > 1 else budget.left()):
                    return await self.run(rule)
            except budget.OverBudget:
                if terms[1:]:  # the caller takes fewer
                    raise
                self._items = max(1, self._items // budget.PARTS)

    def result(self, entries: list[Entry], cursor: str | None) -> Struct:
        return schemas.ExportPage(_encoded(entries), cursor)


class Tenants(Listing):
    """The tenants that hold any text or, with `include_erased`, any row."""

    def __init__(self, store: Store, clock: Clock, fact_key: FactKey, request: Request) -> None:
        super().__init__(store, clock, fact_key, request)
        among = self.message.among
        self._among = None if among is None else frozenset(map(normalize, among))
        self.key = Tenants, self._among

    @property
    def shards(self) -> Iterable[int]:
        return range(SHARDS)

    @property
    def prefixes(self) -> list[bytes]:
        return [plain_term(form.encode()) for form in listings.forms_of(self.message.prefix)]

    async def revision(self) -> object:
        """Return None, since nothing records that a tenant has appeared."""
        return None

    async def terms(self, known: Mapping[bytes, bytes]) -> AsyncIterator[list[bytes]]:
        """Yield the terms of the tenants' names."""
        async for names in self._names():
            listed = set(names) - {BOOKKEEPING, EVERY_TENANT, PROBE_TENANT}
            yield [plain_term(name.encode()) for name in listed]

    async def entries(self, terms: list[bytes], within: bytes | None) -> list[Entry]:
        batches = batched(terms, _TENANTS_AT_ONCE)
        return [entry for batch in batches for entry in await gather_all(map(self._entry, batch))]

    def result(self, entries: list[Entry], cursor: str | None) -> Struct:
        return schemas.TenantPage(_encoded(entries), cursor)

    async def _names(self) -> AsyncIterator[Iterable[str]]:
        if self._among is not None:
            yield self._among
            return
        for shard in range(SHARDS):
            cursor: bytes | None = b""
            while cursor is not None:
                names, cursor = await self.store.scan_tenants(shard, cursor, indexed=False)
                yield names

    async def _entry(self, term: bytes) -> Entry:
        tenant = name_in(term).decode()
        is_listed = listings.starts_with(tenant, self.message.prefix) and await self._holds(tenant)
        return Entry(term, raw_json.encode(tenant) if is_listed else None)

    async def _holds(self, tenant: str) -> bool:
        """Return whether a tenant is to be listed. Usually its first row shows that."""
        any_row, size = self.message.include_erased, 1
        letters = (b"",) if any_row else (*row_names.KINDS, row_names.VERSION)
        async for names in self.rows(tenant, letters):
            while names:
                some, names, size = names[:size], names[size:], min(4 * size, _ROWS_AT_ONCE)
                if any_row or await self.run(partial(listings.has_text, rows=some), tenant):
                    return True
        return False


def _encoded(entries: list[Entry]) -> list[Any]:
    return [Raw(entry.encoded) for entry in entries if entry.encoded]


BY_MESSAGE: dict[type, type[Listing]] = {
    schemas.FactsMessage: Facts,
    schemas.ExportMessage: Export,
    schemas.SourcesMessage: Sources,
    schemas.TenantsMessage: Tenants,
}
