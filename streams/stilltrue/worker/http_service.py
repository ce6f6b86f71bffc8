"""Hosts the HTTP API. It starts first, so that probes are answered while a server is down."""

import os
from collections.abc import Sequence
from socket import socket

from ..http import HttpServer
from ..http.address import OFF
from ..settings import Settings
from . import watchdog
from .requests.http import HttpRequests
from .service import LoopService, WorkerService, log
from .siblings import Siblings


class HttpService(WorkerService):
    """Runs the HTTP server, and is its `Host`. It answers probes for all the worker's processes."""

    def __init__(
        self,
        settings: Settings,
        requests: HttpRequests,
        loops: Sequence[LoopService],
        siblings: Siblings | None,
    ) -> None:
        super().__init__()
        self.answer = requests.answer
        self._loops = loops
        self._siblings = siblings
        self._is_up = self._all_started = False
        # A replacement takes no calls until it has started, since its siblings can answer them.
        self._may_listen = not (siblings and siblings.has_started)
        self._server = None if settings.http == OFF else HttpServer(settings, self)
        if self._server:
            shared = siblings and siblings.listener
            self._listener = socket(fileno=shared) if shared else self._server.address.socket()

    @property
    def serving(self) -> bool:
        """Whether this process has started, and each of its siblings has at some time."""
        if self._is_up and not self._all_started:
            siblings = self._siblings
            self._all_started = (
                not siblings or len(siblings.heartbeats()) == siblings.settings.processes
            )
        return self._all_started

    async def on_start(self) -> None:
        """Listen, or warn that the port is busy."""
        await self._listen()
        if self._server and self._may_listen and not self._server.listening:
            log.warning("HTTP port busy; taking it once free", address=str(self._server.address))

    async def begin_serving(self) -> None:
        """Note that this process has started its services."""
        self._is_up = self._may_listen = True
        await self._each_second()

    async def on_shutdown(self) -> None:
        """Close the server."""
        if self._server:
            await self._server.close()
            self._listener.close()

    def stalled(self) -> str | None:
        """Return a sentence that names a stalled service or process, or None."""
        if not self._is_up:
            return None
        elsewhere = self._siblings.find_stall() if self._siblings else None
        return watchdog.find_stall(self._loops) or elsewhere

    def pids(self) -> dict[int, int]:
        """Return the id of each of the worker's processes, by its number."""
        if not self._siblings:
            return {0: os.getpid()}
        return {number: beat.pid for number, beat in self._siblings.heartbeats().items()}

    @WorkerService.timer(1)
    async def _timer(self) -> None:
        await self._each_second()

    async def _each_second(self) -> None:
        if self._siblings and self._is_up:
            self._siblings.beat()
        await self._listen()

    async def _listen(self) -> None:
        server = self._server if self._may_listen else None
        if server and not server.listening and await server.listen(self._listener):
            log.info("listening", url=f"http://{server.address}")
