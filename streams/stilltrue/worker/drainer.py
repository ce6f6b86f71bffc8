"""Does the work owed: notices, deadlines and erasures."""

import asyncio

from stilltrue_resolver.engine import Drain, Engine, Log

from .service import Loop, wait_for

_IDLE = 0.1  # seconds between looks for deadlines, and for what other workers owe


class Drainer(Loop):
    def __init__(self, ended: "asyncio.Future[None]", engine: Engine, log: Log) -> None:
        super().__init__(ended)
        self._owed = engine.transactor.work_owed
        self._drain = Drain(engine, log)

    async def turn(self) -> None:
        self._owed.clear()
        if not await self._drain.round():
            await wait_for(self._owed, _IDLE)
