"""Applies writes and answers requests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from math import ceil
from operator import ior

from ..clock import Clock, wall_clock
from ..concurrency import gather_all
from ..errors import Unusable
from ..messages import results
from ..messages.parser import Parser
from ..messages.requests import Request
from ..messages.writes import Put, Write
from ..rules.queries import dispatch
from ..rules.updates import writes
from ..state.jobs import Outgoing
from ..state.transaction import Loading, Transaction
from ..store import budget
from ..store.protocol import SHARDS, Offsets, Store, shard_of
from ..values.ids import EVERY_TENANT
from . import loader
from .fence import Fence, Move
from .listing import Lister
from .loader import Answer, ShardTenant, Task
from .matching import EmbeddingModel, Matcher
from .rewind import RewindGuard
from .transactor import Transactor, Work

FORMAT = "2"  # of what is stored
READABLE_FORMATS = ("1", FORMAT)  # format 2 only adds fields, so no row needs rewriting

_WRITES_PER_GROUP = 16  # for a tenant that workers contend for
_WRITES_PER_PART = 1_000  # enough to be worth round trips of their own
_MAX_PARTS = 4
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
        parts, commits = _divide_by_shard(batch), []
        for shards, work in parts:
            move = Move(fence, positions, shards) if fence and positions else None
            run = self.transactor.run
            commits.append(run(writes.apply, work, guard, _split_by_fact, move, writes.first_rows))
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
        tasks = {
            n: Task(shard_of(r.tenant), r.tenant, self._result, (r,), dispatch.first_rows)
            for n, r in enumerate(requests)
            if n not in answers
        }
        await loader.run(self.store, self.clock, tasks.values(), offsets=True)
        answers |= {position: (task.result, task.offsets) for position, task in tasks.items()}
        return [answers[position] for position in range(len(requests))]

    def _result(self, tx: Transaction, request: Request) -> Loading[Outgoing]:
        result = yield from dispatch.answer(self.parser, request, tx)
        budget.spend(len(result.value))  # many results may each copy the same row
        return result

    async def read_offsets(self, shards: Iterable[int]) -> None:
        """Refresh `offsets` for these shards from the store."""
        by_shard = await self.store.read({shard: [] for shard in shards}, offsets=True)
        for shard, result in by_shard.items():
            self.offsets[shard] = result.offsets


def _divide_by_shard(batch: Iterable[Write]) -> list[tuple[list[int], Work[Write]]]:
    """Divide a batch into parts, so that Redis works on one while Python decides the next.

    Each part comes with its shards. The parts share out all shards, also those without a write.
    """
    by_tenant: dict[str, list[Write]] = defaultdict(list)
    for write in batch:
        by_tenant[write.tenant].append(write)
    by_shard: list[dict[ShardTenant, list[Write]]] = [{} for _ in range(SHARDS)]
    for tenant, items in by_tenant.items():
        for shard in range(SHARDS) if tenant == EVERY_TENANT else [shard_of(tenant)]:
            by_shard[shard][shard, tenant] = items
    count = min(_MAX_PARTS, 1 + sum(map(len, by_tenant.values())) // _WRITES_PER_PART)
    busiest_first = sorted(range(SHARDS), key=lambda shard: -len(by_shard[shard]))
    parts = [busiest_first[first::count] for first in range(count)]
    return [(shards, reduce(ior, map(by_shard.__getitem__, shards))) for shards in parts]


def _split_by_fact(batch: list[Write], clashes: int) -> list[list[Write]]:
    """Split a tenant's writes into small groups that each keep a fact's writes together.

    Groups that keep clashing probably clash with each other, so they become one again.
    """
    count = 1 + len(batch) // _WRITES_PER_GROUP if clashes < 3 else 1
    groups: dict[int, list[Write]] = defaultdict(list)
    for write in batch:
        row = (isinstance(write, Put) and write.version.fact) or write.name
        groups[hash(row) % count].append(write)
    return list(groups.values())
