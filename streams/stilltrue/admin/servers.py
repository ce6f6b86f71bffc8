from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from stilltrue_resolver.store.redis import RedisStore

from ..kafka import groups, losses
from ..kafka.log import KafkaLog
from ..settings import Settings


class Servers(NamedTuple):
    """Each is reached only once it is first needed."""

    settings: Settings
    kafka: KafkaLog
    store: RedisStore

    async def compare(self) -> losses.Comparison:
        return await losses.compare(self.kafka, self.store, await groups.noted(self.settings))


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Servers]:
    servers = Servers(settings, KafkaLog(settings), RedisStore(settings.redis, settings.prefix))
    try:
        yield servers
    finally:
        await servers.kafka.close()
        await servers.store.close()
