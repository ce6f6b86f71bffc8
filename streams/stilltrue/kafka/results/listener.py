"""Waits for results by their Kafka keys, for the client and for the HTTP API."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from stilltrue_resolver import Unavailable, results

from ...settings import Settings
from ..cluster import Cluster
from ..tail import Tail

# Others' results that are read while nobody waits. Skipping to the end later costs about as much.
PAUSE_AFTER = 200


class ResultListener:
    """Reads a results topic from its end, and hands each result to those who wait for its key.

    With `one_partition` it reads only `partition`, which the requests must then choose. While
    nobody waits, it stops reading as soon as that is cheaper than to go on.
    """

    def __init__(
        self, settings: Settings, cluster: Cluster, topic: str, *, one_partition: bool = False
    ) -> None:
        self._new_tail = partial(Tail, settings, cluster, topic, one_partition=one_partition)
        self._tail: Tail
        self._queues: dict[bytes | None, list[asyncio.Queue[bytes]]] = {}
        self._listeners = 0
        self._reader: asyncio.Task[None] | None = None
        self._is_reading = asyncio.Event()
        self._starting = asyncio.Lock()

    @property
    def partition(self) -> int:
        """The partition that it reads. Ask inside a `listening` block."""
        (number,) = self._tail.partitions
        return number

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Read every result that is sent during the block."""
        self._listeners += 1
        try:
            await self._start_reading()
            yield
        finally:
            self._listeners -= 1

    @asynccontextmanager
    async def expecting(
        self, keys: Iterable[bytes]
    ) -> AsyncIterator[Callable[[], Awaitable[list[bytes]]]]:
        """Listen for these keys, and yield a function that waits for every page of their results.

        Send the requests inside the block, or a result could arrive before anyone listens.
        """
        queues = {key: asyncio.Queue[bytes]() for key in keys}
        for key, queue in queues.items():
            self._queues.setdefault(key, []).append(queue)
        try:
            async with self.listening() if queues else nullcontext():
                yield partial(_all_pages, queues.values())
        finally:
            for key, queue in queues.items():
                self._queues[key].remove(queue)
                if not self._queues[key]:
                    del self._queues[key]

    def stop_if_idle(self) -> None:
        """Disconnect if nobody waits. The next `expecting` connects again."""
        if self._reader and not self._listeners:
            self._reader.cancel()
            self._reader = None

    async def close(self) -> None:
        """Stop reading and disconnect."""
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def _start_reading(self) -> None:
        async with self._starting:
            if self._reader is None or self._reader.done():
                self._tail = self._new_tail()
                await self._tail.start()
                self._reader = asyncio.create_task(self._read(self._tail))
            elif not self._is_reading.is_set():
                await self._tail.skip_to_end()
            self._is_reading.set()

    async def _read(self, tail: Tail) -> None:
        """Hand out results, through outages, until cancelled."""
        unwanted = 0
        try:
            while await self._is_reading.wait():
                try:
                    records = await tail.poll()
                except Unavailable:
                    await asyncio.sleep(0.2)
                    continue
                for _, record in records:
                    for queue in self._queues.get(record.key, ()):
                        if record.value:
                            queue.put_nowait(record.value)
                unwanted = 0 if self._listeners else unwanted + len(records)
                if unwanted > PAUSE_AFTER:
                    unwanted = 0
                    self._is_reading.clear()
        finally:
            await tail.close()


async def _all_pages(queues: Iterable[asyncio.Queue[bytes]]) -> list[bytes]:
    """Wait for every page of the result in each queue."""
    all_pages = []
    for queue in queues:
        pages = results.Pages()
        while not pages.is_complete:
            pages.add(await queue.get())
        all_pages += pages.in_order()
    return all_pages
