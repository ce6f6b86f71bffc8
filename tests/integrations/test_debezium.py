"""The bridge, on recorded and written events, with real Kafka and workers."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import MessageSizeTooLargeError
from structlog.testing import capture_logs

from stilltrue import AsyncStillTrue, BadSettings, Fields
from stilltrue.ingest import events
from stilltrue.ingest.columns import Columns
from stilltrue.ingest.debezium import Bridge
from stilltrue.ingest.encodings import PLACEHOLDER, decoded
from stilltrue.ingest.row_log import Entry, LoggedRow, RowLog
from stilltrue.kafka.group_consumer import Checkpoint
from stilltrue_resolver.errors import Refused, Unusable
from tests.integrations.changes import T, event
from tests.support.data import shared_file
from tests.support.waiting import until

REPLICA_IDENTITY = "postgres-data-replica-identity"
WHOLE = [f"{db}data-schema-{s}" for db in ("", "postgres-") for s in ("include", "exclude")]


def recorded(name):
    return shared_file(f"data/debezium/debezium-{name}.txt").read_bytes().splitlines()


def expected():
    return json.loads(shared_file("data/debezium/expected-final-table.json").read_text())


async def products(changes):
    records = (await changes.records(range(100, 115))).values()
    rows = [record["metadata"] | {"description": record["content"]} for record in records]
    return [row | {"weight": round(row["weight"], 3)} for row in rows]


@pytest.mark.parametrize("name", WHOLE)
async def test_recorded_events_replay_to_the_final_table(changes, name):
    for line in recorded(name):
        await changes.send(line)
    assert (await changes.bridge(content="description")).refused == 0
    assert await products(changes) == expected()
    first = (await changes.client.tenant(changes.tenant).history(id=101))[0]
    assert first["updated_at"].startswith("2020-")  # also where the snapshot's `ts_ms` is 0


async def test_a_delete_that_names_no_row_is_taken_from_its_key_or_refused(changes):
    *rows, delete = recorded(REPLICA_IDENTITY)
    for line in *rows, delete:
        await changes.send(line)
    flags = "--tenant", changes.tenant, "--content-field", "description", "--once"
    code, output, _ = await changes.deployment.run("ingest", "debezium", changes.topic, *flags)
    assert (code, output) == (1, "Read 16 events, refused 1.\n")
    ((letter, error),) = await changes.dead_letters(1)
    assert (letter.value, "names no row" in error) == (delete, True)
    assert (await products(changes))[-1]["id"] == 111

    await changes.send(delete, {"schema": {"type": "struct"}, "payload": {"id": 111}})
    assert (await changes.bridge(content="description")).read == 1
    assert await products(changes) == expected()


@pytest.mark.parametrize("dated_by", [None, "at"])
async def test_changes_within_one_timestamp_keep_their_order_across_restarts(changes, dated_by):
    row = {"id": 1, "at": T - 5}
    for op, text in ("c", "a"), ("d", ""), ("c", "b"), ("u", "c"), ("d", ""), ("c", "a"):
        await changes.change(op, row | {"text": text})
        if op == "d":
            await changes.send(None, {"id": 1})
        await changes.bridge(updated_at=dated_by)
        assert await changes.texts([1]) == ({1: text} if text else {})


async def test_a_change_dated_before_its_snapshot_still_follows_it(changes):
    await changes.send(event("r", {"id": 1, "text": "old"}, at=0, ts_ms=T + 900))
    await changes.send(event("u", {"id": 1, "text": "new"}, at=T))  # MySQL counts whole seconds
    await changes.bridge()
    assert await changes.texts([1]) == {1: "new"}


@pytest.mark.parametrize(("no", "yes"), [(False, True), (0, 1), (None, T * 1_000), (None, 19_000)])
async def test_a_soft_delete_ends_its_record_until_the_row_is_restored(changes, no, yes):
    await changes.change("r", {"id": 1, "text": "a", "gone": yes})
    for id, values in (2, [no, yes]), (3, [no, yes, no]):
        for op, gone in zip("cuu", values, strict=False):
            await changes.change(op, {"id": id, "text": "a", "gone": gone})
    assert (await changes.bridge({"deleted": "gone"})).refused == 0
    assert await changes.texts([1, 2, 3]) == {3: "a"}


async def test_a_tombstone_alone_deletes(changes):
    await changes.change("c", {"id": 1, "text": "a"})
    await changes.send(None, {"id": 1})
    await changes.send(None, {"id": 2})
    assert (await changes.bridge()).refused == 0
    assert await changes.texts([1]) == {}


async def test_a_key_alone_finds_its_tenant_and_a_moved_row_leaves_the_old_one(changes):
    first, second = f"{changes.tenant}-1", f"{changes.tenant}-2"
    for id in 1, 2, 3:
        await changes.change("c", {"id": id, "who": first, "text": "a"})
    await changes.bridge(tenant="who")
    await changes.change("d", {"id": 1, "who": "", "text": ""})
    await changes.change("u", {"id": 2, "who": second, "text": PLACEHOLDER})
    await changes.change("d", {"id": 4, "who": 0, "text": ""})
    await changes.bridge(tenant="who")
    assert [await changes.texts([1, 2, 3], who) for who in (first, second)] == [{3: "a"}, {2: "a"}]
    assert [error for _, error in await changes.dead_letters(1)] == [
        "The bridge has never stored this row, and `who` is missing."
    ]


async def test_rows_with_their_own_dates_rank_by_them(changes):
    rows = [
        ("Berlin", 1_780_000_000_000_000),
        ("Paris", "2025-01-05T08:00:00+01:00"),
        ("Rome", 19_000),
    ]
    for id, (text, at) in enumerate(rows):
        await changes.change("r", {"id": id, "text": text, "at": at, "tags": '{"slot":"city"}'})
    await changes.change("u", {"id": 2, "text": "Rome", "at": 19_000, "tags": '{"slot":"city"}'})
    await changes.bridge({"id_prefix": "m"}, updated_at="at", fact="/tags/slot")
    versions = await changes.client.tenant(changes.tenant).history(fact="city")
    assert [(record["id"], record["updated_at"]) for record in versions] == [
        ("m0", "2026-05-28T20:26:40Z"),
        ("m1", "2025-01-05T07:00:00Z"),
        ("m2", "2022-01-08T00:00:00.000001Z"),
        ("m2", "2022-01-08T00:00:00Z"),
    ]


async def test_a_rows_usual_date_columns_count_unless_it_was_updated(changes):
    def row(id, text, day):
        return {"id": id, "text": text, "fact_id": "city", "updated_at": None, "created_at": day}

    async def city():
        return [
            record["content"] for record in await changes.client.tenant(changes.tenant).current([1])
        ]

    await changes.change("r", row(1, "Berlin", 19_500))
    await changes.change("r", row(2, "Paris", "2020-01-01 10:30:00+00"))
    await changes.bridge()
    assert await city() == ["Berlin"]
    await changes.change("u", row(2, "Rome", "2020-01-01"))
    await changes.bridge()
    assert await city() == ["Rome"]

    # A bridge with a new name has no row states. Its snapshot must still replace what is stored.
    await changes.deployment.admin.delete_records(
        {TopicPartition(changes.topic, 0): RecordsToDelete(3)}
    )
    await changes.change("r", row(2, "Oslo", "2020-01-01"), at=T + 5_000)
    columns = Columns(fields=Fields(content="text"), tenant=changes.tenant)
    await Bridge(changes.client, changes.topic, columns, f"new-{changes.tenant}").run(once=True)
    assert await city() == ["Oslo"]


async def test_a_row_is_current_only_between_its_own_dates(changes):
    for op, id, text, start, end in [
        ("c", 1, "scheduled", "2999-01-01", None),
        ("c", 2, "ended", 19_000, 19_001),
        ("c", 3, "a typo", "2022-01-01", "infinity"),
        ("u", 3, "moved back", "2021-01-01", "infinity"),
        ("c", 4, "a plan", "2998-01-01", None),
        ("u", 4, "postponed", "2999-01-01", None),
        ("c", 5, "a typo", "2022-01-01", None),
        ("u", 5, "same start", "2022-01-01", None),
    ]:
        await changes.change(op, {"id": id, "text": text, "a": start, "z": end})
    assert (await changes.bridge(valid_from="a", valid_until="z")).refused == 0
    assert await changes.texts(range(1, 6)) == {3: "moved back", 5: "same start"}
    versions = await changes.client.tenant(changes.tenant).history(id=4)
    assert [version["standing"] for version in versions] == ["scheduled", "retracted"]

    await changes.change("u", {"id": 3, "text": PLACEHOLDER, "a": "2021-06-01", "z": None})
    await changes.bridge(valid_from="a", valid_until="z")
    assert await changes.texts([3]) == {3: "moved back"}


async def test_a_fast_database_clock_does_not_outrun_an_erase(changes):
    in_an_hour = int(time.time() + 3_600) * 1_000
    await changes.change("c", {"id": 1, "text": "secret"}, at=in_an_hour)
    await changes.change("c", {"id": 2, "text": "ahead", "updated_at": in_an_hour})
    await changes.client.tenant(changes.tenant).forget()
    bridge = await changes.bridge()
    assert (bridge.erased, bridge.refused, await changes.texts([1, 2])) == (1, 1, {})
    assert "time zone" in (await changes.dead_letters(1))[0][1]


async def test_an_unchanged_large_column_keeps_its_value(changes):
    row = {"id": 1, "text": "long", "meta": '{"fact_id":"city"}', "tags": ["a"], "n": 0}
    left_out = row | {"text": PLACEHOLDER, "meta": PLACEHOLDER, "tags": [PLACEHOLDER]}
    await changes.change("c", row)
    for n in 1, 2:  # from the same batch, then from the table
        await changes.change("u", left_out | {"n": n})
        await changes.bridge(metadata="meta")
        (record,) = await changes.client.tenant(changes.tenant).history(id=1, limit=1)
        assert (record["content"], record["metadata"]) == ("long", {"fact_id": "city"})
        assert record["columns"] == {"id": 1, "tags": ["a"], "n": n}


async def test_a_refused_update_ends_the_old_version_and_its_text_is_never_reused(changes):
    await changes.change("c", {"id": 1, "text": "old"})
    await changes.change("u", {"id": 1, "text": "new", "deep": json.loads("[" * 70 + "]" * 70)})
    await changes.bridge()
    assert await changes.texts([1]) == {}
    await changes.change("u", {"id": 1, "text": PLACEHOLDER})
    await changes.bridge()
    assert await changes.texts([1]) == {}
    errors = [error for _, error in await changes.dead_letters(2)]
    assert ("nested" in errors[0], "`text` was left out" in errors[1]) == (True, True)


async def test_an_unchanged_column_never_brings_erased_text_back(changes):
    await changes.change("c", {"id": 1, "text": "secret"})
    await changes.bridge()
    await changes.client.tenant(changes.tenant).forget()
    await changes.change("u", {"id": 1, "text": PLACEHOLDER})
    assert (await changes.bridge()).refused == 1


async def test_a_late_update_without_its_erased_fact_is_not_stored(changes):
    await changes.change("c", {"id": 1, "text": "secret", "meta": '{"fact_id":"city"}'})
    await changes.bridge(metadata="meta")
    await changes.client.tenant(changes.tenant).forget(fact="city")
    await changes.change("u", {"id": 1, "text": "secret", "meta": None})
    await changes.change("c", {"id": 2, "text": "kept", "meta": None})
    assert (await changes.bridge(metadata="meta")).erased == 1
    assert await changes.texts([1, 2]) == {2: "kept"}


async def test_what_is_no_row_change_is_refused_and_the_rest_goes_on(changes):
    bad = {
        "not a Debezium change event": b"\x00\x00\x00\x00\x07avro",
        "missing required field `op`": {"id": 1, "text": "flattened"},
        "truncate": {"op": "t", "source": {"ts_ms": T}},
        "`after` is missing": event("c", None),
        "over 24 hours": event("c", {"id": 1, "text": "a"}, at=T * 10),
        "no column `text`": event("c", {"id": 1, "body": "a"}),
    }
    for value in *bad.values(), event("c", {"id": 2, "text": "fine"}):
        await changes.send(value)
    await changes.bridge()
    errors = [error for _, error in await changes.dead_letters(len(bad))]
    assert [cause for cause, error in zip(bad, errors, strict=True) if cause not in error] == []
    assert await changes.texts([1, 2]) == {2: "fine"}


async def rewind(changes, offset, clock):
    """As if the bridge had died after its writes and before its commit."""
    group = changes.deployment.topic(f"ingest.{changes.topic}")
    async with AIOKafkaConsumer(
        bootstrap_servers=changes.deployment.kafka, group_id=group, enable_auto_commit=False
    ) as kafka:
        kafka.assign([partition := TopicPartition(changes.topic, 0)])
        await kafka.commit({partition: (offset, clock)})


async def test_a_batch_that_is_done_again_writes_the_same(changes):
    first, second = f"{changes.tenant}-1", f"{changes.tenant}-2"
    row = {"id": 1, "who": first, "text": "a", "at": T}
    await changes.change("c", row)
    await changes.bridge(tenant="who", updated_at="at")
    group = changes.deployment.topic(f"ingest.{changes.topic}")
    (checkpoint,) = (await changes.deployment.admin.list_consumer_group_offsets(group)).values()
    for op, more in (
        ("u", {"text": PLACEHOLDER}),
        ("u", {"who": second, "text": "b"}),
        ("d", {}),
        ("c", {}),
    ):
        await changes.change(op, row | more)

    histories = []
    for _ in range(2):
        await rewind(changes, *checkpoint)
        bridge = await changes.bridge(tenant="who", updated_at="at")
        assert (bridge.read, bridge.refused) == (4, 0)
        histories.append(
            [await changes.client.tenant(who).history(id=1) for who in (first, second)]
        )
    assert histories[0] == histories[1]
    assert [await changes.texts([1], who) for who in (first, second)] == [{1: "a"}, {}]


async def test_nothing_is_committed_until_kafka_has_the_writes(changes, own):
    await own.start()
    await changes.change("c", {"id": 1, "text": "a"})
    limit = {"max.message.bytes": "10"}  # so that the broker refuses every write
    writes = ConfigResource(ConfigResourceType.TOPIC, own.topic("writes"), limit)
    await own.admin.alter_configs([writes])
    await until(lambda: is_refusing(own))
    async with AsyncStillTrue(own.kafka, prefix=own.prefix) as client:
        columns = Columns(fields=Fields(content="text"), tenant="t")
        with pytest.raises(BadSettings, match="Kafka refused"):
            await Bridge(client, changes.topic, columns).run(once=True)
    assert await own.admin.list_consumer_group_offsets(own.topic(f"ingest.{changes.topic}")) == {}


async def is_refusing(deployment):
    (sent,) = await asyncio.gather(deployment.send("writes", {}), return_exceptions=True)
    return isinstance(sent, MessageSizeTooLargeError)


async def test_the_bridge_waits_while_no_worker_runs(changes, own):
    (worker,) = (await own.start()).workers
    async with AsyncStillTrue(own.kafka, prefix=own.prefix) as client:
        bridge = Bridge(client, changes.topic, Columns(fields=Fields(content="text"), tenant="t"))
        with capture_logs() as logs:
            running = asyncio.create_task(bridge.run())
            await until(lambda: logs or running.done())
            worker.terminate()
            await until(lambda: not worker.running)
            client.session.timeout = 0
            await changes.change("c", {"id": 1, "text": "a"})
            await until(lambda: logs[-1]["event"] == "waiting" or running.done())
        client.session.timeout = 30
        own.launch()
        await until(lambda: bridge.read or running.done())
        assert running.cancel()
        await asyncio.wait([running])
        assert [record["content"] for record in await client.tenant("t").history(id=1)] == ["a"]


@pytest.mark.parametrize("recovery", [{"resync": True}, {"name": "another"}], ids=str)
async def test_a_snapshot_after_lost_changes_leaves_what_the_table_has(changes, recovery):
    def row(id, text):
        return {"id": id, "text": text, "created_at": "2020-01-01"}

    for id in range(1, 4):
        await changes.change("c", row(id, "first"))
        await changes.change("u", row(id, "second"), T + 1)
    await changes.bridge()
    await changes.change("u", row(1, "third"), T + 2)
    await changes.change("d", {"id": 2}, T + 2)
    await changes.deployment.admin.delete_records(
        {TopicPartition(changes.topic, 0): RecordsToDelete(8)}
    )
    with pytest.raises(Unusable, match="take a new snapshot"):
        await changes.bridge(**recovery)
    await changes.change("r", row(1, "third"), T + 3)
    await changes.change("r", row(3, "second"), T + 3)
    await changes.bridge(**recovery)
    assert await changes.texts([1, 2, 3]) == {1: "third", 3: "second"}


async def test_the_row_log_is_read_whole_however_often_it_was_opened(changes):
    log, session = RowLog(changes.client.tenant(changes.tenant)), changes.client.session
    for number in range(11):
        await log.open()
        assert log.is_empty == (number == 0)
        (put,) = log.puts(Entry("id", number, Checkpoint(0), [LoggedRow("row", 1, ("t", 1))]))
        assert put["id"] == f"rows-{number}"
        await session.transport.send([session.encode_write("writes", put)])
    assert sorted([entry.partition async for entry in log.entries()]) == list(range(11))


@pytest.mark.parametrize("document", [{"op": "c", "after": '{"_id": 1}'}, {"op": "d"}])
def test_mongodb_is_refused_by_name(document):
    value = json.dumps(document | {"source": {"connector": "mongodb"}}).encode()
    with pytest.raises(Refused, match="from MongoDB"):
        events.read(SimpleNamespace(key=b'{"id": "1"}', value=value, timestamp=T))


async def test_changes_that_kafka_dropped_unread_stop_the_bridge(changes):
    await changes.change("c", {"id": 1, "text": "a"})
    await changes.bridge()
    await changes.change("d", {"id": 1})
    await changes.deployment.admin.delete_records(
        {TopicPartition(changes.topic, 0): RecordsToDelete(2)}
    )
    with pytest.raises(Unusable, match="Changes were lost"):
        await changes.bridge()


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "Give --tenant or --tenant-field"),
        (["-t", "a", "--fact-field", "x", "--fact-field", "y"], "needs one value"),
        (["-t", "a"], "The topic absent does not exist"),
    ],
)
async def test_a_wrong_command_says_why(deployment, flags, error):
    code, _, errors = await deployment.run(
        "ingest", "debezium", "absent", "--content-field", "c", *flags
    )
    assert (code, error in errors) == (1, True), errors


@pytest.mark.parametrize(
    ("name", "value", "plain"),
    [
        ("io.debezium.time.Timestamp", -1, "1969-12-31T23:59:59.999000Z"),
        ("io.debezium.time.NanoTimestamp", 1_500, "1970-01-01T00:00:00.000001Z"),
        ("io.debezium.time.MicroTimestamp", 9223372036825200000, 9223372036825200000),
        ("io.debezium.time.Time", 3_600_000, "01:00:00"),
        ("io.debezium.time.MicroTime", 1_500, "00:00:00.001500"),
        ("io.debezium.time.MicroTime", 86_400_000_000, "24:00:00"),
        ("io.debezium.time.MicroTime", -5_400_000_000, "-01:30:00"),
        ("org.apache.kafka.connect.data.Date", -1, "1969-12-31"),
        ("org.apache.kafka.connect.data.Timestamp", T, "2023-11-14T22:13:20Z"),
        ("io.debezium.data.VariableScaleDecimal", {"scale": 2, "value": "/w=="}, "-0.01"),
    ],
)
def test_encodings_that_postgres_does_not_use_by_default(name, value, plain):
    assert decoded(value, {"name": name}) == plain
