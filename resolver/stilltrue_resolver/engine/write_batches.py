"""Divides a batch of writes into the parts that are read, decided and committed together."""

from collections import defaultdict
from collections.abc import Iterable

from ..messages.writes import Put, Write
from ..store.protocol import SHARDS, shard_of
from ..values.batches import batched
from ..values.ids import EVERY_TENANT, Key
from .loader import ShardTenant
from .transactor import Work

_PART = 250  # writes. More would not fit the CPU's cache, and their commit would hold up Redis.
_AT_ONCE = 4  # parts, so that Redis works on one while Python decides another
_WORTH_A_PART = 60  # writes, for which round trips of their own pay
_WRITES_PER_GROUP = 16  # for a tenant that workers contend for


def divide(batch: Iterable[Write]) -> list[tuple[list[int], list[Work[Write]]]]:
    """Share out all the shards among a few lists, and return each list with its parts."""
    by_tenant: dict[Key, list[Write]] = defaultdict(list)
    for write in batch:
        by_tenant[write.tenant].append(write)
    tenants: list[list[Key]] = [[] for _ in range(SHARDS)]
    for tenant in by_tenant:
        for shard in range(SHARDS) if tenant == EVERY_TENANT else (shard_of(tenant),):
            tenants[shard].append(tenant)
    size, busy_shards = sum(map(len, by_tenant.values())), sum(map(bool, tenants))
    count = min(_AT_ONCE, 1 + size // _WORTH_A_PART, busy_shards or 1)
    busiest_first = sorted(range(SHARDS), key=lambda shard: -len(tenants[shard]))
    shares = [busiest_first[first::count] for first in range(count)]
    return [(shards, _parts(shards, tenants, by_tenant)) for shards in shares]


def split_by_fact(batch: list[Write], clashes: int) -> list[list[Write]]:
    """Split a tenant's writes into small groups that each keep a fact's writes together.

    Groups that keep clashing probably clash with each other, so they become one again.
    """
    count = 1 + len(batch) // _WRITES_PER_GROUP if clashes < 3 else 1
    groups: dict[int, list[Write]] = defaultdict(list)
    for write in batch:
        row = (isinstance(write, Put) and write.version.fact) or write.name
        groups[hash(row) % count].append(write)
    return list(groups.values())


def _parts(
    shards: list[int], tenants: list[list[Key]], by_tenant: dict[Key, list[Write]]
) -> list[Work[Write]]:
    parts: list[Work[Write]] = []
    part: dict[ShardTenant, list[Write]] = {}
    room = 0
    for shard in shards:
        for tenant in tenants[shard]:
            writes = by_tenant[tenant]
            for some in batched(writes, _PART) if len(writes) > _PART else (writes,):
                if room <= 0:
                    part, room = {}, _PART
                    parts.append(part)
                part[shard, tenant] = some
                room -= len(some)
    return parts
