"""The shapes of the API's query strings and responses. Their docstrings appear in OpenAPI."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct

from stilltrue_resolver import Json, episode_results, limits, reading_schemas, result_schemas

from ..admin import Letter, Status
from ..client.transport.wire import Problem

Tenant = Annotated[str, Meta(min_length=1, description="Only this tenant's.")]

_RESULT_TYPES = (
    episode_results.RESULT_TYPES | result_schemas.RESULT_TYPES | reading_schemas.RESULT_TYPES
)
_ENVELOPE = [("request_id", str | int), ("tenant", str | int), ("status", Literal["ok"])]


def _as_sent(name: str, result: type[Struct], *fields: tuple[str, Any]) -> Any:
    """Return one of the resolver's result types as it is sent, with the envelope's fields."""
    if "pending" in result.__struct_fields__:
        fields += (("pending", bool),)  # it is always sent, though its struct has a default
    return defstruct(name, [*_ENVELOPE, *fields], bases=(result,), kw_only=True)


# The results that each op can have. A recall's `memories` take other types only inside a client.
RESULTS = {
    op: [_as_sent(f"{op.title().replace('_', '')}Result", result)]
    for op, result in _RESULT_TYPES.items()
}
RESULTS["recall"] = [_as_sent("RecallResult", result_schemas.Recall, ("memories", list[Json]))]
RESULTS["check"] += [_as_sent("EpisodeCheckResult", episode_results.EpisodeChecks)]
RECEIPT_PAGE: Any = _as_sent("ReceiptPage", result_schemas.ReceiptPage)


class WriteQuery(Struct, forbid_unknown_fields=True):
    """The query string of a write."""

    timeout_ms: Annotated[
        int, Meta(ge=1, le=86_400_000, description="How long to wait for receipts.")
    ] = 30_000


class NoticesQuery(Struct, forbid_unknown_fields=True):
    """The query string of `GET /v1/notices`."""

    tenant: Tenant | None = None
    start: Annotated[
        Literal["latest", "earliest"], Meta(description="Where to start with no `Last-Event-ID`.")
    ] = "latest"


class LettersQuery(Struct, forbid_unknown_fields=True):
    """The query string of `GET /v1/dead-letters`."""

    tenant: Tenant | None = None
    since: Annotated[str, Meta(description="Only those refused since this time.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.ITEMS)] = 100
    cursor: Annotated[str, Meta(description="The `cursor` of the page before.")] | None = None


class Failure(Struct, kw_only=True, omit_defaults=True):
    """An error. That of a request repeats its id and tenant, where those can be read."""

    request_id: str | int | bool | None = None
    tenant: str | int | bool | None = None
    status: Literal["error"]
    error: Problem


class Accepted(Struct, omit_defaults=True):
    """Kafka has the messages. Each erase with a `request_id` adds the pages of its receipt."""

    status: Literal["ok"]
    accepted: int
    receipts: list[RECEIPT_PAGE] = []


class Healthy(Struct):
    """The worker passed the probe."""

    status: Literal["ok"]


class Caller(Struct, omit_defaults=True):
    """What the token may access. `tenants` is null for all of them.

    `embedded` is true on a SQLite file, which has no overview and no dead letters.
    """

    tenants: list[str] | None
    prefix: str
    fact_key: str | list[str]
    embedded: bool = False


class Overview(Struct):
    """The status of the deployment, and its traffic.

    `sent` counts each topic's messages up to the time `at`. `answered_here` counts the requests
    that this worker has answered over HTTP. `age_seconds` is how old the figures are: while Kafka
    or Redis is slow, they are the last that could be read.
    """

    status: Status
    sent: dict[str, int]
    at: float
    answered_here: int
    age_seconds: float


class Letters(Struct):
    """A page of dead letters, newest first. `cursor` is null on the last page."""

    letters: list[Letter]
    cursor: str | None
