"""A slow server gives the last figures with their age, and one that is down gives its error."""

import asyncio

import pytest

from stilltrue.http.handlers import shared_read
from stilltrue_resolver import Unavailable


async def test_a_slow_read_gives_the_last_result_and_goes_on(monkeypatch):
    monkeypatch.setattr(shared_read, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(shared_read, "_CACHE_SECONDS", -1)
    replies = asyncio.Queue()

    async def read():
        if isinstance(reply := await replies.get(), Exception):
            raise reply
        return reply

    figures = shared_read.SharedRead(read, seconds=60)
    with pytest.raises(Unavailable, match="slow"):
        await figures.latest()
    replies.put_nowait("first")
    assert (await figures.latest())[0] == "first"
    late, age = await figures.latest()
    assert (late, await figures.get()) == ("first", None)
    assert age > 0.05
    replies.put_nowait(Unavailable("Redis is down."))
    with pytest.raises(Unavailable, match="Redis is down"):
        await figures.latest()
    replies.put_nowait("second")
    assert (await figures.latest())[0] == "second"
