"""An engine on a store, with a clock that the test moves and a broker that keeps what is sent."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from itertools import count

from stilltrue_resolver.clock import floor_ms, from_ms
from stilltrue_resolver.engine import Engine, JobRunner
from stilltrue_resolver.errors import Refused
from stilltrue_resolver.messages import requests, results
from stilltrue_resolver.messages.parser import Parser
from stilltrue_resolver.store.memory import MemoryStore
from stilltrue_resolver.store.sqlite import SqliteStore
from stilltrue_resolver.values import times
from stilltrue_resolver.values.fact_key import FactKey


class Rig:
    def __init__(self, store, fact_key="fact_id"):
        self.store = store
        self.now = times.parse("2027-01-01", "now")
        self.sent = defaultdict(list)
        self.parser = Parser("stilltrue", FactKey(fact_key))
        self.engine = self.new_engine()
        self._offsets = count()

    def new_engine(self):
        return Engine(self.store, self.parser, lambda: self.now)

    @property
    def epoch_now(self):
        return self.now - times.EPOCH

    def decode(self, topic, body, sent_ms=None):
        sent = from_ms(floor_ms(self.now) if sent_ms is None else sent_ms)
        return self.parser.readers[topic](json.dumps(body).encode(), sent, next(self._offsets))

    async def put(self, topic, *bodies, tenant="t"):
        await self.engine.apply([self.decode(topic, {"tenant": tenant} | b) for b in bodies])

    async def ask(self, request):
        message = json.dumps({"request_id": "r", "tenant": "t"} | request).encode()
        try:
            ((result, _),) = await self.engine.answer([requests.read(self.parser, message)])
        except Refused as refusal:
            address = requests.address_of(self.parser, message)
            result = results.error(address, refusal.code, str(refusal))
        return json.loads(result.value)

    async def statuses(self, *ids, tenant="t"):
        result = await self.ask({"op": "check", "tenant": tenant, "connection_ids": ids})
        return [entry["status"] for entry in result["connections"]]

    async def drain(self):
        """Run jobs until none is due."""
        while await JobRunner(self.engine, self).round():
            pass

    async def notices(self):
        """Run the jobs, and return the notices sent since the last call."""
        await self.drain()
        return self.sent.pop("reassessments", [])

    async def dump(self):
        """Return every byte that the store holds."""
        if isinstance(self.store, MemoryStore):
            parts = [job for shard in self.store.shards for job in shard.due]
            for tenant in (t for shard in self.store.shards for t in shard.tenants.values()):
                parts += [*tenant.rows, *tenant.rows.values(), *tenant.index]
            return b"\n".join(parts)
        if isinstance(self.store, SqliteStore):
            with closing(sqlite3.connect(self.store.path)) as db:
                query = "SELECT name FROM rows UNION ALL SELECT value FROM rows UNION ALL "
                query += "SELECT member FROM members UNION ALL SELECT job FROM jobs"
                return b"\n".join(part for (part,) in db.execute(query))
        client = await self.store.client()
        keys = [key async for key in client.scan_iter(self.store.prefix + ":*", count=10_000)]
        return b"\n".join(keys + [await client.dump(key) for key in keys])

    # The engine's Broker

    async def send(self, messages):
        for message in messages:
            self.sent[message.topic].append(json.loads(message.value))

    async def end_offsets(self, committed=False):
        return {}

    async def copies(self, now):
        return []
