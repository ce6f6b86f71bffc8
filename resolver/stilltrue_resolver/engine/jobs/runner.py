"""Runs the background jobs in rounds. Any worker may claim any job, and all are safe to repeat."""

import asyncio
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import repeat
from math import inf
from time import monotonic
from typing import TypeVar

from ...clock import floor_ms
from ...errors import Full
from ...rules.updates import notice_messages, notices, redaction
from ...rules.updates.notices import Due
from ...state import jobs, row_names
from ...state.jobs import (
    Deadline,
    Erasure,
    Expire,
    Fanout,
    Job,
    Matching,
    Notify,
    Outbox,
    Outgoing,
    Purge,
    Reevaluate,
    Send,
)
from ...state.transaction import Loading, Transaction
from ...store import budget, overdraft
from ...store.protocol import SHARDS, Claim, Group, lane_of, shard_of
from ...values.batches import batched, grouped
from ...values.times import MILLISECOND
from ..broker import Broker
from ..engine import Engine
from ..loader import Pause, ShardTenant
from ..matching import Spawn
from ..rewind import RewindGuard
from ..transactor import Transactor, Work
from . import erasures, fanout
from .failures import NOT_THE_JOBS_FAULT, Failures, Report, kind_of
from .scheduler import Batch, Scheduler

T = TypeVar("T")

_InShards = Sequence[tuple[int, T]]  # each item after the number of its shard

CLAIM_MS = jobs.CLAIM // MILLISECOND
_BATCH = 625  # items that share their reads and their commit
_TENANT_COST = 10  # items that take as long as a tenant does by itself
_REEVALUATION_BYTES = 128_000_000  # for one connection; more would endanger the worker
_FOLLOW_UP = 0.005  # seconds, for which other shards' jobs then wait
_BETWEEN_PAGES = 0.2  # seconds without a page, after which a fan-out no longer counts as under way
_STUCK_AFTER = 300  # seconds, after which a step counts as failed


