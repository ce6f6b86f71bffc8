"""Sets aside a job that raises, or that keeps killing its worker, so that the others go on.

Such a job is never dropped. It stays among the jobs, due again after a while, and the shard's
bookkeeping holds its cause until it succeeds.

The store counts how often a job's claim has run out. Outages do that too, so a job with several
such lapses is only a suspect. It runs alone, and each attempt is recorded before it begins.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha1
from pathlib import Path
from traceback import extract_tb

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...clock import Clock, floor_ms
from ...errors import Fenced, Unavailable, Unusable
from ...state import jobs, row_names
from ...state.transaction import IndexRange
from ...store.protocol import BOOKKEEPING, LAPSES, SHARDS, Claim, Edit, Group, Read, Store, lane_of
from ...values.batches import grouped
from ...values.times import HOUR, NEVER, Instant
from ..rewind import RewindGuard
from ..transactor import Transactor

NOT_THE_JOBS_FAULT = Unavailable, Unusable, Fenced
DEATHS = 3  # of workers, during attempts at one job

_SUSPECT = 2  # lapses
_FAILURE = b"a"  # starts the name of a failure's row
_SET_ASIDE = b"a" + row_names.SEP  # index: the ids of the jobs that are set aside
_RETRY_AFTER, _RETRY_ERASURE_AFTER = HOUR, HOUR // 6


class Failure(Struct, frozen=True, array_like=True, gc=False):
    """What is known of a suspect, or of a job that is set aside."""

    job: bytes
    attempts: int = 0  # that began and did not end
    cause: str = ""  # empty until it is set aside
    at: Instant = NEVER

    @property
    def id(self) -> str:
        """What an operator calls the job."""
        return _id(self.job).decode()[:12]

    def describe(self) -> dict[str, str | None]:
        """Return it as it is shown to an operator, with no stored text."""
        kind, tenant = kind_of(self.job), lane_of(self.job).tenant
        name = kind.__name__.lower() if kind else "unknown"
        return {"job": self.id, "kind": name, "tenant": tenant, "cause": self.cause}


Run = Callable[[list[Claim]], Awaitable[None]]
Report = Callable[[Failure, Exception | None], None]

_decode = msgspec.msgpack.Decoder(Failure).decode


class Failures:
    """Runs jobs, and keeps track of those that fail. `report` hears of each that is set aside."""

    def __init__(self, store: Store, clock: Clock, report: Report | None = None) -> None:
        self._store = store
        self._clock = clock
        self._report = report
        self._transactor = Transactor(store, clock)
        self._one_suspect = asyncio.Lock()

    async def attempt(self, claims: list[Claim], run: Run, guard: RewindGuard) -> None:
        """Run claimed jobs, together as far as possible, and set aside those that fail."""
        lapses = await self._lapses(claims)
        suspects = {claim for claim in lapses if lapses[claim] >= _SUSPECT}

        async def run_and_clear(batch: list[Claim]) -> None:
            await run(batch)
            if lapsed := grouped(claim for claim in batch if claim in lapses):
                groups = {shard: [Group(list(map(_cleared, lapsed[shard])))] for shard in lapsed}
                await self._transactor.commit(groups, guard)

        if others := [claim for claim in claims if claim not in suspects]:
            await self._run_or_halve(others, run_and_clear, guard)
        for shard, job in suspects:
            async with self._one_suspect:
                await self._run_suspect(shard, job, run_and_clear, guard)

    async def listed(self) -> list[Failure]:
        """Return the jobs that are set aside, oldest first."""
        failures = [failure for n in range(SHARDS) for failure in await self._listed_in(n)]
        return sorted(failures, key=lambda failure: failure.at)

    async def retry(self, ids: list[str] | None = None) -> list[Failure]:
        """Make these jobs due now, or all that are set aside. Return those that were."""
        retried, now_ms = [], floor_ms(self._clock())
        for shard in range(SHARDS):
            chosen = [f for f in await self._listed_in(shard) if not ids or f.id in ids]
            if groups := [Group([_cleared(f.job)], enqueue={f.job: now_ms}) for f in chosen]:
                await self._transactor.commit({shard: groups}, RewindGuard())
            retried += chosen
        return retried

    async def _lapses(self, claims: list[Claim]) -> dict[Claim, int]:
        """Return how often each job's claim has run out, for those where it ever has."""
        by_shard = grouped(claims)
        names = {shard: [LAPSES + _id(job) for job in by_shard[shard]] for shard in by_shard}
        results = await self._store.read({n: [Read(BOOKKEEPING, names[n])] for n in names})
        return {
            (shard, job): int(count)
            for shard, result in results.items()
            for job, count in zip(by_shard[shard], result.rows[0], strict=True)
            if count
        }

    async def _run_or_halve(self, batch: list[Claim], run: Run, guard: RewindGuard) -> None:
        """Run the jobs, halving them to find any that raises."""
        try:
            await run(batch)
        except NOT_THE_JOBS_FAULT:
            raise
        except Exception as error:
            if half := len(batch) // 2:
                await self._run_or_halve(batch[:half], run, guard)
                await self._run_or_halve(batch[half:], run, guard)
            else:
                ((shard, job),) = batch
                await self._set_aside(shard, Failure(job, cause=_cause(error)), guard, error)

    async def _run_suspect(self, shard: int, job: bytes, run: Run, guard: RewindGuard) -> None:
        (row,) = await self._rows(shard, [_FAILURE + _id(job)])
        failure = _decode(row) if row else Failure(job)
        if failure.attempts >= DEATHS:  # it is left with one attempt for when it is next due
            cause = f"{DEATHS} workers ended while they ran it"
            await self._set_aside(shard, Failure(job, DEATHS - 1, cause), guard, None)
            return
        await self._edit(shard, _saved(replace(failure, attempts=failure.attempts + 1)), guard)
        try:
            await self._run_or_halve([(shard, job)], run, guard)
        except NOT_THE_JOBS_FAULT:
            with suppress(*NOT_THE_JOBS_FAULT):
                await self._edit(shard, _saved(failure), guard)
            raise

    async def _set_aside(
        self, shard: int, failure: Failure, guard: RewindGuard, error: Exception | None
    ) -> None:
        job, failure = failure.job, replace(failure, at=self._clock())
        removes_text = kind_of(job) in (jobs.Erasure, jobs.Expire, jobs.Purge)
        due = failure.at + (_RETRY_ERASURE_AFTER if removes_text else _RETRY_AFTER)
        suspect = Edit(BOOKKEEPING, write={LAPSES + _id(job): b"%d" % _SUSPECT})
        listing = Edit(BOOKKEEPING, index=[_SET_ASIDE + _id(job)])
        group = Group([_saved(failure), suspect, listing], enqueue={job: floor_ms(due)})
        await self._transactor.commit({shard: [group]}, guard)
        if self._report:
            self._report(failure, error)

    async def _listed_in(self, shard: int) -> list[Failure]:
        read = Read(BOOKKEEPING, ranges=[IndexRange(_SET_ASIDE, b"", 2**31)])
        (ids,) = (await self._store.read({shard: [read]}))[shard].pages[0]
        rows = await self._rows(shard, [_FAILURE + id for id in ids])
        return [_decode(row) for row in rows if row]

    async def _rows(self, shard: int, names: list[bytes]) -> list[bytes | None]:
        return (await self._store.read({shard: [Read(BOOKKEEPING, names)]}))[shard].rows[0]

    async def _edit(self, shard: int, edit: Edit, guard: RewindGuard) -> None:
        await self._transactor.commit({shard: [Group([edit])]}, guard)


def kind_of(job: bytes) -> type[jobs.Job] | None:
    """Return a stored job's class, or None if it cannot be decoded."""
    try:
        return type(jobs.decode(job))
    except msgspec.DecodeError:
        return None


def _id(job: bytes) -> bytes:
    return sha1(job, usedforsecurity=False).hexdigest().encode()


def _saved(failure: Failure) -> Edit:
    return Edit(BOOKKEEPING, write={_FAILURE + _id(failure.job): msgspec.msgpack.encode(failure)})


def _cleared(job: bytes) -> Edit:
    id = _id(job)
    return Edit(BOOKKEEPING, remove=[LAPSES + id, _FAILURE + id], unindex=[_SET_ASIDE + id])


def _cause(error: Exception) -> str:
    """Name an error and where it was raised. Its message is left out, as it may quote text."""
    frame = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
