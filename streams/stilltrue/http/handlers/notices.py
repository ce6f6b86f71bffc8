"""`GET /v1/notices`: server-sent events. A client can resume from an event's id on any worker."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import msgspec
from aiohttp import web

from stilltrue_resolver import Key, Refused, Unavailable, Unusable

from ...admin.mentions import tenant_in
from ...client.transport.wire import HEARTBEAT
from ...kafka.cluster import END, START
from ...kafka.consumer import Partition
from ..auth import Grant
from ..backends.base import Backend, NoticeTail
from ..middleware import query_of
from ..shapes import NoticesQuery
from ..transfers import TRANSFERS

MAX_STREAMS = 64  # for one grant on one worker; each has a Kafka consumer of its own

_CURSOR = re.compile(r"([\w-]+)((?:\.[0-9]{1,18})+)", re.ASCII).fullmatch


class Cursor(msgspec.Struct):
    """A position in the notices topic, which is sent as an event's id."""

    topic_id: str
    offsets: dict[int, int]  # the next to send, by partition

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        """Parse a `Last-Event-ID`, which is the topic's id and the offsets, joined by dots."""
        if not (match := _CURSOR(text)):
            raise Refused("`Last-Event-ID` is not an id that this stream gave.")
        return cls(match[1], dict(enumerate(map(int, match[2][1:].split(".")))))

    def id_line(self) -> bytes:
        """Return the `id:` line of an event."""
        offsets = (str(self.offsets.get(n, 0)) for n in range(max(self.offsets, default=0) + 1))
        return f"id: {self.topic_id}.{'.'.join(offsets)}\n".encode()


class NoticesHandler:
    """Streams notices to HTTP clients. Setting `closing` ends every stream."""

    def __init__(self, backend: Backend) -> None:
        self.closing = False
        self._backend = backend
        self._open_streams: Counter[Grant] = Counter()

    async def get(self, request: web.Request, grant: Grant) -> web.StreamResponse:
        """Stream the notices that the grant allows, until the client or the worker leaves."""
        query = query_of(request, NoticesQuery)
        is_wanted = grant.narrowed_to(query.tenant).allows
        last_id = request.headers.get("Last-Event-ID")
        cursor = Cursor.parse(last_id) if last_id else None
        if self._open_streams[grant] >= MAX_STREAMS:
            raise Unavailable(f"This token already has {MAX_STREAMS} streams open on this worker.")
        tail = self._backend.notices()
        self._open_streams[grant] += 1
        try:
            await tail.start(START if cursor or query.start == "earliest" else END)
            if cursor and cursor.topic_id == tail.topic_id:
                tail.seek(cursor.offsets)
            return await self._stream(request, tail, is_wanted)
        finally:
            self._open_streams[grant] -= 1
            await tail.close()

    async def _stream(
        self, request: web.Request, tail: NoticeTail, is_wanted: Callable[[Key], bool]
    ) -> web.StreamResponse:
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        write = partial(request.app[TRANSFERS].write, request, response)
        cursor, next_heartbeat = Cursor(tail.topic_id, tail.positions()), 0.0
        with suppress(Unavailable, Unusable, ConnectionError):  # a reconnect reports the error
            await response.prepare(request)
            while not self.closing and cursor.topic_id == tail.topic_id:
                if monotonic() > next_heartbeat:
                    next_heartbeat = monotonic() + HEARTBEAT
                    await write(cursor.id_line() + b"\n")
                records = await tail.poll()
                if cursor.topic_id == tail.topic_id:
                    await write(_events(records, cursor, is_wanted))
        return response


def _events(
    records: Sequence[tuple[Partition, Any]], cursor: Cursor, is_wanted: Callable[[Key], bool]
) -> bytes:
    """Return the wanted records as events, and move the cursor past all of them."""
    events = []
    for (_, partition), record in records:
        cursor.offsets[partition] = record.offset + 1
        notice = record.value or b""
        if (tenant := tenant_in(notice)) and is_wanted(tenant):
            one_line = b" ".join(notice.splitlines())
            events.append(b"%bdata: %b\n\n" % (cursor.id_line(), one_line))
    return b"".join(events)
