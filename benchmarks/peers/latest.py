"""Keeps each fact's latest version in Redis, and answers from it.

A fact's row is an instant and then the write, or the instant alone after a delete. A record's row
is its fact's key. MGET then MSET is faster than a script, and is safe while producers key by
tenant. `apply` and `answer` yield Redis commands, so that sync and async peers can both run them.
"""

from datetime import datetime
from struct import Struct

import orjson

from .common import Recalls

_INSTANT = Struct(">d")  # as bytes, positive numbers keep their order
_SIZE = _INSTANT.size


def apply(values):
    """Store a batch of writes."""
    rows, fact_of, deletes = {}, {}, {}
    pack, parse = _INSTANT.pack, datetime.fromisoformat
    for value in values:
        write = orjson.loads(value)
        tenant = write["tenant"]
        record = f"{tenant}#{write['id']}"
        if "op" in write:
            deletes[record] = write["id"]
            continue
        fact_of[record] = fact = f"{tenant}:{write['metadata']['fact_id']}"
        row = pack(parse(write["updated_at"]).timestamp()) + value
        if row > rows.get(fact, b""):
            rows[fact] = row

    earlier = [record for record in deletes if record not in fact_of]
    found = zip(earlier, (yield from _get(earlier)), strict=True)
    earlier_facts = {record: fact.decode() for record, fact in found if fact}
    facts = list({*rows, *earlier_facts.values()})
    stored = dict(zip(facts, (yield from _get(facts)), strict=True))
    changed = {f: row for f, row in rows.items() if row[:_SIZE] > (stored[f] or b"")[:_SIZE]}
    for record, id in deletes.items():
        fact = fact_of.get(record) or earlier_facts.get(record)
        row = changed.get(fact) or stored.get(fact) or b""
        if len(row) > _SIZE and orjson.loads(row[_SIZE:])["id"] == id:
            changed[fact] = row[:_SIZE]
    if changed := changed | fact_of:
        yield "MSET", *(part for pair in changed.items() for part in pair)


def answer(values):
    """Return the results of a batch of recalls."""
    recalls = Recalls(values)
    bare_facts = yield from _get(recalls.bare_records)
    facts = recalls.facts(fact and fact.decode() for fact in bare_facts)
    rows = zip(facts, (yield from _get(facts)), strict=True)
    return recalls.results({fact: row[_SIZE:] for fact, row in rows if row})


async def run(redis, commands):
    """Run `apply` or `answer` with an async client, and return its value."""
    reply = None
    try:
        while True:
            reply = await redis.execute_command(*commands.send(reply))
    except StopIteration as done:
        return done.value


def run_sync(redis, commands):
    """Run `apply` or `answer` with a sync client, and return its value."""
    reply = None
    try:
        while True:
            reply = redis.execute_command(*commands.send(reply))
    except StopIteration as done:
        return done.value


def _get(keys):
    return (yield ("MGET", *keys)) if keys else []
