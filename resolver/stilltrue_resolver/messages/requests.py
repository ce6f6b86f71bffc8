"""Parses and validates the requests that the recalls topic takes."""

from functools import partial
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from ..errors import Refused
from ..state import row_names
from ..state.jobs import Address
from ..state.rows import Premise, Version
from ..values import cloudevents, limits, raw_json, times
from ..values.batches import Parsed
from ..values.fact_key import FactKey
from ..values.ids import EVERY_TENANT, Key, key_of, normalize, original_form, tenant_of
from ..values.times import FOREVER, NEVER, UNDATED, Instant
from . import episode_schemas, fields, reading_schemas, schemas
from .parser import Parser
from .schemas import ABSENT, CandidateMessage, Options, RecallMessage, Resolver
from .writes import Write

Described: TypeAlias = tuple[bytes | None, Version]  # a timeline's name, and a version of it


class Candidate(Struct, frozen=True, eq=False, gc=False):
    """A search hit."""

    position: int  # among its request's candidates
    raw: Raw
    id: Any
    key: Key
    instant: Instant  # NEVER if undated, until it is matched with a version
    fact: bytes  # under the workers' fact key
    score: int | float | None
    written: Instant = NEVER  # when it says that it was written, if it has a `valid_from`
    source: tuple[Premise, ...] = ()
    stored: bool = True  # the table holds its version; assumed until it is matched
    is_spared: bool = False  # a shared source's chunk, of which the tenant's own copy is erased

    @property
    def name(self) -> bytes:
        """The name of its record's row."""
        return row_names.RECORD + self.key.encode()

    def fields(self) -> CandidateMessage:
        """Decode it again, for the fields that few recalls need."""
        return _decode_candidate(self.raw)


class RecallRequest(Struct, gc=False):
    """A recall that has a resolver."""

    hits: list[Candidate]
    options: Resolver
    fact_key: FactKey
    by_table: bool  # the request's fact key is the workers'
    as_of: Instant
    has_chunks: bool


class ErasedRequest(Struct, gc=False):
    """Asks whether an erase covers each of some messages."""

    messages: list[Described]


class Request(Struct, gc=False):
    """A valid request of any kind."""

    address: Address
    tenant: Key
    strong: bool  # it must see all that Kafka had committed before it
    timeout_ms: int
    body: RecallRequest | ErasedRequest | Options


class _Addressing(Struct, gc=False):
    op: Any = None
    request_id: Any = None
    tenant: Any = None
    reply_to: Any = None


class _Head(Struct, gc=False):
    op: Any = None
    candidates: list[CandidateMessage] = []


_ADDRESSING = Decoder(_Addressing)
_HEAD = Decoder(_Head)
_SHAPES = schemas.REQUESTS | reading_schemas.REQUESTS | episode_schemas.REQUESTS
_DECODERS = {op: Decoder(shape) for op, shape in _SHAPES.items()}
_FOR_EVERY_TENANT = ("erased", "editions", "sources", "tenants", "export")  # may name tenant `*`
_decode_candidate = Decoder(CandidateMessage).decode
_NO_SOURCE: tuple[Premise, ...] = ()


def read(parser: Parser, message: bytes | None) -> Request:
    """Parse a request, or raise `Refused`."""
    body = raw_json.validate(message)
    head = raw_json.decode(_HEAD, body)
    op = "recall" if head.op is None else head.op
    if not isinstance(op, str) or op not in _DECODERS:
        raise fields.unknown_op(op, *_DECODERS)
    request = raw_json.decode(_DECODERS[op], body)
    may_be_shared = op in _FOR_EVERY_TENANT
    tenant = key_of(request.tenant, "tenant") if may_be_shared else tenant_of(request.tenant)
    address = fields.reply_address(parser.prefix, request, tenant)
    strong, timeout_ms = request.consistency == "strong", request.timeout_ms
    if op == "recall":
        request = _recall(parser, tenant, request, fields.at_most(head.candidates, "candidates"))
        strong &= isinstance(request, RecallRequest)  # without a resolver it reads nothing
    elif op == "erased":
        request = _erased(parser, tenant, request)
    else:
        _validate(parser, request)
    return Request(address, tenant, strong, timeout_ms, request)


def read_all(parser: Parser, messages: list[bytes | None]) -> Parsed[Request]:
    """Parse a batch of requests."""
    return Parsed(partial(read, parser.for_one_batch()), messages)


def message_types() -> dict[str, Any]:
    """Return the schema of each request, by its `op`."""
    return {op: decoder.type for op, decoder in _DECODERS.items()}


def address_of(parser: Parser, message: bytes | None, only_op: str | None = None) -> Address | None:
    """Return whom to tell that a message was refused, if that much can be read from it."""
    try:
        head = _ADDRESSING.decode(cloudevents.data_of(message or b"") or message or b"")
        request_id = fields.checked_id(head.request_id, "request_id")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Refused):
        return None
    if only_op not in (None, head.op):
        return None
    tenant = normalize(head.tenant)
    is_valid = 0 < len(tenant.encode()) <= limits.ID_BYTES
    try:
        topic = parser.reply_topic(head.reply_to)
    except Refused:
        topic = fields.RESULTS
    return Address(request_id, original_form(head.tenant, tenant) if is_valid else None, topic)


