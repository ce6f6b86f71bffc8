"""The requests that check a write find what they should, and never stop it by failing."""

import orjson
import pytest

from stilltrue import AsyncStillTrue, Erased, StillTrueError, Unreachable


@pytest.fixture
async def st():
    async with AsyncStillTrue("memory://", embedding_model="off") as st:
        yield st


def error(code):
    return orjson.dumps({"status": "error", "error": {"code": code, "message": "Broken."}})


@pytest.mark.parametrize("code", ["unavailable", "internal", "behind"])
async def test_a_write_is_stored_although_its_check_gets_an_error(st, monkeypatch, caplog, code):
    async def fail(*arguments):
        return [error(code)]

    alice = st.tenant("alice")
    with monkeypatch.context() as patch:
        patch.setattr(st.session.transport, "ask", fail)
        await alice.remember("Paris", id="m1", at="2025-01-01")
        await alice.remember("Berlin", id="m2", valid_from="2025-01-01")
        await alice.delete("m2")
        with pytest.raises(
            Unreachable if code == "unavailable" else StillTrueError, match="Broken"
        ):
            await alice.current(["m1"])
    assert [record["content"] for record in await alice.current(["m1", "m2"])] == ["Paris"]
    assert caplog.text.count("For a minute, writes are not checked") == (code == "behind")
    assert caplog.text.count("A write was not checked") == (0 if code == "behind" else 4)


@pytest.mark.parametrize("code", ["unavailable", "internal"])
async def test_after_a_workers_failure_the_next_write_is_checked(st, monkeypatch, code):
    async def fail(*arguments):
        return [error(code)]

    alice, bob = st.tenant("alice"), st.tenant("bob")
    await bob.remember("Paris", id="m", valid_from="2025-06-01")
    with monkeypatch.context() as patch:
        patch.setattr(st.session.transport, "ask", fail)
        await alice.delete("m")
    await bob.remember("Berlin", id="m", valid_from="2025-01-01")
    assert [record["content"] for record in await bob.current(["m"])] == ["Berlin"]


@pytest.mark.parametrize("code", ["unavailable", "internal"])
async def test_an_erase_says_so_if_a_worker_cannot_list_its_namespaces(st, monkeypatch, code):
    async def fail(*arguments):
        return [error(code)]

    monkeypatch.setattr(st.session.transport, "ask", fail)
    with pytest.raises(StillTrueError, match="Broken"):
        await st.tenant("alice").forget(fact="city", wait=0)


async def test_a_check_that_makes_a_worker_fail_spoils_none_beside_it(st, monkeypatch):
    async def fail_on_one(envelopes, seconds):
        ids = [orjson.loads(envelope.value).get("id") for envelope in envelopes]
        results = zip(ids, await ask(envelopes, seconds), strict=True)
        return [error("internal") if id == "b" else result for id, result in results]

    alice, ask = st.tenant("alice"), st.session.transport.ask
    monkeypatch.setattr(st.session.transport, "ask", fail_on_one)
    for city, since in ("Paris", "2025-06-01"), ("Berlin", "2025-01-01"):
        await alice.remember_all([{"id": id, "content": city, "valid_from": since} for id in "abc"])
    assert [record["content"] for record in await alice.current(["a", "c"])] == ["Berlin"] * 2


async def test_after_a_lost_connection_the_next_try_is_checked(st, monkeypatch):
    async def fail(*arguments):
        raise Unreachable("Kafka cannot be reached.")

    alice = st.tenant("alice")
    await alice.forget()
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(st.session.transport, "ask", fail)
        await alice.remember("Paris", at="2025-01-01")
    with pytest.raises(Erased):
        await alice.remember("Paris", at="2025-01-01")


@pytest.mark.parametrize("count, length", [(1_000, 2_000), (3, 600_000)])
async def test_puts_that_would_overfill_one_check_are_all_checked(st, caplog, count, length):
    alice, fact = st.tenant("alice"), "f" * length
    await alice.forget(fact=fact)
    metadata = [{"fact_id": f"{fact}{n}"} for n in range(count - 1)] + [{"fact_id": fact}]
    records = [{"id": n, "metadata": m, "at": "2025-01-01"} for n, m in enumerate(metadata)]
    with pytest.raises(Erased) as refusal:
        await alice.remember_all(records)
    assert refusal.value.ids == [count - 1]
    assert "not checked" not in caplog.text


async def test_a_delete_waits_for_earlier_writes_only_if_its_id_seems_unknown(st, monkeypatch):
    alice, ask, asked = st.tenant("alice"), st.session.transport.ask, []
    await alice.remember_all([{"id": id, "fact": id} for id in ("old", "new")])

    async def before_the_new_one_is_applied(envelopes, seconds):
        request = orjson.loads(envelopes[0].value)
        asked.append((request["id"], request["consistency"]))
        is_stale = asked[-1] == ("new", "eventual")
        return [b'{"versions":[]}'] if is_stale else await ask(envelopes, seconds)

    monkeypatch.setattr(st.session.transport, "ask", before_the_new_one_is_applied)
    await alice.delete("old")
    await alice.delete("new")
    assert asked == [("old", "eventual"), ("new", "eventual"), ("new", "strong")]
