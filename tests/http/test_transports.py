"""What each transport does when closed or forked, or with another fact key than the workers'."""

import os

import pytest

from stilltrue import AsyncStillTrue, BadSettings, StillTrue, StillTrueError, admin
from stilltrue.client.validation.erased import check_puts
from stilltrue.kafka import groups
from stilltrue.settings import Settings
from tests.http.api import recall
from tests.support.waiting import until


@pytest.fixture(
    params=["memory", *(pytest.param(name, marks=pytest.mark.kafka) for name in ("kafka", "http"))]
)
def address(request):
    if request.param == "memory":
        return {"address": "memory://"}
    served = request.getfixturevalue("served")
    url = served.open.url if request.param == "http" else served.kafka
    return {"address": url, "prefix": served.prefix}


def test_a_closed_client_raises(address, tenant):
    with StillTrue(**address) as st:
        alice = st.tenant(tenant)
        hit = alice.remember("Paris", fact="city")
    st.close()
    calls = [lambda: alice.current([hit]), lambda: alice.remember("x"), lambda: next(st.notices())]
    for call in (*calls, alice.forget):
        with pytest.raises(StillTrueError, match="closed"):
            call()


async def test_a_closed_async_client_raises(address, tenant):
    async with AsyncStillTrue(**address) as st:
        alice = st.tenant(tenant)
        hit = await alice.remember("Paris", fact="city")
        subscription = await st.session.transport.subscribe(None, from_start=False)
    await st.close()
    calls = [alice.current([hit]), alice.remember("x"), anext(st.notices()), subscription.poll()]
    for call in (*calls, alice.forget()):
        with pytest.raises(StillTrueError, match="closed"):
            await call
    await subscription.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_knows_what_its_parent_wrote(address, tenant):
    with StillTrue(**address) as st:
        alice = st.tenant(tenant)
        old = alice.remember("Paris", fact="city")
        alice.remember("Berlin", fact="city")
        if (child := os.fork()) == 0:
            try:
                (current,) = alice.current([old])
                st.close()
                os._exit(current["content"] != "Berlin")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert alice.current([old])[0]["content"] == "Berlin"


async def test_over_http_another_fact_key_is_refused_before_any_write(api, tenant):
    async def remember(fact_key):
        async with AsyncStillTrue(api.url, fact_key=fact_key) as st:
            await st.tenant(tenant).remember("Paris", fact="city", id=fact_key)

    with pytest.raises(BadSettings, match="'slot', but the workers have 'fact_id'"):
        await remember("slot")
    await remember("/fact_id")
    assert (await api.send("recalls", recall(tenant, "slot", "/fact_id")))["untracked"] == ["slot"]


async def test_over_kafka_another_fact_key_is_refused_with_no_worker_up(own):
    worker = own.launch(STILLTRUE_FACT_KEY="who,what")
    settings = Settings(kafka=own.kafka, prefix=own.prefix)
    await until(lambda: '"started"' in worker.output())
    await until(lambda: groups.noted_fact_keys(settings))
    worker.kill()

    async with AsyncStillTrue(own.kafka, prefix=own.prefix) as st:
        for _ in range(2):
            with pytest.raises(BadSettings, match=r"the workers have \['who', 'what'\]"):
                await st.tenant("t").remember("Paris", fact="city")
        await st.source("manual").publish("1")
    async with AsyncStillTrue(own.kafka, prefix=own.prefix, fact_key="/who,/what") as st:
        await st.tenant("t").remember("Paris", fact=["alice", "city"])
    async with admin.connect(settings) as servers:
        assert sum((await servers.kafka.cluster.end_offsets((own.topic("writes"),))).values()) == 1


async def test_many_checks_go_together_and_each_gets_its_own_result(address, tenant):
    puts = {
        n: {"tenant": f"{tenant}-{n}", "id": "m", "updated_at": "2025-01-01"} for n in range(250)
    }
    async with AsyncStillTrue(**address) as st:
        for n in (0, 99, 100, 249):
            await st.tenant(puts[n]["tenant"]).forget(wait=0)
        transport, ask, sizes = st.session.transport, st.session.transport.ask, []
        transport.ask = lambda asked, seconds: sizes.append(len(asked)) or ask(asked, seconds)
        checked = await check_puts(st.session, "writes", puts)
        assert (checked.erased, checked.unchecked) == ([0, 99, 100, 249], 0)
    assert sizes == [100, 100, 50]
