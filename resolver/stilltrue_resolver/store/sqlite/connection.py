"""A connection to the file that never blocks an event loop, and never crosses a fork."""

import asyncio
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

from ...errors import Unavailable
from . import file

T = TypeVar("T")


class Connection:
    """Runs calls one at a time, on a thread of its own. It opens the file when first used."""

    def __init__(self, path: Path, timeout: float, writes: bool) -> None:
        self._path = path
        self._timeout = timeout
        self._writes = writes
        self._db: sqlite3.Connection | None = None
        self._is_closed = False
        self._in_use = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "stilltrue-sqlite")
        with _registering:
            _connections.add(self)

    async def transact(self, call: Callable[[sqlite3.Connection], T]) -> T:
        """Run a call in one transaction."""

        def in_transaction(db: sqlite3.Connection) -> T:
            with file.transaction(db, self._writes):
                return call(db)

        return await self.run(in_transaction)

    async def run(self, call: Callable[[sqlite3.Connection], T]) -> T:
        """Run a call outside any transaction."""

        def with_file() -> T:
            if self._is_closed:
                raise Unavailable(f"{self._path} has been closed.")
            with file.translate_errors(self._path):
                self._db = self._db or file.connect(self._path, self._timeout)
                return call(self._db)

        return await self._on_thread(with_file)

    async def close(self) -> None:
        """Close the file for good."""
        if not self._is_closed:
            self._is_closed = True
            await self._on_thread(self._disconnect)
            self._thread.shutdown(wait=False)

    async def _on_thread(self, call: Callable[[], T]) -> T:
        def exclusively() -> T:
            with self._in_use:
                return call()

        try:
            future = self._thread.submit(copy_context().run, exclusively)  # with the read budget
        except RuntimeError:  # Python is exiting, and has stopped its thread pools
            return exclusively()
        return await asyncio.wrap_future(future)

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


def _before_fork() -> None:
    """Close every connection, to be opened again when next used.

    A child inherits SQLite's record of its locks, but not the locks. The parent could then delete
    a journal that the child still writes to.
    """
    _registering.acquire()
    _forking.extend(_connections)
    for connection in _forking:
        connection._in_use.acquire()
        connection._disconnect()


def _after_fork(in_child: bool) -> None:
    while _forking:
        connection = _forking.pop()
        if in_child:
            connection._thread = ThreadPoolExecutor(1, "stilltrue-sqlite")
        connection._in_use.release()
    _registering.release()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_forking: list[Connection] = []  # those that a fork under way has locked
_registering = threading.Lock()
os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
