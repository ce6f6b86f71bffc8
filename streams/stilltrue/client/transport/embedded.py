"""Runs the workers' engine in this process, on any store. `memory://` is this with no more."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from stilltrue_resolver import (
    REASSESSMENTS,
    Fenced,
    GroupLease,
    Instant,
    MessageLog,
    Offsets,
    Outgoing,
    Request,
    Store,
    Write,
    batched,
    requests,
    results,
)
from stilltrue_resolver.engine import Engine, Failure, JobRunner, RewindGuard

from ...errors import NoAnswer
from ...settings import Settings
from ..encoding import IncreasingClock, decode
from .base import Closable, Envelope, client_errors, log

_BATCH = 500  # writes that are decided at a stretch, while the event loop waits
_POLL_SECONDS = 0.05


class _NoGuard(RewindGuard):
    """An embedded store never loses a commit, so none needs to check the one before."""

    async def commit(self, store: Store, commits: Mapping[int, Any], now_ms: int) -> dict[int, Any]:
        return await store.commit(commits, now_ms)


class EmbeddedTransport(Closable):
    """Applies each message at once, and runs the jobs that are due before it returns."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.engine = Engine(store, settings.parser(), model=settings.model())
        self.log = MessageLog(store)
        self._writing, self._running_jobs = asyncio.Lock(), asyncio.Lock()
        self._positions = count()
        self._clock = IncreasingClock()  # stands in for the broker's timestamps

    async def send(self, envelopes: list[Envelope]) -> None:
        with client_errors():
            await self.write(envelopes)

    async def ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        parser, (topic, tenant, first) = self.engine.parser, envelopes[0]
        with client_errors():
            if topic not in parser.readers:
                return [await self.answer(requests.read(parser, value)) for *_, value in envelopes]
            receipt_key = results.key(tenant.decode(), decode(first)["request_id"])
            try:
                return await self.write(envelopes, [receipt_key], seconds)
            except TimeoutError:
                raise NoAnswer(
                    f"The erase is stored, but no receipt came in {seconds:g} s."
                ) from None

    async def subscribe(self, group: str | None, from_start: bool) -> "Subscription":
        with client_errors():
            await self.open()
            if group:
                return Subscription(self, 0, GroupLease(self.engine.store, group))
            return Subscription(self, 0 if from_start else await self.log.end())

    async def close(self) -> None:
        self.closed = True

    def after_fork(self) -> None:
        # The old locks may belong to the parent's event loop.
        self._writing, self._running_jobs = asyncio.Lock(), asyncio.Lock()

    async def open(self) -> None:
        """Get ready for a call. Raise `StillTrueError` if the transport is closed."""
        self.require_open()

    async def write(
        self, envelopes: list[Envelope], receipt_keys: Sequence[bytes] = (), seconds: float = 0
    ) -> list[bytes]:
        """Store writes, and return the pages of these receipts, or raise `TimeoutError`."""
        await self.open()
        offset = await self.log.end() if receipt_keys else 0
        for batch in batched(envelopes, _BATCH):
            async with self._writing:  # writes side by side would clash, and be done again
                await self.engine.apply(self._parse(batch), guard=_NoGuard())
        await self.run_jobs()
        return await self._receipts(receipt_keys, offset, seconds) if receipt_keys else []

    async def answer(self, request: Request) -> bytes:
        """Return a request's result. It sees every write that any process has had acknowledged."""
        await self.open()
        ((result, _),) = await self.engine.answer([request])
        return result.value

    async def run_jobs(self) -> None:
        """Run background jobs until none is due."""
        async with self._running_jobs:
            runner = JobRunner(self.engine, _Broker(self), report=_warn)
            with suppress(Fenced):  # a false alarm of a job's own guard; its claim will run out
                while await runner.round(guard=_NoGuard()):
                    pass

    async def copies(self, now: Instant) -> list[dict[str, Any]]:
        """Describe, for a receipt, where erased text still lies."""
        return []

    def _parse(self, envelopes: list[Envelope]) -> list[Write]:
        readers = self.engine.parser.readers
        return [
            readers[topic](value, self._clock.now(), next(self._positions))
            for topic, _, value in envelopes
        ]

    async def _receipts(self, keys: Sequence[bytes], offset: int, seconds: float) -> list[bytes]:
        """Wait for receipts, which another process sends if it has claimed the erasure."""
        receipts, deadline = {key: results.Pages() for key in keys}, monotonic() + seconds
        while not all(pages.is_complete for pages in receipts.values()):
            messages, offset = await self.log.read(offset)
            for message in messages.values():
                if message.topic != REASSESSMENTS and message.key in receipts:
                    receipts[message.key].add(message.value)
            if not messages:
                if monotonic() > deadline:
                    raise TimeoutError
                await asyncio.sleep(_POLL_SECONDS)
                await self.run_jobs()
        return [page for pages in receipts.values() for page in pages.in_order()]


def _warn(failure: Failure, error: Exception | None) -> None:
    log.warning("A background job failed, and will be tried again later: %s", failure.describe())


class _Broker:
    """Takes the engine's outgoing messages in place of Kafka."""

    def __init__(self, transport: EmbeddedTransport) -> None:
        self._transport = transport

    async def send(self, messages: list[Outgoing]) -> None:
        await self._transport.log.append(messages)

    async def end_offsets(self, committed: bool = False) -> Offsets:
        return {}  # no input waits to be applied

    async def copies(self, now: Instant) -> list[dict[str, Any]]:
        return await self._transport.copies(now)


class Subscription:
    """A `NoticeSubscription` whose tickets are offsets in the log."""

    def __init__(
        self, transport: EmbeddedTransport, offset: int, lease: GroupLease | None = None
    ) -> None:
        self.offset = offset  # the next to read
        self._transport = transport
        self._lease = lease
        self._unacknowledged: dict[int, None] = {}  # in order

    async def poll(self) -> list[tuple[Any, bytes]]:
        with client_errors():
            notices = await self.next_notices()
        if self._lease:
            self._unacknowledged |= dict.fromkeys(notices)
        return list(notices.items())

    async def next_notices(self) -> dict[int, bytes]:
        """Return the next notices by offset, or none after a short wait."""
        await self._transport.open()
        await self._transport.run_jobs()  # a deadline may have passed
        messages: dict[int, Outgoing] = {}
        handled_until = await self._lease.hold(self._handled_until()) if self._lease else 0
        if handled_until is not None:
            messages, self.offset = await self._transport.log.read(max(self.offset, handled_until))
        if not messages:
            await asyncio.sleep(_POLL_SECONDS)
        return {
            n: message.value for n, message in messages.items() if message.topic == REASSESSMENTS
        }

    async def acknowledge(self, ticket: Any) -> None:
        self._unacknowledged.pop(ticket, None)

    async def close(self) -> None:
        if self._lease and not self._transport.closed:
            with client_errors():
                await self._lease.hold(self._handled_until(), for_ms=0)

    def _handled_until(self) -> int:
        return next(iter(self._unacknowledged), self.offset)
