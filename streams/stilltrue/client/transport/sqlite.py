"""The `sqlite:///` transport: the embedded engine, on a file that other processes may share."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from stilltrue_resolver import Instant, Unavailable, Unusable, times
from stilltrue_resolver.store.sqlite import SqliteStore

from ...settings import Settings, variable
from ..encoding import decode
from .base import Envelope, log
from .embedded import EmbeddedTransport

PURGED_AT_ONCE = 32_000_000  # bytes. A larger file takes too long to rewrite for every erase

_JOBS_EVERY = 1  # seconds
_PURGE_EVERY = 600  # seconds


class SqliteTransport(EmbeddedTransport):
    """Also runs jobs in the background, and purges the file of erased text."""

    def __init__(self, settings: Settings, path: Path, timeout: float = 30) -> None:
        self.store = SqliteStore(path, timeout)
        super().__init__(settings, self.store)
        self._is_checked = False
        self._housekeeping: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Check the file when it is first used, and keep the housekeeping running."""
        self.require_open()
        if not self._is_checked:
            await self._check_settings()
            self._is_checked = True
        task = self._housekeeping
        if not task or task.done() or task.get_loop() is not asyncio.get_running_loop():
            self._housekeeping = asyncio.create_task(self._keep_house())

    async def write(
        self, envelopes: list[Envelope], receipt_keys: Sequence[bytes] = (), seconds: float = 0
    ) -> list[bytes]:
        """Store writes. Before returning receipts, make good what they say about copies."""
        pages = await super().write(envelopes, receipt_keys, seconds)
        if pages and not all(decode(page).get("copies") for page in pages):
            await self.store.purge()
        return pages

    async def run_jobs(self) -> None:
        """Run jobs even if the caller is cancelled, or they would stay claimed for seconds."""
        await asyncio.shield(super().run_jobs())

    async def copies(self, now: Instant) -> list[dict[str, Any]]:
        """List the file as a copy if it is too large to purge before the receipt is returned."""
        if await self.store.size() <= PURGED_AT_ONCE:
            return []
        gone_by = times.format(now + 2 * _PURGE_EVERY * times.SECOND)
        return [{"where": "sqlite", "name": "unused space and journal", "gone_by": gone_by}]

    async def close(self) -> None:
        """Finish the jobs that are due, purge the file if that is owed, and close it."""
        was_open, self.closed = not self.closed, True
        if was_open and self._housekeeping:
            await self._tidy(purge=True)
            if not self._housekeeping.get_loop().is_closed():
                self._housekeeping.cancel()
        await self.store.close()

    async def _check_settings(self) -> None:
        own = str(self.engine.parser.fact_key)
        if (stored := (await self.store.agree({"fact key": own}))["fact key"]) != own:
            raise Unusable(
                f"This client has the fact key {own}, but {self.store.path} has {stored}. "
                f"Give that as `fact_key`, or in {variable('fact_key')}."
            )
        try:
            await self.engine.open()
        except Unusable as error:
            advice = "Upgrade stilltrue to open it."
            raise Unusable(f"{self.store.path} is from a later release. {advice}") from error

    async def _keep_house(self) -> None:
        """Act on deadlines, and on what a process that crashed has left undone."""
        next_purge = monotonic() + _PURGE_EVERY
        while True:
            await asyncio.sleep(_JOBS_EVERY)
            if self.closed:
                return
            if purge := monotonic() > next_purge:
                next_purge = monotonic() + _PURGE_EVERY
            await self._tidy(purge)

    async def _tidy(self, purge: bool) -> None:
        try:
            await self.run_jobs()
            if purge:
                await self.store.purge()
        except (Unavailable, Unusable) as error:
            log.warning("Background work is put off. %s", error)
