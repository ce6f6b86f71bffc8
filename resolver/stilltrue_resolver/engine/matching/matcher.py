"""Runs the matching jobs: indexes the subjects that were written, then compares queued changes.

Slow work runs in a thread, between a read and a commit that checks that the read still holds.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeVar

from ...clock import Clock
from ...rules.episodes import indexing, matches, queues
from ...rules.episodes.changes import Summary
from ...rules.episodes.indexing import Preview
from ...rules.episodes.scoring import Hit
from ...rules.episodes.search_index import Entry, Passage
from ...rules.episodes.subjects import Topic, Wording
from ...state import jobs, row_names
from ...state.transaction import Loading, Transaction
from ...store.protocol import Claim, Store
from ...values import limits
from ...values.batches import batched
from ...values.ids import EVERY_TENANT
from .. import loader
from ..loader import ShardTenant, Task
from ..rewind import RewindGuard
from ..transactor import Transactor
from . import entries
from .cache import IndexCache
from .embedder import Embedder, EmbeddingModel

if TYPE_CHECKING:  # it needs NumPy, which is slow to import
    from .scorer import Block

T = TypeVar("T")

Spawn = Callable[[Awaitable[None]], None]  # starts work in the background
# Runs jobs through the given function, and sets aside those that fail.
Attempt = Callable[
    [list[Claim], Callable[[list[Claim]], Awaitable[None]], RewindGuard], Awaitable[None]
]

_SUBJECTS_PER_STEP = 50
_CHANGES_PER_STEP = 16
_PREVIEW_ENTRIES = 200  # a tenant with more has every shared change queued
_PER_COMMIT = 25  # subjects or tenants; recalls wait behind a commit


class Matcher:
    """Works through the tenants that have a matching job, one step of one tenant at a time."""

    def __init__(
        self, store: Store, clock: Clock, jobs_enqueued: asyncio.Event, model: EmbeddingModel
    ) -> None:
        self.cache = IndexCache(store)
        self._model = model
        self._transactor = Transactor(store, clock)
        self._transactor.jobs_enqueued = jobs_enqueued
        self._guard = RewindGuard()  # its own, since matching outlasts the round that began it
        self._waiting: dict[ShardTenant, None] = {}
        self._is_working = False

    def add(self, owner: ShardTenant) -> None:
        """Note that a tenant's matching job was claimed."""
        self._waiting[owner] = None

    async def start(self, attempt: Attempt, spawn: Spawn | None) -> None:
        """Drop erased text from memory, and give each tenant that was added a step.

        The steps run through `spawn` if there is one, and otherwise before this returns.
        """
        self._model.drop_word_cache()
        await self.cache.drop_stale()
        if self._waiting and not self._is_working:
            self._is_working = True
            spawn(self._work(attempt)) if spawn else await self._work(attempt)

    async def _work(self, attempt: Attempt) -> None:
        self._guard.reset()
        try:
            while self._waiting:
                del self._waiting[owner := next(iter(self._waiting))]
                job = jobs.encode(jobs.Matching(owner[1]))
                await attempt([(owner[0], job)], partial(self._step, owner), self._guard)
        finally:
            self._is_working = False

    async def _step(self, owner: ShardTenant, _: list[Claim]) -> None:
        if owner[1] == EVERY_TENANT:
            await self._distribute(owner)
        elif await self._index(owner) < _SUBJECTS_PER_STEP:
            await self._compare(owner)
        await self._commit(owner, queues.finish_job)

    async def _index(self, owner: ShardTenant) -> int:
        """Make and store the entries of the next queued subjects. Return how many there were."""
        next_subjects = partial(indexing.next_subjects, size=_SUBJECTS_PER_STEP)
        wordings, embed_connections = await self._read(owner, next_subjects)

        def entry(subject: bytes, wording: Wording | None) -> Entry | None:
            # Many connections have conditions, but few of their owners ever send a summary.
            embed = embed_connections or not subject.startswith(row_names.CONNECTION)
            return (
                entries.entry(wording, self._model.load() if embed else None) if wording else None
            )

        if wordings:
            made = await asyncio.to_thread(lambda: {s: entry(s, wordings[s]) for s in wordings})
            await self._commit(owner, partial(indexing.store, wordings=wordings, entries=made))
        return len(wordings)

    async def _compare(self, owner: ShardTenant) -> None:
        """Score the next queued changes, and store what they match."""
        changes, directory = await self._read(owner, _next_changes)
        blocks = await self.cache.blocks(owner, directory) if changes else []
        embedder = await asyncio.to_thread(self._model.load) if blocks else None
        if embedder and (stale := _embedded_by_other_models(blocks, embedder)):
            for batch in batched(stale, _PER_COMMIT):
                await self._commit(owner, partial(indexing.embed_again, stale=batch))
            return
        for queued in changes:
            hits = {}
            if blocks and queued.summary:
                hits = await asyncio.to_thread(_search, blocks, queued.summary, embedder)
            updates = await self._read(owner, partial(matches.decide, queued=queued, hits=hits))
            for part in batched(list(updates.items()), _PER_COMMIT):
                await self._commit(
                    owner, partial(matches.record, queued=queued, updates=dict(part))
                )
            await self._commit(owner, partial(queues.dequeue, batch=[queued]))

    async def _distribute(self, owner: ShardTenant) -> None:
        """Queue the next shared changes in each of the shard's tenants that they may concern."""
        shard, (changes, _) = owner[0], await self._read(owner, _next_changes)
        names = [queued.change for queued in changes]
        preview = partial(indexing.preview, shared=names, max_entries=_PREVIEW_ENTRIES)
        passages: dict[str, Passage] = {}  # by summary, so that each is embedded once
        start: bytes | None = b""
        while start is not None:
            next_tenants = partial(indexing.indexed_tenants, start=start, size=_PER_COMMIT)
            tenants, start = await self._read(owner, next_tenants)
            tasks = [Task(shard, tenant, preview) for tenant in tenants]
            await loader.run(self._transactor.store, self._transactor.clock, tasks, follow=False)
            previews = [task.result for task in tasks]
            concerns = await asyncio.to_thread(self._concerns, previews, passages)
            work = {
                (shard, tenant): list(compress(changes, chosen))
                for tenant, chosen in zip(tenants, concerns, strict=True)
                if any(chosen)
            }
            await self._transactor.run(queues.add_shared_changes, work, self._guard)
        await self._commit(owner, partial(queues.dequeue, batch=changes))

    def _concerns(self, previews: list[Preview], passages: dict[str, Passage]) -> list[list[bool]]:
        """Return, for each tenant and change, whether comparing them may change any match."""
        from .scorer import Block, search  # it needs NumPy, which is slow to import

        def concerns(preview: Preview) -> Iterator[bool]:
            blocks = [Block(preview.entries)] if preview.entries else []
            embedder = self._model.load() if blocks else None
            can_score = blocks and not (embedder and _embedded_by_other_models(blocks, embedder))
            for summary, seen in zip(preview.summaries, preview.seen, strict=True):
                if summary and can_score and not seen:
                    if summary.text not in passages:
                        passages[summary.text] = entries.passage(Topic("", summary.text), embedder)
                    passage = passages[summary.text]
                    yield bool(search(blocks, passage, summary.instant, limits.OPEN_EPISODES))
                else:
                    yield seen or summary is not None

        return [list(concerns(preview)) for preview in previews]

    async def _read(self, owner: ShardTenant, rule: Callable[[Transaction], Loading[T]]) -> T:
        task = Task(*owner, rule)
        await loader.run(self._transactor.store, self._transactor.clock, [task], follow=False)
        return task.result

    async def _commit(
        self, owner: ShardTenant, rule: Callable[[Transaction], Loading[Any]]
    ) -> None:
        await self._transactor.run(lambda tx, _: rule(tx), {owner: [None]}, self._guard)


_next_changes = partial(queues.next_changes, size=_CHANGES_PER_STEP)


def _search(
    blocks: list["Block"], summary: Summary, embedder: Embedder | None
) -> dict[bytes, list[Hit]]:
    from .scorer import search  # it needs NumPy, which is slow to import

    passage = entries.passage(Topic("", summary.text), embedder)
    return search(blocks, passage, summary.instant, limits.OPEN_EPISODES)


def _embedded_by_other_models(blocks: list["Block"], embedder: Embedder) -> list[bytes]:
    """Return the subjects whose vectors are missing or were made by another model."""
    by_model = (pair for block in blocks for pair in block.models.items())
    return [name for model, subjects in by_model if model != embedder.name for name in subjects]
