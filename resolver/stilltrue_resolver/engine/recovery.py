"""Restores the store's record of the notices that were sent, after a rewind has lost it."""

from collections import defaultdict
from collections.abc import Iterable

from ..rules.updates import notice_recovery
from ..rules.updates.notice_recovery import Sent
from ..store.protocol import SHARDS, Offsets, shard_of
from .engine import Engine
from .fence import Fence, Move
from .loader import Pause
from .rewind import RewindGuard
from .transactor import Transactor

_PAUSE_EVERY = 1_000  # notices


class NoticeRecovery:
    """Applies the notices that a worker reads back from their topic."""

    def __init__(self, engine: Engine, pause: Pause | None = None) -> None:
        self._pause = pause
        self._transactor = Transactor(engine.store, engine.clock, pause)

    async def recover(
        self, notices: Iterable[Sent], fence: Fence, positions: Offsets, guard: RewindGuard
    ) -> None:
        """Record any of the notices that the store lacks, and move the offsets to `positions`."""
        guard.reset()
        by_tenant: dict[str, list[Sent]] = defaultdict(list)
        for count, notice in enumerate(notices, 1):  # which may be parsed only now
            by_tenant[notice.tenant].append(notice)
            if not count % _PAUSE_EVERY and self._pause:
                await self._pause()
        work = {(shard_of(tenant), tenant): own for tenant, own in by_tenant.items()}
        move, first_rows = Move(fence, positions, range(SHARDS)), notice_recovery.first_rows
        await self._transactor.run_parts(
            notice_recovery.recover, [work], guard, None, move, first_rows
        )
