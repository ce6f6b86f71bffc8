"""Opens and closes the HTTP listener."""

import errno
import logging
from contextlib import AsyncExitStack
from socket import socket

from aiohttp import web

from .. import admin
from ..errors import BadSettings
from ..settings import Settings, variable
from .address import Address, is_loopback
from .auth import SETTING, Tokens
from .backends.base import Backend
from .backends.kafka import KafkaBackend
from .handlers.operating import OperatingHandlers
from .host import Host
from .routes import application

_SHUTDOWN_SECONDS = 2  # how long requests under way may take once the worker stops

# aiohttp logs the text of a malformed request, which may hold a token.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


class HttpServer:
    """The HTTP server. Without tokens, it refuses any address but loopback.

    Without a `backend`, it uses the Kafka and Redis that the settings name.
    """

    def __init__(self, settings: Settings, host: Host, backend: Backend | None = None) -> None:
        self.address = Address.parse(settings.http)
        self.listening = False
        self._tokens = Tokens(settings.http_tokens)
        if not self._tokens and not is_loopback(self.address.host):
            raise BadSettings(
                f"Other machines could reach every tenant at {self.address}. Set {SETTING}, "
                f"or give {variable('http')} a loopback address."
            )
        self._settings = settings
        self._host = host
        self._backend = backend
        self._resources = AsyncExitStack()

    async def listen(self, listener: socket) -> bool:
        """Try to listen on a socket, which the worker's other processes may share.

        Return False if the port is taken, as by a worker with equal settings.
        """
        try:
            self._bind(listener)
            listener.listen()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                why = f"{self.address} cannot be listened on: {error.strerror}"
                raise BadSettings(f"{why}. Check {variable('http')}.") from None
        else:
            self.listening = True
            await web.SockSite(await self._open(), listener).start()
        return self.listening

    async def close(self) -> None:
        """Stop listening, and close the connections to Kafka and Redis."""
        await self._resources.aclose()

    def _bind(self, listener: socket) -> None:
        try:
            listener.bind(self.address)
        except OSError:
            if not listener.getsockname()[1]:  # otherwise another process has bound it already
                raise

    async def _open(self) -> web.AppRunner:
        if not self._backend:
            servers = await self._resources.enter_async_context(admin.connect(self._settings))
            self._backend = KafkaBackend(servers, OperatingHandlers(self._host, servers))
        runner = web.AppRunner(
            application(self._settings, self._host, self._backend, self._tokens),
            access_log=None,
            logger=_SILENT,
            handler_cancellation=True,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        self._resources.push_async_callback(runner.cleanup)
        return runner