def hypothesis(parser: Parser, request: schemas.ImpactMessage, now: Instant) -> Write:
    """Parse the message of an `impact` request, as if it were the last to be sent."""
    return parser.readers[request.topic](bytes(request.message), now, FOREVER)


def history_target(parser: Parser, request: schemas.HistoryMessage) -> bytes:
    """Return the name of the row whose history is asked for."""
    if [request.id, request.fact_id, request.connection_id].count(None) != 2:
        raise Refused("`history` takes `id` or `fact_id` or `connection_id`, and only one.")
    if request.id is not None:
        return row_names.timeline("record", key_of(request.id, "id"))
    if request.connection_id is not None:
        return row_names.timeline("connection", key_of(request.connection_id, "connection_id"))
    return parser.fact(request.fact_id)


def _described(parser: Parser, message: schemas.DescribedMessage) -> Described:
    """Parse one entry of an `erased` request, as a version without text."""
    key = None if message.id is None else key_of(message.id, "id")
    sent = times.optional(message.sent_at, "sent_at")
    instant = times.optional(message.at, "at") or sent or UNDATED
    fact = parser.fact_key.fact(message.fact_id)
    premises = fields.premises_of(message.depends_on, "depends_on") if message.depends_on else ()
    version = Version(instant, sent or FOREVER, 0, None, fact, premises=premises)
    return row_names.timeline(message.kind, key) if key else None, version


def start_of(cursor: str | None) -> bytes:
    """Return the index member at which the page for a cursor starts."""
    try:
        return bytes.fromhex(cursor or "")
    except ValueError:
        raise Refused("`cursor` is not one that a result gave.") from None


def _recall(
    parser: Parser, tenant: Key, request: RecallMessage, candidates: list[CandidateMessage]
) -> RecallRequest | RecallMessage:
    as_of = times.optional(request.as_of, "as_of") or FOREVER
    options = request.current_fact_resolver
    own, has_chunks = parser.fact_key, False
    hits: list[Candidate] = []
    for position, hit in enumerate(candidates):
        try:
            if hit.tenant is not None and hit.tenant != tenant and normalize(hit.tenant) != tenant:
                raise Refused("`tenant` is not the request's.")
            if options is None:
                continue
            instant, written, source = fields.date_of_hit(hit), NEVER, _NO_SOURCE
            if not (hit.source is hit.valid_from is hit.valid_until is hit.expires_at is None):
                fields.deadlines(hit)
                has_chunks |= bool(source := fields.chunk_source(hit.source))
                instant, written = fields.instant_and_written(hit, instant)
            key, fact = key_of(hit.id, "id"), own.fact_in(hit.metadata)
        except Refused as refusal:
            raise Refused(f"In `candidates[{position}]`, {refusal}") from None
        raw = request.candidates[position]
        hits.append(
            Candidate(position, raw, hit.id, key, instant, fact, hit.score, written, source)
        )
    if options is None:
        return request
    fact_key = own if options.fact_key in (None, own.spec) else FactKey(options.fact_key or "")
    by_table = fact_key is own or fact_key == own
    return RecallRequest(hits, options, fact_key, by_table, as_of, has_chunks)


def _erased(parser: Parser, tenant: Key, request: schemas.ErasedMessage) -> ErasedRequest:
    messages = fields.at_most(request.messages, "messages")
    if tenant == EVERY_TENANT and any(message.depends_on for message in messages):
        raise Refused("Tenant `*` has no connections, so `depends_on` has no place.")
    return ErasedRequest([_described(parser, message) for message in messages])


def _validate(parser: Parser, request: Options) -> None:
    """Refuse now whatever the rule that answers a request would refuse."""
    start_of(getattr(request, "cursor", None))
    match request:
        case schemas.HistoryMessage():
            history_target(parser, request)
        case reading_schemas.GetMessage():
            parser.fact(request.fact_id)
            times.optional(request.as_of, "as_of")
        case reading_schemas.EditionsMessage():
            key_of(request.id, "id")
        case reading_schemas.ListingMessage():
            request.validate()
        case episode_schemas.Inquiry():
            request.validate()
        case schemas.CheckMessage():
            _validate_check(request)
        case schemas.ListMessage():
            if (request.kind is None) != (request.id is None):
                raise Refused("`list` takes a premise's `kind` and `id` together.")
            if request.id is not None:
                key_of(request.id, "id")
        case schemas.ImpactMessage():
            tenant = hypothesis(parser, request, FOREVER).tenant
            if tenant not in (EVERY_TENANT, normalize(request.tenant)):
                raise Refused("`message` names another `tenant` than the request's.")


def _validate_check(request: schemas.CheckMessage) -> None:
    ways = (request.connection_ids is not None) + (request.receiving_use != ABSENT)
    if request.episode_ids is not None and ways:
        raise Refused("`check` takes `episode_ids` without any connections.")
    if request.episode_ids is None and ways != 1:
        raise Refused("`check` takes `connection_ids` or `receiving_use`, and only one.")
    for field in ("episode_ids", "connection_ids"):
        for id in fields.at_most(getattr(request, field) or [], field):
            key_of(id, field)
