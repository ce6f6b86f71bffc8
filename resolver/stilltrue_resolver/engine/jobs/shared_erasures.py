"""Erases, in every tenant, what was drawn from a shared source.

Every shard gets a copy of the erase, and the copy in one shard leads. It starts a part, which is an
erasure of its own, in each tenant that has a premise on the source. It then waits for the parts and
collects the ids that they erased, for its receipt.
"""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from ...rules.updates import erasure, receipts
from ...rules.updates.erasure import Progress, SharedProgress
from ...state import row_names
from ...state.jobs import Erasure
from ...state.transaction import IndexRange, Loading, Transaction
from ...store.protocol import SHARDS
from ...values.ids import EVERY_TENANT
from .. import loader
from ..engine import Engine
from ..loader import ShardTenant, Task
from ..rewind import RewindGuard

LEADING_SHARD = 0


async def advance(
    engine: Engine, job: Erasure, shared: SharedProgress, is_early: bool, guard: RewindGuard
) -> SharedProgress | None:
    """Take one step, which is safe to repeat. Return the progress, or None once all is done."""
    if shared.parts:
        return replace(shared, parts=await _collect(engine, job, shared.parts, guard))
    if shared.shard == SHARDS:
        return None
    if shared.shard is None:  # first the source's own rows, which also waits for each shard's input
        parts, shared = [(shard, EVERY_TENANT) for shard in range(SHARDS)], replace(shared, shard=0)
    else:
        tenants, cursor = await engine.store.scan_tenants(shared.shard, shared.cursor)
        parts = await _dependent_tenants(engine, shared.shard, tenants, shared.sources)
        shared = replace(shared, shard=shared.shard + (cursor is None), cursor=cursor or b"")
    work = {part: list(shared.sources) for part in parts}
    await engine.transactor.run(partial(_start_part, job, is_early), work, guard)
    return replace(shared, parts=tuple(parts))


async def _dependent_tenants(
    engine: Engine, shard: int, tenants: Iterable[str], sources: tuple[bytes, ...]
) -> list[ShardTenant]:
    """Return those of the tenants that have a premise on any of the sources."""
    ranges = [IndexRange(row_names.pins(source), b"", 1) for source in sources]
    tasks = [
        Task(shard, tenant, lambda tx: tx.load_each(ranges, tx.page))
        for tenant in set(tenants) - {EVERY_TENANT}
    ]
    await loader.run(engine.store, engine.clock, tasks)
    return [(shard, task.tenant) for task in tasks if any(task.result)]


async def _collect(
    engine: Engine, job: Erasure, parts: tuple[ShardTenant, ...], guard: RewindGuard
) -> tuple[ShardTenant, ...]:
    """Move a page of erased ids from each finished part to the leader. Return the parts left."""
    tasks = {part: Task(*part, partial(_read_part, job)) for part in parts}
    await loader.run(engine.store, engine.clock, tasks.values())
    states = {part: task.result for part, task in tasks.items()}
    finished = {part: ids for part, (progress, ids) in states.items() if progress and progress.done}
    if erased := [id for ids in finished.values() for id in ids]:
        work = {(LEADING_SHARD, EVERY_TENANT): erased}
        await engine.transactor.run(partial(_add_to_leader, job), work, guard)
    await engine.transactor.run(partial(_remove_from_part, job), finished, guard)
    return tuple(part for part, (progress, _) in states.items() if progress)


def _start_part(
    job: Erasure, is_early: bool, tx: Transaction, sources: list[bytes]
) -> Loading[None]:
    part = job.part_in(tx.tenant)
    if (yield from tx.load(lambda: erasure.progress(tx, part))) is None:
        erasure.start(tx, part, sources, is_early)


def _read_part(job: Erasure, tx: Transaction) -> Loading[tuple[Progress | None, list[bytes]]]:
    """Return a part's progress, and a page of the ids that it has erased."""
    part = job.part_in(tx.tenant)
    ids = IndexRange(erasure.marks(part), b"", receipts.PAGE)
    return tx.load(lambda: (erasure.progress(tx, part), tx.page(ids)))


def _add_to_leader(job: Erasure, tx: Transaction, ids: list[bytes]) -> Loading[None]:
    if (yield from tx.load(lambda: erasure.progress(tx, job))):
        for id in ids:
            tx.index(erasure.marks(job), id)


def _remove_from_part(job: Erasure, tx: Transaction, ids: list[bytes]) -> Loading[None]:
    """Remove the ids that the leader has collected, and the part itself after its last page."""
    part = job.part_in(tx.tenant)
    yield from tx.load(lambda: erasure.progress(tx, part))
    for id in ids:
        tx.unindex(erasure.marks(part), id)
    if len(ids) < receipts.PAGE:
        tx.save(erasure.progress_name(part), None)