class JobRunner:
    """Claims the jobs that are due, and runs them.

    `spawn` starts work in the background; without it, a round waits for all its work. `pause` is
    awaited often, so that requests can run first. `report` hears of each job that is set aside.
    `lower` spares an erasure the wait for input that is not its tenant's.
    """

    def __init__(
        self,
        engine: Engine,
        broker: Broker,
        spawn: Spawn | None = None,
        pause: Pause | None = None,
        report: Report | None = None,
        lower: erasures.Lower | None = None,
    ) -> None:
        self._engine = engine
        self._broker = broker
        self._spawn = spawn
        self._scheduler = Scheduler(self._run_batch, spawn, pause)
        self._erasures = erasures.Erasures(engine, broker, lower, self._wake)
        self._failures = Failures(engine.store, engine.clock, report)
        self._transactor = Transactor(engine.store, engine.clock, self._scheduler.pause)
        self._paged_at = -inf

    def is_fanning_out(self) -> bool:
        """Return whether it is working through a fan-out of several pages."""
        return monotonic() < self._paged_at + _BETWEEN_PAGES

    async def round(self, paused: Container[int] = (), guard: RewindGuard | None = None) -> bool:
        """Take each job that is due one step further, and return whether any is under way.

        Only urgent jobs run in the `paused` shards, and in all while the store is full. A step that
        runs long goes on beside later rounds. Without a guard, it makes its own.
        """
        guard = guard or RewindGuard()
        guard.reset()
        self._engine.jobs_enqueued.clear()
        self._engine.transactor.urgent_jobs_enqueued.clear()
        if not self._scheduler.admits_others():
            paused = range(SHARDS)
        try:
            claimed = await self._claim(range(SHARDS), paused)
        except Full:
            with overdraft.allowed():
                claimed = await self._claim(range(SHARDS), range(SHARDS))
            return await self._scheduler.run(claimed, guard)
        is_active = await self._scheduler.run(claimed, guard)
        await self._engine.matcher.start(self._failures.attempt, self._spawn)
        if self._spawn:
            await self._follow_up(claimed, guard)
        return is_active

    async def wait(self, is_active: bool, seconds: float) -> None:
        """Wait until another round is worth while, given what the last returned, or for so long."""
        event = self._engine.jobs_enqueued
        if gathering := self._scheduler.gathers_for():
            event, seconds = self._engine.transactor.urgent_jobs_enqueued, min(seconds, gathering)
        if gathering or not is_active:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await event.wait()

    def _wake(self) -> None:
        """Have the next round come at once."""
        self._engine.jobs_enqueued.set()
        self._engine.transactor.urgent_jobs_enqueued.set()

    def _hurry(self) -> None:
        """Have the next round come at once and claim all kinds, since a job has further steps."""
        self._scheduler.hurry()
        self._wake()

    async def _claim(self, shards: Iterable[int], paused: Container[int]) -> dict[int, list[bytes]]:
        now_ms = self._now_ms()
        lanes = {n: self._scheduler.busy(n, only_urgent=n in paused) for n in shards}
        return await self._engine.store.claim(lanes, now_ms, now_ms + CLAIM_MS)

    async def _follow_up(self, claimed: dict[int, list[bytes]], guard: RewindGuard) -> None:
        """Take erasures through their next steps for a moment, without a whole round for each."""
        until = monotonic() + _FOLLOW_UP
        shards = [n for n, own in claimed.items() if own and lane_of(own[0]).is_urgent]
        while shards and monotonic() < until:
            with overdraft.allowed():
                claimed = await self._claim(shards, paused=shards)
            if shards := [shard for shard in shards if claimed[shard]]:
                await self._scheduler.run(claimed, guard)

    async def _run_batch(self, batch: Batch, guard: RewindGuard) -> None:
        """Run a batch's jobs. Matching and purges may last for minutes, so they are handed on."""
        steps: list[Claim] = []
        purges: list[Claim] = []
        for shard, job in batch.claims:
            if (kind := kind_of(job)) is Matching:
                self._engine.matcher.add((shard, jobs.decode(job).tenant))
                self._hurry()
            else:
                (purges if kind is Purge else steps).append((shard, job))

        async def run(claims: list[Claim]) -> None:
            async with asyncio.timeout(_STUCK_AFTER):
                await self._step([(shard, jobs.decode(job)) for shard, job in claims], guard)

        if steps:
            with overdraft.allowed() if batch.is_urgent else nullcontext():
                await self._failures.attempt(steps, run, guard)
        if purges:  # with a guard of its own, since a purge outlasts its batch
            guard = RewindGuard()
            purging = self._failures.attempt(purges, partial(self._purge, guard), guard)
            self._spawn(purging) if self._spawn else await purging

    async def _step(self, due: _InShards[Job], guard: RewindGuard) -> None:
        await self._send([*_only(Send, due), *_only(Notify, due)], guard)
        for shard, own in grouped(_only(Erasure, due)).items():
            for batch in batched(own, erasures.BATCH):
                await self._erasures.advance(shard, batch, guard)
        expiries = grouped(((shard, job.tenant), job) for shard, job in _only(Expire, due))
        if expiries:
            async with self._scheduler.slot():
                for work in _batches(expiries):
                    await self._transactor.run(_redact_expired, work, guard, _halve)
        with budget.limit(_REEVALUATION_BYTES):
            await self._reevaluate(due, guard)

    async def _send(
        self,
        outbox: _InShards[Outbox],
        guard: RewindGuard,
        done: _InShards[Job] = (),
        progress: _InShards[Group] = (),
    ) -> None:
        """Send the outbox's messages, and only then finish its jobs and those that led to them."""
        if messages := [message for _, job in outbox for message in _messages(job)]:
            await self._broker.send(messages)
        finished = grouped((shard, jobs.encode(job)) for shard, job in (*outbox, *done))
        if groups := [*progress, *((shard, Group(done=finished[shard])) for shard in finished)]:
            await self._commit(grouped(groups), guard)

    async def _reevaluate(self, due: _InShards[Job], guard: RewindGuard) -> None:
        """Re-evaluate connections that were written, passed a deadline or watch a written row."""
        reevaluations, deadlines = _only(Reevaluate, due), _only(Deadline, due)
        pages = await fanout.next_pages(self._engine.store, grouped(_only(Fanout, due)))
        written: dict[ShardTenant, list[Due]] = defaultdict(list)
        for shard, job in reevaluations:
            written[shard, job.tenant] += [Due(key, arrived=at) for key, at in job.editions]
        affected: dict[ShardTenant, list[Due]] = defaultdict(list)
        for shard, deadline in deadlines:
            affected[shard, deadline.tenant].append(Due(deadline.key))
        for page in pages:
            for tenant, keys in page.connections():
                affected[page.shard, tenant] += map(Due, keys, repeat(page.fanout.row))
        # The rule finishes a deadline's job, unless it was retried after the deadline had moved.
        passed = [(shard, job) for shard, job in deadlines if job.due < self._engine.clock()]

        # A tenant's new connections stay together. If they depend on each other, every batch would
        # otherwise read them all.
        outbox: list[tuple[int, Notify]] = []
        if batches := [*_batches(written, whole_tenants=True), *_batches(affected)]:
            is_alone = len(due) == 1 and bool(pages or sum(map(len, written.values())) > 1)
            async with self._scheduler.slot():
                for work in batches:
                    made = await self._evaluate(work, guard, is_alone)
                    outbox += [(shard_of(job.tenant), job) for job in made]

        progress = fanout.progress(pages, self._now_ms())
        await self._send(outbox, guard, [*reevaluations, *passed], progress)
        if any(page.cursor or page.next_watcher for page in pages):  # other shards may have more
            self._paged_at = monotonic()
            self._hurry()

    async def _evaluate(self, work: Work[Due], guard: RewindGuard, is_alone: bool) -> list[Notify]:
        """Return the notices that are due. `is_alone` says that one job named many connections."""
        try:
            return await self._transactor.run(notices.reevaluate, work, guard, _halve)
        except NOT_THE_JOBS_FAULT:
            raise
        except Exception:
            if not is_alone:
                raise
            # One job for each connection, so that only the one that fails is set aside.
            await self._transactor.run(_enqueue_singly, work, guard)
            return []

    async def _purge(self, guard: RewindGuard, claims: list[Claim]) -> None:
        """Rewrite the store's files, renewing the jobs' claim until that has worked."""
        ((shard, purges),) = grouped(claims).items()  # they are all enqueued in one shard
        rewriting = asyncio.ensure_future(self._engine.store.purge())
        try:
            while not (await asyncio.wait([rewriting], timeout=CLAIM_MS / 3_000))[0]:
                renewed = dict.fromkeys(purges, self._now_ms() + CLAIM_MS)
                await self._commit({shard: [Group(enqueue=renewed)]}, guard)
            await rewriting
        finally:
            rewriting.cancel()
        await self._commit({shard: [Group(done=purges)]}, guard)

    async def _commit(self, groups: dict[int, list[Group]], guard: RewindGuard) -> None:
        await self._transactor.commit(groups, guard)

    def _now_ms(self) -> int:
        return floor_ms(self._engine.clock())


