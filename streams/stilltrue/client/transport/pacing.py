"""Sends a bulk load no faster than the workers apply it.

A strong request waits for every earlier write of every tenant, so a backlog delays everyone. A load
therefore goes in slices, and a strong request follows each. Its result shows that the slice has
been applied, and the time that it took sets the size of the next slice. If the workers are busy
even for the smallest slices, the load pauses between those.

A network whose delay varies would look like busy workers. So each of those slices is also followed
by a *ping*, a request that waits for no write, and the load pauses only while pings are quicker.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from math import inf

from stilltrue_resolver import EVERY_TENANT

from .base import Envelope

UNPACED = 100  # so many writes are sent at once, without waiting for the workers

_TARGET_LAG = 0.01  # seconds of work that a load leaves waiting
_IN_FLIGHT = 2  # slices, so that the workers have the next one when they finish
_WRITE_BYTES = 1_000  # a write is about as much work as this many more bytes in it
_SMALLEST, _LARGEST = UNPACED * _WRITE_BYTES, 20_000 * _WRITE_BYTES
_LEAST_SHARE = 0.1  # of its time that a load spends sending, so that it ends however busy they are
_MAX_PAUSE = 0.5  # seconds
_PINGS = 8  # of which all but one must be clearly quicker, as seldom happens by chance


class Pacer:
    """Sizes the slices of one client's loads, and remembers the size from one to the next."""

    def __init__(self) -> None:
        self._slice_work: float = _SMALLEST  # as `_work` counts it; pauses make up for less
        self._quickest = inf  # seconds from sending a slice to its result, with nothing in the way
        self._waits = deque[float](maxlen=_PINGS)  # seconds by which results came after their pings

    async def send(
        self,
        envelopes: list[Envelope],
        send: Callable[[list[Envelope]], Awaitable[None]],
        caught_up: Callable[[str], Awaitable[bool]],
        ping: Callable[[str], Awaitable[bool]],
    ) -> None:
        """Send the writes in order, and return once the last is sent.

        `caught_up(tenant)` waits for all that was sent so far, and returns False if it gave up.
        """
        clock = asyncio.get_running_loop().time
        keys = (envelope.key.decode() for envelope in envelopes)
        tenant = next((key for key in keys if key != EVERY_TENANT), None)  # one that may be asked
        if tenant is None or not await caught_up(tenant):  # with the end of the previous load
            return await send(envelopes)

        async def answered_at(request: Awaitable[bool]) -> float | None:
            return clock() if await request else None

        async def confirm(work: int, sent_at: float) -> None:
            asks = [caught_up, ping] if self._slice_work < _SMALLEST else [caught_up]
            applied_at, *pinged = await asyncio.gather(*(answered_at(ask(tenant)) for ask in asks))
            if applied_at is not None:
                self._waits += [applied_at - at for at in pinged if at is not None]
                await asyncio.sleep(self._adjust(work, applied_at - sent_at))

        unsent, confirmations = deque(envelopes), deque[asyncio.Task[None]]()
        try:
            while unsent:
                if len(confirmations) == _IN_FLIGHT:
                    await confirmations.popleft()
                writes, sent_at = self._take_slice(unsent), clock()
                await send(writes)
                if unsent:
                    work = sum(map(_work, writes))
                    confirmations.append(asyncio.create_task(confirm(work, sent_at)))
            await asyncio.gather(*confirmations)
        finally:
            for confirmation in confirmations:
                confirmation.cancel()

    def _take_slice(self, unsent: deque[Envelope]) -> list[Envelope]:
        writes, work = [], 0
        while unsent and work < max(self._slice_work, _SMALLEST):
            writes.append(unsent.popleft())
            work += _work(writes[-1])
        return writes

    def _adjust(self, work: int, seconds: float) -> float:
        """Scale the slices toward the target lag, and return the seconds to pause.

        The network's own delay is no lag.
        """
        self._quickest = min(self._quickest, seconds)
        target = max(_TARGET_LAG, self._quickest)  # less would leave distant workers mostly idle
        wanted = self._slice_work if self._slice_work < _SMALLEST else work
        wanted *= target / max(seconds - self._quickest, target / 1.5)
        self._slice_work = min(max(wanted, _LEAST_SHARE * _SMALLEST), _LARGEST)
        if sum(wait > target / 2 for wait in self._waits) < _PINGS - 1:
            return 0
        return min(_MAX_PAUSE, seconds * max(0, _SMALLEST / self._slice_work - 1))


def _work(envelope: Envelope) -> int:
    return _WRITE_BYTES + len(envelope.value)
