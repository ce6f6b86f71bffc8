"""What reaches Redis as plain commands, which is its reads."""

import hiredis
import pytest
from redis.exceptions import OutOfMemoryError

from stilltrue_resolver.store.redis import pipelines
from stilltrue_resolver.store.redis.store import RedisStore
from tests.support.messages import record
from tests.support.rig import Rig


@pytest.fixture
async def rig(redis_server, prefix):
    store = RedisStore(redis_server.url, prefix)
    yield Rig(store)
    await store.close()


async def ids_in(rig, fact, tenant="t"):
    history = await rig.ask({"op": "history", "fact_id": fact, "tenant": tenant})
    return [version["id"] for version in history["versions"]]


async def test_reads_go_on_where_a_full_server_queues_nothing(rig, monkeypatch):
    """As Redis 7 does. The embedded Redis 8 would queue them."""
    execute = pipelines.Pipeline.execute

    async def full(pipeline, commands):
        if commands[0] == pipelines.MULTI:
            raise OutOfMemoryError
        return await execute(pipeline, commands)

    await rig.put("writes", *(record(f"m{day}", day, fact="f") for day in range(1, 21)))
    monkeypatch.setattr(pipelines.Pipeline, "execute", full)
    assert await ids_in(rig, "f") == [f"m{day}" for day in range(20, 0, -1)]


def test_commands_are_packed_as_hiredis_would():
    commands = [(b"MULTI",), (b"HSET", b"k", b"", b"\r\n$3\r\n", b"x" * 5_000), (b"EXEC",)]
    assert pipelines._packed(commands) == b"".join(map(hiredis.pack_command, commands))
