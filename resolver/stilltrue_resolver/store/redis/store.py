"""The store on Redis."""

import asyncio
import random
import re
from collections.abc import Awaitable, Iterable, Mapping
from itertools import islice
from secrets import token_hex
from typing import Any

from msgspec import msgpack
from redis.exceptions import NoScriptError

from ...concurrency import gather_all
from ...errors import Fenced, Full, Unusable
from .. import budget
from ..protocol import (
    CLAIM_BYTES,
    CLAIM_JOBS,
    SHARDS,
    Commit,
    Lane,
    Outcome,
    Read,
    ReadResult,
    shard_of,
)
from . import commits, connection, persistence, pipelines, reads, scripts
from .errors import translate_errors
from .keys import ShardKeys
from .pipelines import EXEC, MULTI, Command
from .scripts import Call

_OLDEST_VERSION = 7  # the first that takes the scripts' `#!lua` line
_MANY_ROWS, _SAMPLE_EVERY = 500, 61  # a prime, since reads repeat a pattern of small and large rows


class RedisStore:
    """A `Store` whose keys all start with `prefix`. It connects when first used."""

    def __init__(self, url: str, prefix: str) -> None:
        self.prefix = prefix
        self._url = url
        self._settings_key = f"{prefix}:settings"
        self._keys = [ShardKeys(prefix, shard) for shard in range(SHARDS)]
        self._client: connection.Client | None = None
        self._connecting = asyncio.Lock()

    async def read(
        self, by_shard: Mapping[int, list[Read]], *, offsets: bool = False
    ) -> dict[int, ReadResult]:
        """Read each shard in one transaction."""
        if sum(len(read.rows) for each in by_shard.values() for read in each) > _MANY_ROWS:
            await self._refuse_over_budget(by_shard)
        commands = {n: reads.commands(self._keys[n], by_shard[n], offsets) for n in by_shard}
        try:
            replies = await self._last_replies({n: [MULTI, *commands[n], EXEC] for n in by_shard})
        except Full:
            # A full Redis 7 queues no command. So read between WATCH and an empty transaction,
            # which fails if a key changed meanwhile.
            watches = {n: reads.watch(self._keys[n], by_shard[n]) for n in by_shard}
            retry = await self._execute(
                {n: [*watches[n], *commands[n], MULTI, EXEC] for n in by_shard}
            )
            if any(retry[n][-1] is None for n in by_shard):
                raise
            replies = {n: retry[n][len(watches[n]) : -2] for n in by_shard}
        return {n: reads.parse(by_shard[n], offsets, replies[n]) for n in by_shard}

    async def commit(self, by_shard: Mapping[int, Commit], now_ms: int) -> dict[int, Outcome]:
        """Commit each shard with commit.lua."""
        token = token_hex(8)
        calls = {n: commits.calls(self._keys[n], by_shard[n], now_ms, token) for n in by_shard}
        replies = await self._run_atomically(calls)
        outcomes: dict[int, Any] = {shard: commits.parse(replies[shard]) for shard in replies}
        if None in outcomes.values():
            raise Fenced
        return outcomes

    async def claim(
        self, busy: Mapping[int, list[Lane]], now_ms: int, until_ms: int
    ) -> dict[int, list[bytes]]:
        """Take jobs that are due, with tenants taking turns."""
        args = [b"%r" % n for n in (now_ms, until_ms, CLAIM_BYTES, random.random(), CLAIM_JOBS)]
        keys = {shard: [self._keys[shard].jobs, self._keys[shard].bookkeeping] for shard in busy}
        calls = {n: Call(scripts.CLAIM, keys[n], [*args, msgpack.encode(busy[n])]) for n in busy}
        return await self._run_scripts(calls)

    async def scan_rows(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        """Return some of a tenant's row names, and a cursor for the rest."""
        shard = shard_of(tenant)
        return await self._scan(shard, self._keys[shard].rows(tenant), cursor)

    async def scan_tenants(
        self, shard: int, cursor: bytes, *, indexed: bool = True
    ) -> tuple[list[str], bytes | None]:
        """Return some of the tenants that have an index, or else rows, and a cursor for more."""
        prefix = self._keys[shard].index("") if indexed else self._keys[shard].rows("")
        keys, rest = await self._scan(shard, self._keys[shard].offsets, cursor, prefix + b"*")
        return [key.removeprefix(prefix).decode() for key in keys], rest

    async def set_format(self, format: str) -> None:
        """Replace the stored format."""
        await self._command("HSET", self._settings_key, "format", format)

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Store the settings that are not yet stored, and return all the stored ones."""
        await self.refuse_old_versions()
        await self.refuse_eviction()
        # Reading first lets a worker start, and answer, while Redis is too full for a write.
        while missing := settings.keys() - (stored := await self.settings()).keys():
            for name in missing:
                await self._command("HSETNX", self._settings_key, name, settings[name])
        return stored

    async def settings(self) -> dict[str, str]:
        """Return the settings that the prefix is stored with."""
        stored = await self._command("HGETALL", self._settings_key)
        return {name.decode(): value.decode() for name, value in stored.items()}

    async def job_counts(self, now_ms: int) -> tuple[int, int]:
        """Return how many jobs are due by `now_ms`, and how many there are in all."""
        commands: dict[int, list[Command]] = {
            shard: [(b"ZCOUNT", keys.jobs, b"-inf", b"%d" % now_ms), (b"ZCARD", keys.jobs)]
            for shard, keys in enumerate(self._keys)
        }
        due, total = zip(*(await self._execute(commands)).values(), strict=True)
        return sum(due), sum(total)

    async def can_purge(self) -> bool | None:
        """Return whether `purge` will clear every server's files, or None if none keeps any."""
        answers = [await persistence.can_purge(server) for server in await self.primaries()]
        return False if False in answers else any(answers) or None

    async def purge(self) -> None:
        """Have each primary rewrite its files, and wait until it has."""
        for server in await self.primaries():
            await persistence.purge(server)

    async def primaries(self) -> list[connection.RedisNode]:
        """Return each server that takes writes."""
        with translate_errors():
            return await connection.primaries(await self.client())

    async def client(self) -> connection.Client:
        """Return the driver's client, connecting first if need be."""
        if self._client is None:
            async with self._connecting:
                with translate_errors():
                    self._client = self._client or await connection.connect(self._url)
        return self._client

    async def close(self) -> None:
        """Close the connections."""
        if self._client is not None:
            await self._client.aclose()

    async def check_writable(self) -> None:
        """Raise what a write would raise just now in any shard. It changes nothing."""
        # With XX, ZADD only updates a member that exists, and no job is empty.
        await self._execute(
            {n: [(b"ZADD", keys.jobs, b"XX", b"0", b"")] for n, keys in enumerate(self._keys)}
        )

    async def drop_tenant(self, tenant: str) -> None:
        """Delete a tenant's keys. Unlike an erase, this does not outlast a replay of the input."""
        keys = self._keys[shard := shard_of(tenant)]
        await self._execute({shard: [(b"DEL", keys.rows(tenant), keys.index(tenant))]})

    async def refuse_old_versions(self) -> list[str]:
        """Return the versions that the servers disclose. Raise `Unusable` if one is too old."""
        versions = {await server.describe("version") for server in await self.primaries()}
        known = sorted(filter(None, versions))
        for version in known:
            if (major := re.match(r"\d+", version)) and int(major[0]) < _OLDEST_VERSION:
                raise Unusable(
                    f"Redis {version} is too old. stilltrue needs Redis {_OLDEST_VERSION} or later."
                )
        return known

    async def refuse_eviction(self) -> None:
        """Raise `Unusable` if a server may evict keys when it is full."""
        for server in await self.primaries():
            policy = await server.eviction_policy()
            # The volatile policies evict only keys with a time to live, and these have none.
            if policy and policy.startswith("allkeys"):
                raise Unusable(
                    f"Redis may evict its data: its maxmemory-policy is {policy}. "
                    "Set maxmemory-policy to noeviction."
                )

    async def _refuse_over_budget(self, by_shard: Mapping[int, list[Read]]) -> None:
        """Raise `OverBudget` before Redis spends time and memory on a reply that is too large.

        All sizes are asked for only if a sample suggests that.
        """
        for every in (_SAMPLE_EVERY, 1):
            commands = {n: reads.sizes(self._keys[n], by_shard[n], every) for n in by_shard}
            sizes = await self._execute({n: commands[n] for n in commands if commands[n]})
            if every * sum(map(sum, sizes.values())) <= budget.left():
                return
        raise budget.OverBudget

    async def _scan(
        self, shard: int, key: bytes, cursor: bytes, *pattern: bytes
    ) -> tuple[list[bytes], bytes | None]:
        """Call scan.lua. A cursor here is a server's run id and that server's own cursor."""
        run_id, _, position = cursor.partition(b":")
        call = Call(scripts.SCAN, [key], [run_id, position, *pattern])
        run_id, position, names = (await self._run_scripts({shard: call}))[shard]
        return names, None if position == b"0" else run_id + b":" + position

    async def _command(self, *command: str) -> Any:
        client: Any = await self.client()
        with translate_errors():
            return await client.execute_command(*command)

    async def _run_atomically(self, calls: Mapping[int, list[Call]]) -> dict[int, list[Any]]:
        """Return the replies to each shard's calls, of which several run in one transaction."""
        single = {n: calls[n][0] for n in calls if len(calls[n]) == 1}
        several = {
            n: [MULTI, *map(Call.by_source, calls[n]), EXEC] for n in calls if n not in single
        }
        replies = {shard: [reply] for shard, reply in (await self._run_scripts(single)).items()}
        return replies | await self._last_replies(several)

    async def _run_scripts(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        """Run a script in each shard. One that Redis does not have is sent again in full."""
        replies = await self._last_replies({n: [call.by_hash()] for n, call in calls.items()})
        unknown = (n for n, reply in replies.items() if isinstance(reply, NoScriptError))
        return replies | await self._last_replies({n: [calls[n].by_source()] for n in unknown})

    async def _last_replies(self, commands: Mapping[int, list[Command]]) -> dict[int, Any]:
        return {shard: replies[-1] for shard, replies in (await self._execute(commands)).items()}

    async def _execute(self, commands: Mapping[int, list[Command]]) -> dict[int, list[Any]]:
        """Return the replies to each shard's commands, in one round trip to each server."""
        if not commands:
            return {}
        client = await self.client()
        keys = {shard: self._keys[shard].offsets for shard in commands}

        async def on_server(shards: list[int]) -> dict[int, Any]:
            batch = [command for shard in shards for command in commands[shard]]
            async with pipelines.acquire(client, keys[shards[0]]) as pipeline:
                replies = iter(await pipeline.execute(batch))
            return {shard: list(islice(replies, len(commands[shard]))) for shard in shards}

        with translate_errors():
            return await _merged(map(on_server, pipelines.by_server(client, keys)))


async def _merged(parts: Iterable[Awaitable[dict[int, Any]]]) -> dict[int, Any]:
    """Run the parts side by side, and merge their results by shard."""
    return {shard: reply for part in await gather_all(parts) for shard, reply in part.items()}
