"""Scans the store for terms in the background, and keeps them sorted for the pages that follow.

An index of every fact would make each write slower and larger, for requests that are rare.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import suppress
from contextvars import Context
from itertools import accumulate, count
from typing import Protocol

from ...rules.queries.listings import name_in
from ...store.protocol import Offsets
from ..fence import includes

_SCAN_BYTES = 24_000_000  # of one scan's terms; a larger listing takes several scans
_KEPT_BYTES = 64_000_000
_TERM_OVERHEAD = 50  # bytes
_KEPT_SECONDS = 120  # terms hold fact values, which may have been erased since
_AT_ONCE = 8


class Scannable(Protocol):
    """Something whose terms can be listed."""

    key: Hashable  # the same for all that have the same terms

    async def offsets(self) -> Offsets:
        """Return how much of the input has been applied to it."""

    async def revision(self) -> object:
        """Return a value that changes whenever the terms may have, or None if there is none."""

    def terms(self, known: Mapping[bytes, bytes]) -> AsyncIterator[list[bytes]]:
        """Yield all terms, in any order and perhaps repeated. `known` has some, by name."""


class Scan:
    """All the terms from `low` up to `high`, in order. Later scans have higher numbers."""

    def __init__(self, number: int, revision: object) -> None:
        self.number = number
        self.revision = revision
        self.terms: list[bytes] = []
        self.low = b""
        self.high: bytes | None = None  # the last term, unless that is the last of all
        self.size = 0

    def covers(self, start: bytes) -> bool:
        """Return whether it knows the terms that follow `start`."""
        return self.low <= start and (self.high is None or start < self.high)

    def following(self, start: bytes, size: int, *, inclusive: bool) -> list[bytes]:
        """Return the next terms."""
        first = (bisect_left if inclusive else bisect_right)(self.terms, start)
        return self.terms[first : first + size]

    def add(self, terms: list[bytes], start: bytes) -> None:
        """Add terms. If they become too many, keep only the first from `start` on."""
        terms = [t for t in terms if self.low <= t and (self.high is None or t <= self.high)]
        self.terms += terms
        self.size += sum(map(len, terms)) + _TERM_OVERHEAD * len(terms)
        if self.size > _SCAN_BYTES:
            self.low, self.terms = start, sorted({term for term in self.terms if term >= start})
            sizes = list(accumulate(len(term) + _TERM_OVERHEAD for term in self.terms))
            kept = max(2, bisect_left(sizes, _SCAN_BYTES * 3 // 4))
            if kept < len(self.terms):
                del self.terms[kept:]
                self.high = self.terms[-1]
            self.size = sizes[len(self.terms) - 1] if self.terms else 0


class Scans:
    """One worker's scans. Requests that want the same terms share one."""

    def __init__(self) -> None:
        self._numbers = count()
        self._kept: dict[Hashable, Scan] = {}  # the oldest first
        self._kept_bytes = 0
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}
        self._running: dict[Hashable, asyncio.Task[Scan | None]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def next_number(self) -> int:
        """Return a number that only scans which start from now on will reach."""
        return next(self._numbers)

    async def get(self, what: Scannable, start: bytes, number: int, seconds: float) -> Scan | None:
        """Return a scan with at least this number that covers `start`, or None if it takes long."""
        scan = self._kept.get(what.key)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (scan and scan.number >= number and scan.covers(start)):
                    running = self._running.get(what.key) or self._start(what, start)
                    scan = await asyncio.shield(running)
                return scan
        return None

    def _start(self, what: Scannable, start: bytes) -> asyncio.Task[Scan | None]:
        # In a context of its own, since it outlasts the request and that request's budget.
        task = self._running[what.key] = asyncio.create_task(
            self._scan(what, start), context=Context()
        )
        # If it fails while no request waits for it, the next request scans again.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _scan(self, what: Scannable, start: bytes) -> Scan | None:
        """Scan, and keep the result. Return None if the store was rewound meanwhile."""
        try:
            async with self._slots:
                number, offsets = self.next_number(), await what.offsets()
                scan, old = Scan(number, await what.revision()), self._kept.get(what.key)
                old = old if old and old.covers(start) else None
                if old and old.revision is not None and old.revision == scan.revision:
                    old.number = scan.number
                    return old
                timer = self._timers.get(what.key) if old else None
                async for terms in what.terms({name_in(t): t for t in old.terms} if old else {}):
                    scan.add(terms, start)
                if not includes(await what.offsets(), offsets):
                    return None
                scan.terms = sorted(set(scan.terms))
                self._keep(what.key, scan, timer)
                return scan
        finally:
            del self._running[what.key]

    def _keep(self, key: Hashable, scan: Scan, inherited: asyncio.TimerHandle | None) -> None:
        """Keep a scan for a while. One that took terms from another ends when that would have."""
        loop = asyncio.get_running_loop()
        self._drop(key)
        end = inherited.when() if inherited else loop.time() + _KEPT_SECONDS
        scan.size += 20 * _TERM_OVERHEAD  # so that a flood of empty scans counts too
        self._kept[key], self._timers[key] = scan, loop.call_at(end, self._drop, key)
        self._kept_bytes += scan.size
        while self._kept_bytes > _KEPT_BYTES:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: Hashable) -> None:
        if key in self._kept:
            self._kept_bytes -= self._kept.pop(key).size
            self._timers.pop(key).cancel()
