"""Notices, fan-outs and deadlines."""

import asyncio
import json

import pytest

from stilltrue_resolver.clock import floor_ms
from stilltrue_resolver.engine import JobRunner
from stilltrue_resolver.engine.jobs.runner import CLAIM_MS
from stilltrue_resolver.errors import Unavailable
from stilltrue_resolver.store.protocol import Lane, shard_of
from stilltrue_resolver.values import limits, times
from tests.support.messages import (
    chain,
    change,
    connection,
    ending,
    on_connection,
    on_record,
    on_source,
    record,
)


def outline(notices):
    return sorted(
        (notice["connection_id"], notice["sequence"], notice["status"]) for notice in notices
    )


async def test_a_notice_says_what_changed_and_carries_no_text(rig):
    await rig.put("writes", record("m9", 1))
    await rig.put("changes", change("manual", "7", 1, parts={"resend": "a"}))
    premise = on_source("manual", "7", part="resend")
    await rig.put(
        "connections", connection("c1", 2, premise | {"quote": "text"}, on_record("m9", 1))
    )
    assert await rig.notices() == []

    await rig.put("changes", change("manual", "8", 3, parts={"resend": "b"}))
    (notice,) = await rig.notices()
    assert notice == {
        "notice_id": notice["notice_id"],
        "sequence": 1,
        "status": "reopened",
        "tenant": "t",
        "connection_id": "c1",
        "changed": [premise | {"current": "8", "reason": "source_changed"}],
        "holding": [on_record("m9", 1)],
        "unproven": [],
    }


async def test_deadlines_fire_on_time_with_no_traffic(rig):
    soon, later = (rig.now + hours * times.HOUR for hours in (1, 2))
    await rig.put(
        "writes",
        record("m", 1, "secret", valid_until=times.format(soon), expires_at=times.format(later)),
    )
    await rig.put("changes", change("s", 1, 1))
    await rig.put(
        "connections",
        connection("drawn", 2, on_record("m", 1)),
        connection(
            "own",
            2,
            on_source("s", 1),
            contribution="secret",
            valid_until=times.format(soon),
            expires_at=times.format(later),
        ),
        connection("next", 3, on_connection("own", 2)),
    )
    assert await rig.notices() == []
    rig.now = soon - 1
    assert await rig.notices() == []

    rig.now, rig.engine = soon, rig.new_engine()
    assert outline(await rig.notices()) == [
        ("drawn", 1, "reopened"),
        ("next", 1, "reopened"),
        ("own", 1, "expired"),
    ]
    assert b"secret" in await rig.dump()

    rig.now = later
    assert outline(await rig.notices()) == [("own", 2, "erased")]
    assert b"secret" not in await rig.dump()


async def test_reopening_stops_where_a_reassessment_is_equal(rig):
    await rig.put("changes", change("s", 1, 1), change("s", 2, 3))
    await rig.put("connections", *chain(3, on_source("s", 1)))
    assert outline(await rig.notices()) == [(n, 1, "reopened") for n in range(3)]
    await rig.put("connections", connection(0, 4, on_source("s", 2)))
    assert outline(await rig.notices()) == [(n, 2, "valid") for n in range(3)]


async def test_a_circle_does_not_keep_itself_reopened(rig):
    ring = [connection(n, 2, on_connection((n + 1) % 3, 2), on_source(n, 1)) for n in range(3)]
    await rig.put("connections", *ring)
    await rig.put("changes", change(0, 2, 3))
    assert outline(await rig.notices()) == [(n, 1, "reopened") for n in range(3)]
    await rig.put("changes", change(0, 1, 4))
    assert outline(await rig.notices()) == [(n, 2, "inspect") for n in range(3)]


async def test_a_chain_a_thousand_deep_reopens_to_its_end(rig):
    await rig.put("changes", change("s", 1, 1))
    await rig.put("connections", *reversed(chain(1000, on_source("s", 1))))
    assert (await rig.statuses(999), await rig.notices()) == (["valid"], [])
    await rig.put("changes", change("s", 2, 3))
    assert await rig.statuses(999) == ["reopened"]  # before any fan-out
    assert outline(await rig.notices()) == [(n, 1, "reopened") for n in range(1000)]


