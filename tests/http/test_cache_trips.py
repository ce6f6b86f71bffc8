"""A cache hit takes two round trips, and waits for no write."""

import asyncio

import pytest

from stilltrue import AsyncStillTrue, StillTrue


@pytest.fixture(params=["kafka", "http"])
def servers(request, served):
    if request.param == "kafka":
        return {"address": served.kafka, "prefix": served.prefix}
    return {"address": served.open.url}


def answering(hits):
    async def answer(question, use):
        return (await use(hits))[0]["content"]

    return answer


@pytest.mark.parametrize("text_has_moved", [False, True])
async def test_a_hit_is_two_requests_and_returns_while_writes_hang(servers, tenant, text_has_moved):
    async with AsyncStillTrue(**servers) as st:
        alice, transport = st.tenant(tenant), st.session.transport
        answer = answering([await alice.remember("Paris", fact="city")])
        await alice.cached("q", answer)
        if text_has_moved:
            await alice.remember("Paris", fact="city")
        asked, may_write, ask, send = [], asyncio.Event(), transport.ask, transport.send

        async def hanging_send(envelopes):
            if envelopes[0].topic != "recalls":
                await may_write.wait()
            await send(envelopes)

        transport.send = hanging_send
        transport.ask = lambda *arguments: asked.append(arguments) or ask(*arguments)
        async with asyncio.timeout(30):
            result = await alice.cached_result("q", answer)
        assert (result.value, result.hit, len(asked)) == ("Paris", True, 2)

        asyncio.get_running_loop().call_soon(may_write.set)
        (stored,) = await alice.find("q")
        assert (stored.status, stored.connection) == ("valid", result.connection)
        await alice.cached("q", answer)
        assert (await alice.ledger.stats()).total.reuses == 2


def test_closing_a_client_records_its_last_hits(servers, tenant):
    with StillTrue(**servers) as st:
        for _ in range(4):
            st.tenant(tenant).cached("q", lambda _, use: use([]) or "x")
    with StillTrue(**servers) as st:
        assert st.tenant(tenant).ledger.stats().total.reuses == 3
