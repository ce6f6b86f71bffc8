"""A real Postgres, the real connector and the real command: the table and stilltrue end equal."""

import asyncio
import random
from contextlib import ExitStack
from datetime import datetime
from uuid import uuid4

import pytest

from stilltrue.local.process import Process
from tests.deployment import STILLTRUE
from tests.integrations.postgres import connect, connect_jars, postgres
from tests.waiting import until

IDS, USERS = range(1, 41), ("ann", "bob", "cy")
LARGE = "(SELECT string_agg(md5(n || '{}'), '') FROM generate_series(1, 400) n)"  # stored apart
SCHEMA = """
CREATE TABLE notes (
    id int PRIMARY KEY, owner text NOT NULL, body text NOT NULL, meta jsonb, likes int DEFAULT 0,
    changed timestamp DEFAULT now(), due date DEFAULT '2026-06-01', price numeric(6, 2) DEFAULT 1.5
);
CREATE PUBLICATION everything FOR ALL TABLES;
"""


@pytest.fixture
def database():
    connect_jars()  # here, so that a first download does not count against the test's time
    with postgres() as server:
        server.sql(SCHEMA)
        yield server


def work(rng, owners, count):
    """Inserts, updates and deletes, several to a transaction and so to a timestamp."""
    for _ in range(count):
        id, owner, mark = rng.choice(IDS), rng.choice(owners), rng.randrange(10**6)
        body = rng.choice([f"'note {mark}'", LARGE.format(mark)])
        meta = f"jsonb_build_object('mark', {rng.choice([mark, LARGE.format(mark)])})"
        insert = (
            f"INSERT INTO notes VALUES ({id}, '{owner}', {body}, {meta}) ON CONFLICT DO NOTHING"
        )
        delete = f"DELETE FROM notes WHERE id = {id}"
        sets = f"body = {body}, changed = now()", "likes = likes + 1", f"owner = '{owner}'"
        updates = [f"UPDATE notes SET {one} WHERE id = {id}" for one in sets]
        yield f"BEGIN; {'; '.join(rng.choices([insert, insert, delete, *updates], k=4))}; COMMIT;"


async def test_the_table_and_stilltrue_end_equal(database, changes, prefix, tmp_path):
    deployment, rng = changes.deployment, random.Random(1)
    owners = [f"{prefix}-{user}" for user in USERS]
    schemas, bare = f"{prefix}_schemas", f"{prefix}_bare"
    plain = {
        f"{side}.converter{setting}": value
        for side in ("key", "value")
        for setting, value in [
            ("", "org.apache.kafka.connect.json.JsonConverter"),
            (".schemas.enable", "false"),
        ]
    }
    flags = {schemas: [], bare: ["--time-field", "changed", "--metadata-field", "meta"]}

    def bridge(name):
        command = [*STILLTRUE, "ingest", "debezium", f"{name}.public.notes", "--id-prefix", name]
        command += ["--tenant-field", "owner", "--content-field", "body", *flags[name]]
        command += ["--kafka", deployment.kafka, "--prefix", deployment.prefix]
        process = Process(command, tmp_path, tmp_path / f"{uuid4()}.log")
        stack.callback(process.kill)
        return process

    async def stored(name):
        ids = [f"{name}{id}" for id in IDS]
        records = [r for owner in owners for r in (await changes.records(ids, owner)).values()]
        return sorted(records, key=lambda record: int(record["id"].removeprefix(name)))

    async def equal(name):
        found = []
        for record in await stored(name):
            row = (
                record["metadata"]
                if name == schemas
                else record["columns"] | {"meta": record["metadata"]}
            )
            found.append(
                [row["id"], record["tenant"], record["content"], row["meta"], row["likes"]]
            )
        assert connector.running, connector.output()[-3000:]
        assert bridges[name].running, bridges[name].output()
        return found == table

    def read_table():
        rows = database.rows("SELECT id, owner, body, meta, likes FROM notes ORDER BY id")
        return [list(row.values()) for row in rows]

    async def has_topics():
        assert connector.running, connector.output()[-3000:]
        return {f"{n}.public.notes" for n in flags} <= set(await deployment.admin.list_topics())

    database.sql("\n".join(work(rng, owners, 40)))  # for the snapshot
    with ExitStack() as stack:
        connector = stack.enter_context(
            connect(deployment.kafka, database, tmp_path, {schemas: {}, bare: plain})
        )
        await until(has_topics, 120)
        bridges = {name: bridge(name) for name in flags}
        for hand_over in False, True:
            leaving = bridges if hand_over else {}
            bridges = {name: bridge(name) for name in flags} if hand_over else bridges
            database.sql("\n".join(work(rng, owners, 150)))
            for name, old in leaving.items():  # they share the partitions, then the new one has all
                await until(lambda new=bridges[name]: "started" in new.output())
                database.sql("\n".join(work(rng, owners, 50)))
                old.terminate()
                assert await asyncio.to_thread(old.wait, 60), old.output()
            table = read_table()
            for name in flags:
                await until(lambda name=name: equal(name))
        assert not [one for one in bridges.values() if '"refused"' in one.output()]

    assert 10 < len(table) < len(IDS)
    row = (await stored(schemas))[0]["metadata"]
    (changed,) = database.rows(f"SELECT changed FROM notes WHERE id = {row['id']}")
    assert (row["due"], row["price"]) == ("2026-06-01", "1.50")
    assert datetime.fromisoformat(row["changed"]) == datetime.fromisoformat(
        changed["changed"] + "Z"
    )
