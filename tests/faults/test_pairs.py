"""Write-then-recall pairs from a plain producer with no keys, on three workers under load."""

import asyncio

from tests.faults.load import LONG_TIMEOUT, Load, numbered
from tests.support.messages import recall

TENANTS = 100


async def assert_each_recall_sees_its_write(cluster, total, pause):
    """`pause` is that of the other load, which does not wait for its answers."""
    cluster.injections, cluster.partitions = (), 6
    await cluster.start(workers=3)
    numbers = list(range(1, total // TENANTS + 1))

    async def pairs(tenant):
        seen = []
        for number in numbers:
            await cluster.send("writes", numbered(tenant, number))
            result = await cluster.ask(recall(numbered(tenant, 0), tenant=tenant) | LONG_TIMEOUT)
            seen += [memory["content"] for memory in result["memories"]]
        return seen

    async with Load(cluster, pause=pause) as load:
        seen = await asyncio.gather(*(pairs(f"pairs-{n}") for n in range(TENANTS)))
    assert seen == [numbers] * TENANTS
    assert (await load.report()).problems == {}


async def test_a_thousand_recalls_each_see_the_write_before_them(cluster):
    await assert_each_recall_sees_its_write(cluster, 1_000, pause=0.1)
