"""The messages as they are sent. A put may have fields that are not named here, which are kept.

These class names are published, as the schema names of the OpenAPI and AsyncAPI documents.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Raw, Struct

from ..values import limits
from ..values.ids import Id
from ..values.times import Time

ABSENT = Raw(b"null")  # the default of a field that is kept as raw JSON

PageSize: TypeAlias = Annotated[int, Meta(ge=1, le=limits.ITEMS)]


class Options(Struct, forbid_unknown_fields=True, gc=False):
    """The fields that every request has."""

    request_id: Id | None = None
    tenant: Id | None = None
    op: str | None = None
    reply_to: str | None = None
    consistency: Literal["strong", "eventual"] = "strong"
    timeout_ms: Annotated[int, Meta(ge=0, le=86_400_000)] = 30_000


class PremiseMessage(Struct, gc=False):
    """Something that a connection was drawn from."""

    kind: Literal["source", "authority", "model", "record", "absence", "connection"]
    id: Id
    version: Id | None = None
    part: Id | None = None
    chunk: Id | None = None
    fact_hash: Annotated[str, Meta(pattern="^[0-9a-f]{24}$", max_length=24)] | None = None


class RecordMessage(Struct, gc=False):
    """A version of a record."""

    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    metadata: dict[str, Any] | None = None
    updated_at: Time | None = None
    created_at: Time | None = None
    valid_until: Time | None = None
    expires_at: Time | None = None
    valid_from: Time | None = None
    source: Any = None
    fact_moved_at: Any = None
    fact_id: Any = None  # read only to refuse it: the fact value belongs in `metadata`


class EndingMessage(Struct, gc=False):
    """A delete, retract, erase or close."""

    op: str
    tenant: Id | None = None
    at: Time | None = None
    id: Id | None = None
    fact_id: Any = None
    everything: bool | None = None
    up_to_now: bool | None = None
    version: Time | None = None
    grounds: Raw = ABSENT
    request_id: Id | None = None
    reply_to: str | None = None


class ConnectionMessage(Struct, gc=False):
    """An edition of a connection."""

    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    kind: Literal["assessment", "recommendation", "application"] | None = None
    receiving_use: Raw = ABSENT
    conditions: Raw = ABSENT
    outcome: Raw = ABSENT
    cost: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    depends_on: list[PremiseMessage] | None = None
    drawn_from: list[PremiseMessage] | None = None
    updated_at: Time | None = None
    created_at: Time | None = None
    valid_until: Time | None = None
    expires_at: Time | None = None
    valid_from: Any = None  # read only to refuse it


class ChangeMessage(Struct, gc=False):
    """An edition of a source, an authority or a model."""

    kind: Literal["source", "authority", "model"]
    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    version: Id | None = None
    changed_at: Time | None = None
    parts: dict[str, Id] | None = None
    summary: str | None = None
    valid_from: Any = None  # read only to refuse it


class DescribedMessage(Struct, forbid_unknown_fields=True, gc=False):
    """What is known of a message that an `erased` request asks about."""

    kind: Literal["record", "connection", "source", "authority", "model", "episode", "question"] = (
        "record"
    )
    id: Id | None = None
    fact_id: Any = None
    at: Time | None = None
    sent_at: Time | None = None
    depends_on: list[PremiseMessage] | None = None


Status: TypeAlias = Literal[
    "unknown", "erased", "closed", "expired", "reopened", "inspect", "valid"
]


class CandidateMessage(RecordMessage, gc=False):
    """A search hit."""

    op: Any = None
    score: int | float | None = None


class Resolver(Struct, forbid_unknown_fields=True, gc=False):
    """The options of a recall."""

    fact_key: str | list[str] | None = None
    promote: bool = True
    include_supersession_chain: bool = False
    include_premises: bool = False
    include_outcomes: bool = False
    expand_ids: bool = False


class RecallMessage(Options, kw_only=True):
    """Asks for the current versions of some search hits."""

    candidates: list[Raw]
    current_fact_resolver: Resolver | None = None
    as_of: Time | None = None


class HistoryMessage(Options):
    """Asks for the versions of a fact or record, or the editions of a connection."""

    id: Id | None = None
    fact_id: Any = None
    connection_id: Id | None = None
    limit: PageSize = 100
    cursor: str | None = None


class CheckMessage(Options):
    """Asks for the status of some connections or episodes."""

    connection_ids: list[Id] | None = None
    episode_ids: list[Id] | None = None
    audience: Id | None = None
    receiving_use: Raw = ABSENT
    conditions: Raw = ABSENT


class ListMessage(Options):
    """Asks for a page of a tenant's connections."""

    status: Status | None = None
    kind: Literal["source", "authority", "model", "record", "connection"] | None = None
    id: Id | None = None
    limit: PageSize = 100
    cursor: str | None = None


class ImpactMessage(Options, kw_only=True):
    """Asks which connections a message would affect, without storing it."""

    topic: Literal["writes", "changes", "connections"]
    message: Raw
    as_heard: bool = False  # send a change to `*`, unless the tenant has its own for that source


class ErasedMessage(Options, kw_only=True):
    """Asks whether an erase covers each of some messages."""

    messages: list[DescribedMessage]


REQUESTS: dict[str, Any] = {
    "recall": RecallMessage,
    "history": HistoryMessage,
    "check": CheckMessage,
    "list": ListMessage,
    "impact": ImpactMessage,
    "erased": ErasedMessage,
}
