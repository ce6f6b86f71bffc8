"""The bare loop, with every version in one Postgres table. A statement handles a whole batch."""

import os
from datetime import datetime
from functools import partial

import asyncpg
import orjson
import uvloop

from . import common, loop

# The table is in postgres.sql.
INSERT = """
    INSERT INTO versions (record, fact, at, write)
    SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bytea[])
    ON CONFLICT DO NOTHING"""
DELETE = """
    UPDATE versions SET deleted_at = deletes.at
    FROM unnest($1::text[], $2::timestamptz[]) AS deletes (record, at)
    WHERE versions.record = deletes.record AND versions.at <= deletes.at"""
FACTS = """
    SELECT (SELECT fact FROM versions WHERE record = wanted ORDER BY at DESC LIMIT 1)
    FROM unnest($1::text[]) WITH ORDINALITY AS records (wanted, place) ORDER BY place"""
LATEST = """
    SELECT wanted, CASE WHEN deleted_at IS NULL THEN write ELSE '' END
    FROM unnest($1::text[]) AS wanted,
    LATERAL (SELECT * FROM versions WHERE fact = wanted ORDER BY at DESC LIMIT 1) AS latest"""
# The table grows faster than it is analysed, and a plan made while it was small would scan it.
BY_INDEX = dict.fromkeys(
    ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin"), "off"
)


async def apply(database, values):
    puts, deletes, parse = [], [], datetime.fromisoformat
    for value in values:
        write = orjson.loads(value)
        tenant = write["tenant"]
        record = f"{tenant}#{write['id']}"
        if "op" in write:
            deletes.append((record, parse(write["at"])))
        else:
            fact = f"{tenant}:{write['metadata']['fact_id']}"
            puts.append((record, fact, parse(write["updated_at"]), value))
    async with database.transaction():
        for statement, rows in (INSERT, puts), (DELETE, deletes):
            if rows:
                await database.execute(statement, *zip(*rows, strict=True))


async def answer(database, values):
    recalls = common.Recalls(values)
    rows = await database.fetch(FACTS, recalls.bare_records) if recalls.bare_records else ()
    facts = recalls.facts(fact for (fact,) in rows)
    return recalls.results({row[0]: row[1] for row in await database.fetch(LATEST, facts)})


async def main():
    connect = partial(asyncpg.connect, os.environ["POSTGRES"], server_settings=BY_INDEX, ssl=False)
    await loop.serve(partial(apply, await connect()), partial(answer, await connect()))


if __name__ == "__main__":
    uvloop.run(main())
