"""The rewind guard, on a store that the test rewinds between two commits."""

from copy import deepcopy

import pytest

from stilltrue_resolver.engine import JobRunner, RewindGuard
from stilltrue_resolver.errors import Fenced
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.protocol import BOOKKEEPING, Commit, Group
from stilltrue_resolver.values import times
from tests.episodes.rig import episode, news
from tests.support.messages import change, connection, ending, on_source
from tests.support.rig import Rig


@pytest.mark.parametrize("guard", [None, RewindGuard()], ids=["default", "passed in"])
async def test_a_job_is_not_finished_once_its_work_has_been_lost(monkeypatch, guard):
    rig = Rig(MemoryStore())
    await rig.put("changes", change("s", 2, 3))
    await rig.put("connections", connection("c", 2, on_source("s", 1)))
    backup = deepcopy(rig.store.shards)

    async def rewind(messages):
        monkeypatch.undo()
        rig.store.shards = backup

    monkeypatch.setattr(rig, "send", rewind)
    with pytest.raises(Fenced):
        await JobRunner(rig.engine, rig).round(guard=guard)
    assert await JobRunner(rig.engine, rig).round(guard=guard)
    assert [notice["status"] for notice in await rig.notices()] == ["reopened"]


async def test_every_kind_of_job_commits_through_a_guard(monkeypatch):
    rig, last_edits = Rig(MemoryStore()), []
    commit = rig.store.commit

    async def recording(commits, now_ms):
        last_edits.extend(c.groups[-1].edits for c in commits.values() if c.groups)
        return await commit(commits, now_ms)

    monkeypatch.setattr(rig.store, "commit", recording)
    await rig.put("episodes", episode(notify=True))
    await rig.put("connections", connection("c", 2, on_source("manual", "7")))
    await rig.put("changes", news("8"), tenant="*")
    assert {notice["status"] for notice in await rig.notices()} == {
        "reopened",
        "potentially_relevant",
    }
    await rig.put(
        "changes", ending("erase", 20, kind="source", id="manual", request_id=1), tenant="*"
    )
    await rig.drain()
    assert rig.sent["results"]
    rig.now += 365 * 24 * times.HOUR  # the purge and the episode's expiry fall due
    await rig.drain()

    written = [
        [(edit.tenant, name[:1]) for edit in edits for name in edit.write] for edits in last_edits
    ]
    assert written == [[(BOOKKEEPING, b"h")]] * len(last_edits)


async def test_guards_that_work_in_turn_share_one_row_until_another_process_writes_it():
    store, guards = MemoryStore(), [RewindGuard() for _ in range(20)]
    commit = {0: Commit([Group(done=[b"job"])])}
    for guard in guards:
        await guard.commit(store, commit, 0)
        guard.reset()
    rows = store.shards[0].tenant(BOOKKEEPING).rows
    (row,) = rows

    await guard.commit(store, commit, 0)
    rows[row] = b"another token"
    with pytest.raises(Fenced):
        await guard.commit(store, commit, 0)
    guard.reset()
    await guard.commit(store, commit, 0)
    assert rows[row] == b"another token" and len(rows) == 2
