"""Offsets, the fence, and workers that race."""

import asyncio
import json
from copy import deepcopy
from itertools import count

import pytest

from stilltrue_resolver.engine import Fence, RewindGuard
from stilltrue_resolver.errors import Fenced, Unavailable, Unusable
from stilltrue_resolver.messages import requests
from stilltrue_resolver.rules.updates.writes import apply, first_rows
from stilltrue_resolver.state.transaction import IndexRange
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.protocol import Commit, Edit, Group, Read, shard_of
from stilltrue_resolver.values import times
from tests.support.messages import connection, ending, on_record, recall, record
from tests.support.rig import Rig


def writes(rig, *bodies):
    return [rig.decode("writes", {"tenant": "t"} | body) for body in bodies]


async def test_a_batch_moves_its_offset_in_every_shard(rig):
    await rig.engine.apply(writes(rig, record("m", 1)), await Fence.read(rig.store), {"p": 7})
    fence = await Fence.read(rig.store)
    assert fence.lowest("p") == fence.highest("p") == 7


async def test_a_worker_with_an_outdated_offset_writes_nothing(rig):
    frozen = await Fence.read(rig.store)
    await rig.engine.apply([], await Fence.read(rig.store), {"p": 7})
    with pytest.raises(Fenced):
        await rig.engine.apply(writes(rig, record("m", 1)), frozen, {"p": 3})
    assert (await rig.ask(recall({"id": "m"})))["untracked"] == ["m"]
    assert (await Fence.read(rig.store)).lowest("p") == 7


@pytest.mark.parametrize("fails", [False, True])
async def test_a_batch_waits_for_the_one_before_and_never_skips_it(rig, monkeypatch, fails):
    fence, read = await Fence.read(rig.store), rig.store.read

    async def slow(*args, **options):
        monkeypatch.undo()
        for _ in range(10):  # time for the next batch to finish, if it could
            await read(*args, **options)
        if fails:
            raise Unavailable
        return await read(*args, **options)

    monkeypatch.setattr(rig.store, "read", slow)
    batches = (rig.engine.apply(writes(rig, record(n, 1)), fence, {"p": n}) for n in (1, 2))
    outcomes = await asyncio.gather(*batches, return_exceptions=True)
    assert list(map(type, outcomes)) == ([Unavailable, Fenced] if fails else [int] * 2)
    assert (await Fence.read(rig.store)).highest("p") == (0 if fails else 2)


async def test_workers_that_race_on_the_same_facts_lose_no_version(rig):
    async def work(worker):
        engine = rig.new_engine()
        for batch in range(5):
            numbers = range(1000 * batch + worker, 1000 * (batch + 1), 4)
            await engine.apply(
                writes(rig, *(record(n % 700, 1_700_000_000 + n, n, n % 50) for n in numbers))
            )

    await asyncio.gather(*map(work, range(4)))
    for fact in range(0, 50, 7):
        result = await rig.ask({"op": "history", "fact_id": fact, "limit": 1000})
        assert [version["content"] for version in result["versions"]] == list(
            range(4950 + fact, -1, -50)
        )


async def test_an_answer_comes_from_one_moment_while_writes_go_on(rig):
    async def write():
        for n in range(1, 200):
            await rig.put(
                "writes", *(record(f"{fact}{n}", 1_700_000_000 + n, n, fact) for fact in "ab")
            )

    await rig.put("writes", *(record(fact, 1_700_000_000, 0, fact) for fact in "ab"))
    writing, seen = asyncio.create_task(write()), set()
    while not writing.done():
        result = await rig.ask(recall(record("a", 1_700_000_000, 0, "a"), {"id": "b"}))
        first, second = (memory.get("content", 0) for memory in result["memories"])
        assert first == second
        seen.add(first)
    assert len(seen) > 5


async def ask_in_a_batch(rig, request):
    """Ask nine times at once. A request alone would get a fact and its record in one read."""
    message = json.dumps({"tenant": "t", "request_id": 1} | request).encode()
    answers = await rig.engine.answer([requests.read(rig.parser, message)] * 9)
    return [json.loads(result.value) for result, _ in answers]


