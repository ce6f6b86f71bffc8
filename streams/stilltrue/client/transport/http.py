"""The transport over HTTP. It needs no access to Kafka or Redis."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from stilltrue_resolver import FactKey

from ...errors import BadSettings, NoAnswer, StillTrueError, Unreachable
from ...settings import variable
from ..encoding import ERRORS
from . import wire
from .base import Envelope, NoticeSubscription, needs_fact_key, require_fact_key
from .deferring import Deferring

_TIMEOUT = 30  # seconds, beyond what a call was told to wait
_ERRORS = ERRORS | {"unauthorized": BadSettings, "forbidden": BadSettings, "no_receipt": NoAnswer}


class _Failure(msgspec.Struct):
    error: wire.Problem


class _Caller(msgspec.Struct):
    fact_key: str | list[str]


class _Accepted(msgspec.Struct):
    accepted: int
    receipts: list[msgspec.Raw] = []


class HttpTransport(Deferring):
    """Sends messages to a worker's HTTP API."""

    def __init__(self, address: str, token: str | None, fact_key: FactKey) -> None:
        super().__init__()
        self._unchecked_fact_key: FactKey | None = fact_key
        self._url = _parse_url(address)
        if token and not (token.isascii() and token.isprintable()):
            raise BadSettings(f"{variable('token')} holds a character that no token has.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http: aiohttp.ClientSession | None = None

    async def send(self, envelopes: list[Envelope]) -> None:
        for batch in _batches(envelopes):
            await self._write(batch, _TIMEOUT)

    async def ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        await self.before_request()
        if envelopes[0].topic != "recalls":
            return list(map(bytes, (await self._write(envelopes, seconds)).receipts))
        if len(envelopes) == 1:
            return [await self._post("recalls", seconds, data=envelopes[0].value)]
        body = await self._post("recalls", seconds, data=_as_list(envelopes))
        with self.translate_errors():
            return list(map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw])))

    async def subscribe(self, group: str | None, from_start: bool) -> NoticeSubscription:
        """Open the event stream. HTTP has no groups, so a handler starts at the oldest notice."""
        subscription = _EventSubscription(self, "earliest" if from_start else "latest")
        await subscription.connect()
        return subscription

    async def close(self) -> None:
        await self.send_deferred()
        self.closed = True
        session, self._http = self._http, None
        if session:
            await session.close()

    async def open(self, method: str, route: str, **options: Any) -> aiohttp.ClientResponse:
        """Send a request, and return its unread response if the status is 200."""
        self.require_open()
        if self._http is None:
            unlimited = aiohttp.TCPConnector(limit=0)  # or waiting calls would hold up the rest
            self._http = aiohttp.ClientSession(headers=self._headers, connector=unlimited)
        url, options = self._url / "v1" / route, options | {"allow_redirects": False}
        try:
            response = await self._http.request(method, url, **options)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
            # A kept connection may have been closed meanwhile, and a repeat is harmless.
            self.require_open()
            response = await self._http.request(method, url, **options)
        if response.status != 200:
            raise self._failure(response.status, await response.read())
        return response

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise network and decoding errors as the client's own."""
        try:
            yield
        except aiohttp.ClientError as error:
            raise Unreachable(f"{self._url} cannot be reached: {error}") from None
        except TimeoutError as error:
            if isinstance(error, StillTrueError):
                raise
            raise NoAnswer(f"{self._url} did not answer in time.") from None
        except msgspec.DecodeError:
            raise BadSettings(f"What answers at {self._url} is not stilltrue.") from None

    async def _write(self, envelopes: list[Envelope], seconds: float) -> _Accepted:
        if self._unchecked_fact_key and needs_fact_key(envelopes):
            await self._check_fact_key(self._unchecked_fact_key)
        body = await self._post(
            envelopes[0].topic,
            seconds + _TIMEOUT,
            data=_as_list(envelopes),
            params={"timeout_ms": min(max(1, int(seconds * 1_000)), 86_400_000)},
        )
        with self.translate_errors():
            return msgspec.json.decode(body, type=_Accepted)

    async def _check_fact_key(self, own: FactKey) -> None:
        with self.translate_errors():
            response = await self.open("GET", "caller", timeout=aiohttp.ClientTimeout(_TIMEOUT))
            caller = msgspec.json.decode(await response.read(), type=_Caller)
        require_fact_key(own, [FactKey(caller.fact_key)])
        self._unchecked_fact_key = None

    async def _post(self, route: str, seconds: float, data: bytes, **options: Any) -> bytes:
        body = aiohttp.BytesPayload(data, content_type="application/json")
        timeout = aiohttp.ClientTimeout(seconds)
        with self.translate_errors():
            response = await self.open("POST", route, data=body, timeout=timeout, **options)
            return await response.read()

    def _failure(self, status: int, body: bytes) -> StillTrueError:
        try:
            problem = msgspec.json.decode(body, type=_Failure).error
        except (msgspec.DecodeError, UnicodeError):  # from a proxy, or another program
            return (Unreachable if status >= 500 else BadSettings)(f"{self._url} said {status}.")
        hint = f" Check `token`, or {variable('token')}." if status == 401 else ""
        return _ERRORS.get(problem.code, StillTrueError)(problem.message + hint)


