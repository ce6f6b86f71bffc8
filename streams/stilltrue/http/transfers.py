"""Bounds the memory and the time that slow clients take, as they upload or as they read.

A large transfer reserves its bytes. When there is no room, transfers that have stalled lose their
connections. If there is still none, an upload waits, and an answer is refused.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

from aiohttp import web

from stilltrue_resolver import Refused, Unavailable

from ..client.transport.wire import BODY_BYTES

CHUNK = 2**17  # bytes. A transfer of no more than this needs no room
MAX_BYTES = 64_000_000  # in each direction. One answer may be larger, if it is alone
MAX_SECONDS = 60  # for one transfer
_STALL_SECONDS = 1  # without moving a chunk


@dataclass(eq=False)
class _Transfer:
    request: web.Request
    size: int
    moved_at: float = field(default_factory=monotonic)

    def abort(self) -> None:
        """Close the connection and drop its buffers. aiohttp then cancels the handler."""
        if self.request.transport:
            self.request.transport.abort()


class _Budget:
    """The large transfers that are under way in one direction."""

    def __init__(self) -> None:
        self._transfers: set[_Transfer] = set()

    def make_room(self, size: int) -> bool:
        """Return whether there is room, having aborted the stalled transfers if there was none."""
        if not self._fits(size):
            for transfer in list(self._transfers):
                if monotonic() - transfer.moved_at > _STALL_SECONDS:
                    self._transfers.remove(transfer)
                    transfer.abort()
        return self._fits(size)

    @contextmanager
    def reserve(self, request: web.Request, size: int) -> Iterator[_Transfer]:
        """Count these bytes during the block, and abort the transfer if it takes too long."""
        transfer = _Transfer(request, size)
        if size > CHUNK:
            self._transfers.add(transfer)
        timer = asyncio.get_running_loop().call_later(MAX_SECONDS, transfer.abort)
        try:
            yield transfer
        finally:
            timer.cancel()
            self._transfers.discard(transfer)

    def _fits(self, size: int) -> bool:
        held = sum(transfer.size for transfer in self._transfers)
        return size <= CHUNK or not held or held + size <= MAX_BYTES


class Transfers:
    """Reads the bodies of one server's requests, and writes those of its responses."""

    def __init__(self) -> None:
        self._uploads, self._answers = _Budget(), _Budget()

    async def read(self, request: web.Request) -> bytes:
        """Return a request's body, or refuse one that is too large."""
        is_known = request.content_length is not None and "Content-Encoding" not in request.headers
        size = min(request.content_length or 0, BODY_BYTES) if is_known else BODY_BYTES
        deadline = monotonic() + MAX_SECONDS
        while not request.content.is_eof() and not self._uploads.make_room(size):
            if monotonic() > deadline:
                raise Unavailable("Too many large requests are being uploaded.")
            await asyncio.sleep(0.02)
        chunks, received = [], 0
        with self._uploads.reserve(request, size) as transfer:
            while chunk := await request.content.readany():
                if (received + len(chunk)) // CHUNK > received // CHUNK:
                    transfer.moved_at = monotonic()
                chunks.append(chunk)
                if (received := received + len(chunk)) > BODY_BYTES:
                    raise Refused(f"The body is over {BODY_BYTES:,} bytes.", "too_large")
        return b"".join(chunks)

    async def send(self, request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
        """Send a large response now, as fast as it is read. Return any other as it is."""
        body = response.body if isinstance(response, web.Response) else None
        if not isinstance(body, bytes) or len(body) <= CHUNK or request.method == "HEAD":
            return response
        if not self._answers.make_room(len(body)):
            raise Unavailable("Too many large answers are waiting to be read.")
        stream = web.StreamResponse(status=response.status, headers=response.headers)
        stream.content_length = len(body)
        with suppress(ConnectionError):
            await stream.prepare(request)
            await self.write(request, stream, body)
        return stream

    async def write(self, request: web.Request, stream: web.StreamResponse, data: bytes) -> None:
        """Write to a prepared response in chunks, so that the connection buffers no copy."""
        with self._answers.reserve(request, len(data)) as transfer:
            for start in range(0, len(data), CHUNK):
                await stream.write(data[start : start + CHUNK])
                transfer.moved_at = monotonic()


TRANSFERS = web.AppKey("transfers", Transfers)
