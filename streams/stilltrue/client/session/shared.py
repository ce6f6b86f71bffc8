"""Validates and sends any tenant's messages, and turns error results into exceptions."""

from collections.abc import Callable, Coroutine, Iterable
from copy import copy
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from stilltrue_resolver import Json, Key, key_of, raw_json, requests, results, wall_clock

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
        self._checks = Checks()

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
            caught_up = partial(self._checks.caught_up, self.with_transport(transport))
            await self._pacer.send(envelopes, transport.send, caught_up)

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
        return await self.ask_within(tenant, request, self.timeout, _GRACE, decoder)

    async def ask_within(
        self, tenant: Id, request: Json, timeout: float, grace: float, decoder: Decoder = decode
    ) -> Json:
        """Do as `ask`, with another timeout, and wait `grace` seconds more for an error result."""
        request = self._addressed(tenant, request) | {"timeout_ms": int(timeout * 1_000)}
        with refusals():
            value = encode(request)
            key = self._validated_tenant(request, value).encode()
        envelope = Envelope("recalls", key, value)
        (result,) = await self._results(envelope, request, timeout + grace, decoder)
        return result

    async def ask_receipt(self, topic: str, tenant: Id, erase: Json, seconds: float) -> list[Json]:
        """Send an erase, and return the pages of its receipt."""
        erase = self._addressed(tenant, erase)
        return await self._results(self.encode_write(topic, erase), erase, seconds)

    async def try_asking(self, checks: Iterable[tuple[Id, Json]]) -> list[Json | None]:
        """Send requests that only check a write. Return each one's result, or None if it failed."""
        if not (pending := list(checks)):
            return []
        return await self.on_event_loop(
            lambda transport: self._checks.ask_all(self.with_transport(transport), pending)
        )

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

    def _validated_tenant(self, request: Json, value: bytes) -> Key:
        """Refuse a request as a worker would, and return its tenant."""
        if request.get("op") != "erased":
            return requests.read(self.parser, value).tenant
        raw_json.validate(value)  # the rest repeats writes, which were parsed as they were encoded
        return key_of(as_json(request["tenant"]), "tenant")

    def _addressed(self, tenant: Id, message: Json) -> Json:
        reply = {"reply_to": self.reply_to} if self.reply_to else {}
        return {"request_id": uuid4().hex, "tenant": tenant, **reply, **message}

    async def _results(
        self, envelope: Envelope, request: Json, seconds: float, decoder: Decoder = decode
    ) -> list[Json]:
        key = results.key(envelope.key.decode(), request["request_id"])
        pages = [decoder(page) for page in await self.transport.ask(envelope, key, seconds)]
        if error := pages[0].get("error"):
            raise ERRORS.get(error["code"], StillTrueError)(error["message"])
        return pages
