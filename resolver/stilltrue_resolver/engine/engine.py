"""Applies writes and answers requests."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import ceil

from ..clock import Clock, wall_clock
from ..concurrency import gather_all
from ..errors import Unusable
from ..messages import results
from ..messages.parser import Parser
from ..messages.requests import Request
from ..messages.writes import Write
from ..rules.queries import dispatch
from ..rules.updates import writes
from ..state.jobs import Outgoing
from ..store import budget
from ..store.protocol import SHARDS, Offsets, Store, shard_of
from . import loader, write_batches
from .fence import Fence, Move
from .listing import Lister
from .loader import Answer, Task
from .matching import EmbeddingModel, Matcher
from .rewind import RewindGuard
from .transactor import Transactor

FORMAT = "2"  # of what is stored
READABLE_FORMATS = ("1", FORMAT)  # format 2 only adds fields, so no row needs rewriting

_REQUEST_BYTES = 128_000_000  # that one request may read; decoding them takes as much again


class Engine:
    """Runs the rules for one worker. Any number of engines may share a store."""

    def __init__(
        self,
        store: Store,
        parser: Parser,
        clock: Clock = wall_clock,
        model: EmbeddingModel | None = None,
    ) -> None:
        self.store = store
        self.parser = parser
        self.clock = clock
        self.offsets: list[Offsets] = [{} for _ in range(SHARDS)]  # as last seen, by shard
        self.transactor = Transactor(store, clock)
        self._lister = Lister(store, parser, clock)
        self.jobs_enqueued = self.transactor.jobs_enqueued
        self.matcher = Matcher(store, clock, self.jobs_enqueued, model or EmbeddingModel())

    async def open(self) -> None:
        """Record this worker's settings in the store. Raise `Unusable` if it has other ones."""
        mine = {"format": FORMAT, "shards": str(SHARDS), "fact key": str(self.parser.fact_key)}
        stored = await self.store.agree(mine)
        for name, value in mine.items():
            if stored[name] not in (READABLE_FORMATS if name == "format" else [value]):
                raise Unusable(
                    f"The prefix `{self.parser.prefix}` is stored with the {name} "
                    f"`{stored[name]}`, but this worker has `{value}`."
                )
        if stored["format"] != FORMAT:  # from now on, a worker of an older release must not start
            await self.store.set_format(FORMAT)

    async def apply(
        self,
        batch: Iterable[Write],
        fence: Fence | None = None,
        positions: Offsets | None = None,
        guard: RewindGuard | None = None,
    ) -> int:
        """Store a batch of writes, and move every shard's offsets to `positions`.

        Returns how many puts an erase already covered. Batches that share a fence may overlap, and
        each shard takes them in the order that they began. Without a guard, it makes its own.
        """
        guard = guard or RewindGuard()
        guard.reset()
        run, commits = self.transactor.run_parts, []
        for shards, parts in write_batches.divide(batch):
            move = Move(fence, positions, shards) if fence and positions else None
            split = write_batches.split_by_fact
            commits.append(run(writes.apply, parts, guard, split, move, writes.first_rows))
        covered_puts = await gather_all(commits)
        if fence and positions:
            for offsets in self.offsets:
                offsets |= positions
        return sum(map(sum, covered_puts))

    async def answer(self, requests: Sequence[Request]) -> list[Answer]:
        """Return each request's result, with the offsets of the input that it includes.

        Requests that read too many bytes are answered in parts. Raises `OverBudget` if the results
        themselves are too large to hold at once; a single request never raises it.
        """
        if len(requests) == 1:
            return [await self._answer_alone(requests[0])]
        answers: list[Answer] = []
        part_size, result_bytes = len(requests), 0
        while part := requests[len(answers) : len(answers) + part_size]:
            try:
                with budget.limit(budget.BATCH_BYTES):
                    new = await (self._answer_together if part[1:] else self.answer)(part)
            except budget.OverBudget:
                part_size = ceil(len(part) / budget.PARTS)
                continue
            answers += new
            if len(answers) < len(requests):
                result_bytes += sum(len(result.value) for result, _ in new)
                if result_bytes > budget.BATCH_BYTES:
                    raise budget.OverBudget
        return answers

    async def _answer_alone(self, request: Request) -> Answer:
        """Answer one request. One that reads more than a worker can hold gets an error."""
        try:
            with budget.limit(_REQUEST_BYTES):
                return (await self._answer_together([request]))[0]
        except budget.OverBudget:
            message = (
                f"Answering this would read over {_REQUEST_BYTES:,} bytes of stored data. "
                "Ask for less at once."
            )
        await self.read_offsets([shard := shard_of(request.tenant)])
        return results.error(request.address, "too_large", message), dict(self.offsets[shard])

    async def _answer_together(self, requests: Sequence[Request]) -> list[Answer]:
        answers = await self._lister.answer(requests)  # by position
        rule = partial(dispatch.answer, self.parser)
        tasks = {
            n: Task(shard_of(r.tenant), r.tenant, rule, (r,), dispatch.first_rows)
            for n, r in enumerate(requests)
            if n not in answers
        }
        await loader.run(self.store, self.clock, tasks.values(), offsets=True, on_end=_spend_result)
        answers |= {position: (task.result, task.offsets) for position, task in tasks.items()}
        return [answers[position] for position in range(len(requests))]

    async def read_offsets(self, shards: Iterable[int]) -> None:
        """Refresh `offsets` for these shards from the store."""
        by_shard = await self.store.read({shard: [] for shard in shards}, offsets=True)
        for shard, result in by_shard.items():
            self.offsets[shard] = result.offsets


def _spend_result(task: Task[Outgoing]) -> None:
    budget.spend(len(task.result.value))  # many results may each copy the same row
