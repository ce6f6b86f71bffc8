"""Runs many rules side by side, and loads the rows that they wait for in shared round trips.

A rule's rows may come from several reads. They form one consistent snapshot if each read saw the
same revision of the tenant. If not, the snapshot is torn: all of it is loaded again in one read,
and the rule runs again.

Each round trip starts only some dozens of the rules, and a rule's rows are dropped as soon as it
ends. What is in use then fits the CPU's cache, which halves the cost of a large batch.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from operator import attrgetter
from random import Random
from time import monotonic
from typing import Any, Generic, TypeVar

from msgspec import Struct

from ..clock import Clock
from ..state.jobs import Outgoing
from ..state.row_names import REVISION
from ..state.transaction import Loading, Snapshot, Transaction
from ..store.protocol import Offsets, Read, ReadResult, Store
from ..values.ids import EVERY_TENANT
from ..values.times import Instant

T = TypeVar("T")

ShardTenant = tuple[int, str]  # tenant `*` is in every shard, so a tenant alone is not enough
Answer = tuple[Outgoing, Offsets]  # a result, and how much of the input it takes into account
Pause = Callable[[], Awaitable[None]]  # lets more urgent work run first

_PAUSE_EVERY = 0.001  # seconds, for work that gives way to requests
_YIELD_EVERY = 0.01  # seconds after which any other work lets the event loop run
_MAX_FOLLOWING_TASKS = 4  # with more, following links in Lua costs more than a round trip
_NEW_ROWS = 300  # that the rules which start in one round trip may want
_UNSET: Any = None

_random_bits = Random().getrandbits  # a private generator, which `random.seed` does not affect


class _Snapshot(Snapshot, eq=False, gc=False):
    """A snapshot that knows whether its parts are consistent."""

    shared: "_Snapshot | None"
    offsets: Offsets = _UNSET  # how much of the input its rows include
    is_torn: bool = False  # two reads saw different revisions
    is_reload: bool = False  # its first read replaces a torn snapshot

    def nonce(self) -> bytes:
        """Return some random bytes."""
        return _random_bits(64).to_bytes(8)

    def reloaded(self, shared: "_Snapshot | None") -> "_Snapshot":
        """Return an empty snapshot that wants all that this one has or wants."""
        rows = self.wanted_rows.union(self.rows) - {REVISION}
        ranges = self.wanted_ranges.union(self.pages)
        return _Snapshot(self.tenant, shared, rows, ranges, is_reload=True)


class Task(Struct, Generic[T], eq=False, gc=False):
    """One rule to run for one tenant. `run` sets its `result`, and the `offsets` of that."""

    shard: int
    tenant: str
    rule: Callable[..., Loading[T]]  # called with a transaction, and then `arguments`
    arguments: tuple[Any, ...] = ()
    first_rows: Callable[..., set[bytes]] | None = None  # from `arguments`: what to load at first
    result: T = _UNSET
    offsets: Offsets = _UNSET  # how much of the input the result includes
    tx: Transaction = _UNSET  # this and the next two are set only while it runs
    snapshot: _Snapshot = _UNSET
    steps: Iterator[None] | None = None


class _SharedSnapshots(dict[int, _Snapshot]):
    """Each shard's snapshot of tenant `*`, which its tasks share."""

    def __missing__(self, shard: int) -> _Snapshot:
        return self.setdefault(shard, _Snapshot(EVERY_TENANT, None, set()))

    def untorn(self, shard: int) -> _Snapshot:
        """Return the shard's snapshot, replacing it first if it is torn."""
        if self[shard].is_torn:
            self[shard] = self[shard].reloaded(None)
        return self[shard]