class _EventSubscription:
    """Reads notices as server-sent events, and resumes after a broken connection."""

    def __init__(self, transport: HttpTransport, start: str) -> None:
        self._transport = transport
        self._start = start
        self._resume: dict[str, str] = {}
        self._response: aiohttp.ClientResponse | None = None
        self._unread = b""
        self._ready: list[tuple[Any, bytes]] = []

    async def poll(self) -> list[tuple[Any, bytes]]:
        self._transport.require_open()
        if self._response is None:
            await self.connect()
        elif not self._ready:
            await self._read(self._response, 0.1)
        ready, self._ready = self._ready, []
        return ready

    async def acknowledge(self, ticket: Any) -> None:
        """Do nothing, since the server keeps no position."""

    async def close(self) -> None:
        response, self._response, self._unread = self._response, None, b""
        if response:
            response.close()

    async def connect(self) -> None:
        """Connect, and wait for the first event, which says where the stream starts."""
        timeout = aiohttp.ClientTimeout(connect=_TIMEOUT, sock_read=3 * wire.HEARTBEAT)
        options = {"params": {"start": self._start}, "headers": self._resume, "timeout": timeout}
        with self._transport.translate_errors():
            self._response = await self._transport.open("GET", "notices", **options)
        await self._read(self._response, _TIMEOUT)

    async def _read(self, response: aiohttp.ClientResponse, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                data = await response.content.readany()
        except aiohttp.ClientError:
            data = b""
        except TimeoutError:
            return
        *events, self._unread = (self._unread + data).split(b"\n\n")
        for event in events:
            fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
            if b"id" in fields:
                self._resume = {"Last-Event-ID": fields[b"id"].decode()}
            if b"data" in fields:
                self._ready.append((None, fields[b"data"]))
        if not data:
            await self.close()


def _parse_url(address: str) -> URL:
    try:
        url = URL(address)
        if url.host and not (url.user or url.password or url.query):
            return url
    except ValueError:
        pass
    raise BadSettings("An HTTP address is http://host:port. Give a token as `token`.")


def _as_list(envelopes: list[Envelope]) -> bytes:
    return b"[%b]" % b",".join(envelope.value for envelope in envelopes)


def _batches(envelopes: list[Envelope]) -> Iterator[list[Envelope]]:
    """Split envelopes into runs of one topic that each fit in a request."""
    for _, same_topic in groupby(envelopes, lambda envelope: envelope.topic):
        batch: list[Envelope] = []
        size = 2
        for envelope in same_topic:
            if len(batch) == wire.WRITES_IN_A_LIST or size + len(envelope.value) >= wire.BODY_BYTES:
                yield batch
                batch, size = [], 2
            batch.append(envelope)
            size += len(envelope.value) + 1
        yield batch
