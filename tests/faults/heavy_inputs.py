"""One tenant's heavy or harmful input, as faults for the soak. Each adds its checks to the load."""

import asyncio
import json
from itertools import count

from tests.faults.load import FIRST
from tests.faults.nemesis import named
from tests.support.messages import (
    chain,
    change,
    connection,
    ending,
    on_record,
    on_source,
    recall,
    record,
)

SECRET = "erased text"
_STALE = {"id": "m", "content": "a snippet"}


class HeavyInputs:
    """The workers must have the injection `poison`."""

    def __init__(self, cluster, load):
        self.cluster, self.load = cluster, load
        self._numbers = count()
        (cluster.folder / "poisoned").touch()
        self.faults = named(
            self.edits_with_one_date,
            self.many_retractions,
            self.many_pinned_versions,
            self.large_records_deleted,
            self.long_chain_reopened,
            self.erase_of_a_pile,
            self.write_that_raises,
            self.job_that_raises,
            self.foreign_notice,
        )

    async def edits_with_one_date(self):
        tenant = await self._send("writes", (record("m", 1, n) for n in range(1_000)))
        await asyncio.sleep(0.002)  # the broker's clock counts milliseconds
        await self._send("writes", [record("m", 1, "last")], tenant)
        await self._expect(tenant, recall(_STALE), lambda r: r["memories"][0]["content"], "last")

    async def many_retractions(self):
        wrong = (ending("retract", FIRST + n, id="m", grounds="wrong") for n in range(1_000))
        tenant = await self._send("writes", [record("m", FIRST), *wrong])
        await self._expect(tenant, recall({"id": "m"}), _reasons, ["retracted"])

    async def many_pinned_versions(self):
        old = [record(n, FIRST + n, "old", "f") for n in range(200)]
        tied = [record(f"new{n}", FIRST + 200, "new", "f") for n in range(200)]
        tenant = await self._send("writes", old + tied)
        pins = (on_record(n, FIRST + n) for n in range(200))
        await self._send("connections", [connection("c", 1, *pins)], tenant)
        await self._expect_statuses(tenant, {"c": "reopened"})

    async def large_records_deleted(self):
        tenant = await self._send("writes", (record(n, 1, "x" * 400_000) for n in range(5)))
        await self._send("writes", (ending("delete", 2, id=n) for n in range(5)), tenant)
        hits = ({"id": n} for n in range(5))
        await self._expect(tenant, recall(*hits), _reasons, ["deleted"] * 5)

    async def long_chain_reopened(self):
        tenant = await self._send("connections", chain(100, on_source("heavy", 1)))
        await self._send("changes", [change("heavy", 2, 3)], tenant)
        await self._expect_statuses(tenant, dict.fromkeys(range(100), "reopened"))

    async def erase_of_a_pile(self):
        edits = [record("m", 1, f"{SECRET} {n}", "f") for n in range(300)]
        wrong = [ending("retract", FIRST + n, id="m", grounds=SECRET) for n in range(300)]
        tenant = await self._send("writes", edits + wrong)
        await self._send("connections", [connection("c", 2, on_record("m", 1), a=SECRET)], tenant)

        def check(receipt):
            assert (receipt["records"], receipt["connections"]) == (["m"], ["c"]), receipt

        await self.load.ask(ending("erase", 3, fact_id="f", tenant=tenant), check, "writes")

    async def write_that_raises(self):
        writes = [record(id, 1, tenant=self._new_tenant()) for id in ("raises", "m")]
        self.load.bad.add(json.dumps(writes[0]).encode())
        await self.cluster.deliver("writes", *writes, partition=0)
        await self._expect(writes[1]["tenant"], recall({"id": "m"}), lambda r: r["untracked"], [])

    async def job_that_raises(self):
        drawn = (connection(id, 2, on_source("heavy", 1)) for id in ("job raises", "c"))
        tenant = await self._send("connections", drawn)
        await self._send("changes", [change("heavy", 2, 3)], tenant)
        await self._expect_statuses(tenant, {"c": "reopened"})

    async def foreign_notice(self):
        await self.cluster.deliver("reassessments", b"[]", b"not a notice")

    def _new_tenant(self):
        return f"heavy-{next(self._numbers)}"

    async def _send(self, topic, bodies, tenant=None):
        tenant = tenant or self._new_tenant()
        await self.cluster.deliver(topic, *({"tenant": tenant} | body for body in bodies))
        return tenant

    async def _expect(self, tenant, request, found_in, expected):
        def check(result):
            assert found_in(result) == expected, f"{tenant}: {result}"

        await self.load.ask(request | {"tenant": tenant}, check)

    async def _expect_statuses(self, tenant, statuses):
        """Expect these statuses of a check now, and of the last notices in the end."""
        self.load.last_statuses[tenant] = statuses
        request = {"op": "check", "connection_ids": list(statuses)}
        await self._expect(tenant, request, _statuses, statuses)


def _reasons(result):
    return [entry["reason"] for entry in result["withheld"]]


def _statuses(result):
    return {entry["id"]: entry["status"] for entry in result["connections"]}
