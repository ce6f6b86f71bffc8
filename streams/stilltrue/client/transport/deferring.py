"""Sends in the background the writes that a caller need not wait for."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from ...errors import StillTrueError
from .base import Closable, Envelope, log

_COLLECT_FOR = 0.2  # seconds. A strong read waits for any write, so few batches are better
_SEND_WITHIN = 5  # seconds


@dataclass
class _Batch:
    envelopes: list[Envelope] = field(default_factory=list)
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    is_read_back: bool = False


class Deferring(Closable):
    """A transport that can send writes later. Its `close` must first call `send_deferred`."""

    def __init__(self) -> None:
        self._collecting: _Batch | None = None
        self._unsent: dict[asyncio.Task[None], _Batch] = {}

    async def send(self, envelopes: list[Envelope]) -> None:
        """Send writes, and return once they are stored durably."""
        raise NotImplementedError

    def defer(self, envelopes: list[Envelope], read_back: bool) -> None:
        """Send writes soon, and only log a failure. With `read_back`, later requests see them."""
        self.require_open()
        if (batch := self._collecting) is None:
            batch = self._collecting = _Batch()
            sender = asyncio.create_task(self._send_when_due(batch))
            self._unsent[sender] = batch
            sender.add_done_callback(self._unsent.pop)
        batch.envelopes += envelopes
        if read_back:
            batch.is_read_back = True
            batch.is_due.set()

    async def before_request(self) -> None:
        """Wait for the deferred writes that a request must see."""
        if senders := [sender for sender, batch in self._unsent.items() if batch.is_read_back]:
            await asyncio.wait(senders)

    async def send_deferred(self) -> None:
        """Send the deferred writes now, and wait a few seconds for that."""
        if self._collecting:
            self._collecting.is_due.set()
        if self._unsent:
            await asyncio.wait(self._unsent, timeout=_SEND_WITHIN)

    async def _send_when_due(self, batch: _Batch) -> None:
        # A cancellation means that the event loop is ending, which is the last chance to send.
        with suppress(TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(batch.is_due.wait(), _COLLECT_FOR)
        self._collecting = None
        try:
            await self.send(batch.envelopes)
        except StillTrueError as error:
            log.warning("A cache hit was not recorded: %s", error)
