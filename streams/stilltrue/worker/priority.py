"""Lets requests go ahead of background jobs, which shares their thread."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

_MAX_YIELD = 0.01  # seconds, so that a flood of requests slows the jobs but never stops them
_HOPS = 6  # iterations of the event loop that a request takes from its socket to being served


async def let_requests_start() -> None:
    """Let requests get under way, but wait for none: they may be waiting for the caller."""
    until = monotonic() + _MAX_YIELD
    for _ in range(_HOPS):
        if monotonic() < until:
            await asyncio.sleep(0)


class RequestPriority:
    """Counts the requests that are being served, so that jobs can wait for a gap between them."""

    def __init__(self) -> None:
        self._serving = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._one_at_a_time = asyncio.Lock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Mark the block as serving requests."""
        self._serving += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._serving -= 1
            if not self._serving:
                self._idle.set()

    async def yield_to_requests(self) -> None:
        """Wait until no request is being served, but only briefly."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_YIELD), self._one_at_a_time:
                await let_requests_start()
                await self._idle.wait()
