"""Holds requests that wait for the writes before them, or for Redis to come back."""

from collections import Counter, defaultdict, deque
from enum import IntEnum
from math import inf
from typing import Any, Generic, TypeVar

from msgspec import Struct

from stilltrue_resolver import Offsets, Request, shard_of
from stilltrue_resolver.engine import includes

Origin = TypeVar("Origin")

_MAX_BYTES = 32_000_000  # for each thing that requests wait for
_OVERHEAD = 500  # bytes added to each request, so that a flood of tiny ones counts too


class WaitsFor(IntEnum):
    """What a request may have to wait for. Requests that wait for one hold up no others."""

    REDIS = 0  # an `eventual` request
    ERASES = 1  # an `eventual` request of a tenant whose erases cannot be applied just now
    WRITES = 2  # a strong request


class Pending(Struct, Generic[Origin], gc=False):
    """A request that has not been answered yet."""

    request: Request
    origin: Origin  # what its channel needs to deliver the result
    shard: int
    size: int  # in bytes
    deadline: float  # on the monotonic clock
    waits_for: WaitsFor
    required: Offsets = {}  # what its shard must have applied before it is answered

    @staticmethod
    def of(request: Request, message: bytes, origin: Origin, now: float) -> "Pending[Origin]":
        """Wrap a request that arrived at `now`."""
        size, deadline = len(message) + _OVERHEAD, now + request.timeout_ms / 1_000
        waits_for = WaitsFor.WRITES if request.strong else WaitsFor.REDIS
        return Pending(request, origin, shard_of(request.tenant), size, deadline, waits_for)


Pendings = list[Pending[Any]]


class WaitQueue:
    """A queue for each shard and `WaitsFor`. Offsets only grow, so requests get ready in order."""

    def __init__(self) -> None:
        self._bytes: Counter[WaitsFor] = Counter()
        self._next_deadline = inf
        self._queues: dict[tuple[int, WaitsFor], deque[Pending[Any]]] = defaultdict(deque)

    def is_full(self, waits_for: WaitsFor) -> bool:
        """Return whether no more requests that wait for this should be taken in for now."""
        return self._bytes[waits_for] > _MAX_BYTES

    @property
    def shards(self) -> list[int]:
        """The shards that some request waits for."""
        return list({shard for (shard, _), queue in self._queues.items() if queue})

    def first_requirements(self) -> list[Offsets]:
        """Return what the first request of each queue waits for."""
        return [queue[0].required for queue in self._queues.values() if queue]

    def add(self, pendings: Pendings) -> None:
        """Queue requests."""
        for pending in pendings:
            self._queues[pending.shard, pending.waits_for].append(pending)
            self._bytes[pending.waits_for] += pending.size
            self._next_deadline = min(self._next_deadline, pending.deadline)

    def take_ready(self, applied: list[Offsets], limit: int) -> Pendings:
        """Remove and return up to `limit` requests whose shards have applied what they require."""
        ready: Pendings = []
        for (shard, _), queue in self._queues.items():
            reached = None  # requests of one batch share their offsets, so compare those once
            while queue and len(ready) < limit:
                required = queue[0].required
                if required is not reached and not includes(applied[shard], required):
                    break
                reached = required
                ready.append(queue.popleft())
        self._release(ready)
        return ready

    def take_overdue(self, now: float) -> Pendings:
        """Remove and return the requests whose time is up."""
        if now < self._next_deadline:
            return []
        overdue = [pending for pending in self.all() if pending.deadline <= now]
        for key, queue in self._queues.items():
            self._queues[key] = deque(pending for pending in queue if pending.deadline > now)
        self._next_deadline = min((pending.deadline for pending in self.all()), default=inf)
        self._release(overdue)
        return overdue

    def all(self) -> Pendings:
        """Return every waiting request."""
        return [pending for queue in self._queues.values() for pending in queue]

    def _release(self, pendings: Pendings) -> None:
        for pending in pendings:
            self._bytes[pending.waits_for] -= pending.size
