"""What any release stored opens, whole, in this one."""

import gzip
import json

import pytest

from stilltrue_resolver.engine.engine import FORMAT
from stilltrue_resolver.errors import Unusable
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.redis.store import RedisStore
from tests.formats.keep import FOLDER, PREFIX
from tests.support import exports
from tests.support.messages import record
from tests.support.rig import Rig

KEPT = sorted(FOLDER.glob("*.json.gz"))


@pytest.fixture
async def rig(redis_server, prefix):
    store = RedisStore(redis_server.url, prefix)
    yield Rig(store)
    await store.close()


async def restore(rig, path):
    kept, client = json.loads(gzip.decompress(path.read_bytes())), await rig.store.client()
    for key, (kind, entries) in kept["keys"].items():
        key = (rig.store.prefix + key.removeprefix(PREFIX)).encode("latin-1")
        if kind == "hash":
            await client.hset(
                key, mapping={f.encode("latin-1"): v.encode("latin-1") for f, v in entries}
            )
        else:
            await client.zadd(key, {member.encode("latin-1"): score for member, score in entries})
    return kept["answers"]


def amendments(path):
    """The fields of kept answers that later rules have changed, by the answer's number."""
    amended = path.with_name(path.name.replace(".json.gz", ".amended.json"))
    return json.loads(amended.read_text()) if amended.exists() else {}


def test_todays_format_has_been_kept():
    assert FOLDER / f"{FORMAT}.json.gz" in KEPT


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
async def test_kept_data_gives_its_answers_finishes_its_work_and_takes_more(rig, path):
    answers = await restore(rig, path)
    await rig.engine.open()
    assert (await rig.store.settings())["format"] == FORMAT
    for number, (request, kept) in enumerate(answers):
        expected, result = kept | amendments(path).get(str(number), {}), await rig.ask(request)
        assert {field: result[field] for field in expected} == expected

    await rig.put("writes", record("newer", 5, "other", "f"))
    reopened = {n["connection_id"] for n in await rig.notices() if n["status"] == "reopened"}
    assert reopened == {"on-source", "on-fact"}
    assert [(one["request_id"], one["records"]) for one in rig.sent["results"]] == [
        ("owed", ["gone"])
    ]


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
async def test_kept_data_is_listed_and_exported_whole(rig, path):
    answers, copy = await restore(rig, path), Rig(MemoryStore())
    tenants = await exports.listed(rig, "tenants", {"op": "tenants", "tenant": "*"})
    await exports.restore(copy, await exports.export(rig, "*", *tenants))
    for each in (rig, copy):
        await each.drain()
    records = await exports.listed(rig, "records", {"op": "facts"})
    assert records and records == await exports.listed(copy, "records", {"op": "facts"})
    for request, _ in answers:
        assert await copy.ask(request) == await rig.ask(request)


async def test_a_later_format_is_refused_by_name(rig):
    await rig.store.agree({"format": "999"})
    with pytest.raises(Unusable, match="format `999`"):
        await rig.engine.open()
