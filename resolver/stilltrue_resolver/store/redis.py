"""The Redis store."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from redis.exceptions import NoScriptError

from . import scripts, servers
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
        args = [now_ms, until_ms, CLAIM_JOBS, CLAIM_BYTES]
        calls = {n: Call(scripts.CLAIM, [self._shards[n].jobs], args) for n in shards}
        return dict(zip(calls, await self._run(list(calls.values())), strict=True))

    async def sweep(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        rows, _ = self._shards[shard_of(tenant)].of(tenant)
        server, _, place = cursor.partition(b":")
        ((server, place, names),) = await self._run([Call(scripts.SWEEP, [rows], [server, place])])
        return names, None if place == b"0" else server + b":" + place

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        await self._refuse_eviction()
        with servers.translated():
            pipeline: Any = (await self.client()).pipeline(transaction=False)
            for name, value in settings.items():
                pipeline.hsetnx(self._settings_key, name, value)
            *_, stored = await pipeline.hgetall(self._settings_key).execute()
        return {name.decode(): value.decode() for name, value in stored.items()}

    async def can_purge(self) -> bool | None:
        kept = [await self.config("appendonly"), await self.config("save")]
        if any(None in values for values in kept):
            return False
        return True if "yes" in kept[0] or any(kept[1]) else None

    async def purge(self) -> None:
        with servers.translated():
            client = await self.client()
            if "yes" in await self.config("appendonly"):
                await servers.on_each_primary(client, "BGREWRITEAOF")
            if any(await self.config("save")):
                await servers.on_each_primary(client, "BGSAVE", "SCHEDULE")

    async def config(self, name: str) -> list[str | None]:
        """A setting on each primary; None where it is hidden."""
        with servers.translated():
            replies = await servers.on_each_primary(await self.client(), "CONFIG GET", name)
        return [reply.get(name) if reply else None for reply in replies]

    async def client(self) -> servers.Client:
        if self._client is None:
            async with self._connecting:
                self._client = self._client or await servers.connect(self._url)
        return self._client

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def _refuse_eviction(self) -> None:
        for policy in await self.config("maxmemory-policy"):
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
