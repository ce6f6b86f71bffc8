import pytest

from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.redis.store import RedisStore
from stilltrue_resolver.store.sqlite import SqliteStore
from tests.support.rig import Rig


@pytest.fixture(params=["memory", "sqlite", pytest.param("redis", marks=pytest.mark.redis)])
async def store(request, prefix, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
        return
    if request.param == "sqlite":
        store = SqliteStore(tmp_path / "memory.db")
    else:
        store = RedisStore(request.getfixturevalue("redis_server").url, prefix)
    yield store
    await store.close()


@pytest.fixture
def rig(store):
    return Rig(store)
