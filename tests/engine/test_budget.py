"""However large the records are, the engine holds a bounded number of their bytes at once."""

import json

import pytest

from stilltrue_resolver.engine import Failures, Fence, engine
from stilltrue_resolver.engine.jobs import runner
from stilltrue_resolver.errors import Unavailable
from stilltrue_resolver.messages import requests
from stilltrue_resolver.store import budget
from stilltrue_resolver.store.protocol import Read, shard_of
from stilltrue_resolver.store.redis.pipelines import Pipeline
from stilltrue_resolver.store.redis.store import RedisStore
from tests.support.messages import chain, ending, on_record, recall, record
from tests.support.rig import Rig

COUNT, TEXT, BUDGET = 100, "x" * 20_000, 200_000


@pytest.fixture
async def rig(redis_server, prefix, monkeypatch):
    """A rig with large records, which notes the bytes of each read in `read_sizes`."""
    rig = Rig(RedisStore(redis_server.url, prefix))
    await rig.put("writes", *(record(n, 2, TEXT, n) for n in range(COUNT)))
    rig.read_sizes, read = [], rig.store.read

    async def measuring(by_shard, **options):
        results = await read(by_shard, **options)
        rows = (row for result in results.values() for rows in result.rows for row in rows)
        rig.read_sizes.append(sum(map(len, filter(None, rows))))
        return results

    monkeypatch.setattr(rig.store, "read", measuring)
    monkeypatch.setattr(budget, "BATCH_BYTES", BUDGET)
    yield rig
    await rig.store.close()


def deletes(rig):
    return [rig.decode("writes", ending("delete", 3, id=n, tenant="t")) for n in range(COUNT)]


def recalls(rig, candidates):
    bodies = (recall(hit, tenant="t", request_id=n) for n, hit in enumerate(candidates))
    return [requests.read(rig.parser, json.dumps(body).encode()) for body in bodies]


async def test_small_deletes_of_large_records_are_applied_in_parts(rig):
    await rig.engine.apply(deletes(rig), await Fence.read(rig.store), {"partition": COUNT})
    assert max(rig.read_sizes) <= BUDGET
    assert (await Fence.read(rig.store)).lowest("partition") == COUNT
    result = await rig.ask(recall(*({"id": n} for n in range(COUNT))))
    assert [entry["reason"] for entry in result["withheld"]] == ["deleted"] * COUNT


async def test_the_offsets_move_only_with_the_last_part(rig, monkeypatch):
    commit, commits = rig.store.commit, []

    async def fail_on_the_second(*arguments):
        if commits:
            raise Unavailable
        commits.append(await commit(*arguments))
        return commits[0]

    monkeypatch.setattr(rig.store, "commit", fail_on_the_second)
    with pytest.raises(Unavailable):
        await rig.engine.apply(deletes(rig), await Fence.read(rig.store), {"partition": COUNT})
    assert (await Fence.read(rig.store)).highest("partition") == 0


async def test_many_recalls_of_large_records_are_answered_in_parts(rig):
    answers = await rig.engine.answer(recalls(rig, ({"id": n} for n in range(COUNT))))
    assert max(rig.read_sizes) <= BUDGET
    memories = [json.loads(result.value)["memories"] for result, _ in answers]
    assert memories == [[{"id": n}] for n in range(COUNT)]


async def test_many_large_results_are_not_held_at_once(rig):
    batch = recalls(rig, [record("old", 1, fact=0)] * COUNT)
    with pytest.raises(budget.OverBudget):
        await rig.engine.answer(batch)
    ((result, _),) = await rig.engine.answer(batch[:1])
    assert json.loads(result.value)["memories"][0]["content"] == TEXT


async def test_a_recall_that_reads_more_than_a_worker_can_hold_gets_an_error(rig, monkeypatch):
    monkeypatch.setattr(engine, "_REQUEST_BYTES", BUDGET)
    result = await rig.ask(recall(*({"id": n} for n in range(COUNT))))
    assert result["error"]["code"] == "too_large"


async def test_redis_is_not_asked_for_many_rows_that_would_not_fit(rig, monkeypatch):
    asked, execute = [], Pipeline.execute
    monkeypatch.setattr(Pipeline, "execute", lambda *a: asked.extend(a[1]) or execute(*a))
    read = Read("t", [b"r%d" % (n % COUNT) for n in range(600)])
    with budget.limit(BUDGET), pytest.raises(budget.OverBudget):
        await rig.store.read({shard_of("t"): [read]})
    assert {command[0] for command in asked} == {b"HSTRLEN"}


async def test_an_erasure_takes_large_records_a_few_at_a_time(rig):
    await rig.put("writes", ending("erase", 3, everything=True))
    await rig.drain()
    assert max(rig.read_sizes) < COUNT * len(TEXT) / 2
    assert TEXT.encode() not in await rig.dump()


async def test_a_reevaluation_that_no_worker_could_hold_is_set_aside(rig, monkeypatch):
    *links, last = (link | {"note": TEXT} for link in chain(15, on_record(0, 2)))
    await rig.put("connections", *links)
    await rig.drain()
    monkeypatch.setattr(runner, "_REEVALUATION_BYTES", BUDGET)
    await rig.put("connections", last)
    await rig.drain()
    (failure,) = await Failures(rig.store, rig.engine.clock).listed()
    assert failure.cause.startswith("OverBudget")
