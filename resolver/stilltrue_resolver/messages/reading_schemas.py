"""The requests that read what is stored without a search, and their results."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from ..errors import Refused
from ..values import limits, times
from ..values.ids import EVERY_TENANT, Id, normalize, tenant_of
from ..values.times import Time
from . import fields
from .schemas import Options, PageSize

Json: TypeAlias = dict[str, Any]
SourceKind: TypeAlias = Literal["source", "authority", "model"]


class GetMessage(Options):
    """Asks for a fact's current record."""

    fact_id: Any = None
    as_of: Time | None = None
    include_premises: bool = False


class EditionsMessage(Options):
    """Asks for a page of the editions of a source, as the tenant sees it."""

    kind: SourceKind = "source"
    id: Id | None = None
    limit: PageSize = 100
    cursor: str | None = None


class ListingMessage(Options):
    """A request for which the workers scan the store, since no index lists what it asks for."""

    limit: PageSize = 100
    cursor: str | None = None

    def validate(self) -> None:
        """Raise `Refused` unless the request can be answered."""
        Cursor.parse(self.cursor)


class FactsMessage(ListingMessage):
    """Asks for a page of the current records of a tenant's facts."""

    prefix: str | list[str | int | bool] | None = None
    as_of: Time | None = None
    include_premises: bool = False

    def validate(self) -> None:
        super().validate()
        times.optional(self.as_of, "as_of")
        parts = self.prefix if isinstance(self.prefix, list) else [self.prefix]
        if any(len(normalize(part).encode()) > limits.ID_BYTES for part in parts):
            raise Refused(f"`prefix` is over {limits.ID_BYTES} bytes long.")


class SourcesMessage(ListingMessage):
    """Asks for a page of the sources, authorities and models that a tenant sees."""


class TenantsMessage(ListingMessage):
    """Asks for a page of the tenants that hold something. Its own `tenant` is `*`."""

    prefix: str = ""
    among: list[Id] | None = None
    include_erased: bool = False

    def validate(self) -> None:
        super().validate()
        if self.tenant != EVERY_TENANT:
            raise Refused("`tenant` must be `*` in a request for `tenants`.")
        for name in fields.at_most(self.among or [], "among"):
            tenant_of(name)


class ExportMessage(ListingMessage):
    """Asks for a page of all that is held about a tenant, or with `*` of the shared sources."""


class CurrentRecord(Struct):
    """A fact's current record, or null. `premises` is filled only if it was asked for."""

    record: Json | None
    premises: list[Json] = []


class FactPage(Struct):
    """A page of current records, in order of fact value. Those without one come last."""

    records: list[Json]
    cursor: str | None
    premises: list[Json] = []


class EditionPage(Struct):
    """A source's current edition, or null, and a page of all its editions, newest first."""

    current: Json | None
    shared: bool
    editions: list[Json]
    cursor: str | None


class SourceEntry(Struct):
    """A source. `version` and `changed_at` are its current edition's, or null if withdrawn."""

    kind: str
    id: Any
    shared: bool
    version: Any
    changed_at: str | None


class SourcePage(Struct):
    """A page of sources, by kind and then by id."""

    sources: list[SourceEntry]
    cursor: str | None


class TenantPage(Struct):
    """A page of the names of tenants, in order."""

    tenants: list[str]
    cursor: str | None


class ExportPage(Struct):
    """A page of an export. Each line is a `restore` message for the writes topic."""

    lines: list[Json]
    cursor: str | None


class Cursor(Struct, array_like=True):
    """Where a listing goes on."""

    term: bytes = b""  # the last one that it has dealt with
    within: bytes | None = None  # where that term's entries go on, if it has more
    scans: dict[int, int] = {}  # by worker, the number of its first scan that is recent enough

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        """Return the cursor that a result gave, or the start if there is none."""
        try:
            return msgspec.msgpack.decode(bytes.fromhex(text), type=cls) if text else cls()
        except (ValueError, msgspec.DecodeError):
            raise Refused("`cursor` is not one that a result gave.") from None

    def __str__(self) -> str:
        return msgspec.msgpack.encode(self).hex()


REQUESTS: dict[str, Any] = {
    "get": GetMessage,
    "facts": FactsMessage,
    "editions": EditionsMessage,
    "sources": SourcesMessage,
    "tenants": TenantsMessage,
    "export": ExportMessage,
}
RESULT_TYPES: dict[str, type[Struct]] = {
    "get": CurrentRecord,
    "facts": FactPage,
    "editions": EditionPage,
    "sources": SourcePage,
    "tenants": TenantPage,
    "export": ExportPage,
}
