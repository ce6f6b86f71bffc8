"""Listings are paged, bounded, and safe beside writes."""

import json

import pytest

from stilltrue_resolver import PROBE_TENANT, MemoryStore
from stilltrue_resolver.engine.listing import lister, scans
from tests.support.exports import export, listed
from tests.support.rig import Rig

FACTS = {"op": "facts", "limit": 40}


@pytest.fixture(autouse=True)
def _pages_end_only_when_full(monkeypatch):
    monkeypatch.setattr(lister, "_PAGE_SECONDS", 600)


def put(value, day=1, content="text"):
    dated = {"id": f"m-{value}", "updated_at": f"2026-01-{day:02}"}
    return dated | {"content": content, "metadata": {"fact_id": value}}


def values(records):
    return [record["metadata"]["fact_id"] for record in records]


def counting_reads(rig, monkeypatch):
    """Return a list that gets the name of each row that is read from now on."""
    names, read = [], rig.store.read

    async def counted(by_shard, **options):
        names.extend(name for reads in by_shard.values() for each in reads for name in each.rows)
        return await read(by_shard, **options)

    monkeypatch.setattr(rig.store, "read", counted)
    return names


async def test_a_listing_too_large_to_keep_comes_whole_from_workers_in_turn(rig, monkeypatch):
    monkeypatch.setattr(scans, "_SCAN_BYTES", 8_000)
    monkeypatch.setattr(lister, "_PAGE_SECONDS", 0.001)
    expected = [f"f{number:03}" for number in range(250)]
    await rig.put("writes", *map(put, expected))
    engines, records, page = [rig.engine, rig.new_engine()], [], {}
    while page.get("cursor", "first"):
        engines.reverse()
        rig.engine = engines[0]
        page = await rig.ask(FACTS | {"cursor": page.get("cursor")})
        records += page["records"]
        await rig.put("writes", put("f100", 2, str(len(records))))
    assert values(records) == expected


async def test_tenants_are_paged_in_order_without_the_products_own(rig):
    expected = [f"user {number:02}" for number in range(30)]
    for name in [PROBE_TENANT, *expected]:
        await rig.put("writes", put("plan"), tenant=name)
    await rig.put(
        "changes", {"kind": "model", "id": 1, "version": 1, "changed_at": "2026-01-01"}, tenant="*"
    )
    assert await listed(rig, "tenants", {"op": "tenants", "tenant": "*", "limit": 7}) == expected


async def test_only_the_first_listing_reads_every_fact(monkeypatch):
    rig = Rig(MemoryStore())
    await rig.put("writes", *(put(f"f{number:03}") for number in range(500)))
    names = counting_reads(rig, monkeypatch)
    assert (await rig.ask({"op": "get", "fact_id": "f123"}))["record"]["id"] == "m-f123"
    assert len(names) < 10
    await listed(rig, "records", FACTS | {"prefix": "f1"})
    await rig.put("writes", put("f12 is new"))
    names.clear()
    assert len(await listed(rig, "records", FACTS | {"prefix": "f12"})) == 11
    assert len(names) < 60


async def test_no_cursor_holds_an_erased_fact_value():
    rig = Rig(MemoryStore())
    await rig.put("writes", *map(put, ["a", "b secret", "c"]))
    await listed(rig, "records", FACTS)
    await rig.put("writes", {"op": "erase", "fact_id": "b secret", "at": "2026-02-01"})
    page = await rig.ask(FACTS | {"limit": 1})
    assert values(page["records"]) == ["a"]
    assert bytes(byte + 2 for byte in b"secret").hex() not in page["cursor"]


async def test_large_versions_are_read_a_few_at_a_time(monkeypatch):
    rig = Rig(MemoryStore())
    await rig.put("writes", *(put("f", day, "x" * 600_000) for day in range(1, 25)))
    names = counting_reads(rig, monkeypatch)
    page = await rig.ask({"op": "export", "limit": 1_000})
    assert len(page["lines"]) == 1 and len(json.dumps(page)) < 1_000_000
    assert sum(name.startswith(b"v") for name in names) <= 16


@pytest.mark.parametrize("limit", [1, 4])
async def test_an_export_loses_nothing_that_is_rewritten_meanwhile(limit):
    rig = Rig(MemoryStore())
    await rig.put("writes", *(put(value, day) for value in "abc" for day in (1, 2, 3)))
    expected, lines, page = await export(rig, "t"), [], {}
    while page.get("cursor", "first"):
        page = await rig.ask({"op": "export", "limit": limit, "cursor": page.get("cursor")})
        lines += page["lines"]
        await rig.put("writes", *(put(value, 4 + len(lines) % 25) for value in "abc"))
    exported = [line["message"] for line in lines]
    assert [exported.count(line["message"]) for line in expected] == [1] * 9
