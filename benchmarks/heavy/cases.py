"""The heavy inputs. Each prepares off the clock, and returns the function that is timed."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import orjson

from stilltrue.kafka.aiokafka_compat.alter_configs import SetConfigRequest
from stilltrue.kafka.cluster import Cluster

from ..bench import require
from ..workload import change, connection, date, hit, recall, record

_HOLD_SECONDS = 1.5  # for which a transaction stays open, or a client stalls
_KAFKA_MESSAGE_BYTES = 1_048_588  # the default of `max.message.bytes`


class Case(NamedTuple):
    """An input, and the larger of the two sizes at which it is sent."""

    prepare: Callable
    size: int
    unit: str


CASES = {}


def case(size, unit):
    """Register a case under its function's name."""

    def register(prepare):
        CASES[prepare.__name__.replace("_", "-")] = Case(prepare, size, unit)
        return prepare

    return register


@case(10_000, "edits")
async def same_date_edits(tenant, size):
    """Edits of one record, all dated by one `created_at`."""
    edits = ({"id": "m", "content": f"edit {n}", "created_at": date(0)} for n in range(size))
    return partial(tenant.send, "writes", tenant.messages(edits))


@case(10_000, "retractions")
async def retractions(tenant, size):
    """Retractions of one id, and then recalls of it."""
    write = record(tenant.name, "m", "f", 0)
    await tenant.store("writes", [write])
    retraction = {"op": "retract", "id": "m", "grounds": "It was never true"}
    messages = tenant.messages(retraction | {"at": date(n + 1)} for n in range(size))

    async def load():
        await tenant.send("writes", messages)
        result = await tenant.ask(recall(tenant.name, "", [hit(write)]))
        require(result["withheld"][0]["reason"] == "retracted", "A retracted record was served.")

    return load


@case(1_000, "premises")
async def pinned_versions(tenant, size):
    """Checks of a connection that pins old versions of a fact whose current ones are tied."""
    old = [record(tenant.name, f"old{n}", "f", n) for n in range(size)]
    tied = [record(tenant.name, f"new{n}", "f", size, 10_000) for n in range(size)]
    await tenant.store("writes", old + tied)
    pins = [{"kind": "record", "id": write["id"], "version": write["updated_at"]} for write in old]

    async def load():
        await tenant.store("connections", [connection(tenant.name, "c", *pins)])
        result = await tenant.ask({"op": "check", "connection_ids": ["c"]})
        require(result["connections"][0]["status"] == "reopened", "A broken premise was missed.")

    return load


@case(1_000, "records")
async def large_records(tenant, size):
    """One recall of 400 kB records, and then a small delete of each."""
    ids = [f"m{n}" for n in range(size)]
    await tenant.store("writes", (record(tenant.name, id, id, 0, 400_000) for id in ids))
    deletes = tenant.messages({"op": "delete", "id": id, "at": date(1)} for id in ids)

    async def load():
        await tenant.ask(recall(tenant.name, "", [{"id": id} for id in ids]), "too_large")
        await tenant.send("writes", deletes)

    return load


@case(10_000, "versions")
async def tied_versions(tenant, size):
    """Recalls with one hit on a fact whose versions are all tied."""
    writes = [record(tenant.name, f"m{n}", "f", 0) for n in range(size)]
    await tenant.store("writes", writes)

    async def load():
        for _ in range(5):
            await tenant.ask(recall(tenant.name, "", [hit(writes[0])]))

    return load


@case(100, "versions")
async def large_history(tenant, size):
    """The history of a fact whose versions have almost 1 MB each."""
    writes = (record(tenant.name, f"m{n}", "f", n, 990_000) for n in range(size))
    await tenant.store("writes", writes)
    return partial(tenant.ask, {"op": "history", "fact_id": "f"})


@case(5_000, "connections")
async def growing_chain(tenant, size):
    """A chain of connections that gains three links, one after another."""

    def link(n):
        before = {"kind": "connection", "id": f"c{n - 1}", "version": date(0)}
        return connection(tenant.name, f"c{n}", before)

    await tenant.store("connections", map(link, range(size)))

    async def load():
        for n in range(size, size + 3):
            await tenant.store("connections", [link(n)])

    return load


