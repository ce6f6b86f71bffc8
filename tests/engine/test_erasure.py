"""Erasure jobs and their receipts."""

import json
from itertools import permutations

import msgspec
import pytest

from stilltrue_resolver.engine import Fence, JobRunner
from stilltrue_resolver.rules.updates import redaction
from stilltrue_resolver.state import jobs
from stilltrue_resolver.values import times
from tests.support.messages import (
    chain,
    change,
    connection,
    ending,
    on_connection,
    on_record,
    on_source,
    recall,
    record,
)


async def hold_up(rig):
    """Run the jobs for long enough that an erasure which waits for input starts an early one."""
    for _ in range(15):
        rig.now += times.SECOND
        await rig.drain()


async def receipt(rig):
    await rig.drain()
    pages = rig.sent.pop("results")
    assert [(page["page"], page["more"]) for page in pages] == [
        (n + 1, n + 1 < len(pages)) for n in range(len(pages))
    ]
    return {
        field: sorted(id for page in pages for id in page[field])
        for field in ("records", "rewritten", "connections")
    }


@pytest.mark.parametrize(
    "target", [{"id": "m"}, {"fact_id": "SECRET"}, {"everything": True}], ids=str
)
async def test_no_reader_sees_erased_text_at_any_step_of_the_redaction(rig, target):
    versions = [record("m", 1_700_000_000 + n, "SECRET", "SECRET") for n in range(300)]
    await rig.put(
        "writes", *versions, ending("retract", 1, id="m", version=1_700_000_299, grounds="SECRET")
    )
    drawn = [
        body | {"contribution": "SECRET", "receiving_use": "use"}
        for body in chain(5, on_record("m", 1_700_000_000))
    ]
    await rig.put("connections", *drawn)
    await rig.drain()
    readers = [
        recall({"id": "m"}),
        recall({"id": "m"}, as_of=1_700_000_005),
        {"op": "history", "id": "m", "limit": 1000},
        {"op": "history", "fact_id": "SECRET", "limit": 1000},
        {"op": "history", "connection_id": 4},
        {"op": "check", "connection_ids": [4]},
        {"op": "check", "receiving_use": "use"},
        {"op": "list"},
    ]

    async def seen():
        return ["SECRET" in json.dumps(await rig.ask(request)) for request in readers]

    assert all((await seen())[1:])
    await rig.put("writes", ending("erase", 9, **target))
    steps = 0
    while not any(await seen()) and await JobRunner(rig.engine, rig).round():
        steps += 1
    assert steps > 5
    assert not any(await seen())
    assert b"SECRET" not in await rig.dump()


async def test_a_receipt_lists_each_erased_id_once_in_its_original_form(rig):
    ids = [f"7C9E6679-7425-40DE-944B-{n:012}" for n in range(700)]
    await rig.put(
        "writes",
        *(record(id, day) for id in ids for day in (1, 2)),
        record(ids[0], 9),
        record("later", 9),
    )
    await rig.put(
        "connections", *(connection("c", day, on_record(ids[5], 1)) for day in range(1, 9))
    )
    await rig.put(
        "connections",
        connection("d", 9, on_connection("c", 1)),
        connection("spared", 9, on_record("later", 9)),
    )
    expected = {"records": ids, "rewritten": ids[:1], "connections": ["c", "d"]}

    for _ in ("the erase", "and a repeat of it"):
        await rig.put("writes", ending("erase", 8, everything=True, request_id="r"))
        assert await receipt(rig) == expected
    assert await rig.statuses("c", "d", "spared") == ["erased", "erased", "valid"]


async def test_a_receipt_waits_for_what_was_sent_before_the_erase(rig, monkeypatch):
    end_offsets = {"partition": 5}

    async def end_of_input():
        return end_offsets

    monkeypatch.setattr(rig, "end_offsets", end_of_input)
    await rig.put("writes", ending("erase", 8, fact_id="f", request_id="r"))
    await rig.drain()
    assert not rig.sent["results"]

    await rig.engine.apply(
        [rig.decode("writes", record("m", 1, fact="f", tenant="t"))],
        await Fence.read(rig.store),
        end_offsets,
    )
    rig.now += times.SECOND
    assert (await receipt(rig))["records"] == ["m"]


async def test_what_arrives_after_the_erase_is_erased_with_what_was_drawn_from_it(rig):
    await rig.put("writes", ending("erase", 8, fact_id="f"))
    await rig.put(
        "connections",
        connection("old", 2, on_record("m", 1), contribution="SECRET"),
        connection("old", 3),
    )
    await rig.drain()
    await rig.put("writes", record("m", 1, "SECRET", "f"))
    await rig.drain()
    assert b"SECRET" not in await rig.dump()

    await rig.put(
        "connections", connection("late", 20, on_connection("old", 2), contribution="SECRET")
    )
    assert [notice["status"] for notice in await rig.notices()] == ["erased"]
    assert b"SECRET" not in await rig.dump()