async def test_a_check_gives_up_past_its_limit_but_notices_do_not(rig, monkeypatch):
    monkeypatch.setattr(limits, "CHECK_VISITS", 20)
    await rig.put("changes", change("s", 2, 3))
    await rig.put("connections", *chain(25, on_source("s", 1)))
    assert await rig.statuses(19) == ["reopened"]
    (entry,) = (await rig.ask({"op": "check", "connection_ids": [24]}))["connections"]
    assert (entry["status"], entry["connection"]) == ("inspect", None)  # it might be erased
    assert len(await rig.notices()) == 25


async def test_a_change_during_a_fan_out_reaches_those_already_passed(rig):
    tenants = [f"t{n}" for n in range(3)]
    for tenant in tenants:
        await rig.put(
            "connections",
            *(connection(n, 2, on_source("s", 1)) for n in range(1200)),
            tenant=tenant,
        )
    await rig.drain()
    await rig.put("changes", change("s", 2, 3), tenant="*")
    await JobRunner(rig.engine, rig).round()
    assert 0 < len(rig.sent["reassessments"]) < 3600

    await rig.put("changes", change("s", 1, 4), tenant="*")
    await asyncio.gather(rig.drain(), rig.drain())
    notices = sorted(await rig.notices(), key=lambda notice: notice["sequence"])
    assert set({(n["tenant"], n["connection_id"]): n["status"] for n in notices}.values()) == {
        "valid"
    }


async def test_a_notice_stays_in_the_outbox_until_the_broker_has_it(rig, monkeypatch):
    lost = []

    async def fail(messages):
        lost.extend(messages)
        raise Unavailable

    await rig.put("changes", change("s", 2, 3))
    await rig.put("connections", connection("c", 2, on_source("s", 1)))
    with monkeypatch.context() as patched, pytest.raises(Unavailable):
        patched.setattr(rig, "send", fail)
        await rig.drain()

    rig.now += CLAIM_MS * times.MILLISECOND
    (notice,) = await rig.notices()
    assert notice["notice_id"].encode() in lost[0].value


async def test_a_notice_or_an_entry_too_large_to_send_is_trimmed(rig):
    await rig.put("changes", change("s", "\x01" * 512, 1))
    await rig.put(
        "connections", connection("c", 2, *[on_source("s", "v" * 500, part="p" * 440)] * 1000)
    )
    (listed,) = (await rig.ask({"op": "list"}))["connections"]
    for entry in (listed, *await rig.notices()):
        assert (entry["status"], entry["truncated"]) == ("reopened", True)
        assert entry["changed"]
        assert len(json.dumps(entry, separators=(",", ":"))) <= limits.MESSAGE_BYTES


@pytest.mark.parametrize("tenant", [42, "3B7A30FD-E0FC-4A11-8C5D-0123456789AB"])
async def test_notices_and_receipts_give_the_tenant_in_its_original_form(rig, tenant):
    await rig.put(
        "connections", connection("c", 1), ending("erase", 2, id="c", request_id=1), tenant=tenant
    )
    assert [sent["tenant"] for sent in (*await rig.notices(), *rig.sent["results"])] == [tenant] * 2


async def test_ties_do_not_make_each_dependant_watch_them_all(rig):
    await rig.put("writes", *(record(n, 1, fact="f") for n in range(200)))
    await rig.put("connections", *(connection(n, 2, on_record(n, 1)) for n in range(200)))
    await rig.drain()
    assert len(await rig.dump()) < 200 * 1_000
    await rig.put("writes", record("new", 4, "new", "f"))
    assert len({notice["connection_id"] for notice in await rig.notices()}) == 200


