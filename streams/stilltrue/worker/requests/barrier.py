"""Stops stale reads: a request is answered only once Redis holds every write sent before it.

1. When a strong request arrives, ask Kafka where the input topics end. Every write that was
   committed before the request lies below those end offsets.
2. Keep the request in a wait queue until its tenant's shard in Redis has applied that much.
3. Read the answer together with the shard's offsets, and compare again: Redis may have been
   rewound in between. If it has, the request goes back to waiting.

A request that runs out of time gets an error, never an old answer. An `eventual` request skips
step 1, and needs only the `minimum_offsets` and its tenant's `unapplied_erases`.
"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from stilltrue_resolver import Offsets, Outgoing, Unavailable, Unusable, requests, results
from stilltrue_resolver.engine import Engine, includes

from ... import metrics
from ...kafka.broker import KafkaBroker
from ..minimum_offsets import MinimumOffsets
from ..priority import RequestPriority
from ..service import LoopService, log, wait_for
from ..state.consumer import StateConsumer
from ..unapplied_erases import UnappliedErases
from . import result_metrics
from .wait_queue import Pending, Pendings, WaitQueue, WaitsFor

BATCH = 500  # requests that are answered together
_AT_ONCE = 3  # batches that have waited, so that one is answered while another's results are sent
_MIN_DELAY, _MAX_DELAY = 0.001, 0.05  # seconds between reads of what other workers have applied


class Channel(Protocol):
    """The way by which requests come and results go: Kafka or HTTP."""

    via: str  # its label in the metrics

    async def admit_strong(self, pendings: Pendings) -> None:
        """Pass these to `Barrier.admit` with end offsets that were read after they arrived.

        Channels differ in what they do while Kafka cannot be reached.
        """

    async def deliver(self, pendings: Pendings, replies: list[Outgoing]) -> None:
        """Send each request its result."""

    def log_fields(self, origin: Any) -> dict[str, Any]:
        """Return what lets an operator find the request."""


class Barrier(LoopService):
    """Answers one channel's requests."""

    log_name = "barrier"

    def __init__(
        self,
        channel: Channel,
        engine: Engine,
        kafka: KafkaBroker,
        minimum: MinimumOffsets,
        erases: UnappliedErases,
        priority: RequestPriority,
        state: StateConsumer,
    ) -> None:
        super().__init__()
        self.queue = WaitQueue()
        self._channel = channel
        self._engine = engine
        self._kafka = kafka
        self._minimum = minimum
        self._erases = erases
        self._priority = priority
        self._state = state
        self._wake = state.new_batch_event()
        self._delay = _MIN_DELAY
        self._read_at = 0.0  # when to read the offsets next, if requests wait for other workers
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def submit(self, pendings: Pendings) -> None:
        """Take in new requests, each according to its consistency."""
        strong = [pending for pending in pendings if pending.request.strong]
        if len(strong) < len(pendings):
            eventual = [pending for pending in pendings if not pending.request.strong]
            # In a task of the barrier's own, which an HTTP caller who leaves does not cancel.
            await asyncio.shield(self.add_future(self._admit_eventual(eventual)))
        if strong:
            await self._channel.admit_strong(strong)

    async def end_offsets(self) -> Offsets:
        """Return what a strong request that has already arrived must wait for."""
        with self._priority.serving():
            return self._minimum.offsets | await self._kafka.end_offsets()

    async def admit(self, pendings: Pendings, required: Offsets) -> None:
        """Answer the requests whose shards have applied `required`, and queue the rest."""
        shards = {pending.shard for pending in pendings}
        ready = {shard for shard in shards if includes(self._engine.offsets[shard], required)}
        for pending in pendings:
            pending.required = required
        self._enqueue([pending for pending in pendings if pending.shard not in ready])
        with self._priority.serving():
            await self._answer([pending for pending in pendings if pending.shard in ready])

    async def step(self) -> None:
        """Answer the waiting requests that have become ready, and fail those that are overdue."""
        self._wake.clear()
        ready = self.queue.take_ready(self._engine.offsets, BATCH)
        if not ready and self.queue.shards and self._until_read() <= 0:
            await self._read_offsets()
            ready = self.queue.take_ready(self._engine.offsets, BATCH)
        if ready:
            await self._turns.acquire()
            self.add_future(self._answer_in_turn(ready))
        if overdue := self.queue.take_overdue(monotonic()):
            metrics.TIMED_OUT.inc(len(overdue))
            await self.reply(overdue, list(map(_timeout_error, overdue)))
        if ready:
            self._delay = _MIN_DELAY
        else:
            await wait_for(self._wake, self._until_read() if self.queue.shards else 1)

    def _until_read(self) -> float:
        """Return the seconds until the offsets are to be read.

        Requests that wait for this worker's own batches are woken by those. The offsets are still
        read now and then, since it may have lost its partitions without knowing.
        """
        waits_for_own = all(map(self._state.has_yet_to_apply, self.queue.first_requirements()))
        return self._read_at + (_MAX_DELAY if waits_for_own else 0) - monotonic()

    async def _read_offsets(self) -> None:
        """Learn what other workers have applied. The busier this one is, the less often it asks."""
        began = monotonic()
        with suppress(Unavailable):  # the state consumer logs outages; timeouts must go on
            await self._engine.read_offsets(self.queue.shards)
        ended = monotonic()
        self._read_at = ended + min(_MAX_DELAY, max(self._delay, ended - began))
        self._delay = min(_MAX_DELAY, 1.5 * self._delay)

    async def reply(self, pendings: Pendings, replies: list[Outgoing]) -> None:
        """Count the results and deliver them."""
        if replies:
            result_metrics.count(self._channel.via, pendings, replies)
            await self._channel.deliver(pendings, replies)

    @LoopService.timer(1)
    async def _forget_deleted_topics(self) -> None:
        """Lower what waiting requests require to the present ends, which fall only by deletion."""
        # Collected first: a request that arrives during the call may rightly require more.
        requirements = {id(pending.required): pending.required for pending in self.queue.all()}
        if requirements:
            with suppress(Unavailable):
                ends = await self.end_offsets()
                for required in requirements.values():
                    required |= {name: min(at, ends.get(name, 0)) for name, at in required.items()}

    async def _admit_eventual(self, pendings: Pendings) -> None:
        minimum = self._minimum.offsets
        if self._erases.by_tenant:
            for pending in pendings:
                pending.required = self._erases.required(pending.request.tenant, minimum)
                if pending.required is not minimum:
                    pending.waits_for = WaitsFor.ERASES
            waiting = [pending for pending in pendings if pending.required is not minimum]
            pendings = [pending for pending in pendings if pending.required is minimum]
            if self.queue.is_full(WaitsFor.ERASES):
                await self.reply(waiting, list(map(_timeout_error, waiting)))
            else:
                self._enqueue(waiting)
        await self.admit(pendings, minimum)

    def _enqueue(self, pendings: Pendings) -> None:
        if pendings:
            if not self.queue.shards:  # the loop is in its long, idle wait
                self._delay, self._read_at = _MIN_DELAY, monotonic()
                self._wake.set()
            self.queue.add(pendings)

    async def _answer_in_turn(self, pendings: Pendings) -> None:
        try:
            await self._answer(pendings)
        finally:
            self._turns.release()

    async def _answer(self, pendings: Pendings) -> None:
        # A check may read for long, and must not hold up the recalls beside it.
        recalls = [p for p in pendings if type(p.request.body) is requests.RecallRequest]
        if len(recalls) < len(pendings):
            others = [p for p in pendings if type(p.request.body) is not requests.RecallRequest]
            await asyncio.gather(self._answer_together(recalls), self._answer_together(others))
        else:
            await self._answer_together(recalls)

    async def _answer_together(self, pendings: Pendings) -> None:
        if not pendings:
            return
        try:
            answers = await self._engine.answer([pending.request for pending in pendings])
        except Unavailable:
            await asyncio.sleep(_MAX_DELAY)
            self._enqueue(pendings)
        except Unusable:
            raise
        except Exception:
            await self._isolate_failure(pendings)
        else:
            await self._reply_if_fresh(pendings, answers)

    async def _reply_if_fresh(
        self, pendings: Pendings, answers: list[tuple[Outgoing, Offsets]]
    ) -> None:
        """Step 3: reply only where the offsets that were read with the rows are high enough."""
        fresh, replies, stale = [], [], []
        is_fresh: dict[tuple[int, int], bool] = {}  # many requests share both sets of offsets
        for pending, (reply, offsets) in zip(pendings, answers, strict=True):
            pair = id(offsets), id(pending.required)
            if pair not in is_fresh:
                is_fresh[pair] = includes(offsets, pending.required)
            if is_fresh[pair]:
                fresh.append(pending)
                replies.append(reply)
            else:
                self._engine.offsets[pending.shard] = dict(offsets)
                stale.append(pending)
        self._enqueue(stale)
        await self.reply(fresh, replies)

    async def _isolate_failure(self, pendings: Pendings) -> None:
        """Fail only the request that trips a bug. It must not end one worker after another."""
        if len(pendings) > 1:
            for pending in pendings:
                await self._answer_together([pending])
            return
        log.exception("request failed", **self._channel.log_fields(pendings[0].origin))
        failure = results.error(pendings[0].request.address, "internal", "See the worker's log.")
        await self.reply(pendings, [failure])


def _timeout_error(pending: Pending[Any]) -> Outgoing:
    request = pending.request
    if pending.waits_for is WaitsFor.ERASES:
        message = "An erase for this tenant cannot be applied yet. Redis may be full."
        return results.error(request.address, "unavailable", message)
    within = f"within {request.timeout_ms} ms"
    if request.strong:
        message = f"Earlier messages were not all applied {within}, so the answer might be stale."
        return results.error(request.address, "behind", message)
    message = f"Redis did not answer {within}, or has lost data and not yet caught up."
    return results.error(request.address, "unavailable", message)
