"""Takes erasure jobs through their stages, one step in each round.

An erasure waits until earlier input has been applied, redacts what its queue names, scans the rows
of a tenant that is erased whole, and at last sends its receipt. Each step is planned here, where
I/O is possible, and then committed by a rule.

If the wait lasts, as on a full store, an early erasure removes the text meanwhile.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...clock import ceil_ms
from ...rules.updates import erasure, receipts
from ...rules.updates.erasure import Progress
from ...state import jobs
from ...state.jobs import Erasure, Purge
from ...state.transaction import Loading, Transaction
from ...store import budget
from ...store.protocol import Group, Offsets
from ...values import times
from ...values.ids import EVERY_TENANT, Key
from .. import loader
from ..broker import Broker
from ..engine import Engine
from ..fence import includes
from ..loader import ShardTenant, Task
from ..rewind import RewindGuard
from . import shared_erasures

BATCH = 64  # erasures that share their reads and their commit

_VERSIONS_PER_STEP = 256  # shared among a batch
_POLL_INTERVAL = 50 * times.MILLISECOND  # while an erasure waits for earlier input
_EARLY_AFTER = 10  # such polls
_PURGE_INTERVAL = times.HOUR
_PURGE_DURATION = times.HOUR  # allowed for the rewrite itself

# Lowers end offsets, past input that is held back and has no message for a tenant.
Lower = Callable[[Key, Offsets], Awaitable[Offsets]]

# Makes a step's changes, and returns the new progress, or None if the erasure is over.
_Action = Callable[[Transaction, Erasure, Progress], Loading[Progress | None]]


class _Step(NamedTuple):
    job: Erasure
    progress: Progress | None  # that the step was planned from; None if the erasure is over
    action: _Action


class Erasures:
    """Plans and commits the steps of erasures. It calls `wake` when one has waited long enough."""

    def __init__(
        self, engine: Engine, broker: Broker, lower: Lower | None, wake: Callable[[], None]
    ) -> None:
        self._wake = wake
        self._engine = engine
        self._broker = broker
        self._lower = lower

    async def advance(self, shard: int, batch: list[Erasure], guard: RewindGuard) -> None:
        """Take the next step of each erasure, with fewer versions if they are large."""
        try:
            with budget.limit(budget.BATCH_BYTES):
                await self._advance(shard, batch, guard, _VERSIONS_PER_STEP)
        except budget.OverBudget:
            await self._advance(shard, batch, guard, _VERSIONS_PER_STEP // budget.PARTS)

    async def _advance(
        self, shard: int, batch: list[Erasure], guard: RewindGuard, versions: int
    ) -> None:
        engine = self._engine
        tasks = [Task(shard, job.tenant, partial(_read_state, job)) for job in batch]
        await loader.run(engine.store, engine.clock, tasks, offsets=True)
        ends = copies = None  # each is fetched once for the batch
        is_waiting = False
        work: dict[ShardTenant, list[_Step]] = defaultdict(list)
        for job, task in zip(batch, tasks, strict=True):
            progress, has_queue = task.result
            action: _Action
            if progress and progress.end_offsets != {}:
                ends = await self._broker.end_offsets() if ends is None else ends
                awaited = await self._awaited(job, progress, ends, task.offsets)
                action, is_waiting = partial(_wait, awaited), is_waiting or bool(awaited)
            elif not progress or has_queue:
                action = partial(_redact, max(8, versions // len(batch)))
            elif progress.scan_cursor is not None:
                scanned = await engine.store.scan_rows(job.tenant, progress.scan_cursor)
                action = partial(_queue_rows, *scanned)
            elif job.is_part:
                action = partial(_set_progress, replace(progress, done=True))
            elif job.tenant == EVERY_TENANT and shard != shared_erasures.LEADING_SHARD:
                action = partial(_set_progress, None)
            elif shared := progress.shared:
                shared = await shared_erasures.advance(
                    engine, job, shared, progress.is_early, guard
                )
                action = partial(_set_progress, replace(progress, shared=shared))
            else:
                if copies is None:
                    copies = await _schedule_purge(engine, self._broker, batch, guard)
                action = partial(_send_receipt, copies)
            work[shard, job.tenant].append(_Step(job, progress, action))
        await engine.transactor.run(
            _run_steps, work, guard, lambda steps, _: [[step] for step in steps]
        )
        if is_waiting:  # a little after it is due, since timers are not exact
            asyncio.get_running_loop().call_later(1.1 * _POLL_INTERVAL / times.SECOND, self._wake)

    async def _awaited(
        self, job: Erasure, progress: Progress, current_ends: Offsets, applied: Offsets
    ) -> Offsets:
        """Return the offsets that an erasure still waits for, which are empty once applied.

        It waits for all that was sent before it, on any partition. The receipt must list those
        writes, and one of them may show that an edition is not covered after all.
        """
        ends = current_ends if progress.end_offsets is None else progress.end_offsets
        ends = {partition: end for partition, end in ends.items() if partition in current_ends}
        is_held_up = progress.step and not includes(applied, ends)
        if is_held_up and self._lower and job.tenant != EVERY_TENANT:
            ends = await self._lower(job.tenant, ends)
        return {} if includes(applied, ends) else ends


def _read_state(job: Erasure, tx: Transaction) -> Loading[tuple[Progress | None, bool]]:
    """Return an erasure's progress, and whether anything is in its queue."""
    return tx.load(lambda: (erasure.progress(tx, job), bool(erasure.queued(tx, job, 1))))


