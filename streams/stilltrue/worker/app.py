"""Builds the Faust app, starts its services in order, and stops them.

Faust runs the services and their timers. Its agents and tables are not on the data path, because
an agent handles one event at a time, and acknowledges it even when it raises.
"""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import faust
from faust.app.base import BootStrategy
from mode import ServiceT

from stilltrue_resolver.engine import Engine
from stilltrue_resolver.store.redis import RedisStore

from ..kafka import topics
from ..kafka.broker import KafkaBroker
from ..settings import Settings
from .broker_time import BrokerTime
from .http_service import HttpService
from .jobs import JobService
from .minimum_offsets import MinimumOffsets
from .priority import RequestPriority
from .requests.barrier import Barrier, Channel
from .requests.consumer import RequestConsumer
from .requests.http import HttpRequests
from .service import log, retry
from .siblings import Siblings
from .state.consumer import StateConsumer
from .unapplied_erases import UnappliedErases
from .watchdog import Watchdog

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOP_WITHIN = 8  # seconds. Whatever is unfinished by then is done again by another worker


class _Boot(BootStrategy):
    """Starts the worker's own services, and none of Faust's."""

    enable_kafka = False
    enable_web = False

    def server(self) -> Iterable[ServiceT]:
        assert isinstance(self.app, Worker)
        return self.app.services


class Worker(faust.App):
    """The services of one worker, wired together."""

    BootStrategy = _Boot
    mundane_level = "debug"

    def __init__(self, engine: Engine, kafka: KafkaBroker, siblings: Siblings | None) -> None:
        super().__init__(kafka.settings.prefix, web_enabled=False, loop=asyncio.get_running_loop())
        self.minimum, priority = MinimumOffsets(), RequestPriority()
        jobs = JobService(engine, kafka, priority)
        state = StateConsumer(engine, kafka, self.minimum, jobs.runner.is_fanning_out)
        self.erases = UnappliedErases(engine, kafka)

        def new_barrier(channel: Channel) -> Barrier:
            return Barrier(channel, engine, kafka, self.minimum, self.erases, priority, state)

        requests = RequestConsumer(engine.parser, kafka, new_barrier)
        http = HttpRequests(new_barrier)
        loops = [state, requests, requests.barrier, http.barrier, jobs, self.erases]
        self.api = HttpService(kafka.settings, http, loops, siblings)
        self.broker_time = BrokerTime(kafka)
        self.services = [*loops, self.broker_time, Watchdog(loops)]

    async def on_first_start(self) -> None:
        """Do nothing. Faust would make a data directory, but a worker keeps nothing on disk."""


async def serve(
    settings: Settings,
    beside: Callable[[], Awaitable[None]] | None = None,
    siblings: Siblings | None = None,
) -> None:
    """Run a worker until SIGINT or SIGTERM. Raises `Unusable` where it needs an operator.

    `beside`, if given, is run once the worker has started, and the worker stops when it returns.
    `siblings` is given where this is one of several processes.
    """
    store = RedisStore(settings.redis, settings.prefix)
    engine = Engine(store, settings.parser(), model=settings.model())
    kafka = KafkaBroker(settings)
    worker = Worker(engine, kafka, siblings)

    async def run() -> None:
        await worker.api.start()
        await retry("redis", engine.open)
        await retry("kafka", lambda: topics.create_missing(settings, kafka.cluster))
        await retry("kafka", worker.broker_time.enforce)
        await retry("kafka", lambda: worker.minimum.load(kafka))
        await retry("kafka", worker.erases.load)
        await worker.start()
        await worker.api.begin_serving()
        gc.freeze()
        gc.set_threshold(100_000)  # a batch makes many objects, and next to no cycles
        log.info("started", prefix=settings.prefix, kafka=settings.kafka)
        await (beside() if beside else asyncio.Future())

    signalled = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    tasks = [asyncio.create_task(run()), asyncio.create_task(signalled.wait())]
    failures: list[asyncio.Future[Any]] = [s.failure for s in (worker.api, *worker.services)]
    try:
        done, _ = await asyncio.wait([*tasks, *failures], return_when=asyncio.FIRST_COMPLETED)
        for future in done:
            if isinstance(error := future.result(), BaseException):
                raise error
    finally:
        for task in tasks:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_WITHIN):
                await worker.api.stop()  # first, so that calls under way are still answered
                await asyncio.gather(*(service.stop() for service in worker.services))
                await worker.stop()
                await asyncio.gather(kafka.close(), store.close())
    log.info("stopped")
