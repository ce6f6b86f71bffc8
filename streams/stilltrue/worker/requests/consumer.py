"""Takes requests from Kafka, hands them to a barrier, and sends its results back to Kafka."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from stilltrue_resolver import Outgoing, Parser, Refused, Unavailable, requests

from ...kafka import groups, topics
from ...kafka.broker import KafkaBroker
from ...kafka.cluster import END, START
from ...kafka.consumer import POLL_MS, Batch, Located, flatten
from ...kafka.group_consumer import Subscription
from ...kafka.interval import Interval
from ...tracing import trace_in
from ..refusals import Refusal, send_dead_letters
from ..service import LoopService, retry, wait_for
from ..watchdog import PartitionProgress
from .barrier import BATCH, Barrier, Channel
from .deferred import DeferredRequests
from .wait_queue import Pending, WaitsFor

_IN_FLIGHT = 3  # batches, so that Python works on one while Redis and Kafka work on others


class RequestConsumer(LoopService):
    """The Kafka `Channel`. A request's offset is committed only after its result was sent."""

    log_name = "answerer"
    via = "kafka"

    def __init__(
        self, parser: Parser, kafka: KafkaBroker, new_barrier: Callable[[Channel], Barrier]
    ) -> None:
        super().__init__()
        self.barrier = new_barrier(self)
        self._parser = parser
        self._kafka = kafka
        self._topic = kafka.settings.topic(topics.RECALLS)
        group = kafka.settings.topic(groups.REQUESTS)
        metadata = groups.fact_key_metadata(parser.fact_key)
        self._consumer = Subscription(kafka.settings, group, self._topic, metadata)
        self._deferred = DeferredRequests(kafka.settings, self._consumer.acknowledge)
        self._topic_id: str | None = None
        self._in_flight = 0
        self._has_polled = False  # since the last housekeeping
        self._batch_done = asyncio.Event()
        self._progress = PartitionProgress()
        self._deferred_check_interval = Interval()

    async def step(self) -> None:
        """Poll one batch and start serving it. While this worker is busy, leave them in Kafka."""
        if not self._consumer.joined:
            await self._kafka.cluster.topics([self._topic])
            await self._consumer.join()
        queue = self.barrier.queue
        takes_deferred = bool(self._deferred) and not queue.is_full(WaitsFor.WRITES)
        if takes_deferred and self._in_flight < _IN_FLIGHT:
            self._start_serving(await self._deferred.take(BATCH), may_defer=False)
        if self._deferred and self._deferred_check_interval.is_due():
            await self._forget_dropped_requests()
        if self._in_flight >= _IN_FLIGHT or queue.is_full(WaitsFor.REDIS) or self._deferred.is_full:
            self._batch_done.clear()
            await wait_for(self._batch_done, 0.05)
            return
        batch = await self._consumer.poll_or_leave(BATCH, 1 if takes_deferred else POLL_MS)
        self._has_polled = True
        self._start_serving(batch, may_defer=True)

    async def on_shutdown(self) -> None:
        """Commit what was answered, and leave the group."""
        await self._consumer.close()
        await self._deferred.close()

    async def admit_strong(self, pendings: list[Pending[Located]]) -> None:
        """Admit them, waiting out an outage of Kafka."""
        await self.barrier.admit(pendings, await retry("barrier", self.barrier.end_offsets))

    async def deliver(self, pendings: list[Pending[Located]], replies: list[Outgoing]) -> None:
        """Send the results, waiting out an outage of Kafka, and acknowledge their requests."""
        origins = [pending.origin for pending in pendings]
        headers = [record.headers for _, record in origins]
        traces = list(map(trace_in, headers)) if any(headers) else ()

        async def send() -> None:
            self.barrier.active_at = monotonic()  # waiting out an outage is no stall
            await self._kafka.send(replies, traces)

        await retry("results", send)
        for partition, record in origins:
            self._consumer.acknowledge(partition, record.offset)

    def log_fields(self, origin: Located) -> dict[str, Any]:
        """Return where the request is in Kafka."""
        return {"partition": origin[0], "offset": origin[1].offset}

    @LoopService.timer(1)
    async def _housekeeping(self) -> None:
        """Check the topic beside the polls, which its round trips would otherwise hold up."""
        has_polled, self._has_polled = self._has_polled, False
        if has_polled:  # else this worker is busy or cut off, and rightly makes no progress
            with suppress(Unavailable):  # the next poll reports it
                await self._check_topic()

    async def _check_topic(self) -> None:
        """Go back to the start of a recreated topic, and check that every partition moves."""
        cluster = self._kafka.cluster
        described = await cluster.topics([self._topic])
        if self._topic_id not in (None, described[self._topic].id):
            self._consumer.seek(await cluster.positions(described, START))
            self._deferred.forget_before(dict.fromkeys(self._consumer.assigned, sys.maxsize))
        self._topic_id = described[self._topic].id
        positions = self._consumer.positions()
        self._progress.check(positions, await cluster.positions(described, END, committed=True))

    async def _forget_dropped_requests(self) -> None:
        cluster = self._kafka.cluster
        described = await cluster.topics([self._topic])
        self._deferred.forget_before(await cluster.positions(described, START))

    def _start_serving(self, batch: Batch, may_defer: bool) -> None:
        if batch:
            self._in_flight += 1
            self.add_future(self._serve(batch, may_defer))

    async def _serve(self, batch: Batch, may_defer: bool) -> None:
        try:
            pendings = await self._accept(batch)
            # While any are deferred, so are new ones, which would otherwise take their turn.
            if may_defer and (self._deferred or self.barrier.queue.is_full(WaitsFor.WRITES)):
                self._deferred.add(pending.origin for pending in pendings if pending.request.strong)
                pendings = [pending for pending in pendings if not pending.request.strong]
            await self.barrier.submit(pendings)
        finally:
            self._in_flight -= 1
            self._batch_done.set()

    async def _accept(self, batch: Batch) -> list[Pending[Located]]:
        """Return the valid requests, and send the others to the dead letters."""
        kafka, parser = self._kafka, self._parser
        located, now = flatten(batch), monotonic()
        parsed = requests.read_all(parser, [record.value for _, record in located])
        refused = [Refusal(*located[n], error) for n, error in parsed.refused.items()]
        origins = [origin for n, origin in enumerate(located) if n not in parsed.refused]
        pendings = [
            Pending.of(request, origin[1].value or b"", origin, now)
            for request, origin in zip(parsed.accepted, origins, strict=True)
        ]
        reply_topics = {pending.request.address.topic for pending in pendings}
        if missing := await retry("results", lambda: kafka.missing(reply_topics)):
            error = Refused("`reply_to` names a topic that does not exist.")
            misaddressed = [p for p in pendings if p.request.address.topic in missing]
            refused += [Refusal(*pending.origin, error) for pending in misaddressed]
            pendings = [p for p in pendings if p.request.address.topic not in missing]
        if refused:
            await retry("dead letters", lambda: send_dead_letters(kafka, parser, refused))
            for partition, record, _ in refused:
                self._consumer.acknowledge(partition, record.offset)
        return pendings