def _messages(job: Outbox) -> list[Outgoing]:
    return job.messages if isinstance(job, Send) else notice_messages.messages(job)


def _redact_expired(tx: Transaction, expiries: list[Expire]) -> Loading[None]:
    tx.prefetch([row_names.TENANT, *(job.name for job in expiries)])
    yield
    yield from tx.load_each(expiries, lambda job: redaction.read_copies(tx, job.name, job.instant))
    for job in expiries:
        redaction.redact(tx, job.name, job.instant)
        tx.finish(job)


def _enqueue_singly(tx: Transaction, due: list[Due]) -> Loading[None]:
    yield
    for edition in {(each.key, each.arrived) for each in due}:
        tx.enqueue_reevaluations([edition])


def _only(kind: type[T], mixed: _InShards[Job]) -> _InShards[T]:
    return [(shard, job) for shard, job in mixed if isinstance(job, kind)]


def _batches(work: Work[T], whole_tenants: bool = False) -> Iterator[Work[T]]:
    """Yield the items in batches of about `_BATCH`, which may span tenants and shards."""
    batch: dict[ShardTenant, list[T]] = {}
    size = 0
    for owner, items in work.items():
        for part in batched(items, len(items) if whole_tenants else _BATCH):
            batch[owner] = part
            size += _TENANT_COST + len(part)
            if size >= _BATCH:
                yield batch
                batch, size = {}, 0
    if batch:
        yield batch


def _halve(items: list[T], clashes: int) -> list[list[T]]:
    """Split into ever smaller groups, until one can commit between a busy tenant's writes."""
    return batched(items, max(1, len(items) >> (clashes - 1)))
