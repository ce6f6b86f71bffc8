"""The batches that are on their way into Redis."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import cycle
from typing import Any

from stilltrue_resolver.engine import RewindGuard

_AT_ONCE = 2  # commits: what is left of one poll, and the next one


class InFlight:
    """Runs commits side by side. Each has a rewind guard that no other uses at the same time."""

    def __init__(self) -> None:
        self._guards = cycle([RewindGuard() for _ in range(_AT_ONCE)])
        self._tasks: deque[asyncio.Task[None]] = deque()

    def start(self, store: Callable[[RewindGuard], Coroutine[Any, Any, None]]) -> None:
        """Start `store` in the background, with the next guard."""
        self._tasks.append(asyncio.create_task(store(next(self._guards))))

    async def finish(self, leaving: int = 0) -> None:
        """Wait for all but the last `leaving`, and raise the first failure."""
        while len(self._tasks) > leaving:
            await self._tasks.popleft()

    async def cancel(self) -> None:
        """Cancel them all. That is as safe as a crash, since offsets are stored with their rows."""
        tasks, self._tasks = self._tasks, deque()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
