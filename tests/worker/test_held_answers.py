"""The results of HTTP requests count from when they are made, not from when they are sent."""

import asyncio
import json

import pytest

from stilltrue.settings import Settings
from stilltrue.worker.requests import http
from stilltrue.worker.requests.wait_queue import WaitQueue
from stilltrue_resolver import requests, results
from tests.support.messages import recall

LARGE = {"memories": ["x" * 20_000]}


class AnswersAllButTheLast:
    """A barrier at which the last request of a longer list waits for ever."""

    def __init__(self, channel):
        self.queue, self._channel = WaitQueue(), channel

    async def submit(self, calls):
        ready = calls[:-1] or calls
        await self._channel.deliver(ready, [results.ok(c.request.address, LARGE) for c in ready])


async def test_unfinished_lists_hold_bounded_bytes_until_their_callers_leave(monkeypatch):
    monkeypatch.setattr(http, "_MAX_HELD_BYTES", 50_000)
    channel = http.HttpRequests(AnswersAllButTheLast)
    message = json.dumps(recall(tenant="t", request_id="r")).encode()
    request = requests.read(Settings().parser(), message), message

    async def status():
        return json.loads((await channel.answer([request]))[0])["status"]

    unfinished = asyncio.create_task(channel.answer([request] * 10))
    await asyncio.sleep(0)
    assert await status() == "error"
    unfinished.cancel()
    with pytest.raises(asyncio.CancelledError):
        await unfinished
    assert [await status() for _ in range(5)] == ["ok"] * 5
