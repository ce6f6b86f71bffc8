"""Validates and sends any tenant's messages, and turns error results into exceptions."""

from collections.abc import Callable, Coroutine, Iterable
from copy import copy
from functools import partial
from secrets import token_hex
from typing import Any, TypeVar

from stilltrue_resolver import Json, key_of, raw_json, requests, wall_clock

from ...errors import InvalidMessage, StillTrueError
from ...settings import Settings
from ..encoding import ERRORS, as_json, decode, encode, refusals
from ..transport.base import Envelope, Transport
from ..transport.deferring import Deferring
from ..transport.pacing import UNPACED, Pacer
from ..transport.thread import ThreadTransport
from ..types import FactHook, Id
from ..validation import dates, rewrites
from .checks import Checks

T = TypeVar("T")
Decoder = Callable[[bytes], Json]  # of a result

_GRACE = 5  # seconds beyond a request's own timeout, for its error result to arrive


class Session:
    """Sends any tenant's writes and requests over one transport."""

    def __init__(
        self, settings: Settings, transport: Transport, timeout: float, reply_to: str | None
    ) -> None:
        self.settings = settings
        self.transport = transport
        self.timeout = timeout
        self.reply_to = reply_to
        self.parser = settings.parser()
        self.fact_of: FactHook | None = None
        self._pacer = Pacer()
        self.checks = Checks()

    def with_transport(self, transport: Transport) -> "Session":
        """Return a session with the same settings that uses another transport."""
        session = copy(self)
        session.transport = transport
        return session

    def encode_write(self, topic: str, message: Json, *, allow_ahead: bool = False) -> Envelope:
        """Validate and encode a write. Unless `allow_ahead`, refuse one dated in the future."""
        value, clock = encode(message), wall_clock()
        with refusals():
            # Check before the parser does: it allows a whole day, and its error gives no advice.
            dates.refuse_mistakes(topic, message, None if allow_ahead else clock)
            write = self.parser.readers[topic](value, clock, 0)
        return Envelope(topic, write.tenant.encode(), value)

    async def encode_writes(self, topic: str, messages: Iterable[Json]) -> list[Envelope]:
        """Encode writes. One may be dated in the future only to replace a version that is too."""
        envelopes = []
        for message in messages:
            try:
                envelopes.append(self.encode_write(topic, message))
            except InvalidMessage:
                if not await self._follows_stored_version(topic, message):
                    raise
                envelopes.append(self.encode_write(topic, message, allow_ahead=True))
        return envelopes

    async def send(self, envelopes: list[Envelope]) -> None:
        """Send writes. Many go only as fast as the workers apply them, so as to hold up nobody."""

        async def send_paced(transport: Transport) -> None:
            session = self.with_transport(transport)
            caught_up = partial(self.checks.caught_up, session)
            ping = partial(self.checks.ping, session)
            await self._pacer.send(envelopes, transport.send, caught_up, ping)

        if len(envelopes) > UNPACED:
            await self.on_event_loop(send_paced)
        elif envelopes:
            await self.transport.send(envelopes)

    async def defer(self, envelopes: list[Envelope], *, read_back: bool = False) -> None:
        """Send writes without waiting for a server. With `read_back`, later requests see them."""

        async def defer(transport: Transport) -> None:
            if isinstance(transport, Deferring):
                transport.defer(envelopes, read_back)
            else:
                await transport.send(envelopes)

        await self.on_event_loop(defer)

    async def send_deferred(self) -> None:
        """Wait until the writes that were given to `defer` have been sent."""

        async def send(transport: Transport) -> None:
            if isinstance(transport, Deferring):
                await transport.send_deferred()

        await self.on_event_loop(send)

    async def ask(self, tenant: Id, request: Json, decoder: Decoder = decode) -> Json:
        """Send a request, and return its result or raise its error."""
        envelope = self._encode_request(tenant, request, self.timeout)
        (result,) = await self._results([envelope], self.timeout + _GRACE, decoder)
        return result

    async def ask_all(
        self, asked: list[tuple[Id, Json]], timeout: float, grace: float
    ) -> list[Json]:
        """Send each tenant's request in one round trip. Return the results, or raise an error.

        It waits `grace` seconds beyond `timeout`, for an error result to arrive.
        """
        envelopes = [self._encode_request(tenant, request, timeout) for tenant, request in asked]
        return await self._results(envelopes, timeout + grace)

    async def ask_receipt(self, topic: str, tenant: Id, erase: Json, seconds: float) -> list[Json]:
        """Send an erase, and return the pages of its receipt."""
        envelope = self.encode_write(topic, self._addressed(tenant, erase))
        return await self._results([envelope], seconds)

    async def try_asking(self, checks: Iterable[tuple[Id, Json]]) -> list[Json | None]:
        """Send requests that only check a write. Return each one's result, or None if it failed."""
        return await self.checks.ask_all(self, list(checks))

    async def on_event_loop(self, call: Callable[[Transport], Coroutine[Any, Any, T]]) -> T:
        """Run code that needs an event loop. The sync client has none, so it uses its thread's."""
        if isinstance(self.transport, ThreadTransport):
            return await self.transport.call(call)
        return await call(self.transport)

    async def _follows_stored_version(self, topic: str, message: Json) -> bool:
        """Return whether a write is valid but for its date, and a stored version is as late."""
        try:
            self.encode_write(topic, message, allow_ahead=True)
        except InvalidMessage:
            return False
        return await rewrites.follows_stored_version(self, topic, message)

    def _encode_request(self, tenant: Id, request: Json, timeout: float) -> Envelope:
        """Encode a request, and refuse it if a worker would."""
        value = encode(self._addressed(tenant, request) | {"timeout_ms": int(timeout * 1_000)})
        with refusals():
            if request.get("op") == "erased":  # it repeats writes, which were parsed already
                raw_json.validate(value)
                key = key_of(as_json(tenant), "tenant")
            else:
                key = requests.read(self.parser, value).tenant
        return Envelope("recalls", key.encode(), value)

    def _addressed(self, tenant: Id, message: Json) -> Json:
        reply = {"reply_to": self.reply_to} if self.reply_to else {}
        return {"request_id": token_hex(16), "tenant": tenant, **reply, **message}

    async def _results(
        self, envelopes: list[Envelope], seconds: float, decoder: Decoder = decode
    ) -> list[Json]:
        pages = list(map(decoder, await self.transport.ask(envelopes, seconds)))
        for page in pages:
            if error := page.get("error"):
                raise ERRORS.get(error["code"], StillTrueError)(error["message"])
        return pages
