"""Starts the servers, and runs one contender at a time on them."""

import asyncio
import os
import shutil
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
from aiokafka.errors import KafkaError
from redis.asyncio import Redis

from stilltrue.kafka.topics import admin
from stilltrue.local import Stack, free_port
from stilltrue.local.process import Process
from stilltrue.settings import Settings
from stilltrue_resolver.errors import Unavailable

from .kafka import KafkaClient
from .meter import metered
from .report import note

TIMEOUT_SECONDS = 600
# Kafka's default size. The embedded broker's smaller heap stops it for 20 ms every two seconds.
_BROKER_HEAP = ("-Xms1g", "-Xmx1g", "-Xmn800m", "-XX:SurvivorRatio=30", "-XX:+AlwaysPreTouch")


class Failed(Exception):
    """A contender died, stalled or answered wrongly, so it has no figure."""


def require(condition, message):
    """Raise `Failed` unless the condition holds."""
    if not condition:
        raise Failed(message)


@contextmanager
def servers(scale, run_seconds, total_seconds):
    """Yield a `Bench` on a temporary Kafka and Redis, with time limits for its attempts."""
    deadline = perf_counter() + total_seconds
    with TemporaryDirectory(prefix="stilltrue-bench-") as folder:
        stack = Stack(Path(folder))
        stack.kafka.heap_options = _BROKER_HEAP
        with stack:
            yield Bench(stack, scale, run_seconds, deadline)


class Bench:
    """The servers that all runs share, and the factor by which every size is multiplied."""

    def __init__(self, stack, scale, run_seconds, deadline):
        self.stack = stack
        self.scale = scale
        self.failures = []  # a sentence for each attempt that gave no figure
        self._run_seconds, self._deadline = run_seconds, deadline
        self.profiler = lambda label, pid: nullcontext()
        self._numbers = count(1)

    def scaled(self, size, least=1):
        """Return a size multiplied by the scale."""
        return max(least, round(size * self.scale))

    async def attempt(self, contender, processes, scenario, extra_seconds=0):
        """Return what `scenario` makes of a new `Run`. If it fails, note that and return None."""
        name = f"{contender.name} with {processes} process{'es' * (processes > 1)}"
        if (left := self._deadline - perf_counter()) <= 0:
            self.failures.append(f"**{name} was left out**: the time was up")
            return None
        note(name)
        limit = asyncio.timeout(min(left, self._run_seconds + extra_seconds))
        try:
            async with limit, self.run(contender, processes) as run:
                return await scenario(run)
        except (Exception, asyncio.CancelledError) as error:  # the other runs may give figures
            if asyncio.current_task().cancelling():  # by Ctrl-C, and not leaked by a client
                raise
            note(traceback.format_exc())
            cause = "it ran out of time" if limit.expired() else str(error) or repr(error)
            self.failures.append(f"**{name} failed**: {cause.splitlines()[0][:200]}")
            return None

    @asynccontextmanager
    async def run(self, contender, processes=1):
        """Yield a `Run` on new topics and an empty Redis, so that it inherits nothing."""
        kafka, redis = self.stack.kafka, self.stack.redis
        redis.kill()
        shutil.rmtree(redis.data)
        redis.start()
        prefix = f"bench{next(self._numbers)}"
        settings = Settings(kafka=kafka.address, redis=redis.url, prefix=prefix)
        async with (
            KafkaClient(settings) as topics,
            Redis.from_url(redis.url) as client,
            AsyncExitStack() as closing,
        ):
            run = Run(self, contender, topics, client, closing)
            try:
                await contender.launch(run, processes)
                await run.until_shared(contender.groups(settings), processes)
                yield run
            except BaseException:  # the logs are about to be deleted
                for worker in run.workers:
                    note(worker.output()[-3_000:])
                raise


class Run:
    """One contender's workers, with clients of their Kafka topics and their Redis."""

    def __init__(self, bench, contender, kafka, redis, closing):
        self.bench, self.contender, self.kafka, self.redis = bench, contender, kafka, redis
        self.closing = closing  # unwound when the run ends
        self.settings = kafka.settings
        self.workers = []
        self.postgres = None  # the server, if the contender has one
        self.http = None  # the address of the last worker launched
        self.folder = bench.stack.data / self.settings.prefix
        self.folder.mkdir()
        closing.callback(shutil.rmtree, self.folder)
        names = ("kafka", "redis", "prefix")
        self.env = {f"STILLTRUE_{name.upper()}": getattr(self.settings, name) for name in names}

    def launch(self, command):
        """Start one more worker."""
        self.http = f"127.0.0.1:{free_port()}"
        command = [f"STILLTRUE_HTTP={self.http}", *command]
        self.workers.append(self.start(command, f"worker-{len(self.workers)}"))

    def start(self, command, name):
        """Start a program with the run's settings. It is killed when the run ends."""
        paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        env = self.env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        command = ["env", *(f"{variable}={value}" for variable, value in env.items()), *command]
        process = Process(command, self.folder, self.folder / f"{name}.log")
        self.closing.callback(process.kill)
        return process

    async def until_shared(self, groups, members):
        """Wait until each of these consumer groups has shared its partitions among its members."""

        async def stable():
            with suppress(KafkaError, Unavailable):
                async with admin(self.settings) as client:
                    replies = [await client.describe_consumer_groups([name]) for name in groups]
                found = [reply[0].groups[0] for reply in replies]
                return all(group[2] == "Stable" and len(group[5]) == members for group in found)

        await self.until(stable, least_pause=0.1)

    @contextmanager
    def timed(self, count, label=None):
        """Yield the `Cost` of the `count` messages that are handled within the block."""
        stack = self.bench.stack
        parties = {
            "worker": [worker.pid for worker in self.workers],
            "redis": [stack.redis.pid],
            "postgres": [self.postgres.pid] if self.postgres else [],
            "kafka": [stack.kafka.pid],
        }
        with self.bench.profiler(label, self.workers[0].pid), metered(count, parties) as cost:
            yield cost

    async def until(self, condition, least_pause=0.005):
        """Wait for a condition. Polls get rarer, so that they cost about 1% in error and CPU."""
        began = perf_counter()
        while not await condition():
            name, waited = self.contender.name, perf_counter() - began
            require(all(worker.running for worker in self.workers), f"{name} exited.")
            require(waited < TIMEOUT_SECONDS, f"{name} stalled.")
            await asyncio.sleep(max(least_pause, waited / 50))

    async def output(self, topic, starts, count):
        """Wait for `count` messages after the offsets `starts`, and return the end offsets."""
        ends = []

        async def arrived():
            ends[:] = await self.kafka.ends(topic)
            return sum(ends) - sum(starts) >= count

        await self.until(arrived)
        return ends

    async def aof_at_rest(self):
        """Wait until Redis is neither rewriting its append-only file nor about to."""
        (least,) = (await self.redis.config_get("auto-aof-rewrite-min-size")).values()

        async def at_rest():
            info = await self.redis.info("persistence")
            due = info["aof_current_size"] > max(int(least), 2 * info["aof_base_size"])
            return not (due or info["aof_rewrite_in_progress"])

        await self.until(at_rest)

    def peak_memory(self):
        """Return the first worker's peak memory in bytes, or outside Linux its present size."""
        pid = self.workers[0].pid
        if not psutil.LINUX:
            return psutil.Process(pid).memory_info().rss
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    async def memory(self):
        """Return Redis's memory in bytes, without the buffers that a burst briefly leaves."""
        info = await self.redis.info("memory")
        return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]
