"""The bare loop, with Redis in bulk. With `echo`, it sends each recall back as it came."""

import sys

import uvloop
from redis.asyncio import Redis

from . import common, latest, loop

redis = Redis.from_url(common.REDIS)


async def apply(values):
    await latest.run(redis, latest.apply(values))


async def answer(values):
    return await latest.run(redis, latest.answer(values))


async def echo(values):
    return values


if __name__ == "__main__":
    uvloop.run(loop.serve(apply, echo if "echo" in sys.argv else answer))
