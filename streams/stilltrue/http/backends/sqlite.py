"""The backend of `stilltrue dev --address sqlite:///…`, which runs the engine on one file."""

import os
from secrets import token_hex
from typing import NamedTuple, NoReturn

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from stilltrue_resolver import REASSESSMENTS, Refused, Request, floor_ms, wall_clock

from ... import metrics
from ...client.transport.base import Envelope
from ...client.transport.embedded import Subscription
from ...client.transport.sqlite import SqliteTransport
from ...kafka.cluster import END
from ...tracing import Trace
from .. import replies
from ..shapes import Healthy
from .base import Operations


class SqliteBackend:
    """The `Backend` on a file. With no worker around it, it is the API's `Host` too."""

    is_embedded = serving = True

    def __init__(self, transport: SqliteTransport) -> None:
        self.operations: Operations = _Operations(transport)
        self._transport = transport

    async def send(
        self, envelopes: list[Envelope], trace: Trace, receipt_keys: list[bytes], seconds: float
    ) -> list[bytes]:
        """Apply writes, and return their receipts' pages."""
        pages = await self._transport.write(envelopes, receipt_keys, seconds)
        for envelope in envelopes:
            metrics.APPLIED.labels(envelope.topic).inc()
        return pages

    async def answer(self, requests: list[tuple[Request, bytes]]) -> list[bytes]:
        """Return each request's result. No write waits to be applied, so there is no barrier."""
        metrics.ANSWERED.labels("http").inc(len(requests))
        return [await self._transport.answer(request) for request, _ in requests]

    def notices(self) -> "_NoticeTail":
        """Return a new reader of the file's notices."""
        return _NoticeTail(self._transport)

    def stalled(self) -> None:
        """Return None, since there are no services to stall."""

    def pids(self) -> dict[int, int]:
        """Return the id of the only process."""
        return {0: os.getpid()}


class _Record(NamedTuple):
    offset: int
    value: bytes


class _NoticeTail:
    """Shows the file's log as a topic with one partition."""

    def __init__(self, transport: SqliteTransport) -> None:
        self.topic_id = ""
        self._transport = transport
        self._subscription = Subscription(transport, 0)

    async def start(self, when: int) -> None:
        self.topic_id = (await self._transport.store.agree({"id": token_hex(8)}))["id"]
        if when == END:
            self._subscription.offset = await self._transport.log.end()

    def positions(self) -> dict[int, int]:
        return {0: self._subscription.offset}

    def seek(self, positions: dict[int, int]) -> None:
        self._subscription.offset = positions[0]

    async def poll(self) -> list[tuple[tuple[str, int], _Record]]:
        notices = await self._subscription.next_notices()
        return [((REASSESSMENTS, 0), _Record(*notice)) for notice in notices.items()]

    async def close(self) -> None:
        await self._subscription.close()


class _Operations:
    def __init__(self, transport: SqliteTransport) -> None:
        self._store = transport.store

    async def health(self, _: web.Request) -> web.Response:
        return replies.json(Healthy("ok"))

    async def readiness(self, request: web.Request) -> web.Response:
        await self._store.size()  # which raises if the file cannot be read
        return await self.health(request)

    async def metrics(self) -> web.Response:
        due, total = await self._store.job_counts(floor_ms(wall_clock()))
        scrape = metrics.Scrape({0: os.getpid()}, work_owed={"now": due, "later": total - due})
        return web.Response(
            body=scrape.encode(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def overview(self, *_: object) -> NoReturn:
        raise Refused("A file has no workers or topics to give an overview of.", "not_found")

    async def dead_letters(self, *_: object) -> NoReturn:
        raise Refused("A file has no dead letters: a bad write is refused at once.", "not_found")
