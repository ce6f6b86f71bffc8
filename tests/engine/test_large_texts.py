"""A large text is kept apart from its record's row, and no answer shows that."""

import pytest

from stilltrue_resolver.state import large_texts
from tests.support.messages import connection, ending, on_record, recall, record

LARGE = "SECRET" + "x" * large_texts.LARGE


async def contents(rig):
    history = await rig.ask({"op": "history", "id": "m"})
    return [(version.get("content"), version["standing"]) for version in history["versions"]]


async def test_a_delete_neither_reads_nor_loses_a_large_text(rig, monkeypatch):
    await rig.put("writes", old := record("old", 1, fact="f"), record("m", 2, LARGE, "f"))
    assert [memory["content"] for memory in (await rig.ask(recall(old)))["memories"]] == [LARGE]
    read, sizes = rig.store.read, []

    async def measuring(*args, **options):
        results = await read(*args, **options)
        sizes.extend(len(row or b"") for r in results.values() for rows in r.rows for row in rows)
        return results

    monkeypatch.setattr(rig.store, "read", measuring)
    await rig.put("writes", ending("delete", 3, id="m"))
    assert max(sizes) < 1_000
    assert await contents(rig) == [(LARGE, "deleted")]


async def test_a_large_text_outlasts_rewrites_and_a_delete_in_one_batch(rig):
    await rig.put("writes", record("m", 1, LARGE))
    await rig.put("writes", ending("delete", 2, id="m"), record("m", 3, "small"))
    await rig.put("writes", record("m", 4, LARGE + "y"))
    expected = [(LARGE + "y", "current"), ("small", "superseded"), (LARGE, "deleted")]
    assert await contents(rig) == expected


async def test_the_impact_of_a_delete_compares_the_large_text(rig):
    await rig.put("writes", record("m", 1, LARGE, "f"), record("restated", 2, LARGE, "f"))
    await rig.put("connections", connection("c", 3, on_record("m", 1)))
    message = ending("delete", 4, id="m", tenant="t")
    result = await rig.ask({"op": "impact", "topic": "writes", "message": message})
    assert (await rig.statuses("c"), result["connections"]) == (["valid"], [])


@pytest.mark.parametrize("target", [{"id": "m"}, {"fact_id": "f"}, {"everything": True}], ids=str)
async def test_an_erase_removes_a_large_text(rig, target):
    await rig.put("writes", record("m", 1, LARGE, "f"))
    await rig.put("writes", ending("delete", 2, id="m"))
    await rig.put("writes", ending("erase", 3, **target))
    await rig.drain()
    assert b"SECRET" not in await rig.dump()
    assert await contents(rig) == [(None, "erased")]
