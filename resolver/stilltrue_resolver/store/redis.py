"""The Redis store."""

import asyncio
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from redis.exceptions import NoScriptError, ReadOnlyError

from . import files, scripts, servers
from .base import (
    CLAIM_BYTES,
    CLAIM_JOBS,
    SHARDS,
    Commit,
    Fenced,
    Found,
    Outcome,
    Read,
    Unusable,
    shard_of,
)
from .scripts import Call, ShardKeys


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self.prefix = prefix
        self._url = url
        self._settings_key = f"{prefix}:settings"
        self._shards = [ShardKeys(prefix, shard) for shard in range(SHARDS)]
        self._client: servers.Client | None = None
        self._connecting = asyncio.Lock()

    async def read(
        self, reads: Mapping[int, list[Read]], *, offsets: bool = False
    ) -> dict[int, Found]:
        calls = [scripts.read_call(self._shards[n], some, offsets) for n, some in reads.items()]
        replies = zip(reads, await self._run(calls), strict=True)
        return {shard: scripts.found(reads[shard], reply) for shard, reply in replies}

    async def commit(self, commits: Mapping[int, Commit], now_ms: int) -> dict[int, Outcome]:
        calls = [scripts.commit_call(self._shards[n], one, now_ms) for n, one in commits.items()]
        replies = await self._run(calls)
        if None in replies:
            raise Fenced
        return {n: Outcome(reply[1:], reply[0]) for n, reply in zip(commits, replies, strict=True)}

    async def claim(
        self, shards: Iterable[int], now_ms: int, until_ms: int
    ) -> dict[int, list[bytes]]:
        args = [now_ms, until_ms, CLAIM_JOBS, CLAIM_BYTES, random.random()]
        calls = {n: Call(scripts.CLAIM, [self._shards[n].jobs], args) for n in shards}
        return dict(zip(calls, await self._run(list(calls.values())), strict=True))

    async def sweep(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        rows, _ = self._shards[shard_of(tenant)].of(tenant)
        server, _, place = cursor.partition(b":")
        ((server, place, names),) = await self._run([Call(scripts.SWEEP, [rows], [server, place])])
        return names, None if place == b"0" else server + b":" + place

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        await self.refuse_eviction()
        # Reading first lets a worker start, and answer, while Redis is too full for a write.
        while missing := settings.keys() - (stored := await self.settings()).keys():
            with servers.translated():
                client: Any = await self.client()
                for name in missing:
                    await client.hsetnx(self._settings_key, name, settings[name])
        return stored

    async def settings(self) -> dict[str, str]:
        with servers.translated():
            client: Any = await self.client()
            stored = await client.hgetall(self._settings_key)
        return {name.decode(): value.decode() for name, value in stored.items()}

    async def owed(self, now_ms: int) -> tuple[int, int]:
        """How many jobs are due by then, and how many there are in all."""
        with servers.translated():
            pipeline: Any = (await self.client()).pipeline(transaction=False)
            for shard in self._shards:
                pipeline.zcount(shard.jobs, "-inf", now_ms).zcard(shard.jobs)
            counts = await pipeline.execute()
        return sum(counts[::2]), sum(counts[1::2])

    async def can_purge(self) -> bool | None:
        with servers.translated():
            each = [await files.can_purge(server) for server in await self.primaries()]
        return False if False in each else any(each) or None

    async def purge(self) -> None:
        with servers.translated():
            for server in await self.primaries():
                await files.purge(server)

    async def primaries(self) -> list[servers.Server]:
        with servers.translated():
            return await servers.primaries(await self.client())

    async def client(self) -> servers.Client:
        if self._client is None:
            async with self._connecting:
                self._client = self._client or await servers.connect(self._url)
        return self._client

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def refuse_eviction(self) -> None:
        for server in await self.primaries():
            policy = await server.eviction_policy()
            # The volatile policies evict only keys with a time to live, and these have none.
            if policy and policy.startswith("allkeys"):
                raise Unusable(
                    f"Redis may evict the table: its maxmemory-policy is {policy}. "
                    "Set maxmemory-policy to noeviction."
                )

    async def _run(self, calls: Sequence[Call]) -> list[Any]:
        """One round trip, or two where Redis has forgotten a script."""
        with servers.translated():
            replies = await self._pipeline("EVALSHA", calls)
            if unknown := [n for n, r in enumerate(replies) if isinstance(r, NoScriptError)]:
                again = await self._pipeline("EVAL", [calls[n] for n in unknown])
                for place, reply in zip(unknown, again, strict=True):
                    replies[place] = reply
            for reply in replies:
                if isinstance(reply, ReadOnlyError):
                    await servers.hang_up(await self.client())
                if isinstance(reply, Exception):
                    raise reply
        return replies

    async def _pipeline(self, command: str, calls: Sequence[Call]) -> list[Any]:
        pipeline: Any = (await self.client()).pipeline(transaction=False)
        for script, keys, args in calls:
            named = script.sha if command == "EVALSHA" else script.source
            pipeline.execute_command(command, named, len(keys), *keys, *args)
        replies: list[Any] = await pipeline.execute(raise_on_error=False)
        return replies
