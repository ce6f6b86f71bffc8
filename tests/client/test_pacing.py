"""A bulk load leaves little work waiting, and still keeps the workers busy."""

import asyncio
import random
import selectors

import pytest

from stilltrue import AsyncStillTrue, NoAnswer
from stilltrue.client.transport.base import Envelope
from stilltrue.client.transport.pacing import UNPACED, Pacer


class SimulatedTimeLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to its next timer."""

    def __init__(self):
        self.now, selector = 0.0, selectors.DefaultSelector()
        selector.select = self.skip
        super().__init__(selector)

    def time(self):
        return self.now

    def skip(self, seconds):
        self.now += seconds
        return []


class Workers:
    """Apply writes at a fixed rate, across a network with a fixed delay."""

    def __init__(self, rate, delay):
        self.rate, self.delay = rate, delay
        self.received, self.done_at, self.longest_lag = [], 0, 0

    async def send(self, envelopes):
        await asyncio.sleep(self.delay)
        now = asyncio.get_running_loop().time()
        self.received += envelopes
        self.done_at = max(self.done_at, now) + len(envelopes) / self.rate
        self.longest_lag = max(self.longest_lag, self.done_at - now)

    async def caught_up(self, tenant):
        assert tenant == "alice"
        await asyncio.sleep(self.done_at - asyncio.get_running_loop().time())
        await asyncio.sleep(self.delay)
        return True

    async def ping(self, tenant):
        await asyncio.sleep(self.delay)
        return True


@pytest.mark.parametrize("rate", [10_000, 100_000])
@pytest.mark.parametrize("delay", [0.001, 0.005])
def test_a_load_leaves_little_waiting_and_runs_near_the_full_rate(rate, delay):
    load = [Envelope("changes", b"*", b"{}")]
    load += [Envelope("writes", b"alice", b"%240d" % n) for n in range(rate)]
    workers = Workers(rate, delay)
    with asyncio.Runner(loop_factory=SimulatedTimeLoop) as runner:
        runner.run(Pacer().send(load, workers.send, workers.caught_up, workers.ping))
    assert workers.received == load
    assert workers.longest_lag < 0.04
    assert workers.done_at < 1.2  # the work takes one second


def test_distant_workers_are_kept_busy_too():
    workers, load = Workers(10_000, 0.05), [Envelope("writes", b"alice", b"{}")] * 50_000
    with asyncio.Runner(loop_factory=SimulatedTimeLoop) as runner:
        runner.run(Pacer().send(load, workers.send, workers.caught_up, workers.ping))
    assert workers.longest_lag < 0.2
    assert workers.done_at < 7  # the work takes five seconds


@pytest.mark.parametrize("least, most", [(0.002, 0.03), (0.01, 0.07), (0.04, 0.16)])
def test_a_network_whose_delay_varies_is_not_taken_for_busy_workers(least, most):
    class Jittery(Workers):
        delay = property(lambda _: rng.uniform(least, most), lambda *_: None)

    rng, workers = random.Random(1), Jittery(20_000, None)
    load = [Envelope("writes", b"alice", b"{}")] * 50_000
    with asyncio.Runner(loop_factory=SimulatedTimeLoop) as runner:
        runner.run(Pacer().send(load, workers.send, workers.caught_up, workers.ping))
    round_trips = workers.done_at / ((least + most) / 2)
    assert round_trips < 2 * len(load) / UNPACED  # the smallest slices, without a pause


def test_a_load_pauses_while_others_keep_the_workers_behind_and_then_speeds_up():
    workers, load = Workers(10_000, 0.001), [Envelope("writes", b"alice", b"{}")] * 40_000
    caught_up, sent_by_second = workers.caught_up, {}

    async def behind_for_a_while(tenant):
        now = asyncio.get_running_loop().time()
        sent_by_second.setdefault(int(now), len(workers.received))
        await asyncio.sleep(0.05 if 1 < now < 5 else 0)
        return await caught_up(tenant)

    with asyncio.Runner(loop_factory=SimulatedTimeLoop) as runner:
        runner.run(Pacer().send(load, workers.send, behind_for_a_while, workers.ping))
    assert 0 < sent_by_second[4] - sent_by_second[3] < 1_000
    assert sent_by_second[7] - sent_by_second[6] > 9_000
    assert workers.received == load


def records(count):
    return [{"id": n, "content": "x"} for n in range(count)]


def record_calls(transport):
    """Return a list that gets the size of each send, and `ask` for each request."""
    calls, send, ask = [], transport.send, transport.ask
    transport.send = lambda envelopes: calls.append(len(envelopes)) or send(envelopes)
    transport.ask = lambda *arguments: calls.append("ask") or ask(*arguments)
    return calls


async def test_only_a_large_load_waits_for_the_workers(ast, tenant):
    alice, calls = ast.tenant(tenant), record_calls(ast.session.transport)
    await alice.remember_all(records(UNPACED))
    assert calls == [UNPACED]
    await alice.remember_all(records(500))
    assert calls[1] == "ask"
    assert 0 < calls[2] <= UNPACED
    assert len(await alice.current(list(range(500)))) == 500


@pytest.mark.kafka
async def test_with_no_worker_a_load_says_so_once_and_is_sent(deployment, tenant, caplog):
    async with AsyncStillTrue(deployment.kafka, prefix=deployment.prefix, timeout=0.1) as st:
        transport, send = st.session.transport, st.session.transport.send
        sent = []

        async def lose_requests(envelopes):
            if envelopes[0].topic != "recalls":
                sent.append(len(envelopes))
                await send(envelopes)

        transport.send = lose_requests
        await st.tenant(tenant).remember_all(records(300))
        await st.tenant(tenant).remember_all(records(300))
    assert sent == [300, 300]
    assert caplog.text.count("nor paced: No answer") == 1


async def test_a_load_waits_for_workers_that_are_behind_and_says_so(caplog):
    async with AsyncStillTrue("memory://") as st:
        transport, ask = st.session.transport, st.session.transport.ask
        errors = [b'{"error":{"code":"behind","message":"Behind."}}'] * 2

        async def behind_at_first(*arguments):
            return [errors.pop()] if errors else await ask(*arguments)

        transport.ask = behind_at_first
        calls = record_calls(transport)
        await st.tenant("alice").remember_all(records(300))
    assert calls[:3] == ["ask"] * 3
    assert "Waiting for the workers" in caplog.text


async def test_no_ping_is_sent_once_the_workers_have_been_silent():
    async with AsyncStillTrue("memory://") as st:
        session, checks = st.session, st.session.checks
        assert await checks.ping(session, "alice")

        async def silent(*_):
            raise NoAnswer("No answer.")

        session.transport.ask = silent
        assert not await checks.caught_up(session, "alice")
        calls = record_calls(session.transport)
        assert (await checks.ping(session, "alice"), calls) == (False, [])


@pytest.mark.parametrize("code", ["unavailable", "internal"])
async def test_a_load_is_sent_whole_when_the_workers_begin_to_fail(code, caplog):
    async with AsyncStillTrue("memory://") as st:
        transport, ask = st.session.transport, st.session.transport.ask

        async def fail_after_the_first(*arguments):
            if calls.count("ask") == 1:
                return await ask(*arguments)
            return [b'{"error":{"code":"%b","message":"Redis may be full."}}' % code.encode()]

        transport.ask = fail_after_the_first
        calls = record_calls(transport)
        await st.tenant("alice").remember_all(records(500))
    assert sum(call for call in calls if call != "ask") == 500
    assert caplog.text.count("nor paced: Redis may be full.") == 1
