"""Legal input that piles up on one record or fact costs no more than its size."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import msgspec
import pytest

from stilltrue_resolver.engine import JobRunner
from stilltrue_resolver.engine.jobs import erasures
from stilltrue_resolver.rules.queries import check
from stilltrue_resolver.rules.status import premises, tombstones
from stilltrue_resolver.state.encoding import decode_record
from stilltrue_resolver.state.rows import Retraction
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.protocol import shard_of
from stilltrue_resolver.values import times
from stilltrue_resolver.values.batches import batched
from tests.support.messages import connection, ending, on_record, recall, record
from tests.support.rig import Rig

LARGE = "x" * 100_000


class MeteredStore(MemoryStore):
    """Counts what is read."""

    rows = bytes = reads = 0

    async def read(self, by_shard, *, offsets=False):
        results = await super().read(by_shard, offsets=offsets)
        self.reads += 1
        for result in results.values():
            rows = [row for some in result.rows for row in some]
            rows += [row for linked in result.linked.values() for _, row in linked]
            self.rows += len(rows)
            self.bytes += sum(map(len, filter(None, rows)))
        return results

    def reset(self):
        self.rows = self.bytes = self.reads = 0

    def largest_row(self):
        tenants = (tenant for shard in self.shards for tenant in shard.tenants.values())
        return max(len(row) for tenant in tenants for row in tenant.rows.values())


@pytest.fixture
def metered():
    return Rig(MeteredStore())


def second(n):
    return (datetime(2025, 2, 1, tzinfo=UTC) + timedelta(seconds=n)).isoformat()


def count_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(1) or original(*args))
    return calls


async def write(rig, bodies):
    for batch in batched(list(bodies), 100):
        await rig.put("writes", *batch)


async def contents(rig, *hits):
    return [memory["content"] for memory in (await rig.ask(recall(*hits)))["memories"]]


BARE = {"id": "m", "content": "a snippet"}


@pytest.mark.parametrize("facts", [1, 500])
async def test_edits_with_one_date_leave_rows_small(metered, facts):
    edits = [record("m", 1, f"edit {n}", f"f{n % facts}") for n in range(500)]
    await write(metered, edits)
    await write(metered, edits[:300])  # sent again, which makes none of them new
    assert metered.store.largest_row() < 500
    metered.store.reset()
    assert await contents(metered, BARE) == ["edit 499"]
    assert metered.store.rows < 20


@pytest.mark.parametrize("seed", range(5))
async def test_the_edit_first_sent_last_wins_in_any_order(rig, seed):
    rng, edits = random.Random(seed), [record("m", 1, f"edit {n}") for n in range(30)]
    sent = edits + rng.sample(edits, 30) + edits[:-1]
    writes = [rig.decode("writes", {"tenant": "t"} | edit) for edit in sent]
    for batch in batched(rng.sample(writes, len(writes)) if seed else writes[::-1], 7):
        await rig.engine.apply(batch)
    assert await contents(rig, BARE) == ["edit 29"]


async def test_edits_with_the_same_checksum_are_told_apart(rig):
    words = ["plumless", "one", "two", "buckeroo", "three", "four"]  # the long ones share a CRC-32
    await write(rig, [record("m", 1, word) for word in words[:4]])
    assert await contents(rig, BARE) == ["buckeroo"]
    await write(rig, [record("m", 1, word) for word in words[4:] + words[:4]])
    assert await contents(rig, BARE) == ["four"]


@pytest.mark.parametrize("target", [{"id": "m"}, {"fact_id": "f"}, {"everything": True}])
async def test_an_erase_reaches_every_losing_edit(rig, target):
    await write(rig, [record("m", 1, f"secret {n}", "f") for n in range(40)])
    await rig.put("writes", ending("erase", 2, **target))
    await rig.drain()
    assert b"secret" not in await rig.dump()


async def test_an_erase_of_one_losing_edit_erases_what_may_be_drawn_from_it(rig):
    await write(rig, [record("m", 1, "secret", "old")])
    await write(rig, [record("m", 1, f"edit {n}", "new") for n in range(5)])
    await rig.put("connections", connection("c", 2, on_record("m", 1)))
    await rig.put("writes", ending("erase", 3, fact_id="old"))
    assert await rig.statuses("c") == ["erased"]
    await rig.drain()
    assert b"secret" not in await rig.dump()
    assert await contents(rig, BARE) == ["edit 4"]


async def test_a_losing_edit_expires(rig):
    await write(rig, [record("m", 1, "secret", expires_at="2027-01-01T01:00:00Z")])
    await write(rig, [record("m", 1, f"edit {n}") for n in range(5)])
    rig.now += 2 * times.HOUR
    await rig.drain()
    assert b"secret" not in await rig.dump()


@pytest.mark.parametrize("by_version", [False, True])
async def test_retractions_leave_rows_small_and_their_grounds_are_erased(metered, by_version):
    await write(metered, [record("m", second(0), "old"), record("m", second(900), "new")])
    named = [{"version": second(n)} if by_version else {} for n in range(500)]
    await write(
        metered,
        [ending("retract", second(n), id="m", grounds=f"why {n}", **named[n]) for n in range(500)],
    )
    assert metered.store.largest_row() < 500
    metered.store.reset()
    assert await contents(metered, BARE) == ["new"]
    assert metered.store.rows < 20
    _, old = (await metered.ask({"op": "history", "id": "m"}))["versions"]
    assert old["retraction"]["grounds"] == "why 0"

    await metered.put("writes", ending("erase", second(999), id="m"))
    await metered.drain()
    assert b"why " not in await metered.dump()


async def test_retractions_move_out_of_a_row_of_format_1(metered):
    await write(metered, [record("m", day, f"text {day}") for day in (1, 2, 3)])
    rows = metered.store.shards[shard_of("t")].tenants["t"].rows
    timeline, at = decode_record(rows[b"rm"]), times.parse("2025-01-09", "at")
    timeline.retractions = (Retraction(at, timeline.latest[0].instant, b'"why 3"'),)
    rows[b"rm"] = msgspec.msgpack.encode(timeline)
    await metered.put("writes", ending("retract", 9, id="m", version="2025-01-02", grounds="why 2"))

    versions = (await metered.ask({"op": "history", "id": "m"}))["versions"]
    assert [v.get("retraction", {}).get("grounds") for v in versions] == ["why 3", "why 2", None]
    await metered.put("writes", ending("erase", 10, id="m"))
    await metered.drain()
    assert b"why " not in await metered.dump()


async def test_a_search_past_retracted_versions_takes_few_reads(metered):
    await write(metered, [record("m", second(n), f"text {n}", "f") for n in range(300)])
    retraction = ending("retract", second(999), id="m", grounds="wrong")
    await write(metered, [retraction | {"version": second(n)} for n in range(1, 300)])
    metered.store.reset()
    assert await contents(metered, record("m", second(5), fact="f")) == ["text 0"]
    assert metered.store.reads < 40


async def test_premises_on_one_fact_share_its_current_versions(metered, monkeypatch):
    await write(metered, [record(f"old{n}", second(n), f"old {n}", "f") for n in range(50)])
    await write(metered, [record(f"new{n}", second(99), "old 7", "f") for n in range(50)])
    pins = [on_record(f"old{n}", second(n)) for n in range(50)]
    await metered.put("connections", connection("c", second(100), *pins))
    statements = count_calls(monkeypatch, premises, "_statement")
    assert await metered.statuses("c") == ["reopened"]
    assert len(statements) < 500


async def test_each_premise_watches_the_current_versions_that_it_shares(rig):
    await write(rig, [record(id, day, "same", "f") for day, id in enumerate("abc", 1)])
    await rig.put("writes", record("d", 3, "other", "f"))
    pinning = connection("on-a", 4, on_record("a", 1)), connection("on-b", 4, on_record("b", 2))
    await rig.put("connections", *pinning)
    assert await rig.notices() == []
    await rig.put("writes", ending("delete", 5, id="c"))  # which writes no row but its own
    assert {notice["connection_id"] for notice in await rig.notices()} == {"on-a", "on-b"}


@pytest.mark.parametrize(("score", "winner"), [({}, 999), ({"score": 1}, 5)])
async def test_a_hit_on_tied_versions_reads_few_of_them(metered, score, winner):
    await write(metered, [record(n, 1, f"text {n}", "f") for n in range(1000)])
    metered.store.reset()
    assert await contents(metered, record(5, 1, "text 5", "f") | score) == [f"text {winner}"]
    assert metered.store.rows < 30


@pytest.mark.parametrize("tied", [False, True])
async def test_history_reads_little_more_than_it_returns(metered, tied):
    await write(metered, [record(n, second(0 if tied else n), LARGE, "f") for n in range(150)])
    metered.store.reset()
    page = await metered.ask({"op": "history", "fact_id": "f", "limit": 1000})
    assert len(page["versions"]) == 9
    assert page["cursor"]
    assert metered.store.bytes < 40 * len(LARGE)


@pytest.mark.parametrize("options", [{}, {"include_premises": True}])
async def test_a_recall_reads_no_more_large_records_than_it_needs(metered, options):
    await write(metered, [record(n, 1, "old", n) for n in range(150)])
    await write(metered, [record(n, 2, LARGE, n) for n in range(150)])

    async def ask(day):
        metered.store.reset()
        hits = [record(n, day, "a snippet", n) for n in range(150)]
        return await metered.ask(recall(*hits, current_fact_resolver=options))

    assert len((await ask(2))["memories"]) == 150
    assert metered.store.bytes < len(LARGE)
    assert (await ask(1))["error"]["code"] == "too_large"
    assert metered.store.bytes < 70 * len(LARGE)


async def test_a_hit_finds_its_version_by_the_date_written_without_a_walk(metered):
    versions = [record("m", second(500 + n), f"text {n}", valid_from=second(n)) for n in range(300)]
    await write(metered, versions)
    metered.store.reset()
    assert await contents(metered, record("m", second(500))) == ["text 299"]
    assert metered.store.rows < 20


async def test_ranking_past_erased_versions_is_linear(metered, monkeypatch):
    """Each version is dated further back than the one that was erased before it."""
    for n in range(200):
        put = record(n, second(500 + 2 * n), fact="f", valid_from=second(400 - n))
        await metered.put("writes", put, ending("erase", second(501 + 2 * n), id=n))
    await metered.put("writes", record("m", second(999), "kept", "f", valid_from=second(0)))
    comparisons = count_calls(monkeypatch, tombstones, "covers")
    assert await contents(metered, BARE) == ["kept"]
    assert len(comparisons) < 10_000


@pytest.mark.parametrize("pile", ["edits", "retractions"])
async def test_an_erasure_takes_what_piles_up_on_one_record_in_pages(metered, monkeypatch, pile):
    monkeypatch.setattr(erasures, "_VERSIONS_PER_STEP", 10)
    edits = [record("m", 1, f"secret {n}") for n in range(200)]
    wrong = [ending("retract", second(n), id="m", grounds=f"secret {n}") for n in range(200)]
    await write(metered, edits if pile == "edits" else wrong)
    await metered.put("writes", ending("erase", second(999), id="m"))
    left = [(await metered.dump()).count(b"secret")]
    while await JobRunner(metered.engine, metered).round():
        left.append((await metered.dump()).count(b"secret"))
    assert (left[0], left[-1]) == (200, 0)
    assert max(before - after for before, after in pairwise(left)) <= 10


async def test_a_list_of_large_connections_is_read_a_page_at_a_time(metered, monkeypatch):
    monkeypatch.setattr(check, "_LIST_BYTES", len(LARGE))
    await metered.put("connections", *(connection(n, 1, note=LARGE) for n in range(100)))
    await metered.put("connections", ending("close", 2, id=31), ending("close", 2, id=99))
    listed, request = [], {"op": "list", "status": "closed"}
    while request.get("cursor", True):
        metered.store.reset()
        page = await metered.ask(request)
        assert metered.store.bytes < 40 * len(LARGE)
        listed += [entry["id"] for entry in page["connections"]]
        request["cursor"] = page["cursor"]
    assert listed == [31, 99]
