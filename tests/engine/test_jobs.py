"""Tenants take turns at background jobs, and a job that fails is set aside."""

import asyncio
import json
from itertools import count

import pytest
from typer.testing import CliRunner

from stilltrue.cli import app
from stilltrue_resolver.clock import floor_ms
from stilltrue_resolver.engine import Failures, JobRunner
from stilltrue_resolver.engine.jobs import scheduler
from stilltrue_resolver.engine.jobs.failures import DEATHS, kind_of
from stilltrue_resolver.errors import Unavailable
from stilltrue_resolver.rules.updates import erasure, notices
from stilltrue_resolver.state.jobs import CLAIM, Erasure
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.protocol import SHARDS, shard_of
from stilltrue_resolver.store.redis.store import RedisStore
from stilltrue_resolver.values import times
from tests.support.messages import change, connection, ending, on_source, record
from tests.support.rig import Rig

NEIGHBOUR = next(name for n in count() if shard_of(name := f"n{n}") == shard_of("t"))


class Killed(BaseException):
    """Ends a round as the death of its worker would: no handler of the runner's sees it."""


@pytest.fixture
async def redis_rig(redis_server, prefix):
    store = RedisStore(redis_server.url, prefix)
    yield Rig(store)
    await store.close()


def fail_on(monkeypatch, key, error):
    """Have the re-evaluation of one connection raise."""
    fingerprint = notices.fingerprint

    def failing(evaluation):
        if evaluation.key == key:
            raise error
        return fingerprint(evaluation)

    monkeypatch.setattr(notices, "fingerprint", failing)


def in_background(rig):
    """Return a runner whose batches go on beside its rounds, and the list of those batches."""
    batches = []
    runner = JobRunner(rig.engine, rig, lambda work: batches.append(asyncio.ensure_future(work)))
    return runner, batches


def hold_back(monkeypatch, is_held):
    """Have a tenant's re-evaluations go on reading rows for as long as `is_held` says so."""
    reevaluate = notices.reevaluate

    def long_lasting(tx, due):
        while is_held(tx.tenant):
            tx.prefetch([tx.nonce()])
            yield
        return (yield from reevaluate(tx, due))

    monkeypatch.setattr(notices, "reevaluate", long_lasting)


async def set_aside(rig):
    return [f.describe() for f in await Failures(rig.store, rig.engine.clock).listed()]


async def test_a_long_job_holds_up_no_receipt_and_no_other_tenant(rig, monkeypatch):
    reevaluate, started, is_held = notices.reevaluate, [], True

    def long_for_one_tenant(tx, due):
        started.append(tx.tenant)
        while is_held and tx.tenant == "t":
            tx.prefetch([tx.nonce()])
            yield
        return (yield from reevaluate(tx, due))

    monkeypatch.setattr(notices, "reevaluate", long_for_one_tenant)
    runner, _ = in_background(rig)
    await rig.put("changes", change("s", 2, 3), tenant="*")
    async with asyncio.timeout(30):
        for tenant, id in [("t", 1), ("t", 2), (NEIGHBOUR, 3)]:
            await rig.put("connections", connection(id, 2, on_source("s", 1)), tenant=tenant)
            await rig.put("writes", ending("erase", 2, id="m", request_id=id), tenant=tenant)
            while len(rig.sent["results"]) < id or not (tenant == "t" or rig.sent["reassessments"]):
                await runner.round()
        assert [notice["connection_id"] for notice in rig.sent["reassessments"]] == [3]
        assert started.count("t") == 1  # its second job was left for when the first has ended

        is_held = False
        while await runner.round() or len(rig.sent["reassessments"]) < 3:
            pass
    assert {notice["connection_id"] for notice in rig.sent["reassessments"]} == {1, 2, 3}


async def test_an_erasure_goes_ahead_of_its_own_tenants_backlog(rig):
    expires_at = times.format(rig.now + times.SECOND)
    await rig.put("writes", *(record(n, 1, expires_at=expires_at) for n in range(1100)))
    rig.now += 2 * times.SECOND
    await rig.put("writes", ending("erase", 2, id="m"))
    now_ms, shard = floor_ms(rig.now), shard_of("t")
    first, *_ = (await rig.store.claim({shard: []}, now_ms, now_ms + 1000))[shard]
    assert kind_of(first) is Erasure


async def test_only_the_connection_that_raises_is_set_aside_until_it_is_retried(rig, monkeypatch):
    await rig.put("changes", change("s", 1, 1), tenant="*")
    await rig.put("connections", *(connection(n, 2, on_source("s", 1)) for n in range(9)))
    await rig.put("connections", connection("c", 2, on_source("s", 1)), tenant=NEIGHBOUR)
    await rig.drain()
    with monkeypatch.context() as patched:
        fail_on(patched, "4", ValueError("SECRET"))
        await rig.put("changes", change("s", 2, 3), tenant="*")
        assert len(await rig.notices()) == 9
    (failure,) = await set_aside(rig)
    assert (failure["kind"], failure["tenant"]) == ("reevaluate", "t")
    assert failure["cause"].startswith("ValueError in failing (test_jobs.py:")
    assert b"SECRET" not in await rig.dump()
    assert await rig.notices() == []

    await Failures(rig.store, rig.engine.clock).retry([failure["job"]])
    assert [notice["connection_id"] for notice in await rig.notices()] == [4]
    assert await set_aside(rig) == []


