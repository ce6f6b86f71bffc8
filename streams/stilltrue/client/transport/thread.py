"""Lets any thread or event loop use a transport that runs on a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .base import Closable, Envelope, InProcess, NoticeSubscription, Transport

T = TypeVar("T")

_PAUSE_WITHIN = 2  # seconds that a fork waits for a transport's thread to finish its step


class TransportThread(Closable):
    """The thread that a transport runs on. It starts on first use, and again after a fork."""

    def __init__(self, new_transport: Callable[[], Transport]) -> None:
        self._new_transport = new_transport
        self._lock = threading.Lock()
        self._pid: int | None = None
        self._transport: Transport
        self._forks: dict[int, threading.Event] = {}  # by the forking thread; set once it is done
        _instances.add(weakref.ref(self, _instances.discard))

    def submit(self, call: Callable[[Transport], Coroutine[Any, Any, T]]) -> Future[T]:
        """Schedule a call on the thread's event loop, and return its future."""
        with self._lock:
            self.require_open()
            if self._pid != os.getpid():
                self._start()
            return asyncio.run_coroutine_threadsafe(call(self._transport), self._loop)

    def close(self) -> None:
        """Close the transport, and stop the thread."""
        with self._lock:
            self.closed = True
            if self._pid == os.getpid():
                self._finalizer()

    def before_fork(self) -> None:
        """Pause the thread between two steps, so that the child inherits none that is half done."""
        if self._pid != os.getpid() or self.closed:
            return
        paused = threading.Event()
        forked = self._forks[threading.get_ident()] = threading.Event()

        def pause() -> None:
            paused.set()
            forked.wait(_PAUSE_WITHIN)

        with suppress(RuntimeError):  # another thread has just closed the loop
            self._loop.call_soon_threadsafe(pause)
            paused.wait(_PAUSE_WITHIN)

    def after_fork_in_parent(self) -> None:
        """Let the thread go on."""
        if forked := self._forks.pop(threading.get_ident(), None):
            forked.set()

    def after_fork_in_child(self) -> None:
        """Replace the lock, which a thread that the child lacks may hold."""
        self._lock, self._forks = threading.Lock(), {}

    def _start(self) -> None:
        if self._pid is not None and isinstance(self._transport, InProcess):
            self._transport.after_fork()
        else:
            self._transport = self._new_transport()
        self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
        thread = threading.Thread(target=_run, args=[self._loop], name="stilltrue", daemon=True)
        thread.start()
        self._finalizer = weakref.finalize(
            self, _stop, self._pid, self._transport, self._loop, thread
        )


def _for_each_instance(method: Callable[[TransportThread], None]) -> None:
    for reference in _instances.copy():
        if instance := reference():
            method(instance)


_instances: set[weakref.ref[TransportThread]] = set()  # a `WeakSet` cannot be copied atomically
os.register_at_fork(
    before=partial(_for_each_instance, TransportThread.before_fork),
    after_in_parent=partial(_for_each_instance, TransportThread.after_fork_in_parent),
    after_in_child=partial(_for_each_instance, TransportThread.after_fork_in_child),
)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # on leaving, it cancels what is left
        runner.get_loop().run_forever()


def _stop(
    pid: int, transport: Transport, loop: asyncio.AbstractEventLoop, thread: threading.Thread
) -> None:
    if pid == os.getpid():
        closed = asyncio.run_coroutine_threadsafe(transport.close(), loop)
        closed.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
        if thread is not threading.current_thread():
            thread.join(10)


class ThreadTransport:
    """Forwards calls to a `TransportThread`. If `blocking`, they wait without ever suspending."""

    def __init__(self, thread: TransportThread, blocking: bool) -> None:
        self._thread = thread
        self.blocking = blocking

    @property
    def closed(self) -> bool:
        return self._thread.closed

    async def call(self, call: Callable[[Transport], Coroutine[Any, Any, T]]) -> T:
        """Run a call on the thread, and return its result."""
        future = self._thread.submit(call)
        try:
            return future.result() if self.blocking else await asyncio.wrap_future(future)
        except CancelledError:
            self._thread.require_open()  # another thread's `close` cancels the calls under way
            raise
        finally:
            future.cancel()

    async def send(self, envelopes: list[Envelope]) -> None:
        await self.call(lambda transport: transport.send(envelopes))

    async def ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        return await self.call(lambda transport: transport.ask(envelopes, seconds))

    async def subscribe(self, group: str | None, from_start: bool) -> NoticeSubscription:
        inner = await self.call(lambda transport: transport.subscribe(group, from_start))
        return _ThreadSubscription(self, inner)

    async def close(self) -> None:
        self._thread.close()


class _ThreadSubscription:
    def __init__(self, transport: ThreadTransport, inner: NoticeSubscription) -> None:
        self._transport = transport
        self._inner = inner

    async def poll(self) -> list[tuple[Any, bytes]]:
        return await self._transport.call(lambda _: self._inner.poll())

    async def acknowledge(self, ticket: Any) -> None:
        await self._transport.call(lambda _: self._inner.acknowledge(ticket))

    async def close(self) -> None:
        if not self._transport.closed:
            await self._transport.call(lambda _: self._inner.close())


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on this thread. It may await only a blocking transport."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise TypeError("The blocking client cannot await; use AsyncStillTrue.")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Do for an async generator what `finish` does for a coroutine."""
    steps: Any = items
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield finish(anext(steps))
    finally:
        finish(steps.aclose())
