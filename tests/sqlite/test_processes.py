"""Several processes share a file, and any of them may be killed."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from stilltrue import AsyncStillTrue, StillTrue
from stilltrue_resolver import MemoryStore, MessageLog, Outgoing, floor_ms, wall_clock
from stilltrue_resolver.store import log
from tests.client.test_handlers import reopened, running
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

WRITER = """
import itertools, sys, stilltrue
alice = stilltrue.StillTrue(sys.argv[1]).tenant("alice")
for n in itertools.count():
    alice.remember(n, id=f"{sys.argv[2]}-{n}", fact=sys.argv[2])
    print(n, flush=True)
"""


def test_every_acknowledged_write_is_seen_at_once_and_survives_a_kill(address):
    names = ["a", "b", "c"]
    writers = {
        name: subprocess.Popen(
            [sys.executable, "-c", WRITER, address, name], stdout=subprocess.PIPE
        )
        for name in names
    }
    acknowledged = {}
    try:
        with StillTrue(address) as st:
            for name in names * 10:
                acknowledged[name] = int(writers[name].stdout.readline())
                assert st.tenant("alice").get(name)["content"] >= acknowledged[name]
    finally:
        for writer in writers.values():
            writer.kill()
    with StillTrue(address) as st:
        for name, writer in writers.items():
            last = max([acknowledged[name], *map(int, writer.communicate()[0].split())])
            stored = [version["content"] for version in st.tenant("alice").history(fact=name)]
            assert stored[::-1] in (list(range(last + 1)), list(range(last + 2)))


def test_a_forked_child_keeps_its_writes_after_the_parent_has_closed(address):
    (from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
    with StillTrue(address) as st:
        st.tenant("alice").remember("parent", fact="f")
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                st.tenant("alice").remember("early", fact="f")
                os.write(to_parent, b".")
                os.read(from_parent, 1)
                st.tenant("alice").remember("late", fact="f")
            finally:
                os._exit(0)
        os.close(to_parent)
        os.read(from_child, 1)
    os.write(to_child, b".")
    os.waitpid(child, 0)
    for pipe in (from_parent, to_child, from_child):
        os.close(pipe)
    with StillTrue(address) as st:
        versions = st.tenant("alice").history(fact="f")
    assert [version["content"] for version in versions] == ["late", "early", "parent"]


async def test_a_deadline_that_passes_while_nothing_runs_sends_its_notice(address):
    async with AsyncStillTrue(address) as st:
        await st.tenant("alice").conclude(
            "x", id="c", depends_on=[], valid_until=timedelta(seconds=0.5)
        )
    async with AsyncStillTrue(address) as st:
        async for notice in st.notices(from_start=True):
            assert (notice.connection_id, notice.status) == ("c", "expired")
            break


async def test_a_group_handles_each_notice_once_across_clients_and_restarts(address):
    handled = []

    def member():
        st = AsyncStillTrue(address)
        st.on_erased(group="g")(lambda notice: handled.append(notice.connection_id))
        return st

    async def erase(*ids):
        async with AsyncStillTrue(address) as st:
            for id in ids:
                await st.tenant("alice").conclude("x", id=id, depends_on=[])
                await st.tenant("alice").forget(connection=id)

    await erase("before")
    async with member() as first, member() as second, running(first), running(second):
        await erase("during")
        await until(lambda: "during" in handled)
    await erase("between")
    async with member() as third, running(third):
        await until(lambda: "between" in handled)
    assert handled == ["before", "during", "between"]


async def test_what_a_dead_member_left_unhandled_goes_to_another(address, monkeypatch):
    async with AsyncStillTrue(address) as st:
        await reopened(st, "done", "left")
        dead, heir = [await st.session.transport.subscribe("g", True) for _ in range(2)]
        (done, _), left = await dead.poll()
        await dead.acknowledge(done)
        await dead.poll()
        assert await heir.poll() == []
        monkeypatch.setattr(log, "_now_ms", lambda: floor_ms(wall_clock()) + log.LEASE_MS + 1)
        assert await heir.poll() == [left]
        assert await dead.poll() == []


async def test_a_receipt_comes_though_another_process_does_the_erasure(address, monkeypatch):
    async def leave_the_jobs():
        pass

    async with AsyncStillTrue(address) as st, AsyncStillTrue(address) as other:
        await other.tenant("alice").remember_all({"id": n} for n in range(600))
        monkeypatch.setattr(st.session.transport, "run_jobs", leave_the_jobs)
        assert sorted((await st.tenant("alice").forget()).records) == list(range(600))


async def test_the_log_drops_only_what_is_both_old_and_far_behind(monkeypatch):
    monkeypatch.setattr(log, "KEPT_MESSAGES", 3)
    messages, message = MessageLog(MemoryStore()), Outgoing("topic", b"", b"")
    for _ in range(5):
        await messages.append([message])
    assert list((await messages.read(0))[0]) == [0, 1, 2, 3, 4]
    monkeypatch.setattr(log, "_now_ms", lambda: floor_ms(wall_clock()) + log.KEPT_MS + 1_000)
    await messages.append([message] * 2)
    assert list((await messages.read(0))[0]) == [2, 3, 4, 5, 6]