async def test_a_promotion_comes_from_the_moment_of_its_fact(rig, monkeypatch):
    old = record("old", 1, "old", "f")
    await rig.put("writes", old, record("new", 2, "new", "f"))
    between_reads(rig, monkeypatch, lambda: rig.put("writes", record("new", 3, "moved", "g")))
    for result in await ask_in_a_batch(rig, recall(old)):
        assert result["memories"] == []
        assert result["withheld"] == [{"id": "old", "reason": "superseded"}]


@pytest.mark.parametrize("target", [{"id": "m"}, {"everything": True}])
async def test_text_that_goes_between_two_reads_is_withheld(rig, monkeypatch, target):
    async def erase():
        await rig.put("writes", ending("erase", 9, **target))
        await rig.drain()

    old = record("old", 1, fact="f")
    await rig.put("writes", old, record("m", 2, fact="f"))
    between_reads(rig, monkeypatch, erase)
    request = recall(old, current_fact_resolver={"include_premises": True})
    assert [result["memories"] for result in await ask_in_a_batch(rig, request)] == [[]] * 9


async def test_an_offset_does_not_pass_a_repeat_whose_first_copy_has_just_been_lost(monkeypatch):
    rig = Rig(MemoryStore())
    batch, backup = writes(rig, record("m", 1)), deepcopy(rig.store.shards)
    await rig.engine.apply(batch)
    commit = rig.store.commit

    async def after_a_rewind(*args):
        monkeypatch.undo()
        rig.store.shards = backup
        return await commit(*args)

    monkeypatch.setattr(rig.store, "commit", after_a_rewind)
    await rig.engine.apply(batch, await Fence.read(rig.store), {"p": 1})
    assert (await rig.ask(recall({"id": "m"})))["untracked"] == []


async def test_one_batch_may_touch_more_rows_than_lua_can_unpack(rig):
    await rig.put("writes", *(record(n, 1, n, n) for n in range(9000)))
    await rig.put("writes", *(record(f"new{n}", 2, -n, n) for n in range(9000)))
    assert (await rig.ask(recall({"id": 8999})))["memories"][0]["content"] == -8999


async def test_names_that_look_like_keys_or_each_other_stay_apart(rig):
    tenants = ["a", "a:", "a:b", "{1}", "a\0", "index:a", "**", "a b", "á"]
    for tenant in tenants:
        await rig.put(
            "writes", record("b:m", 1, tenant, "f"), record("m", 2, tenant, "f"), tenant=tenant
        )
    for tenant in tenants:
        assert (await rig.ask(recall({"id": "b:m"}, tenant=tenant)))["memories"][0][
            "content"
        ] == tenant


async def test_a_worker_with_another_fact_key_is_refused(store):
    await Rig(store, "fact_id").engine.open()
    await Rig(store, "/fact_id").engine.open()
    with pytest.raises(Unusable, match="fact key `/fact_id`, but this worker has `/topic`"):
        await Rig(store, "topic").engine.open()


@pytest.mark.parametrize("sent_ms", [1_800_000_000 * 10**9, 2**63 - 1])
async def test_a_kafka_timestamp_of_any_size_can_be_stored(rig, sent_ms):
    await rig.engine.apply([rig.decode("writes", record("m", 1, tenant="t"), sent_ms)])
    assert (await rig.ask(recall({"id": "m"})))["untracked"] == []


def between_reads(rig, monkeypatch, interfere):
    """Run `interfere`, as another worker would, just before the store's second read."""
    read, reads = rig.store.read, count(1)

    async def interrupted(*args, **options):
        if next(reads) == 2:
            await interfere()
        return await read(*args, **options)

    monkeypatch.setattr(rig.store, "read", interrupted)


