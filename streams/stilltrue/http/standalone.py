"""Serves the API and the console on a SQLite file, with no worker, Kafka or Redis."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from ..client.transport.sqlite import SqliteTransport
from ..errors import BadSettings
from ..settings import Settings
from .backends.sqlite import SqliteBackend
from .server import HttpServer


async def serve_file(settings: Settings, path: Path, on_ready: Callable[[], None]) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    backend = SqliteBackend(transport := SqliteTransport(settings, path))
    server = HttpServer(settings, backend, backend)
    async with AsyncExitStack() as resources:
        listener = resources.enter_context(server.address.socket())
        resources.push_async_callback(transport.close)
        resources.push_async_callback(server.close)
        await transport.open()
        if not await server.listen(listener):
            raise BadSettings(f"{server.address} is in use. Give another address with --http.")
        on_ready()
        await stopped.wait()
