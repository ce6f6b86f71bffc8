"""Takes erasures one step further: wait for earlier input, scrub, sweep, send the receipt."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ..rules import erasure, names, receipts, times
from ..rules.erasure import Progress
from ..rules.table import Reading, Table
from ..rules.work import Erasure, Purge
from ..store.base import Offsets
from . import reader
from .engine import Engine
from .fence import includes
from .log import Log
from .reader import Task

_PATIENCE = 50 * times.MILLISECOND  # between looks at whether the input has been applied
_PURGE_EVERY = times.HOUR
_PURGE_TAKES = times.HOUR  # allowed for the rewrite itself


async def advance(engine: Engine, log: Log, shard: int, job: Erasure) -> None:
    task = Task(shard, job.tenant, lambda table: _position(table, job))
    await reader.run(engine.store, engine.clock, [task], offsets=True)
    progress, idle = task.result

    async def commit(step: Any) -> None:
        rule = partial(_if_unmoved, progress=progress, step=step)
        await engine.transactor.run(rule, lambda jobs, _: [jobs], {(shard, job.tenant): [job]})

    if progress is None:
        await commit(None)
    elif job.request_id is not None and progress.horizon != {}:
        await commit(partial(_wait, await log.horizon(), task.view.offsets))
    elif not idle:
        await commit(_scrub)
    elif progress.sweep is not None:
        await commit(partial(_enqueue, *await engine.store.sweep(job.tenant, progress.sweep)))
    else:
        await commit(partial(_finish, await _copies(engine, log, job)))


def _position(table: Table, job: Erasure) -> Reading[tuple[Progress | None, bool]]:
    return table.settle(lambda: (erasure.progress(table, job), not erasure.queued(table, job, 1)))


def _if_unmoved(
    table: Table, jobs: list[Erasure], progress: Progress | None, step: Any
) -> Reading[None]:
    """A worker whose claim ran out may be taking the same step; only one of the two counts."""
    (job,) = jobs
    if (yield from table.settle(lambda: erasure.progress(table, job))) != progress:
        return
    after = progress and (yield from step(table, job, progress))
    table.save(erasure.progress_name(job), after and replace(after, step=after.step + 1))
    if after is None:
        table.changes.done.append(job)
    else:
        table.owe(job, table.now + _PATIENCE * bool(after.horizon))


def _wait(
    end: Offsets, applied: Offsets, table: Table, job: Erasure, progress: Progress
) -> Reading[Progress]:
    """The receipt must list what was sent before the erase, whichever partition it took."""
    yield
    horizon = end if progress.horizon is None else progress.horizon
    horizon = {partition: at for partition, at in horizon.items() if partition in end}
    return replace(progress, horizon={} if includes(applied, horizon) else horizon)


def _scrub(table: Table, job: Erasure, progress: Progress) -> Reading[Progress]:
    yield from erasure.step(table, job)
    return progress


def _enqueue(
    rows: list[bytes], cursor: bytes | None, table: Table, job: Erasure, progress: Progress
) -> Reading[Progress]:
    yield
    erasure.enqueue(table, job, (name for name in rows if name[:1] in names.KINDS))
    return replace(progress, sweep=cursor)


def _finish(
    copies: list[dict[str, Any]], table: Table, job: Erasure, progress: Progress
) -> Reading[Progress | None]:
    if (yield from receipts.send_page(table, job, progress.pages + 1, copies)):
        return replace(progress, pages=progress.pages + 1)
    return None


async def _copies(engine: Engine, log: Log, job: Erasure) -> list[dict[str, Any]]:
    """What still holds the text. One purge an hour, in one shard, serves every erasure."""
    now = engine.clock()
    purge = Purge("", (now // _PURGE_EVERY + 1) * _PURGE_EVERY)
    await engine.owe(0, purge, purge.due)
    if job.request_id is None:
        return []
    copies = await log.copies(now)
    can_purge = await engine.store.can_purge()
    if can_purge is not None:
        gone_by = times.spell(purge.due + _PURGE_TAKES) if can_purge else None
        copies.append({"where": "redis", "name": "log and snapshots", "gone_by": gone_by})
    return copies
