"""Validates requests: a recall, or a `history`, `check`, `list` or `impact`."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from . import cloudevents, limits, names, times, values
from .episodes.messages import REQUESTS, Inquiry
from .errors import Refused
from .identity import FactKey, Id, Key, key_of, normal, spelling, tenant_of
from .intake import RESULTS, Intake, Write, at_most, chunk_source, date_of, deadlines, unknown_op
from .messages import ABSENT, Options, PageSize, RecordMessage
from .rows import Premise
from .times import FOREVER, Instant, Time
from .work import Address

Status: TypeAlias = Literal[
    "unknown", "erased", "closed", "expired", "reopened", "inspect", "valid"
]


class CandidateMessage(RecordMessage, gc=False):
    op: Any = None
    score: int | float | None = None
    content: Raw = ABSENT


class Resolver(Struct, forbid_unknown_fields=True, gc=False):
    fact_key: str | list[str] | None = None
    promote: bool = True
    include_supersession_chain: bool = False
    include_premises: bool = False
    expand_ids: bool = False


class RecallMessage(Options, kw_only=True):
    candidates: list[Raw]
    current_fact_resolver: Resolver | None = None
    as_of: Time | None = None


class HistoryMessage(Options):
    id: Id | None = None
    fact_id: Any = None
    connection_id: Id | None = None
    limit: PageSize = 100
    cursor: str | None = None


class CheckMessage(Options):
    connection_ids: list[Id] | None = None
    episode_ids: list[Id] | None = None
    audience: Id | None = None
    receiving_use: Raw = ABSENT
    conditions: Raw = ABSENT


class ListMessage(Options):
    status: Status | None = None
    kind: Literal["source", "authority", "model", "record", "connection"] | None = None
    id: Id | None = None
    limit: PageSize = 100
    cursor: str | None = None


class ImpactMessage(Options, kw_only=True):
    topic: Literal["writes", "changes", "connections"]
    message: Raw
    as_heard: bool = False  # a change goes where this tenant hears its source from: itself, or `*`


class _Head(Struct, gc=False):
    op: Any = None
    request_id: Any = None
    tenant: Any = None
    reply_to: Any = None


class _Candidates(Struct, gc=False):
    op: Any = None
    candidates: list[CandidateMessage] = []


class Candidate(Struct, frozen=True, eq=False, gc=False):
    raw: Raw
    given: CandidateMessage
    key: Key
    instant: Instant  # NEVER if undated, until the table says which version it stands for
    fact: bytes
    source: tuple[Premise, ...] = ()
    stored: bool = True  # until the table says otherwise

    @property
    def name(self) -> bytes:
        return names.RECORD + self.key.encode()


class Recall(Struct, gc=False):
    candidates: list[Candidate]
    options: Resolver
    fact_key: FactKey
    by_table: bool  # the request's fact key is the workers'
    as_of: Instant
    has_chunks: bool


Question: TypeAlias = (
    Recall | RecallMessage | HistoryMessage | CheckMessage | ListMessage | ImpactMessage | Inquiry
)


class Request(Struct, gc=False):
    address: Address
    tenant: Key
    strong: bool
    timeout_ms: int
    question: Question


_HEAD = Decoder(_Head)
_CANDIDATES = Decoder(_Candidates)
_RECALL = Decoder(RecallMessage)
_OPS: dict[str, Decoder[Any]] = {
    "recall": _RECALL,
    "history": Decoder(HistoryMessage),
    "check": Decoder(CheckMessage),
    "list": Decoder(ListMessage),
    "impact": Decoder(ImpactMessage),
    **{op: Decoder(shape) for op, shape in REQUESTS.items()},
}


def read(intake: Intake, message: bytes | None) -> Request:
    body = values.screen(message)
    head = values.decode(_CANDIDATES, body)
    op = "recall" if head.op is None else head.op
    if not isinstance(op, str) or op not in _OPS:
        raise unknown_op(op, *_OPS)
    given = values.decode(_OPS[op], body)
    request_id, tenant = key_of(given.request_id, "request_id"), tenant_of(given.tenant)
    address = Address(
        spelling(given.request_id, request_id),
        spelling(given.tenant, tenant),
        intake.reply_topic(given.reply_to),
    )
    strong = given.consistency == "strong"
    if op != "recall":
        _validate(intake, given)
        return Request(address, tenant, strong, given.timeout_ms, given)
    recall = _recall(intake, tenant, given, at_most(head.candidates, "candidates"))
    return Request(address, tenant, strong and recall is not given, given.timeout_ms, recall)


def message_types() -> dict[str, Any]:
    """By `op`."""
    return {op: decoder.type for op, decoder in _OPS.items()}


def address_of(intake: Intake, message: bytes | None, only_op: str | None = None) -> Address | None:
    """Whom to tell that a message was refused, if that can be read from it."""
    try:
        head = _HEAD.decode(cloudevents.data_of(message or b"") or message or b"")
        request_id = spelling(head.request_id, key_of(head.request_id, "request_id"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Refused):
        return None
    if only_op not in (None, head.op):
        return None
    tenant = normal(head.tenant)
    readable = 0 < len(tenant.encode()) <= limits.ID_BYTES
    try:
        topic = intake.reply_topic(head.reply_to)
    except Refused:
        topic = RESULTS
    return Address(request_id, spelling(head.tenant, tenant) if readable else None, topic)


def _recall(
    intake: Intake, tenant: Key, given: RecallMessage, decoded: list[CandidateMessage]
) -> Recall | RecallMessage:
    as_of = times.optional(given.as_of, "as_of") or FOREVER
    options = given.current_fact_resolver
    fact_key = intake.fact_key
    candidates: list[Candidate] = []
    has_chunks = False
    try:
        for raw, one in zip(given.candidates, decoded, strict=True):
            if one.tenant is not None and one.tenant != tenant and normal(one.tenant) != tenant:
                raise Refused("`tenant` is not the request's.")
            if options is None:
                continue
            source: tuple[Premise, ...] = ()
            if not (one.source is one.valid_until is one.expires_at is None):
                deadlines(one)
                source = chunk_source(one.source)
                has_chunks |= bool(source)
            key, fact = key_of(one.id, "id"), fact_key.fact_in(one.metadata)
            candidates.append(Candidate(raw, one, key, date_of(one), fact, source))
    except Refused as refusal:
        place = next(n for n, other in enumerate(decoded) if other is one)
        raise Refused(f"In `candidates[{place}]`, {refusal}") from None
    if options is None:
        return given
    spec = options.fact_key
    asked = fact_key if spec is None or spec == fact_key.spec else FactKey(spec)
    by_table = asked is fact_key or asked == fact_key
    return Recall(candidates, options, asked, by_table, as_of, has_chunks)


def _validate(intake: Intake, given: Question) -> None:
    match given:
        case HistoryMessage():
            history_target(intake, given)
            start_of(given.cursor)
        case Inquiry():
            given.validate()
            start_of(getattr(given, "cursor", None))
        case CheckMessage(episode_ids=list(ids)):
            if given.connection_ids is not None or given.receiving_use != ABSENT:
                raise Refused("`check` takes `episode_ids` without any connections.")
            for id in at_most(ids, "episode_ids"):
                key_of(id, "episode_ids")
        case CheckMessage():
            if (given.connection_ids is None) == (given.receiving_use == ABSENT):
                raise Refused("`check` takes `connection_ids` or `receiving_use`, and only one.")
            for id in at_most(given.connection_ids or [], "connection_ids"):
                key_of(id, "connection_ids")
        case ListMessage():
            if (given.kind is None) != (given.id is None):
                raise Refused("`list` takes a premise's `kind` and `id` together.")
            if given.id is not None:
                key_of(given.id, "id")
            start_of(given.cursor)
        case ImpactMessage():
            write = hypothesis(intake, given, FOREVER)
            if write.tenant not in ("*", normal(given.tenant)):
                raise Refused("`message` names another `tenant` than the request's.")


def hypothesis(intake: Intake, given: ImpactMessage, now: Instant) -> Write:
    """The message of an `impact`, as if it were the last to be sent."""
    return intake.readers[given.topic](bytes(given.message), now, FOREVER)


def history_target(intake: Intake, given: HistoryMessage) -> bytes:
    if sum(one is not None for one in (given.id, given.fact_id, given.connection_id)) != 1:
        raise Refused("`history` takes `id` or `fact_id` or `connection_id`, and only one.")
    if given.id is not None:
        return names.timeline("record", key_of(given.id, "id"))
    if given.connection_id is not None:
        return names.timeline("connection", key_of(given.connection_id, "connection_id"))
    return intake.fact(given.fact_id)


def start_of(cursor: str | None) -> bytes:
    try:
        return bytes.fromhex(cursor or "")
    except ValueError:
        raise Refused("`cursor` is not one that a result gave.") from None
