"""The routes for operators: probes, metrics, the deployment's status, and dead letters."""

import asyncio
from time import time
from typing import Any

from aiohttp import web
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from stilltrue_resolver import Refused, Unavailable
from stilltrue_resolver.engine import Fence

from ... import admin, metrics
from ...admin import writability
from ...kafka import topics
from ...kafka.cluster import END
from .. import replies
from ..auth import Grant
from ..host import Host
from ..middleware import query_of
from ..shapes import Healthy, Letters, LettersQuery, Overview
from .shared_read import WAIT_SECONDS, SharedRead

_FIGURES_SECONDS = 20  # on a busy machine, late figures are better than none
_SHOWN_CHARACTERS = 2_000  # of a dead letter's message


class OperatingHandlers:
    """The handlers of the operators' routes."""

    def __init__(self, host: Host, servers: admin.Servers) -> None:
        self._host = host
        self._servers = servers
        kafka = servers.kafka
        self._status = SharedRead(lambda: admin.status(servers), _FIGURES_SECONDS)
        self._sent = SharedRead(self._count_sent, _FIGURES_SECONDS)
        self._write_obstacle = SharedRead(lambda: writability.obstacle(servers))
        self._probes: dict[str, SharedRead[Any]] = {
            "kafka": SharedRead(lambda: kafka.cluster.metadata(kafka.inputs)),
            "redis": SharedRead(lambda: Fence.read(servers.store)),
        }

    async def health(self, _: web.Request) -> web.Response:
        """Answer `/healthz`: healthy unless one of the worker's loops has stalled."""
        if stall := self._host.stalled():
            raise Unavailable(stall)
        return replies.json(Healthy("ok"))

    async def readiness(self, request: web.Request) -> web.Response:
        """Answer `/readyz`: ready if healthy, started, and able to apply writes."""
        if down := [name for name, up in (await self._reachable()).items() if not up]:
            raise Unavailable(" ".join(map(self._no_answer_from, down)))
        if (obstacle := await self._write_obstacle.get()) != "":
            raise Unavailable(obstacle or self._no_answer_from("redis"))
        if not self._host.serving:
            raise Unavailable("The worker is starting.")
        return await self.health(request)

    async def metrics(self) -> web.Response:
        """Answer `/metrics`, with the gauges as they are now."""
        reachable = await self._reachable()
        status = await self._status.get() if all(reachable.values()) else None
        gauges = _gauges(status) if status else {}
        body = metrics.Scrape(self._host.pids(), reachable=reachable, **gauges).encode()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def overview(self, _: web.Request, grant: Grant) -> web.Response:
        """Answer `/v1/overview` with the status and the message counts."""
        grant.require_all()
        (status, status_age), (sent, sent_age) = await asyncio.gather(
            self._status.latest(), self._sent.latest()
        )
        age = round(max(status_age, sent_age), 1)
        return replies.json(Overview(status, *sent, metrics.answered_over_http(), age))

    async def dead_letters(self, request: web.Request, grant: Grant) -> web.Response:
        """Answer `/v1/dead-letters` with a page of the selected letters, shortened."""
        query = query_of(request, LettersQuery)
        if query.tenant is None and grant.tenants is not None:
            raise Refused("Name one of this token's tenants in `tenant`.", "forbidden")
        grant.narrowed_to(query.tenant)
        selection = admin.Selection(
            tenant=query.tenant, since=query.since, before=query.cursor, limit=query.limit + 1
        )
        letters = await admin.letters(self._servers, selection)
        page = letters[: query.limit]
        cursor = page[-1].cursor if len(letters) > len(page) else None
        return replies.json(Letters(list(map(_shortened, page)), cursor))

    def _no_answer_from(self, server: str) -> str:
        """Tell a server that cannot be reached from one that may only be slow."""
        if self._probes[server].outage:
            return f"No answer from {server.title()}."
        return f"{server.title()} is slow or down: it has not answered in {WAIT_SECONDS} seconds."

    async def _reachable(self) -> dict[str, bool]:
        replies = await asyncio.gather(*(probe.get() for probe in self._probes.values()))
        return {name: reply is not None for name, reply in zip(self._probes, replies, strict=True)}

    async def _count_sent(self) -> tuple[dict[str, int], float]:
        """Return the sum of each topic's end offsets, and the time of the count."""
        settings, cluster = self._servers.settings, self._servers.kafka.cluster
        described = await cluster.topics([settings.topic(name) for name in topics.ALL])
        sent = dict.fromkeys(described, 0)
        for (name, _), end in (await cluster.positions(described, END)).items():
            sent[name] += end
        return sent, time()


def _gauges(status: admin.Status) -> dict[str, dict[str, float]]:
    """Return the values of the gauges that a status holds, each by its label."""
    lags = {lag.topic.rpartition(".")[2]: lag for lag in status.lag}
    return {
        "lag_messages": {topic: lag.messages for topic, lag in lags.items()},
        "lag_seconds": {
            topic: lag.seconds for topic, lag in lags.items() if lag.seconds is not None
        },
        "work_owed": {"now": status.work_due, "later": status.work_later},
    }


def _shortened(letter: admin.Letter) -> admin.Letter:
    cut = len(letter.message) > _SHOWN_CHARACTERS
    return replace(
        letter, message=letter.message[:_SHOWN_CHARACTERS], truncated=letter.truncated or cut
    )
