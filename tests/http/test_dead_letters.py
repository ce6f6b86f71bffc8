"""Dead letters that an erase covers are neither shown nor replayed."""

import json
import time
from base64 import b64encode

import pytest

from stilltrue import admin
from stilltrue.settings import Settings
from tests.http.api import DAY, recall, record

EVENT = {"specversion": "1.0", "id": "e", "source": "app", "type": "t"}


def refused(tenant, secret):
    """Return topics and bodies that are refused, and that hold the record `m1` of `city`."""
    whole = record(tenant, content=secret)
    undated = whole | {"updated_at": None}
    text = json.dumps(whole)
    premise = {"kind": "record", "id": "m1", "version": DAY}
    drawn = {"tenant": tenant, "id": "c", "contribution": secret, "depends_on": [7, premise]}
    hits = [{"id": "m1", "content": secret}]
    return [
        ("writes", undated),
        ("writes", [whole]),
        ("writes", whole | {"op": secret}),  # the error quotes it
        ("writes", whole | {"id": "x" * 600, "fact_id": "city"}),
        ("writes", text[:-9].encode()),
        ("writes", text.replace(f'{secret}"', secret).encode()),
        ("writes", repr(whole).encode()),
        ("writes", text.encode("utf-16")),
        ("writes", text.replace(secret, f"{secret}é").encode("latin-1")),
        ("writes", json.dumps(text).encode()),
        ("writes", EVENT | {"data": undated}),
        ("writes", EVENT | {"data_base64": b64encode(json.dumps(undated).encode()).decode()}),
        ("writes", undated | {"tenant": None}),  # only the key names it
        ("changes", whole),
        ("connections", drawn),
        ("recalls", {"tenant": tenant, "candidates": hits, "top_k": 3}),
    ]


async def send_refused(served, topic, body, tenant):
    """Send a message that is refused, wait for its dead letter, and return where it was sent."""
    (sent,) = await served.send(topic, body, key=tenant.encode())
    await served.letter_for(sent)
    return topic, sent.partition, sent.offset


async def shown(api, since):
    letters = (await api.get("/v1/dead-letters", since=since, limit=1_000)).body["letters"]
    return {(letter["topic"], letter["partition"], letter["offset"]) for letter in letters}


def erase(tenant, **target):
    return {"op": "erase", "tenant": tenant, "at": time.time(), **target}


def connect(served):
    return admin.connect(Settings(kafka=served.kafka, redis=served.redis, prefix=served.prefix))


@pytest.mark.parametrize("target", [{"fact_id": "city"}, {"everything": True}], ids=str)
async def test_no_covered_letter_is_shown(served, api, tenant, target):
    since, other = str(time.time()), f"other-{tenant}"
    await api.send("writes", record(tenant))
    mine = [await send_refused(served, *sent, tenant) for sent in refused(tenant, "zq-secret")]
    kept = {await send_refused(served, *sent, other) for sent in refused(other, "public")}
    assert await shown(api, since) == {*mine, *kept}

    await api.send("writes", erase(tenant, **target))
    assert await shown(api, since) == kept
    kept.add(await send_refused(served, "writes", record(tenant, "m2", "new", at=None), tenant))
    await send_refused(served, *refused(tenant, "zq-secret")[-1], tenant)  # a late copy
    assert await shown(api, since) == kept


async def test_an_erase_of_one_id_hides_only_its_letters_from_the_commands(served, api, tenant):
    await send_refused(served, "writes", record(tenant, "m1", "zq-secret", at=None), tenant)
    await send_refused(served, "writes", record(tenant, "m2", "public", at=None), tenant)
    await api.send("writes", erase(tenant, id="m1"))
    _, output, errors = await served.run(
        "dead-letters", "list", "-t", tenant, "--limit=1", "--json"
    )
    assert [json.loads(letter["message"])["content"] for letter in json.loads(output)] == [
        "public"
    ], errors
    async with connect(served) as servers:
        assert len(await admin.replay(servers, admin.Selection(tenant=tenant))) == 1


async def test_pages_come_newest_first_and_look_past_erased_letters(served, api, tenant):
    for id in ("a", "b", "gone", "gone", "gone", "gone", "c"):
        await send_refused(served, "writes", record(tenant, id, at=None, fact=id), tenant)
    await api.send("writes", erase(tenant, id="gone"))
    first = (await api.get("/v1/dead-letters", tenant=tenant, limit=2)).body
    last = (await api.get("/v1/dead-letters", tenant=tenant, cursor=first["cursor"])).body
    pages = [[json.loads(entry["message"])["id"] for entry in p["letters"]] for p in (first, last)]
    assert (pages, last["cursor"]) == ([["c", "b"], ["a"]], None)
    assert (await api.get("/v1/dead-letters", cursor="x")).error == (400, "invalid")

    code, output, errors = await served.run(
        "dead-letters", "replay", last["letters"][0]["id"], "0:999999"
    )
    assert (code, output) == (1, "")
    assert "has the id 0:999999, so nothing was sent" in errors


async def once_refused(served, body):
    """Write a dead letter of a valid message, as if an earlier release had refused it."""
    added = {"error": "Refused.", "topic": served.topic("writes"), "partition": 0}
    added |= {"offset": time.time_ns(), "timestamp": time.time_ns() // 1_000_000}
    headers = [(f"stilltrue.{name}", str(value).encode()) for name, value in added.items()]
    await served.send_in_turn("dead-letters", body, headers=headers)


async def replay(served, tenant):
    async with connect(served) as servers:
        return [
            outcome.obstacle
            for outcome in await admin.replay(servers, admin.Selection(tenant=tenant))
        ]


@pytest.mark.parametrize(
    "tombstone", [{"op": "delete"}, {"op": "erase", "up_to_now": True}], ids=str
)
async def test_a_replayed_tombstone_covers_what_the_original_would_have(
    served, api, tenant, tombstone
):
    soon = time.time() + 600
    await served.send_in_turn("writes", record(tenant, "before", at=soon + 1))
    await once_refused(served, tombstone | {"tenant": tenant, "fact_id": "city", "at": soon})
    await served.send_in_turn("writes", record(tenant, "after", at=soon + 1))
    assert await replay(served, tenant) == [None]
    history = await api.send("recalls", {"op": "history", "tenant": tenant, "fact_id": "city"})
    current = [v["id"] for v in history["versions"] if v["standing"] == "current"]
    assert current == ["after"]


async def test_a_replay_brings_no_erased_text_back(served, api, tenant):
    await once_refused(served, record(tenant, at=time.time() + 600))
    before = time.time()
    await api.send("writes", erase(tenant, id="other"))
    assert await replay(served, tenant) == [None]
    # An erase that is applied after the replay, and ends before it, still covers the first sending.
    at = {"at": before, "tenant": tenant, "op": "erase", "id": "m1"}
    await served.send("writes", at, headers=served.first_sent(int(before * 1000) + 1))
    assert (await api.send("recalls", recall(tenant, "m1")))["withheld"][0]["reason"] == "erased"
    assert await replay(served, tenant) == []