async def test_an_answer_is_never_credited_with_offsets_read_for_its_neighbour(rig, monkeypatch):
    old = record("old", 1, "old", "f")
    first = writes(rig, old, record("other", 1, fact="g"))
    await rig.engine.apply(first, await Fence.read(rig.store), {"p": 1})
    fence = await Fence.read(rig.store)
    between_reads(
        rig,
        monkeypatch,
        lambda: rig.new_engine().apply(writes(rig, record("new", 2, "new", "f")), fence, {"p": 2}),
    )

    one_read, two_reads = recall(old), recall({"id": "old"}, {"id": "other"})
    bodies = [
        json.dumps({"request_id": 1, "tenant": "t"} | body).encode()
        for body in (one_read, two_reads)
    ]
    answers = await rig.engine.answer([requests.read(rig.parser, body) for body in bodies])
    seen = [(json.loads(result.value)["memories"][0]["id"], offsets) for result, offsets in answers]
    assert seen == [("old", {"p": 1}), ("new", {"p": 2})]


async def test_a_group_expects_the_rows_that_it_saw_not_those_read_for_its_neighbour(
    rig, monkeypatch
):
    await rig.put("writes", record("rewritten", 9))
    between_reads(
        rig, monkeypatch, lambda: rig.new_engine().apply(writes(rig, record("theirs", 1, fact="f")))
    )

    one_read, two_reads = writes(rig, record("mine", 2, fact="f"), record("rewritten", 1))
    work = {(shard_of("t"), "t"): [one_read, two_reads]}
    transactor = rig.engine.transactor
    transactor._contended_until["t"] = times.FOREVER  # so that the two are groups of their own
    singly = lambda batch, _: [[write] for write in batch]  # noqa: E731
    await transactor.run_parts(apply, [work], RewindGuard(), singly, first_rows=first_rows)
    versions = (await rig.ask({"op": "history", "fact_id": "f"}))["versions"]
    assert [version["id"] for version in versions] == ["mine", "theirs"]


@pytest.mark.parametrize("follow", [False, True])
async def test_a_read_may_name_no_rows(store, follow):
    await store.commit({0: Commit([Group([Edit("t", write={b"a": b"1"}, index=[b"i\xfem"])])])}, 0)
    ranges = [IndexRange(b"i\xfe", b"", 9)]
    reads = [Read("t", ranges=ranges, follow=follow), Read("t"), Read("t", [b"a"], ranges)]
    result = (await store.read({0: reads}))[0]
    assert (result.rows, result.pages) == ([[], [], [b"1"]], {0: [[b"m"]], 2: [[b"m"]]})


def before_the_commit(rig, monkeypatch, interfere):
    """Run `interfere`, as another worker would, just before the store's next commit."""
    commit = rig.store.commit

    async def interrupted(*args):
        monkeypatch.undo()
        await interfere()
        return await commit(*args)

    monkeypatch.setattr(rig.store, "commit", interrupted)


@pytest.mark.parametrize("watching", ["earlier", "just before the commit"])
async def test_a_watcher_hears_of_a_row_among_many(rig, monkeypatch, watching):
    await rig.put("writes", record("old", 1, "before", "f7"))
    await rig.put("connections", connection("c", 1, on_record("old", 1)))
    if watching == "earlier":
        await rig.drain()
    else:
        before_the_commit(rig, monkeypatch, rig.drain)
    await rig.put("writes", *(record(f"m{n}", 2, fact=f"f{n}") for n in range(200)))
    assert [notice["status"] for notice in await rig.notices()] == ["reopened"]


async def test_only_the_refused_groups_of_a_batch_are_redone(rig, monkeypatch):
    tenants = [f"t{n}" for n in range(64)]  # several in each shard
    theirs = writes(rig, *(record("theirs", 1, fact="f", tenant=name) for name in tenants[40:]))
    before_the_commit(rig, monkeypatch, lambda: rig.new_engine().apply(theirs))
    await rig.engine.apply(writes(rig, *(record("m", 2, fact="f", tenant=t) for t in tenants)))
    histories = [await rig.ask({"op": "history", "fact_id": "f", "tenant": t}) for t in tenants]
    ids = [[version["id"] for version in history["versions"]] for history in histories]
    assert ids == [["m"]] * 40 + [["m", "theirs"]] * 24
