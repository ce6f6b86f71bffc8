"""A real worker, with hooks: `python -m tests.faults.fault_injector worker`.

`INJECT` names the bugs and settings to put in. After SIGUSR1, the worker dies by SIGKILL at the
step that the file `step-<pid>` names. Patching a name that does not exist is an error, so that a
rename cannot switch a hook off unnoticed.
"""

import asyncio
import os
import signal
import time
from itertools import islice
from pathlib import Path

from stilltrue.cli import main
from stilltrue.kafka import consumer, group_consumer
from stilltrue.kafka.broker import KafkaBroker
from stilltrue.worker import watchdog
from stilltrue.worker.requests import wait_queue
from stilltrue.worker.state import consumer as state_consumer
from stilltrue_resolver.engine import Engine, JobRunner
from stilltrue_resolver.engine.jobs import runner
from stilltrue_resolver.engine.recovery import NoticeRecovery
from stilltrue_resolver.rules.updates import notices, writes
from stilltrue_resolver.store.redis.store import RedisStore

armed = None


def arm(*_):
    global armed
    armed = Path(f"step-{os.getpid()}").read_text()


def reached(step):
    if step == armed:
        os.kill(os.getpid(), signal.SIGKILL)


def replace(owner, name, value):
    """Set an attribute that must already exist."""
    getattr(owner, name)
    setattr(owner, name, value)


def around(owner, name):
    """Replace a coroutine function with one that gets the original as its first argument."""

    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))

    return install


def hook_steps():
    @around(state_consumer.StateConsumer, "_apply")
    async def apply(original, self, batch, *rest):
        if batch:
            reached("batch polled")
        await original(self, batch, *rest)
        if batch:
            reached("batch committed")

    @around(state_consumer, "send_dead_letters")
    async def send_dead_letters(original, *args):
        await original(*args)
        reached("dead letter sent")

    @around(RedisStore, "commit")
    async def commit(original, self, commits, now_ms):
        edits = [edit for c in commits.values() for group in c.groups for edit in group.edits]
        if any(edit.tenant.startswith("counter") and edit.write for edit in edits):  # a sure loss
            reached("batch decided")
            if armed == "batch half committed":
                await original(self, dict(islice(commits.items(), 0, None, 2)), now_ms)
                reached(armed)
        return await original(self, commits, now_ms)

    @around(RedisStore, "claim")
    async def claim(original, *args):
        if any((claimed := await original(*args)).values()):
            reached("job claimed")
        return claimed

    @around(JobRunner, "_commit")
    async def finish_job(original, *args):
        reached("job done, not yet removed")
        await original(*args)

    @around(Engine, "answer")
    async def answer(original, *args):
        answers = await original(*args)
        reached("request answered")
        return answers

    @around(KafkaBroker, "send")
    async def send(original, self, messages, *rest):
        await original(self, messages, *rest)
        for topic in {message.topic for message in messages}:
            reached("notice sent" if topic == "reassessments" else "result sent")


def early_commit():
    @around(Engine, "apply")
    async def apply(original, self, batch, fence, positions, guard):
        await original(self, [], fence, positions, guard)
        return await original(self, batch)


def no_barrier():
    @around(KafkaBroker, "end_offsets")
    async def end_offsets(original, self, *_):
        return {}


def no_notice_recovery():
    @around(NoticeRecovery, "recover")
    async def recover(original, self, sent, *rest):
        await original(self, [], *rest)


def slow_state_consumer():
    @around(Engine, "apply")
    async def apply(original, *args):
        await asyncio.sleep(0.3)
        return await original(*args)


def short_sessions():
    """Not a bug: a dead worker's partitions and jobs move on sooner, which shortens a test."""
    replace(group_consumer, "SESSION_MS", 1_500)
    replace(runner, "CLAIM_MS", 1_500)
    replace(notices, "CLAIM", 1_500_000)


def small_wait_queue():
    replace(wait_queue, "_MAX_BYTES", 200_000)


def poison():
    """The rules raise on a write to `raises`, and kill the worker on one to `kills`.

    They raise on the re-evaluation of `job raises`. They do so while the file `poisoned` exists.
    """
    original = writes.apply

    def apply(tx, batch):
        ids = {write.name[1:].decode(errors="replace") for write in batch}
        if Path("poisoned").exists() and "raises" in ids:
            raise KeyError("stored text")
        if Path("poisoned").exists() and "kills" in ids:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(tx, batch)

    def reevaluate(tx, due):
        if Path("poisoned").exists() and any(each.key == "job raises" for each in due):
            raise KeyError("stored text")
        return original_reevaluate(tx, due)

    original_reevaluate = notices.reevaluate
    replace(writes, "apply", apply)
    replace(notices, "reevaluate", reevaluate)


def lost_coordinator():
    """The first two consumers lose their coordinator, and never find it again."""
    affected = []

    async def never():
        await asyncio.Future()

    @around(consumer.Consumer, "poll")
    async def poll(original, self, *limits):
        if armed and len(affected) < 2 and self._kafka not in affected:
            affected.append(self._kafka)
            replace(self._kafka._client, "coordinator_lookup", lambda *_: never())
            self._kafka._coordinator.coordinator_dead()
        return await original(self, *limits)


def stall(kind):
    def inject():
        replace(watchdog, "LIMIT", 3)

        @around(consumer.Consumer, "poll")
        async def poll(original, self, *limits):
            if armed and kind == "event loop":
                time.sleep(3_600)
            if armed and kind == "service":
                await asyncio.Future()
            if armed:
                self._kafka.pause(*self._kafka.assignment())
            return await original(self, *limits)

    return inject


INJECTIONS = {
    injection.__name__: injection
    for injection in (
        early_commit,
        no_barrier,
        no_notice_recovery,
        slow_state_consumer,
        short_sessions,
        small_wait_queue,
        poison,
        lost_coordinator,
    )
} | {f"stalled {kind}": stall(kind) for kind in ("event loop", "service", "consumer")}

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, arm)
    hook_steps()
    for name in filter(None, os.environ.get("INJECT", "").split(",")):
        INJECTIONS[name]()
    main()