async def test_a_new_link_of_a_long_chain_reads_little_of_it(rig, monkeypatch):
    *links, new = chain(301, on_source("s", 1))
    await rig.put("changes", change("s", 1, 1))
    await rig.put("connections", *links)
    await rig.notices()
    rows, read = [], rig.store.read

    async def counting(by_shard, **options):
        rows.extend(row for reads in by_shard.values() for each in reads for row in each.rows)
        return await read(by_shard, **options)

    with monkeypatch.context() as patched:
        patched.setattr(rig.store, "read", counting)
        await rig.put("connections", new)
        assert await rig.notices() == []
    assert len(rows) < 150

    await rig.put("changes", change("s", 2, 3))
    assert outline(await rig.notices())[-1] == (300, 1, "reopened")


@pytest.mark.parametrize("is_mended", [False, True])
async def test_a_new_link_gets_no_notice_of_a_state_that_has_passed(rig, is_mended):
    *links, new = chain(41, on_source("s", 1))
    await rig.put("changes", change("s", 2, 1))
    await rig.put("connections", *links)
    await rig.notices()
    if is_mended:
        await rig.put("changes", change("s", 1, 3))
    await rig.put("connections", new)
    of_new = [notice for notice in outline(await rig.notices()) if notice[0] == 40]
    assert of_new == ([] if is_mended else [(40, 1, "reopened")])


async def test_a_long_circle_that_closes_link_by_link_does_not_keep_itself_reopened(rig):
    await rig.put("changes", change("s", 2, 1))
    first = connection(0, 2, on_source("s", 1), on_connection(39, 2))
    for link in (first, *chain(40, None)[1:]):
        await rig.put("connections", link)
        await rig.drain()
    assert {n[::2] for n in outline(await rig.notices())} == {(n, "reopened") for n in range(40)}
    await rig.put("changes", change("s", 1, 3))
    assert [n[::2] for n in outline(await rig.notices())] == [(n, "inspect") for n in range(40)]


@pytest.mark.parametrize("rounds", [0, 10, 1000])
async def test_a_link_that_is_added_during_the_erasure_of_a_long_chain_is_erased(rig, rounds):
    *links, new = chain(61, on_record("m", 1))
    await rig.put("writes", record("m", 1))
    await rig.put("connections", *links)
    await rig.drain()
    await rig.put("writes", ending("erase", 9, id="m"))
    while rounds and await JobRunner(rig.engine, rig).round():
        rounds -= 1
    await rig.put("connections", new | {"contribution": "SECRET"})
    assert outline(await rig.notices())[-1][::2] == (60, "erased")
    assert b"SECRET" not in await rig.dump()


async def test_a_notice_follows_when_an_absence_breaks_in_place_of_its_record(rig):
    pin = on_record("m", 1)
    await rig.put("writes", record("m", 1))
    await rig.put("connections", connection("c", 2, pin, pin | {"kind": "absence"}))
    assert [notice["changed"][0]["kind"] for notice in await rig.notices()] == ["absence"]
    await rig.put("writes", ending("delete", 3, id="m"))
    assert [notice["changed"][0]["kind"] for notice in await rig.notices()] == ["record"]


async def test_the_outbox_holds_shared_premises_once_and_repeats_the_same_bytes(rig, monkeypatch):
    lost = []

    async def fail(messages):
        lost.extend(json.loads(message.value) for message in messages)
        raise Unavailable

    await rig.put("changes", change("s", "the second label", 3))
    await rig.put("connections", *(connection(n, 2, on_source("s", n % 2)) for n in range(20)))
    with monkeypatch.context() as patched, pytest.raises(Unavailable):
        patched.setattr(rig, "send", fail)
        await rig.drain()
    now_ms, shard = floor_ms(rig.now) + CLAIM_MS, shard_of("t")
    claimed = await rig.store.claim({shard: [Lane(None, False)]}, now_ms, now_ms)
    assert b"".join(claimed[shard]).count(b"the second label") == 2
    assert [notice["changed"][0]["version"] for notice in lost] == [n % 2 for n in range(20)]

    await rig.put("changes", change("s", 0, 4))
    rig.now += CLAIM_MS * times.MILLISECOND
    assert (await rig.notices())[:20] == lost
