"""The messages that change state, as they are sent. Fields that are not named here are kept."""

from typing import Any, Literal

from msgspec import Raw, Struct

from .identity import Id
from .times import Time

ABSENT = Raw(b"null")


class PremiseMessage(Struct, gc=False):
    kind: Literal["source", "authority", "model", "record", "connection"]
    id: Id
    version: Id | None = None
    part: Id | None = None


class RecordMessage(Struct, gc=False):
    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    metadata: dict[str, Any] | None = None
    updated_at: Time | None = None
    created_at: Time | None = None
    valid_until: Time | None = None
    expires_at: Time | None = None
    source: Any = None


class EndingMessage(Struct, gc=False):
    """A delete, retract, erase or close."""

    op: str
    tenant: Id | None = None
    at: Time | None = None
    id: Id | None = None
    fact_id: Any = None
    everything: bool | None = None
    version: Time | None = None
    grounds: Raw = ABSENT
    request_id: Id | None = None
    reply_to: str | None = None


class ConnectionMessage(Struct, gc=False):
    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    kind: Literal["assessment", "recommendation", "application"] | None = None
    receiving_use: Raw = ABSENT
    conditions: Raw = ABSENT
    outcome: Raw = ABSENT
    depends_on: list[PremiseMessage] | None = None
    updated_at: Time | None = None
    created_at: Time | None = None
    valid_until: Time | None = None
    expires_at: Time | None = None


class ChangeMessage(Struct, gc=False):
    kind: Literal["source", "authority", "model"]
    op: str | None = None
    tenant: Id | None = None
    id: Id | None = None
    version: Id | None = None
    changed_at: Time | None = None
    parts: dict[str, Id] | None = None
    summary: str | None = None
