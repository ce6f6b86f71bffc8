"""Applies the erases that wait in Kafka behind other input, ahead of their turn.

That happens while Redis is full, behind an open transaction, and in a long backlog. The order of
messages does not matter, so it is safe, and the receipt is sent when the erase's own turn comes.

If an erase cannot be applied either, its tenant's `eventual` requests wait for it, and so do not
serve text that is erased. Any worker may answer for any tenant, so each reads for itself.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic

from msgspec.structs import replace

from stilltrue_resolver import EVERY_TENANT, Key, Offsets, Unavailable, attempts, shard_of
from stilltrue_resolver.engine import Engine, Fence, includes, overdraft

from ..kafka.broker import KafkaBroker
from ..kafka.cluster import END, START
from ..kafka.consumer import Consumer, Partition, PositionLost, Positions, Record
from ..kafka.dead_letters import as_first_sent
from ..kafka.lookahead import Lookahead
from .service import LoopService
from .state import decode

_CHECK_INTERVAL = 0.5  # seconds
_STALLED_CHECKS = 10  # for one partition while others move, since a backlog is read in turns
_BATCH = 5_000
_MAX_AHEAD = 10_000  # erases, since each takes a little room in a Redis that may have none


class UnappliedErases(LoopService):
    """Checks that the input is being applied, and reads ahead of Redis while it is not."""

    log_name = "erases"

    def __init__(self, engine: Engine, kafka: KafkaBroker) -> None:
        super().__init__()
        self.by_tenant: dict[Key, Offsets] = {}  # just past its last erases that still wait
        self._engine = engine
        self._kafka = kafka
        self._lookahead = Lookahead(kafka.cluster, kafka.inputs)
        self._ahead = 0  # how many it has applied since the input stalled
        self._applied: Offsets = {}  # by every shard, at the last check
        self._read: Offsets = {}  # how far the committed input has been searched
        self._checks: Counter[tuple[str, int]] = Counter()  # how often input waited at an offset

    def required(self, tenant: Key, minimum: Offsets) -> Offsets:
        """Return `minimum` itself, or higher offsets if erases wait that concern this tenant."""
        for erases in filter(None, map(self.by_tenant.get, (tenant, EVERY_TENANT))):
            minimum = minimum | {name: max(at, minimum.get(name, 0)) for name, at in erases.items()}
        return minimum

    async def load(self) -> None:
        """Search at once if Redis refuses writes, so that a new worker serves no erased text."""
        try:
            await attempts.write(self._engine.store, {})
        except Unavailable:
            await self._check(is_stalled=True)

    async def step(self) -> None:
        """Check once."""
        await asyncio.sleep(_CHECK_INTERVAL)
        await self._check()

    async def _check(self, is_stalled: bool = False) -> None:
        cluster = self._kafka.cluster
        topics = await cluster.topics(self._kafka.inputs)
        ends = await cluster.offsets(topics, END)
        stored = await Fence.read(self._engine.store)
        self._forget_applied(stored, set(ends))
        applied = self._applied
        waiting = [(name, at) for name, at in applied.items() if at < ends[name]]
        is_stalled |= bool(self._checks) and self._checks.keys() <= set(waiting)
        self._checks = Counter({position: self._checks[position] + 1 for position in waiting})
        is_one_stalled = max(self._checks.values(), default=0) > _STALLED_CHECKS
        if is_stalled or is_one_stalled:
            stable = await cluster.positions(topics, END, committed=True)
            oldest = await cluster.positions(topics, START)
            names = {
                partition: topics[partition[0]].partition(partition[1]) for partition in stable
            }
            starts = {p: max(oldest[p], applied[n], self._read.get(n, 0)) for p, n in names.items()}
            if unread := {p: start for p, start in starts.items() if start < stable[p]}:
                await self._search(unread, stable, names, {} if is_one_stalled else dict(waiting))
            async for partition, name, is_transactional, records in self._lookahead.batches(ends):
                self.active_at = monotonic()
                if not is_transactional:
                    await self._apply_ahead(partition, name, list(records))
        else:
            self._ahead = 0

    async def _search(
        self, starts: Positions, ends: Positions, names: dict[Partition, str], stalled_at: Offsets
    ) -> None:
        """Apply the committed erases between these offsets, or until Redis passes `stalled_at`."""
        consumer = Consumer(self._kafka.settings)
        try:
            await consumer.start_at(starts)
            self.active_at = monotonic()
            # An empty poll may only be a slow one, but a deleted topic would never give another.
            while monotonic() - self.active_at < 10 and any(
                self._read.get(names[partition], 0) < ends[partition] for partition in starts
            ):
                for partition, records in (await consumer.poll(_BATCH)).items():
                    self.active_at = monotonic()
                    await self._apply_ahead(partition, names[partition], records)
                self._read |= {names[p]: offset for p, offset in consumer.positions().items()}
                stored = await Fence.read(self._engine.store)
                if any(stored.lowest(name) > at for name, at in stalled_at.items()):
                    return
        except PositionLost:
            pass  # retention has moved on, and the next check starts from there
        finally:
            await consumer.close()

    async def _apply_ahead(self, partition: Partition, name: str, records: list[Record]) -> None:
        """Apply the erases among these records, or else have their tenants wait for them."""
        parser = self._engine.parser
        by_offset = {record.offset: record for record in as_first_sent(records)}
        for tenant, offset in decode.erases_in(partition, list(by_offset.values()), parser):
            self.active_at = monotonic()
            self._ahead += 1
            if self._ahead <= _MAX_AHEAD:
                with suppress(Exception), overdraft.allowed():  # it is reported in its own turn
                    (erase,), _ = decode.writes_in({partition: [by_offset[offset]]}, parser)
                    await self._engine.apply([replace(erase, receipt=None)])
                    continue
            self.by_tenant.setdefault(tenant, {})[name] = offset + 1

    def _forget_applied(self, stored: Fence, existing: set[str]) -> None:
        lowest = {name: stored.lowest(name) for name in existing}
        for tenant, erases in list(self.by_tenant.items()):
            applied = lowest if tenant == EVERY_TENANT else stored.offsets[shard_of(tenant)]
            if includes(applied, {name: erases[name] for name in erases.keys() & existing}):
                del self.by_tenant[tenant]
        if any(lowest.get(name, at) < at for name, at in self._applied.items()):
            self._read.clear()  # Redis was rewound, so erases that were applied wait again
            self._lookahead.read.clear()
        self._applied = lowest
