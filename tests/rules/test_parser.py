"""Each refusal names its field, and nothing that can be sent raises anything else."""

import json
import random
from contextlib import suppress

import pytest

from stilltrue_resolver.errors import Refused
from stilltrue_resolver.messages import requests
from stilltrue_resolver.messages.parser import Parser
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.values import times
from stilltrue_resolver.values.fact_key import FactKey
from tests.support.messages import change, connection, ending, on_record, on_source, recall, record
from tests.support.rig import Rig
from tests.support.seeds import seeds

INTAKE = Parser("p", FactKey("fact_id"))
SENT = times.parse("2025-02-01", "sent")


def read(topic, body):
    message = json.dumps({"tenant": "t", "request_id": "r"} | body).encode()
    if topic == "recalls":
        return requests.read(INTAKE, message)
    return INTAKE.readers[topic](message, SENT, 0)


@pytest.mark.parametrize(
    ("topic", "body", "cause"),
    [
        ("writes", record("m", 1, tenant=None), "`tenant` is missing"),
        ("writes", record("m", 1, tenant=""), "`tenant` must be"),
        ("writes", record("m", 1, tenant="*"), "only on a change"),
        ("writes", record(1.5, 1), "`id` must be"),
        ("writes", record(True, 1), "at `id`"),
        ("writes", record("é" * 257, 1), "`id` is over 512 bytes"),
        ("writes", record("m", 1, metadata="x"), "at `metadata`"),
        ("writes", record("m", "2025-02-02T00:00:00.000001Z"), "`updated_at` is over 24 hours"),
        ("writes", record("m", None, created_at="2030-01-01"), "`created_at` is over 24 hours"),
        ("writes", record("m", 1, expires_at="never"), "`expires_at` is not a time"),
        ("writes", record("m", 1, source={"url": "x"}), "`source`"),
        ("writes", record("m", 1, op="upsert"), "'upsert'"),
        ("writes", ending("delete", 1), "`id` or `fact_id`"),
        ("writes", ending("delete", 1, everything=True), "`id` or `fact_id`"),
        ("writes", ending("erase", 1, id="m", everything=True), "only one"),
        ("writes", ending("erase", 1, everything="yes"), "at `everything`"),
        ("writes", ending("erase", 1, fact_id=["a"]), "`fact_id` is no fact identity"),
        ("writes", ending("erase", "2030-01-01", id="m"), "`at` is over 24 hours"),
        ("writes", ending("retract", 1, id="m"), "`grounds` is missing"),
        ("connections", connection("c", 1, kind="guess"), "'guess' - at `kind`"),
        ("connections", connection("c", 1, {"kind": "hunch", "id": 1}), "'hunch'"),
        ("connections", connection("c", 1, on_record("m", "7")), "`depends_on[0].version`"),
        ("connections", connection("c", 1, *[on_source("s", 1)] * 1001), "the limit is 1,000"),
        ("connections", ending("delete", 1, id="c"), "'delete'"),
        ("connections", ending("erase", 1, everything=True), "takes `id`"),
        ("changes", change("s", None, 1), "`version` is missing"),
        ("changes", change("s", 1, None), "`changed_at` is missing"),
        ("changes", change("s", 1, 1, kind="record"), "'record' - at `kind`"),
        ("changes", change("s", 1, 1, parts={"a": ""}), "`parts`"),
        ("recalls", {}, "`candidates`"),
        ("recalls", recall({"id": 1}, {"content": "x"}), "`candidates[1]`, `id` is missing"),
        ("recalls", recall({"id": 1, "score": "high"}), "`candidates[0].score`"),
        ("recalls", recall(consistency="weak"), "`consistency`"),
        ("recalls", recall(timeout_ms=-1), "`timeout_ms`"),
        ("recalls", recall(reply_to="p.resultsX"), "`reply_to`"),
        ("recalls", recall(reply_to="p.results.a b"), "`reply_to`"),
        ("recalls", {"op": "history"}, "`id` or `fact_id`"),
        ("recalls", {"op": "history", "id": 1, "cursor": "?"}, "`cursor`"),
        ("recalls", {"op": "check"}, "`connection_ids` or `receiving_use`"),
        ("recalls", {"op": "list", "kind": "source"}, "together"),
        (
            "recalls",
            {"op": "impact", "topic": "writes", "message": record("m", 1, tenant="u")},
            "another",
        ),
    ],
)
def test_a_refusal_names_its_cause(topic, body, cause):
    with pytest.raises(Refused) as refusal:
        read(topic, body)
    assert cause in str(refusal.value)


def test_what_is_just_within_the_limits_is_accepted():
    assert read("writes", record("é" * 256, "2025-02-02")).key == "é" * 256
    assert len(read("recalls", recall(*({"id": n} for n in range(1000)))).body.hits) == 1000


SOUND = [
    (
        "writes",
        record(
            "m",
            1,
            fact="f",
            valid_until=2**40,
            expires_at="2125-01-01",
            source={"id": "s", "version": 1, "part": "p"},
        ),
    ),
    ("writes", ending("retract", 2, id="m", version="2025-01-01", grounds="g")),
    ("writes", ending("erase", 2, fact_id="f", request_id="r", reply_to=None)),
    ("changes", change("s", 1, 1, parts={"p": 1}, summary="s")),
    (
        "connections",
        connection(
            "c", 1, on_record("m", 1), on_source("s", 2, part="p"), receiving_use="u", conditions={}
        ),
    ),
    (
        "recalls",
        recall(
            record("m", 1, fact="f", score=1, source={"id": "s"}), {"id": "m"}, as_of="2026-01-01"
        ),
    ),
    (
        "recalls",
        {
            "candidates": [record("m", 3, fact="f")],
            "current_fact_resolver": {
                "fact_key": "k",
                "include_premises": True,
                "include_supersession_chain": True,
            },
        },
    ),
    ("recalls", {"op": "history", "fact_id": "f", "limit": 1, "cursor": "00"}),
    ("recalls", {"op": "history", "id": "m", "cursor": "ff"}),
    ("recalls", {"op": "check", "connection_ids": ["c"]}),
    ("recalls", {"op": "list", "kind": "record", "id": "m", "cursor": "00"}),
    ("recalls", {"op": "impact", "topic": "changes", "message": change("s", 3, 3, tenant="*")}),
]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    10**30,
    "",
    " ",
    "\0",
    "m",
    "ffff",
    "0001-01-01",
    [],
    [[]],
    {},
    {"a": 1},
]


def mutated(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[place] = mutated(rng, value[place])
        return value
    return rng.choice(ODD)


@pytest.mark.parametrize("seed", seeds(10))
async def test_odd_values_are_refused_or_served_and_never_crash(seed):
    rng, rig = random.Random(seed), Rig(MemoryStore())
    served = 0
    for topic, body in rng.choices(SOUND, k=400):
        body = mutated(rng, {"tenant": "t"} | body)
        with suppress(Refused):
            if topic != "recalls":
                await rig.engine.apply([rig.decode(topic, body)])
            elif isinstance(body, dict):
                served += (await rig.ask(body))["status"] == "ok"
        await rig.drain()
    assert served > 10