async def test_an_erasure_that_raises_is_tried_again_unasked(rig, monkeypatch):
    await rig.put("writes", record("m", 1, "SECRET"))
    await rig.put("writes", ending("erase", 2, id="m", request_id="r"))
    reported = []
    with monkeypatch.context() as patched:
        patched.setattr(erasure, "step", lambda *_: 1 / 0)
        while await JobRunner(rig.engine, rig, report=lambda *a: reported.append(a)).round():
            pass
    ((failure, error),) = reported
    assert (await set_aside(rig), type(error)) == ([failure.describe()], ZeroDivisionError)

    rig.now += times.HOUR // 6
    await rig.drain()
    assert rig.sent["results"][0]["records"] == ["m"]
    assert (await set_aside(rig), b"SECRET" in await rig.dump()) == ([], False)


@pytest.mark.parametrize("error", [Killed, Unavailable])
async def test_a_job_is_set_aside_for_killing_workers_but_not_for_outages(
    redis_rig, monkeypatch, error
):
    rig, failed_rounds = redis_rig, 0
    await rig.put("changes", change("s", 2, 3))
    await rig.put("connections", connection("fatal", 2, on_source("s", 1)))
    fail_on(monkeypatch, "fatal", error)
    for _ in range(10):
        try:
            await rig.drain()
        except error:
            failed_rounds += 1
        rig.now += CLAIM
    causes = [failure["cause"] for failure in await set_aside(rig)]
    if error is Killed:
        assert (failed_rounds, causes) == (2 + DEATHS, ["3 workers ended while they ran it"])
    else:
        assert (failed_rounds, causes) == (10, [])


async def test_an_operator_lists_and_retries_jobs(redis_rig, redis_server, prefix, monkeypatch):
    async def jobs(*arguments):
        arguments = ["jobs", *arguments, "--redis", redis_server.url, "--prefix", prefix]
        return await asyncio.to_thread(CliRunner().invoke, app, arguments)

    fail_on(monkeypatch, "c", KeyError())
    await redis_rig.put("connections", connection("c", 2))
    await redis_rig.drain()
    (listed,) = json.loads((await jobs("list", "--json")).stdout)
    assert listed["job"] in (await jobs("list")).stdout
    assert (await jobs("retry", "another")).exit_code == 1
    assert (await jobs("retry", listed["job"])).exit_code == 0
    assert json.loads((await jobs("list", "--json")).stdout) == []


async def test_small_jobs_gather_and_share_batches_but_an_erasure_does_not_wait(monkeypatch):
    monkeypatch.setattr(scheduler, "_GATHER", 3_600)
    rig = Rig(MemoryStore())
    runner, batches = in_background(rig)

    async def reopen(tenants):
        for tenant in tenants:
            await rig.put("connections", connection("c", 2, on_source("s", 1)), tenant=tenant)
        while await runner.round():
            pass

    await rig.put("changes", change("s", 2, 3), tenant="*")
    await reopen(f"t{n}" for n in range(100))
    assert len(rig.sent["reassessments"]) == 100
    assert len(batches) == 1

    await rig.put("writes", ending("erase", 3, id="m", request_id="r"))
    await reopen(["later"])
    assert len(rig.sent["results"]) == 1
    assert len(rig.sent["reassessments"]) == 100


async def test_long_jobs_hand_on_their_slots(monkeypatch):
    rig, long = Rig(MemoryStore()), {f"long{n}" for n in range(scheduler._ENOUGH)}
    runner, _ = in_background(rig)
    hold_back(monkeypatch, long.__contains__)
    await rig.put("changes", change("s", 2, 3), tenant="*")
    async with asyncio.timeout(30):
        for tenant in [*long, "short"]:
            await rig.put("connections", connection("c", 2, on_source("s", 1)), tenant=tenant)
            await runner.wait(await runner.round(), 1)
        while not rig.sent["reassessments"]:
            await runner.round()
        assert [notice["tenant"] for notice in rig.sent["reassessments"]] == ["short"]
        long.clear()
        while await runner.round() or len(rig.sent["reassessments"]) <= scheduler._ENOUGH:
            pass


async def test_a_busy_worker_leaves_the_rest_of_a_shared_fan_out_to_others(monkeypatch):
    monkeypatch.setattr(scheduler, "_GATHER", 3_600)
    monkeypatch.setattr(scheduler, "_MANY_JOBS", 1)  # so that no round waits for more
    rig = Rig(MemoryStore())
    tenants = {shard_of(f"t{n}"): f"t{n}" for n in range(200)}
    for tenant in tenants.values():
        await rig.put("connections", connection("c", 2, on_source("s", 1)), tenant=tenant)
    await rig.drain()
    first = range(scheduler._ENOUGH)
    held = {tenants[shard] for shard in first}
    hold_back(monkeypatch, held.__contains__)
    runner, batches = in_background(rig)
    await rig.put("changes", change("s", 2, 3), tenant="*")
    await runner.round(paused=range(len(first), SHARDS))
    await runner.round()
    assert len(batches) == len(first)

    assert {notice["tenant"] for notice in await rig.notices()} == {*tenants.values()} - held
    held.clear()
    await asyncio.gather(*batches)
    assert len(rig.sent["reassessments"]) == len(first)


async def test_an_erasure_that_waits_for_input_wakes_the_runner(monkeypatch):
    rig, ends = Rig(MemoryStore()), {"partition": 1}

    async def end_offsets():
        return ends

    monkeypatch.setattr(rig, "end_offsets", end_offsets)
    runner, _ = in_background(rig)
    await rig.put("writes", ending("erase", 2, id="m", request_id="r"))
    while await runner.round():
        pass
    assert rig.sent["results"] == []

    ends, rig.now = {}, rig.now + times.SECOND
    async with asyncio.timeout(30):
        await runner.wait(False, 3_600)
        while await runner.round():
            pass
    assert len(rig.sent["results"]) == 1
