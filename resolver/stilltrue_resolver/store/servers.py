"""Reaching Redis: one server, a cluster or Sentinel, with the driver's errors translated."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, cast
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from .base import Unavailable, Unusable

Client: TypeAlias = Redis | RedisCluster

_TIMEOUT = 5


def _options() -> dict[str, Any]:
    # No retries: the engine must read again before it commits again.
    return {
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "socket_timeout": _TIMEOUT,
        "socket_connect_timeout": _TIMEOUT,
    }


async def connect(url: str) -> Client:
    if "+sentinel" in urlsplit(url).scheme:
        return _through_sentinel(url)
    client: Redis = Redis.from_url(url, **_options())
    try:
        hello = await client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
    except BaseException:
        await client.aclose()
        raise
    if b"cluster" not in hello:
        return client
    await client.aclose()
    return RedisCluster.from_url(url, **_options())


def _through_sentinel(url: str) -> Redis:
    """`redis+sentinel://[user:password@]host:port,host:port/service[/db]`"""
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    service, _, db = parts.path.strip("/").partition("/")
    scheme = parts.scheme.removesuffix("+sentinel")
    given: dict[str, Any] = dict(parse_url(f"{scheme}://{credentials}@-/{db}?{parts.query}"))
    given = {k: v for k, v in given.items() if k not in ("host", "connection_class")}
    if scheme == "rediss":
        given["ssl"] = True
    tls = {name: value for name, value in given.items() if name.startswith("ssl")}
    login = {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    urls = [urlsplit(f"//{host}") for host in hosts.split(",")]
    addresses = [(url.hostname or "", url.port or 26379) for url in urls]
    sentinels = Sentinel(addresses, sentinel_kwargs=_options() | tls | login)
    return cast(Redis, sentinels.master_for(service, **_options(), **given))


async def on_each_primary(client: Client, *command: str) -> list[Any]:
    """Each primary's reply, or None where it hides or forbids the command, as managed ones do."""

    async def ask(**target: Any) -> Any:
        try:
            return await client.execute_command(*command, **target)
        except exceptions.ResponseError as error:
            if isinstance(error, exceptions.NoPermissionError) or "unknown" in str(error):
                return None
            raise

    if isinstance(client, Redis):
        return [await ask()]
    await client.initialize()
    return await asyncio.gather(*(ask(target_nodes=node) for node in client.get_primaries()))


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
        raise Unusable(f"Redis refused this user: {error}") from None
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        # A pipeline's errors quote its arguments, which are stored text, before the cause.
        cause = str(error).rpartition("caused error: ")[2]
        raise Unavailable(f"Redis: {cause or type(error).__name__}") from None