async def run(
    store: Store,
    clock: Clock,
    tasks: Iterable[Task[Any]],
    *,
    offsets: bool = False,
    follow: bool = True,
    pause: Pause | None = None,
    on_end: Callable[[Task[Any]], None] | None = None,
) -> None:
    """Run each task until it has a result from a consistent snapshot.

    With `offsets`, also read how much of the input each result includes. With `follow`, and few
    tasks, a fact's newest record is loaded along with it, which saves a round trip. Long work
    pauses between tasks, and wherever a rule yields. `on_end` gets each task with its transaction.
    """
    shared = _SharedSnapshots()
    queue = sorted(tasks, key=attrgetter("shard"))[::-1]  # so that a round trip reads few shards
    follow = follow and len(queue) <= _MAX_FOLLOWING_TASKS
    interval = _PAUSE_EVERY if pause else _YIELD_EVERY
    pause_at = monotonic() + interval
    running: list[Task[Any]] = []
    while True:
        waiting: list[Task[Any]] = []
        for task in _start_some(queue, shared):
            (waiting if task.snapshot.wanted_rows else running).append(task)
        now = clock()
        if not pause:  # the event loop has just run
            pause_at = monotonic() + interval
        for task in running:
            while True:
                has_ended = _step(task, now)
                if monotonic() > pause_at:
                    await (pause() if pause else asyncio.sleep(0))
                    pause_at = monotonic() + interval
                if has_ended or task.tx.needs.waiting:
                    break
            snapshot = task.snapshot
            if not has_ended:
                waiting.append(task)
            elif _is_torn(task):
                task.snapshot = snapshot.reloaded(snapshot.shared and shared.untorn(task.shard))
                waiting.append(task)
            elif task.tx.needs.misses or not snapshot.rows:
                waiting.append(task)
            else:
                if on_end:
                    on_end(task)
                task.offsets, task.tx, task.snapshot = snapshot.offsets, _UNSET, _UNSET
        if not waiting:
            return
        await _load(store, waiting, offsets, follow)
        running = waiting


def _start_some(queue: list[Task[Any]], shared: _SharedSnapshots) -> list[Task[Any]]:
    """Take tasks from the end of the queue, and give each a snapshot that wants its first rows."""
    started, room = [], _NEW_ROWS
    while queue and room > 0:
        started.append(task := queue.pop())
        rows = task.first_rows(*task.arguments) if task.first_rows else set()
        own_shared = None if task.tenant == EVERY_TENANT else shared[task.shard]
        task.snapshot = _Snapshot(task.tenant, own_shared, rows)
        room -= 2 + len(rows)
    return started


def _step(task: Task[Any], now: Instant) -> bool:
    """Run a rule to its next `yield`, starting it afresh if need be. Return whether it ended."""
    if task.steps is None:
        task.tx = Transaction(task.snapshot, now)
        task.steps = task.rule(task.tx, *task.arguments)
    else:
        task.tx.needs.waiting = False
    try:
        next(task.steps)
    except StopIteration as end:
        task.result = end.value
    except Exception:  # a rule may fail on rows that are missing, or that contradict each other
        if task.snapshot.rows and not (_is_torn(task) or task.tx.needs.misses):
            raise
    else:
        return False
    task.steps = None
    return True


def _is_torn(task: Task[Any]) -> bool:
    shared = task.snapshot.shared
    return task.snapshot.is_torn or (shared is not None and shared.is_torn and task.tx.uses_shared)


async def _load(store: Store, tasks: list[Task[Any]], offsets: bool, follow: bool) -> None:
    """Load what the tasks want, also of tenant `*`, in one round trip."""
    by_shard: dict[int, list[_Snapshot]] = defaultdict(list)
    for task in tasks:
        by_shard[task.shard].append(task.snapshot)
    reads = {}
    for shard, snapshots in by_shard.items():
        snapshots += filter(None, {snapshot.shared for snapshot in snapshots})
        reads[shard] = [
            Read(
                snapshot.tenant,
                [REVISION, *snapshot.wanted_rows],
                list(snapshot.wanted_ranges) if snapshot.wanted_ranges else (),
                # Otherwise a reader could chase a fact that is being rewritten for ever.
                follow or (snapshot.is_reload and not snapshot.rows),
            )
            for snapshot in snapshots
        ]
    offsets = offsets and not all(task.snapshot.rows for task in tasks)
    for shard, result in (await store.read(reads, offsets=offsets)).items():
        _add(by_shard[shard], reads[shard], result)


def _add(snapshots: list[_Snapshot], reads: list[Read], result: ReadResult) -> None:
    """Add to each snapshot what its read returned. It keeps the revision that it saw first."""
    for snapshot, read, values in zip(snapshots, reads, result.rows, strict=True):
        rows = snapshot.rows
        if not rows:
            snapshot.offsets = result.offsets
        elif values[0] != rows[REVISION]:
            snapshot.is_torn, values[0] = True, rows[REVISION]
        rows.update(zip(read.rows, values))  # noqa: B905, as `strict` doubles its cost
        snapshot.wanted_rows.clear()
    for position, linked in result.linked.items():
        snapshots[position].rows.update(linked)
    for position, pages in result.pages.items():
        snapshots[position].pages.update(zip(reads[position].ranges, pages, strict=True))
        snapshots[position].wanted_ranges.clear()
