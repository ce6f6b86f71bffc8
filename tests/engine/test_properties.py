"""Seeded histories, delivered in any order, with repeats, by workers that race."""

import asyncio
import json
import random

import pytest

from stilltrue_resolver.engine import Fence, JobRunner, loader, write_batches
from stilltrue_resolver.messages import requests
from stilltrue_resolver.state import large_texts
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.values.batches import batched
from tests.model import Model, generate
from tests.model.compare import assert_matches
from tests.model.values import date_of, instant, name
from tests.support.messages import recall
from tests.support.notices import ANNOUNCED, assert_last_notices_are_true, check_all
from tests.support.rig import Rig
from tests.support.seeds import seeds


async def deliver(rig, rng, history, workers=3):
    writes = [rig.decode(*message) for message in history]
    writes += rng.choices(writes, k=len(writes) // 2)
    rng.shuffle(writes)

    async def work():
        engine = rig.new_engine()
        while writes:
            await engine.apply([writes.pop() for _ in range(min(len(writes), rng.randint(1, 9)))])
            if rng.random() < 0.6:
                await JobRunner(engine, rig).round()

    await asyncio.gather(*(work() for _ in range(workers)))


@pytest.mark.parametrize("seed", seeds(60))
async def test_order_repeats_and_races_change_no_answer(rig, seed, monkeypatch):
    if seed % 10 == 7:  # so that every rule also meets texts that are kept apart
        monkeypatch.setattr(large_texts, "LARGE", 60)
    rng = random.Random(seed)
    history = generate.history(rng, "t", rng.choice([15, 40, 80]))
    model = Model()
    for message in history:
        model.add(*message)
    await deliver(rig, rng, history)

    for _ in ("before the jobs have run", "and after"):
        for request in generate.requests(rng, "t", history):
            assert_matches(await rig.ask(request), model.answer(request, rig.epoch_now))
        await rig.drain()

    assert_last_notices_are_true(rig.sent["reassessments"], check_all(model, "t", rig.epoch_now))
    dump = await rig.dump()
    assert [text for text in model.removed_texts(rig.epoch_now) if text.encode() in dump] == []
    assert [text for text in model.kept_texts(rig.epoch_now) if text.encode() not in dump] == []


@pytest.mark.parametrize("seed", seeds(4))
async def test_a_batch_in_many_parts_and_round_trips_gives_the_same_answers(rig, seed, monkeypatch):
    monkeypatch.setattr(write_batches, "_PART", 7)
    monkeypatch.setattr(loader, "_NEW_ROWS", 12)
    rng, model = random.Random(seed), Model()
    histories = {f"t{n}": generate.history(rng, f"t{n}", rng.choice([3, 30])) for n in range(12)}
    messages = [message for history in histories.values() for message in history]
    for message in messages:
        model.add(*message)
    writes = [rig.decode(*message) for message in messages]
    rng.shuffle(writes)
    await rig.engine.apply(writes, await Fence.read(rig.store), {"partition": len(writes)})
    assert (await Fence.read(rig.store)).lowest("partition") == len(writes)

    asked = [r for tenant in histories for r in generate.requests(rng, tenant, histories[tenant])]
    parsed = [requests.read(rig.parser, json.dumps(request).encode()) for request in asked]
    for request, (result, _) in zip(asked, await rig.engine.answer(parsed), strict=True):
        assert_matches(json.loads(result.value), model.answer(request, rig.epoch_now))


@pytest.mark.parametrize("seed", seeds(10))
async def test_a_notice_is_sent_exactly_when_one_is_due(rig, seed):
    """One message at a time, so that no state passes too quickly to be noticed."""
    rng = random.Random(f"notices {seed}")
    any_order = seed % 2 == 0
    history = generate.history(rng, "t", 40, any_order)
    model, announced = Model(), {}
    for message in rng.sample(history * 2, 2 * len(history)) if any_order else history:
        model.add(*message)
        model.redact(rig.epoch_now)
        await rig.engine.apply([rig.decode(*message)])

        truth = {
            name(entry["id"]): fingerprint(entry) for entry in check_all(model, "t", rig.epoch_now)
        }
        due = [id for id in truth if truth[id] != announced.get(id)]
        assert sorted(name(notice["connection_id"]) for notice in await rig.notices()) == sorted(
            due
        )
        announced = truth


@pytest.mark.parametrize("seed", seeds(40))
async def test_what_is_written_after_an_erase_is_kept_or_erased_as_the_model_says(seed):
    """In the order sent, which decides for premises that `any_order` leaves out."""
    rng, rig, model = random.Random(f"in order {seed}"), Rig(MemoryStore()), Model()
    history = generate.history(rng, "t", 40, any_order=False)
    for batch in batched(history, rng.choice([3, 10, 200])):
        for message in batch:
            model.add(*message)
        model.redact(rig.epoch_now)
        await rig.engine.apply([rig.decode(*message) for message in batch])
        await rig.drain()

    for request in generate.requests(rng, "t", history):
        assert_matches(await rig.ask(request), model.answer(request, rig.epoch_now))
    dump = await rig.dump()
    assert [text for text in model.removed_texts(rig.epoch_now) if text.encode() in dump] == []


def fingerprint(entry):
    if entry["status"] != "reopened":
        return entry["status"] if entry["status"] in ANNOUNCED else None
    broken = {
        (p["kind"], name(p["id"]), pin(p), p.get("part"), p["reason"]) for p in entry["changed"]
    }
    return date_of(entry["connection"]), broken


def pin(premise):
    return (instant if premise["kind"] in ("record", "absence", "connection") else name)(
        premise["version"]
    )


@pytest.mark.parametrize("seed", seeds(8))
async def test_the_marks_on_facts_never_change_an_answer(seed):
    """After each message, since most facts are marked only for a while."""
    rng, rig = random.Random(f"marks {seed}"), Rig(MemoryStore())
    for tenant in "abcdef":
        history, model, puts = generate.history(rng, tenant, 40), Model(), []
        for topic, body, sent_ms in rng.sample(history, len(history)):
            model.add(topic, body, sent_ms)
            await rig.engine.apply([rig.decode(topic, body, sent_ms)])
            if topic != "writes":
                continue
            if body.get("op", "put") == "put":
                puts.append(body)
            if puts:
                hits = [hit | {"score": rng.random()} for hit in rng.choices(puts, k=3)]
                request = recall(*hits, tenant=tenant, request_id="r")
                assert_matches(await rig.ask(request), model.answer(request, rig.epoch_now))