@pytest.mark.parametrize("shape", ["an answer for each version", "each edition on the one before"])
async def test_an_erasure_visits_each_version_only_a_few_times(rig, shape, monkeypatch):
    days = range(1_700_000_000, 1_700_000_600)
    await rig.put("writes", *(record("m", day) for day in days))
    if shape == "an answer for each version":
        drawn = [connection(day, day, on_record("m", day)) for day in days]
    else:
        drawn = [connection("c", day, on_connection("c", day - 1)) for day in days[1:]]
        drawn.append(connection("c", days[0], on_record("m", days[0])))
    await rig.put("connections", *(body | {"contribution": "SECRET"} for body in drawn))
    await rig.drain()

    visits, redact = [], redaction.redact
    monkeypatch.setattr(redaction, "redact", lambda *args: visits.append(1) or redact(*args))
    await rig.put("writes", ending("erase", 9, id="m"))
    await rig.drain()
    assert b"SECRET" not in await rig.dump()
    assert len(visits) < 5 * len(days)


async def test_grounds_go_with_the_last_version_of_their_record(rig):
    retraction = ending("retract", 20, id="m", version="2025-01-15", grounds="SECRET")
    await rig.put("writes", record("m", 1, fact="f"), retraction, ending("erase", 9, fact_id="f"))
    await rig.drain()
    assert b"SECRET" not in await rig.dump()


async def test_the_longest_ids_fit_a_receipt(rig):
    ids = sorted(f"{n:03}" + "\x01" * 509 for n in range(300))
    await rig.put("writes", *(record(id, day) for id in ids for day in (1, 9)))
    await rig.put("writes", ending("erase", 8, everything=True, request_id="r"))
    assert await receipt(rig) == {"records": ids, "rewritten": ids, "connections": []}


@pytest.mark.parametrize("order", list(permutations(range(3))))
async def test_erased_conflicting_copies_rank_by_their_first_copies(rig, order):
    """The winner's fact decides which fact the erased version is still listed under."""
    loser, winner = record("m", 2, "one", "f", tenant="t"), record("m", 2, "two", "g", tenant="t")
    copies = [(loser, 30), (winner, 20), (loser, 10)]
    await rig.put("writes", ending("erase", 3, id="m"), record("old", 1, "old", "f"))
    first = record("m", 2, "three", "f", tenant="t"), 5
    for body, late_ms in (first, *(copies[index] for index in order)):
        await rig.engine.apply([rig.decode("writes", body, 1_780_000_000_000 + late_ms)])
    result = await rig.ask(recall({"id": "old"}))
    assert (result["memories"], result["withheld"]) == ([{"id": "old"}], [])
    in_g = await rig.ask({"op": "history", "fact_id": "g"})
    assert [version["standing"] for version in in_g["versions"]] == ["erased"]


async def test_a_shared_source_is_erased_in_every_tenant_with_one_receipt(rig):
    tenants = [f"t{n}" for n in range(40)]
    await rig.put("changes", change("manual", 1, 1, summary="SECRET"), tenant="*")
    for tenant in tenants:
        drawn = connection(tenant, 2, on_source("manual", 1), contribution="SECRET")
        await rig.put("connections", drawn, ending("close", 3, id=tenant), tenant=tenant)
    many = [connection(f"c{n}", 3, on_connection("t0", 2)) for n in range(600)]
    await rig.put("connections", *many, tenant="t0")
    await rig.put("changes", change("manual", "mine", 1), tenant="own")
    await rig.put("connections", connection("c", 2, on_source("manual", "mine")), tenant="own")
    await rig.drain()

    erase = ending("erase", 5, kind="source", id="manual", request_id="r")
    await rig.put("changes", erase, tenant="*")
    assert await rig.statuses("t7", tenant="t7") == ["erased"]
    assert (await receipt(rig))["connections"] == sorted([*tenants, *(c["id"] for c in many)])
    assert b"SECRET" not in await rig.dump()
    assert await rig.statuses("c", tenant="own") == ["valid"]

    await rig.put("changes", change("manual", 1, 6), tenant="*")
    await rig.put("connections", connection("again", 7, on_source("manual", 1)))
    await rig.drain()
    assert await rig.statuses("again") == ["valid"]


