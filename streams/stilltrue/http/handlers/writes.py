"""`POST /v1/writes`, and every other topic that changes state."""

from aiohttp import web
from msgspec import Raw

from stilltrue_resolver import RESULTS, Parser, Refused, TombstoneWrite, Write, results, wall_clock

from ...client.transport.base import Envelope
from ...client.transport.wire import WRITES_IN_A_LIST
from .. import replies
from ..auth import Grant
from ..backends.base import Backend
from ..bodies import read_body
from ..middleware import query_of, trace_of
from ..shapes import Accepted, WriteQuery


class WritesHandler:
    """Validates writes, and hands them to the backend."""

    def __init__(self, parser: Parser, backend: Backend) -> None:
        self._backend = backend
        self._readers = parser.readers

    async def post(self, topic: str, request: web.Request, grant: Grant) -> web.Response:
        """Send the body's messages, or none if any is invalid, and wait for erases' receipts."""
        query = query_of(request, WriteQuery)
        body = await read_body(request, WRITES_IN_A_LIST)
        now, trace = wall_clock(), trace_of(request)

        def read(message: bytes) -> Write:
            write = self._readers[topic](message, now, 0)
            grant.require(write.tenant)
            if isinstance(write, TombstoneWrite) and write.receipt:
                refuse_reply_to(write.receipt.topic)
            return write

        writes = body.parse_each(read)
        envelopes = [
            Envelope(topic, write.tenant.encode(), message)
            for write, message in zip(writes, body.messages, strict=True)
        ]
        try:
            seconds = query.timeout_ms / 1_000
            pages = await self._backend.send(envelopes, trace, _receipt_keys(writes), seconds)
        except TimeoutError:
            why = f"The erase is stored, but no receipt came within {query.timeout_ms} ms."
            return replies.error("no_receipt", why)
        return replies.json(Accepted("ok", len(envelopes), list(map(Raw, pages))))


def refuse_reply_to(topic: str) -> None:
    """Refuse a `reply_to`, which would let one tenant write into another's results topic."""
    if topic != RESULTS:
        raise Refused("`reply_to` is for Kafka. Over HTTP, the result is the response.")


def _receipt_keys(writes: list[Write]) -> list[bytes]:
    """Return the Kafka keys under which these writes' receipts will arrive."""
    addresses = (write.receipt for write in writes if isinstance(write, TombstoneWrite))
    return list(dict.fromkeys(results.key(to.tenant, to.request_id) for to in addresses if to))