def _run_steps(tx: Transaction, steps: list[_Step]) -> Loading[None]:
    return tx.interleave(_run_step(tx, *step) for step in steps)


def _run_step(
    tx: Transaction, job: Erasure, progress: Progress | None, action: _Action
) -> Loading[None]:
    """Run a step, unless a worker whose claim ran out has taken it in the meantime."""
    if (yield from tx.load(lambda: erasure.progress(tx, job))) != progress:
        return
    after = (yield from action(tx, job, progress)) if progress else None
    tx.save(erasure.progress_name(job), after and replace(after, step=after.step + 1))
    if after is None or after.done:
        tx.finish(job)
    else:
        tx.enqueue(job, tx.now + (_POLL_INTERVAL if after.end_offsets else 0))


def _set_progress(after: Progress | None, *_: object) -> Loading[Progress | None]:
    yield
    return after


def _wait(awaited: Offsets, tx: Transaction, job: Erasure, progress: Progress) -> Loading[Progress]:
    if awaited and progress.step == _EARLY_AFTER:
        yield from erasure.begin_early(tx, job, progress)
    return replace(progress, end_offsets=awaited)


def _redact(limit: int, tx: Transaction, job: Erasure, progress: Progress) -> Loading[Progress]:
    yield from erasure.step(tx, job, limit, progress.is_early)
    return progress


def _queue_rows(
    names: list[bytes], cursor: bytes | None, tx: Transaction, job: Erasure, progress: Progress
) -> Loading[Progress]:
    yield from erasure.add_scanned(tx, job, progress, names)
    return replace(progress, scan_cursor=cursor)


def _send_receipt(
    copies: list[dict[str, Any]], tx: Transaction, job: Erasure, progress: Progress
) -> Loading[Progress | None]:
    has_more = yield from receipts.send_page(tx, job, progress.pages + 1, copies)
    return replace(progress, pages=progress.pages + 1) if has_more else None


async def _schedule_purge(
    engine: Engine, broker: Broker, batch: list[Erasure], guard: RewindGuard
) -> list[dict[str, Any]]:
    """Enqueue the next purge, and return what the batch's receipts say still holds the text.

    Every erasure of an hour enqueues the same job in the same shard, so one purge serves them all.
    """
    now = engine.clock()
    purge = Purge("", (now // _PURGE_INTERVAL + 1) * _PURGE_INTERVAL)
    group = Group(enqueue={jobs.encode(purge): ceil_ms(purge.due)})
    await engine.transactor.commit({0: [group]}, guard)
    if not any(job.receipt for job in batch):
        return []
    copies = await broker.copies(now)
    can_purge = await engine.store.can_purge()
    if can_purge is not None:
        gone_by = times.format(purge.due + _PURGE_DURATION) if can_purge else None
        copies.append({"where": "redis", "name": "log and snapshots", "gone_by": gone_by})
    return copies
