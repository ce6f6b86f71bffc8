"""Spares an erasure the wait for an open transaction that holds back nothing of its tenant's."""

import asyncio
from time import monotonic

from stilltrue_resolver import EVERY_TENANT, Key, Offsets, Parser

from ..kafka.broker import KafkaBroker
from ..kafka.consumer import Batch
from ..kafka.interval import Interval
from ..kafka.lookahead import Lookahead
from .state import decode

_READ_EVERY, _READ_FOR = 0.05, 0.05  # seconds


class OpenTransactions:
    """Knows which tenants have messages in, or behind, the input's open transactions."""

    def __init__(self, kafka: KafkaBroker, parser: Parser) -> None:
        self._lookahead = Lookahead(kafka.cluster, kafka.inputs)
        self._parser = parser
        self._last_held: dict[tuple[str, Key], int] = {}  # the offset, by partition and tenant
        self._reading = asyncio.Lock()
        self._interval = Interval(_READ_EVERY)

    async def lower(self, tenant: Key, ends: Offsets) -> Offsets:
        """Return `ends`, moved back to each open transaction that does not concern this tenant."""
        async with self._reading:
            if self._interval.is_due():
                await self._read(ends)
        lowered = dict(ends)
        for name, stable in self._lookahead.stable.items():
            last = max(self._last_held.get((name, owner), -1) for owner in (tenant, EVERY_TENANT))
            if last < stable < ends.get(name, 0) <= self._lookahead.read[name]:
                lowered[name] = stable
        return lowered

    async def _read(self, ends: Offsets) -> None:
        """Read on towards these offsets, but only briefly: the caller will ask again."""
        until = monotonic() + _READ_FOR
        async for partition, name, _, held in self._lookahead.batches(ends):
            if records := list(held):
                tenants = self._tenants_in({partition: records})
                self._last_held |= {(name, tenant): records[-1].offset for tenant in tenants}
            if monotonic() > until:
                break
        stable = self._lookahead.stable
        self._last_held = {
            (name, tenant): offset
            for (name, tenant), offset in self._last_held.items()
            if offset >= stable.get(name, offset + 1)
        }

    def _tenants_in(self, batch: Batch) -> set[Key]:
        try:
            return {write.tenant for write in decode.writes_in(batch, self._parser)[0]}
        except Exception:  # a message that trips the parser may be anyone's
            return {EVERY_TENANT}
