"""A read from Kafka or Redis whose result is shared by concurrent and recent callers."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Generic, TypeVar

from stilltrue_resolver import Unavailable, Unusable

T = TypeVar("T")

WAIT_SECONDS = 4  # a scrape makes two reads in turn, and Prometheus waits ten seconds
_CACHE_SECONDS = 1  # so that frequent callers put no extra load on the servers


class SharedRead(Generic[T]):
    """Runs one read at a time. A read may take `seconds`, even if its callers have left."""

    def __init__(self, read: Callable[[], Awaitable[T]], seconds: float = WAIT_SECONDS) -> None:
        self.outage: str | None = None  # why the last read failed, unless it only took too long
        self._read = read
        self._seconds = seconds
        self._running: asyncio.Task[T | None] | None = None
        self._expires = 0.0
        self._last: tuple[T, float] | None = None  # the last result, and when its read began

    async def get(self) -> T | None:
        """Return a recent result, or None if the read fails or is slow."""
        if self._running is None or (self._running.done() and monotonic() > self._expires):
            self._running = asyncio.create_task(self._attempt())
        done, _ = await asyncio.wait([self._running], timeout=WAIT_SECONDS)
        return done.pop().result() if done else None

    async def latest(self) -> tuple[T, float]:
        """Return a result and its age in seconds. If the read is slow, that is the last result."""
        await self.get()
        if self.outage or self._last is None:
            raise Unavailable(self.outage or "Kafka or Redis is slow, so there are no figures yet.")
        result, began = self._last
        return result, monotonic() - began

    async def _attempt(self) -> T | None:
        began = monotonic()
        try:
            async with asyncio.timeout(self._seconds):
                result = await self._read()
        except (Unavailable, Unusable, TimeoutError) as error:
            self.outage = None if isinstance(error, TimeoutError) else str(error)
            return None
        finally:
            self._expires = monotonic() + _CACHE_SECONDS
        self.outage, self._last = None, (result, began)
        return result
