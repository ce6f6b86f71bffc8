"""An export, restored elsewhere, gives the same answers, and nothing erased comes back."""

import json
import random

import pytest

from stilltrue_resolver import MemoryStore, Refused, batched
from stilltrue_resolver.store.redis.store import RedisStore
from stilltrue_resolver.store.sqlite import SqliteStore
from tests.model import Model, generate
from tests.model.compare import assert_matches
from tests.support.exports import export, listed, restore
from tests.support.rig import Rig
from tests.support.seeds import seeds


async def assert_as_modelled(rig, model, asked):
    for request in asked:
        result = await rig.ask(request)
        if request.get("op") == "facts":
            result["records"] = await listed(rig, "records", request)
        assert_matches(result, model.answer(request, rig.epoch_now))
    await rig.drain()
    dump = await rig.dump()
    assert [text for text in model.removed_texts(rig.epoch_now) if text.encode() in dump] == []
    assert [text for text in model.kept_texts(rig.epoch_now) if text.encode() not in dump] == []


async def move_a_history(seed, first, *others):
    rng, model = random.Random(f"export {seed}"), Model()
    history = generate.history(rng, "t", rng.choice([15, 40, 80]))
    for message in history:
        model.add(*message)
    asked = generate.requests(rng, "t", history, 15) + generate.readings(rng, "t", history, 8)
    await first.engine.apply([first.decode(*message) for message in history])
    if seed % 2:  # otherwise erased text is only hidden, and still in the rows
        await first.drain()

    lines = await export(first, "*", "t", limit=rng.choice([3, 20, 1_000]))
    file = json.dumps(lines)
    assert [text for text in model.removed_texts(first.epoch_now) if text in file] == []
    await assert_as_modelled(first, model, asked)
    for rig in others:
        for batch in batched(lines, rng.choice([5, 1_000])):
            await restore(rig, batch)
            await rig.drain()
        await assert_as_modelled(rig, model, asked)
        lines = await export(rig, "*", "t")

    # Late copies of every message come with a new broker time.
    for topic, body, _ in history:
        await rig.engine.apply([rig.decode(topic, body)] if body.get("op", "put") == "put" else [])
    await assert_as_modelled(rig, model, asked)


@pytest.mark.parametrize("seed", seeds(6))
async def test_a_restored_history_gives_the_same_answers(seed):
    await move_a_history(seed, Rig(MemoryStore()), Rig(MemoryStore()))


@pytest.mark.parametrize("seed", seeds(2))
async def test_a_history_moves_from_redis_to_sqlite_and_back(seed, redis_server, prefix, tmp_path):
    stores = [RedisStore(redis_server.url, prefix + name) for name in "ab"]
    stores.insert(1, SqliteStore(tmp_path / "memory.db"))
    try:
        await move_a_history(100 + seed, *map(Rig, stores))
    finally:
        for store in stores:
            await store.close()


LINE = {"op": "restore", "tenant": "t", "kind": "record"}
RECORD = {"tenant": "t", "id": "m", "content": "Secret", "updated_at": "2027-01-01T20:00:00Z"}
ERASE = {"op": "erase", "at": "2026-01-01"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"message": RECORD | {"tenant": "other"}}, "another `tenant`"),
        ({"tenant": "*", "message": RECORD | {"tenant": "*"}}, "only on a change"),
        ({"tenant": "*", "kind": "tenant", "ending": ERASE}, "only on a change"),
        ({"message": LINE | {"message": RECORD}}, "another `restore`"),
        ({"message": ERASE | {"tenant": "t", "id": "m", "request_id": 1}}, "as `ending`"),
        ({"message": RECORD | {"updated_at": "2030-01-01"}, "sent_at": "2030-01-01"}, "24 hours"),
        ({"id": "m", "ending": ERASE | {"at": "2030-01-01"}}, "24 hours"),
        ({"message": RECORD | {"content": "x" * 1_000_000}}, "limit is 1,000,000"),
        ({"kind": "connection", "id": "c", "ending": ERASE | {"op": "retract"}}, "cannot end"),
        ({"id": "m"}, "takes one of"),
    ],
)
def test_a_line_cannot_dodge_the_rules(line, cause):
    with pytest.raises(Refused, match=cause):
        Rig(MemoryStore()).decode("writes", LINE | line)


async def test_a_line_cannot_claim_to_be_sent_after_a_later_erase():
    rig = Rig(MemoryStore())
    await restore(rig, [LINE | {"message": RECORD, "sent_at": "2027-01-01T23:00:00Z"}])
    rig.now += 1_000
    await rig.put("writes", {"op": "erase", "everything": True, "at": "2027-01-01"})
    await rig.drain()
    assert b"Secret" not in await rig.dump()
