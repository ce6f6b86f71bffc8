import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from stilltrue import AsyncStillTrue, StillTrue
from tests.support.messages import on_connection
from tests.support.waiting import until


@pytest.fixture
async def started(own):
    await own.start()
    return own


@pytest.fixture(params=["memory", "sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def address(request, tmp_path):
    """A handler hears every tenant, so each test has topics of its own."""
    if request.param == "memory":
        return {"address": "memory://"}
    if request.param == "sqlite":
        return {"address": f"sqlite:///{tmp_path}/memory.db"}
    deployment = request.getfixturevalue("started")
    return {"address": deployment.kafka, "prefix": deployment.prefix}


@pytest.fixture
async def st():
    async with AsyncStillTrue("memory://") as st:
        yield st


@asynccontextmanager
async def running(st):
    task = asyncio.create_task(st.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled()


async def reopened(st, *ids):
    """Connections on a fact, which is then revised."""
    alice = st.tenant("alice")
    old = await alice.remember("Paris", fact="city")
    premises = (await alice.recall([old], premises=True)).premises
    for id in ids:
        await alice.conclude("Paris", id=id, depends_on=premises, at="2025-01-01")
    await alice.remember("Berlin", fact="city")
    return alice, old


def all_are(tenant, status, *ids):
    async def condition():
        return {checked.status for checked in await tenant.check_all(ids)} == {status}

    return until(condition)


async def test_upstream_goes_first_and_an_equal_result_spares_the_rest(ast):
    alice, old = await reopened(ast, "revised", "kept", "closed")
    for id in ("revised", "kept"):
        await alice.conclude("x", id=f"after-{id}", depends_on=[on_connection(id, 1)])
    calls = []

    @ast.on_reopened(group="g", concurrency=4)
    async def reassess(job):
        calls.append(job.id)
        if job.id == "revised":
            return job.revise((await job.use([old]))[0]["content"])
        return job.close() if job.id == "closed" else job.keep()

    async with running(ast):
        await all_are(alice, "valid", "revised", "kept", "after-revised", "after-kept")
        await all_are(alice, "closed", "closed")
        assert sorted(calls) == ["after-revised", "closed", "kept", "revised"]
        assert calls.index("revised") < calls.index("after-revised")

        await alice.remember("Rome", fact="city")  # the new editions still rest on the fact

        async def is_revised_again():
            return (await alice.check("revised")).contribution == "Rome"

        await until(is_revised_again)
        await until(lambda: calls.count("kept") == 2)


async def test_a_failing_handler_is_tried_again_and_holds_up_no_other(st, caplog):
    alice, _ = await reopened(st, "bad", "good")
    failures = [RuntimeError("the model is down"), None]

    @st.on_reopened(group="g")
    async def reassess(job):
        if job.id == "bad" and (await alice.check("good")).status != "valid":
            raise RuntimeError("too early")
        if job.id == "bad" and failures:
            return failures.pop()  # which is no decision
        return job.keep()

    async with running(st):
        await all_are(alice, "valid", "bad", "good")
    assert failures == []
    assert "job.keep()" in caplog.text


async def test_what_is_valid_again_by_its_turn_is_not_reassessed(st):
    alice, _ = await reopened(st, "first", "second")
    calls = []

    @st.on_reopened(group="g")
    async def reassess(job):
        calls.append(job.id)
        await alice.remember("Paris", fact="city")
        return job.close()

    async with running(st):
        await until(lambda: calls)
        await all_are(alice, "closed", calls[0])
        await alice.conclude("x", id="last", depends_on=[on_connection(calls[0], 1)])
        await all_are(alice, "closed", "last")
    assert calls[1:] == ["last"]


async def test_a_slow_handler_cannot_undo_an_erasure(st):
    alice, _ = await reopened(st, "c")
    erased = []

    @st.on_reopened(group="g")
    async def reassess(job):
        await alice.forget(connection="c")
        return job.revise("private")

    st.on_erased(group="g")(erased.append)

    async def has_two_editions():
        return len(await alice.history(connection="c")) == 2

    async with running(st):
        await until(has_two_editions)
        await until(lambda: erased)
    assert [edition["standing"] for edition in await alice.history(connection="c")] == [
        "erased",
        "erased",
    ]
    assert [notice.connection_id for notice in erased] == ["c"]


async def test_a_circle_does_not_wait_for_itself(st):
    alice, source = st.tenant("alice"), st.source("s")
    premise = (await source.publish("1")).premise()
    await alice.conclude("a", id="a", depends_on=[premise, on_connection("b", 1)], at="2025-01-01")
    await alice.conclude("b", id="b", depends_on=[on_connection("a", 1)], at="2025-01-01")
    await source.publish("2")
    st.on_reopened(group="g")(lambda job: job.keep())
    async with running(st):
        await all_are(alice, "inspect", "a", "b")


async def test_concurrency_and_rate_are_kept_to(st):
    alice, _ = await reopened(st, *range(9))
    clock, begun, under_way, most = asyncio.get_running_loop().time, [], set(), []

    @st.on_reopened(group="g", concurrency=3, per_minute=1200)
    async def reassess(job):
        begun.append(clock())
        under_way.add(job.id)
        await until(lambda: len(under_way) == 3 or len(begun) == 9)
        most.append(len(under_way))
        under_way.remove(job.id)
        return job.keep()

    start = clock()
    async with running(st):
        await all_are(alice, "valid", *range(9))
    assert max(most) == 3
    assert begun[-1] - start >= 8 * 0.05 - 0.01  # a slow machine only makes this truer


def test_the_blocking_client_runs_plain_and_async_handlers():
    with StillTrue("memory://") as st:
        alice = st.tenant("alice")
        hit = alice.remember("Paris", fact="city")
        alice.cached("Where?", lambda question, use: use([hit])[0]["content"])
        erased = []

        @st.on_reopened(group="g")
        def reassess(job):
            return job.revise(f"{job.question} {job.use([hit])[0]['content']}")

        @st.on_erased(group="g")
        async def note(notice):
            erased.append(alice.check(notice.connection_id).status)

        alice.remember("Berlin", fact="city")
        st.run(until=lambda: alice.find("Where?")[0].status == "valid")
        assert alice.find("Where?")[0].contribution == "Where? Berlin"
        alice.forget()
        st.run(until=lambda: erased)
    assert erased == ["erased"]


DYING = """
import os, stilltrue
st = stilltrue.StillTrue()
st.on_reopened(group="g", concurrency=2)(lambda job: job.keep() if job.id == "fine" else stall(job))
def stall(job):
    while job.tenant.check("fine").status != "valid": pass
    st.tenant("alice").forget(id="nothing")
    print("dying", flush=True)
    os.kill(os.getpid(), 9)
st.run()
"""


async def test_a_job_outlives_the_process_that_was_handling_it(own):
    await own.start()
    async with AsyncStillTrue(own.kafka, prefix=own.prefix) as st:
        alice, _ = await reopened(st, "fatal", "fine")
        first = own.launch(command=[sys.executable, "-c", DYING])
        await until(lambda: not first.running)
        assert "dying" in first.output()

        st.on_reopened(group="g")(lambda job: job.keep())
        async with running(st):
            await all_are(alice, "valid", "fatal", "fine")


@pytest.mark.parametrize("when", ["while the handler runs", "after two reassessments"])
async def test_kept_text_is_erased_with_the_record_that_it_was_drawn_from(st, when):
    alice, old = await reopened(st, "c")

    @st.on_reopened(group="g")
    async def reassess(job):
        if when == "while the handler runs":
            await alice.forget(old["id"])
        return job.keep()

    async def has_editions(count):
        return len(await alice.history(connection="c")) == count

    async with running(st):
        await until(lambda: has_editions(2))
        if when == "after two reassessments":
            await alice.remember("Rome", fact="city")
            await until(lambda: has_editions(3))
            assert (await alice.check("c")).status == "valid"
            await alice.forget(old["id"])
    assert {edition["standing"] for edition in await alice.history(connection="c")} == {"erased"}


@pytest.mark.parametrize("name", [42, "3b7a30fd-e0fc-4a11-8c5d-0123456789ab"])
async def test_a_job_names_its_tenant_as_the_caller_does(st, name):
    owner, names = st.tenant(name), []
    await owner.conclude("x", depends_on=[(await owner.source("s").publish("1")).premise()])
    await owner.source("s").publish("2")
    st.on_reopened(group="g")(lambda job: names.append(job.tenant.name) or job.close())
    async with running(st):
        assert await until(lambda: names) == [name]
