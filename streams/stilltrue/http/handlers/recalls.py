"""`POST /v1/recalls`, for every request that the topic takes, and `POST /v1/current`."""

from collections.abc import Callable
from uuid import uuid4

import msgspec
from aiohttp import web

from stilltrue_resolver import (
    Parser,
    Refused,
    normalize,
    raw_json,
    reading_schemas,
    requests,
    results,
)

from ...client.transport.wire import REQUESTS_IN_A_LIST, Problem
from .. import replies
from ..auth import Grant
from ..bodies import read_body
from ..host import Host
from .writes import refuse_reply_to


class _Outcome(msgspec.Struct):
    error: Problem | None = None


_outcome = msgspec.json.Decoder(_Outcome).decode
_NULL = msgspec.Raw(b"null")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


async def post(
    host: Host,
    parser: Parser,
    complete: Callable[[bytes], bytes],
    request: web.Request,
    grant: Grant,
) -> web.Response:
    """Answer one request or a list. `complete` adds the fields that callers may omit here."""

    def read(message: bytes) -> tuple[requests.Request, bytes]:
        parsed = requests.read(parser, complete(message))
        if not isinstance(body := parsed.body, reading_schemas.TenantsMessage):
            grant.require(parsed.tenant)
        elif grant.tenants is not None:  # a token sees only its own tenants
            asked = grant.tenants if body.among is None else map(normalize, body.among)
            body.among = list(grant.tenants.intersection(asked))
        refuse_reply_to(parsed.address.topic)
        return parsed, message

    body = await read_body(request, REQUESTS_IN_A_LIST)
    try:
        answers = await host.answer(body.parse_each(read))
    except Refused as refusal:
        if body.is_list or not (address := requests.address_of(parser, body.messages[0])):
            raise
        answers = [results.error(address, refusal.code, str(refusal)).value]
    if body.is_list:
        parts = [part for answer in answers for part in (b",", answer)]
        return replies.encoded(b"".join([b"[", *parts[1:], b"]"]))  # one copy, as it may be large
    error = _outcome(answers[0]).error
    return replies.encoded(answers[0], replies.STATUSES[error.code] if error else 200)


def with_request_id(message: bytes) -> bytes:
    """Add a `request_id` if there is none. Over HTTP, callers need none to match up results."""
    body = raw_json.validate(message)
    fields = raw_json.decode(_FIELDS, body)
    if not fields or "request_id" in fields:
        return message
    return raw_json.merged(body, {"request_id": uuid4().hex})


def with_resolver(message: bytes) -> bytes:
    """Add a `request_id` and a `current_fact_resolver` where absent. Refuse all but a recall."""
    fields = raw_json.decode(_FIELDS, raw_json.validate(with_request_id(message)))
    if raw_json.canonical(fields.get("op", _NULL)) not in (b"null", b'"recall"'):
        raise Refused("`op` can only be `recall` here. Send other requests to /v1/recalls.")
    if fields.get("current_fact_resolver", _NULL) == _NULL:
        fields["current_fact_resolver"] = msgspec.Raw(b"{}")
    return raw_json.encode(fields)
