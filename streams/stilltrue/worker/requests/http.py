"""Hands the requests that come by HTTP to a barrier, and its results back to their callers."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeAlias

from stilltrue_resolver import Outgoing, Request, Unavailable, results

from .barrier import BATCH, Barrier, Channel
from .wait_queue import Pending

Call: TypeAlias = Pending[asyncio.Future[bytes]]  # its caller waits on the future

_MAX_HELD_BYTES = 128_000_000  # of results that wait for the rest of their lists
_SMALL_BYTES = 16_000  # a result of this size is never refused


class HttpRequests:
    """The HTTP `Channel`. It has a barrier of its own, which a send to Kafka never holds up."""

    via = "http"

    def __init__(self, new_barrier: Callable[[Channel], Barrier]) -> None:
        self.barrier = new_barrier(self)
        self._arrivals: list[Call] = []  # strong requests that have no end offsets yet
        self._held_bytes = 0

    async def answer(self, requests: list[tuple[Request, bytes]]) -> list[bytes]:
        """Return the result of each request. Each comes with the message it was parsed from."""
        now = monotonic()
        calls: list[Call] = [Pending.of(*request, asyncio.Future(), now) for request in requests]
        if any(map(self.barrier.queue.is_full, {call.waits_for for call in calls})):
            raise Unavailable("Too many requests already wait for the workers to catch up.")
        try:
            await self.barrier.submit(calls)
            return [await call.origin for call in calls]
        finally:
            for call in calls:
                if not call.origin.cancel() and not call.origin.cancelled():
                    self._held_bytes -= len(call.origin.result())

    async def admit_strong(self, pendings: list[Call]) -> None:
        """Admit them soon. Those that arrive during one read of the end offsets share the next."""
        if not self._arrivals:
            self.barrier.add_future(self._admit_arrivals())
        self._arrivals += pendings

    async def deliver(self, pendings: list[Call], replies: list[Outgoing]) -> None:
        """Wake each caller with its result, or with an error while too many results are held."""
        for call, reply in zip(pendings, replies, strict=True):
            if not call.origin.done():  # the caller may have left
                result = reply.value
                if self._held_bytes > _MAX_HELD_BYTES and len(result) > _SMALL_BYTES:
                    problem = "Too many large answers are being put together."
                    result = results.error(call.request.address, "unavailable", problem).value
                self._held_bytes += len(result)
                call.origin.set_result(result)

    def log_fields(self, origin: object) -> dict[str, Any]:
        """Return only the channel's name, since an HTTP request is stored nowhere."""
        return {"via": self.via}

    async def _admit_arrivals(self) -> None:
        while batch := self._arrivals[:BATCH]:
            try:
                self.barrier.add_future(self.barrier.admit(batch, await self.barrier.end_offsets()))
            except Unavailable as outage:
                addresses = [call.request.address for call in batch]
                errors = [results.error(to, "unavailable", str(outage)) for to in addresses]
                await self.barrier.reply(batch, errors)
            del self._arrivals[: len(batch)]
