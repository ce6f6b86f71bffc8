"""The servers, and one contender's run on them."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
from redis.asyncio import Redis

from stilltrue.local import Stack, free_port
from stilltrue.local.process import Process
from stilltrue.settings import Settings

from .meter import metered
from .wire import Wire

PATIENCE = 600  # seconds
_REWRITE_BYTES = 64 * 2**20  # Redis's default for the least that it rewrites


class Failed(Exception):
    """A contender died, stalled or answered wrongly, so it has no figure."""


def require(condition, complaint):
    if not condition:
        raise Failed(complaint)


@contextmanager
def servers(scale):
    with TemporaryDirectory(prefix="stilltrue-bench-") as folder, Stack(Path(folder)) as stack:
        yield Bench(stack, scale)


class Bench:
    def __init__(self, stack, scale):
        self.stack = stack
        self.scale = scale
        self.profiler = lambda label, pid: nullcontext()
        self._numbers = count(1)

    def scaled(self, size, least=1):
        return max(least, round(size * self.scale))

    @asynccontextmanager
    async def run(self, contender, workers=1):
        """On new topics and a new Redis, so that no run inherits another's log or heap."""
        kafka, redis = self.stack.kafka, self.stack.redis
        redis.kill()
        shutil.rmtree(redis.data)
        redis.start()
        prefix = f"bench{next(self._numbers)}"
        settings = Settings(kafka=kafka.address, redis=redis.url, prefix=prefix)
        async with Wire(settings) as wire, Redis.from_url(redis.url) as client:
            run = Run(self, contender, wire, client)
            try:
                for _ in range(workers):
                    run.launch()
                await contender.ready(run)
                yield run
            finally:
                for worker in run.workers:
                    worker.kill()
                shutil.rmtree(run.folder)


class Run:
    def __init__(self, bench, contender, wire, redis):
        self.bench, self.contender, self.wire, self.redis = bench, contender, wire, redis
        self.settings = wire.settings
        self.workers = []
        self.http = None  # the address of the last worker launched
        self.folder = bench.stack.data / self.settings.prefix
        self.folder.mkdir()
        names = ("kafka", "redis", "prefix")
        self.env = {f"STILLTRUE_{name.upper()}": getattr(self.settings, name) for name in names}

    def launch(self):
        self.http = f"127.0.0.1:{free_port()}"
        env = self.env | {"STILLTRUE_HTTP": self.http, "PYTHONPATH": Path(__file__).parents[1]}
        command = ["env", *(f"{name}={value}" for name, value in env.items())]
        log = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Process([*command, *self.contender.command], self.folder, log))

    @contextmanager
    def timed(self, count, label=None):
        stack = self.bench.stack
        parties = {
            "worker": [worker.pid for worker in self.workers],
            "redis": [stack.redis.pid],
            "kafka": [stack.kafka.pid],
            "observer": [os.getpid()],
        }
        with self.bench.profiler(label, self.workers[0].pid), metered(count, parties) as cost:
            yield cost

    async def until(self, condition):
        """Looks ever less often, so that both its error and its CPU stay near 1%."""
        began = perf_counter()
        while not await condition():
            for worker in self.workers:
                if not worker.running:
                    raise Failed(f"{self.contender.name} exited:\n{worker.output()[-3_000:]}")
            if (waited := perf_counter() - began) > PATIENCE:
                raise Failed(f"{self.contender.name} stalled:\n{worker.output()[-3_000:]}")
            await asyncio.sleep(max(0.005, waited / 50))

    async def output(self, topic, starts, count):
        """Wait for so many messages after `starts`, and return the offsets that they reach."""
        ends = []

        async def arrived():
            ends[:] = await self.wire.ends(topic)
            return sum(ends) - sum(starts) >= count

        await self.until(arrived)
        return ends

    async def rewritten(self):
        """Wait until Redis is not rewriting its log, and the log is not due for it."""

        async def at_rest():
            info = await self.redis.info("persistence")
            due = info["aof_current_size"] > max(_REWRITE_BYTES, 2 * info["aof_base_size"])
            return not (due or info["aof_rewrite_in_progress"])

        await self.until(at_rest)

    def peak_memory(self):
        """Of the first worker since it started, in bytes. Outside Linux, only its size now."""
        pid = self.workers[0].pid
        if not psutil.LINUX:
            return psutil.Process(pid).memory_info().rss
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    async def memory(self):
        """Without the buffers that a burst leaves for a moment."""
        info = await self.redis.info("memory")
        return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]