async def test_a_forgotten_tenant_still_reads_shared_chunks_and_can_erase_one(rig):
    chunk = {"id": "k", "content": "Open at nine", "source": {"id": "manual", "version": 1}}
    await rig.put("changes", change("manual", 1, 1), tenant="*")
    await rig.put("writes", ending("erase", 5, everything=True))
    request = recall(chunk) | {"current_fact_resolver": {"include_premises": True}}
    result = await rig.ask(request)
    assert result["memories"] == [chunk]
    await rig.put("connections", connection("c", 6, *result["premises"], contribution="SECRET"))
    await rig.drain()
    assert await rig.statuses("c") == ["valid"]

    await rig.put("writes", ending("erase", 7, id="k", request_id="r"))
    assert await receipt(rig) == {"records": ["k"], "rewritten": [], "connections": ["c"]}
    assert b"SECRET" not in await rig.dump()
    assert (await rig.ask(request))["withheld"] == [{"id": "k", "reason": "erased"}]


async def test_an_edition_that_overtakes_the_write_that_it_read_keeps_its_text(rig, monkeypatch):
    await rig.put("changes", change("s", 1, 1), ending("erase", 2, kind="source", id="s"))
    await rig.drain()
    end_offsets = {"partition": 5}

    async def end_of_input():
        return end_offsets

    monkeypatch.setattr(rig, "end_offsets", end_of_input)
    await rig.put("connections", connection("c", 4, on_source("s", 1)))
    await hold_up(rig)
    again = rig.decode("changes", change("s", 1, 3, tenant="t"))
    await rig.engine.apply([again], await Fence.read(rig.store), end_offsets)
    rig.now += times.HOUR
    assert [notice["status"] for notice in await rig.notices()] == ["erased", "valid"]


@pytest.mark.parametrize(
    ("topic", "tenant", "target", "records"),
    [
        ("writes", "t", {"fact_id": "f"}, ["late", "m"]),
        ("writes", "t", {"everything": True}, ["late", "m"]),
        ("changes", "*", {"kind": "source", "id": "s"}, []),
    ],
)
async def test_only_the_receipt_waits_for_input_that_is_held_up(
    rig, monkeypatch, topic, tenant, target, records
):
    ends = {"partition": 5}

    async def end_of_input():
        return ends

    await rig.put("changes", change("s", 1, 1), tenant="*")
    await rig.put("writes", record("m", 1, "SECRET" if records else "text", "f"))
    premises = on_record("m", 1), on_source("s", 1)
    await rig.put("connections", connection("c", 2, *premises, contribution="SECRET"))
    monkeypatch.setattr(rig, "end_offsets", end_of_input)
    await rig.put(topic, ending("erase", 8, request_id="r", **target), tenant=tenant)
    await hold_up(rig)
    assert b"SECRET" not in await rig.dump()
    assert not rig.sent["results"]

    in_transaction = [
        rig.decode("writes", record("late", 2, fact="f", tenant="t")),
        rig.decode("connections", connection("d", 3, on_connection("c", 2), tenant="t")),
    ]
    await rig.engine.apply(in_transaction, await Fence.read(rig.store), ends)
    rig.now += times.SECOND
    assert await receipt(rig) == {"records": records, "rewritten": [], "connections": ["c", "d"]}


def test_an_erasure_job_of_format_1_keeps_its_bytes_so_that_it_can_be_finished():
    stored = msgspec.msgpack.encode(["Erasure", "t", b"1234567+", None])
    assert jobs.encode(job := jobs.decode(stored)) == stored
    assert not job.is_part


@pytest.mark.parametrize("jobs_first", [True, False])
async def test_a_chunk_written_after_its_sources_erase_keeps_its_text(rig, jobs_first):
    await rig.put("changes", change("s", 3, 1), ending("erase", 2, kind="source", id="s"))
    if jobs_first:
        await rig.drain()
    await rig.put("writes", record("m", 5, "LATER", source={"id": "s", "version": 3}))
    await rig.drain()
    (version,) = (await rig.ask({"op": "history", "id": "m"}))["versions"]
    assert version["content"] == "LATER"


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
async def test_an_erase_after_a_move_takes_the_overwritten_copy_in_any_order(rig, order):
    original = {"tenant": "t"} | record("m", 1, "SECRET", "old")
    moved = {"tenant": "t"} | record("m", 1, "SECRET", "new", fact_moved_at="2025-01-02")
    erase = {"tenant": "t"} | ending("erase", 3, fact_id="new")
    writes = [rig.decode("writes", message) for message in (original, moved, erase)]
    for number in order:
        await rig.engine.apply([writes[number]])
        await rig.drain()
    assert b"SECRET" not in await rig.dump()