@case(500, "tenants")
async def shared_change(tenant, size):
    """A change for `*` with a summary, which matches none of the tenants' episodes."""
    episode = {"id": "e", "observation": "An analyst removes duplicates after each export"}
    episode |= {"open_questions": ["Does the destination confirm what it accepted?"]}
    episode |= {"purpose": "support", "expires_at": "2100-01-01", "updated_at": date(0)}
    await tenant.store("episodes", (episode | {"tenant": f"{size}-{n}"} for n in range(size)))
    announcement = change("*", f"menu{size}", 1) | {"summary": "The canteen serves soup on Friday"}
    return partial(tenant.store, "changes", [announcement])


@case(1_000, "writes")
async def open_transaction(tenant, size):
    """A transaction that stays open on one topic."""
    writes = tenant.messages(record(tenant.name, f"m{n}", f"f{n}", 0) for n in range(size))

    async def load():
        commit = await tenant.hold(writes)
        await asyncio.sleep(_HOLD_SECONDS)
        await commit()
        await tenant.requests.settle()

    return load


@case(100, "requests")
async def waiting_requests(tenant, size):
    """Strong requests of 500 kB, which wait for an open transaction."""
    write = record(tenant.name, "m", "f", 1)
    request = recall(tenant.name, "", [hit(record(tenant.name, "old", "f", 0, 500_000))])

    async def load():
        commit = await tenant.hold(tenant.messages([write]))
        answers = asyncio.gather(*(tenant.ask(request) for _ in range(size)))
        await asyncio.sleep(_HOLD_SECONDS)
        await commit()
        require(all(r["promoted"] == ["m"] for r in await answers), "A strong answer was stale.")

    return load


@case(100, "MB each")
async def unread_answers(tenant, size):
    """Four HTTP requests whose answers are never read."""
    await tenant.store("writes", [record(tenant.name, "m", "f", 1, 990_000)])
    request = recall(tenant.name, "r", [hit(record(tenant.name, "old", "f", 0))])
    body = orjson.dumps([request] * size)
    return partial(_stall, tenant.run, "/v1/recalls", body, len(body), 4)


@case(50, "uploads")
async def stalled_uploads(tenant, size):
    """HTTP uploads of almost 8 MB, which stop just before their end."""
    body = b" " * 7_900_000
    return partial(_stall, tenant.run, "/v1/writes", body, len(body) + 1, size)


@case(10, "writes")
async def oversize_writes(tenant, size):
    """Gzipped writes of 1.25 MB, when the dead letters' topic has Kafka's default limit."""
    kafka, limit = tenant.run.kafka, ("max.message.bytes", str(_KAFKA_MESSAGE_BYTES))
    cluster = Cluster(kafka.settings)
    await cluster.send(SetConfigRequest([kafka.settings.topic("dead-letters")], *limit))
    await cluster.close()
    return partial(_send_gzipped, tenant, record(tenant.name, "m", "f", 0, 1_250_000), size)


@case(1_000, "writes")
async def compressed_backlog(tenant, size):
    """Gzipped copies of a 100 kB write, which take next to no room in Kafka."""
    return partial(_send_gzipped, tenant, record(tenant.name, "m", "f", 0, 100_000), size)


@case(10_000, "messages")
async def foreign_notices(tenant, size):
    """Messages on the notices' topic that no worker sent."""
    return partial(tenant.send, "reassessments", [(None, b"not a notice")] * size)


async def _send_gzipped(tenant, write, copies):
    kafka, ((key, value),) = tenant.run.kafka, tenant.messages([write])
    async with kafka.new_producer(compression_type="gzip") as producer:
        for _ in range(copies):
            await producer.send(kafka.settings.topic("writes"), value, key)
            await asyncio.sleep(0)
    await tenant.requests.settle()


async def _stall(run, path, body, length, clients):
    """Send the body on several connections to the worker, and then neither send nor read."""
    head = f"POST {path} HTTP/1.1\r\nHost: {run.http}\r\nContent-Length: {length}\r\n\r\n".encode()

    async def send(writer):
        with suppress(ConnectionError, RuntimeError):  # the worker may close the connection
            writer.write(head)
            writer.write(body)
            await writer.drain()

    with ExitStack() as connections:
        for _ in range(clients):
            _, writer = await asyncio.open_connection(*run.http.split(":"))
            connections.callback(writer.transport.abort)
            connections.callback(asyncio.create_task(send(writer)).cancel)
        await asyncio.sleep(_HOLD_SECONDS)
