"""How often a connection was reused, in bounded space, whatever the order and the repeats.

Its row keeps the lowest hashes of the instants. Once there are too many to keep them all, how
closely those lie says how many there were, give or take 3%.
"""

from bisect import bisect_left

import msgspec

from .. import limits, names
from ..identity import digest
from ..table import Table
from ..times import Instant
from . import places

_HASH_BYTES = 6

_decode = msgspec.msgpack.Decoder(list[int]).decode


def note(table: Table, connection: bytes, instant: Instant) -> None:
    lowest = _lowest(table, connection)
    # With the name in it, no two connections are off by the same share.
    hashed = int.from_bytes(digest(connection + names.pack(instant))[:_HASH_BYTES])
    place = bisect_left(lowest, hashed)
    if place <= limits.EXACT_REUSES and lowest[place : place + 1] != [hashed]:
        lowest.insert(place, hashed)
        del lowest[limits.EXACT_REUSES + 1 :]
        table.save(places.reuses(connection), lowest)


def count(table: Table, connection: bytes) -> int:
    lowest = _lowest(table, connection)
    if len(lowest) <= limits.EXACT_REUSES:
        return len(lowest)
    return max(len(lowest), (limits.EXACT_REUSES << 8 * _HASH_BYTES) // lowest[-1])


def _lowest(table: Table, connection: bytes) -> list[int]:
    return table.row(places.reuses(connection), _decode, list)
