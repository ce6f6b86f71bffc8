"""Counts a connection's reuses in bounded space, whatever the order and the repeats.

Its row is a k-minimum-values sketch: it keeps the lowest hashes of the reuses' instants. While it
holds them all, the count is exact. After that, how close together they lie gives it to about 3%.
"""

from bisect import bisect_left

import msgspec

from ...state import episode_names, row_names
from ...state.transaction import Transaction
from ...values import limits
from ...values.ids import digest
from ...values.times import Instant

_HASH_BYTES = 6

_decode = msgspec.msgpack.Decoder(list[int]).decode


def add(tx: Transaction, connection: bytes, instant: Instant) -> None:
    """Record that a connection was reused at an instant."""
    # Hashing the name too keeps the errors of different connections independent.
    hashed = digest(connection + row_names.pack(instant))[:_HASH_BYTES]
    add_hashed(tx, connection, int.from_bytes(hashed))


def add_hashed(tx: Transaction, connection: bytes, hashed: int) -> None:
    """Record a reuse by its hash."""
    lowest = hashes(tx, connection)
    index = bisect_left(lowest, hashed)
    if index <= limits.EXACT_REUSES and lowest[index : index + 1] != [hashed]:
        lowest.insert(index, hashed)
        del lowest[limits.EXACT_REUSES + 1 :]
        tx.save(episode_names.reuses(connection), lowest)


def count(tx: Transaction, connection: bytes) -> int:
    """Return how often a connection was reused."""
    lowest = hashes(tx, connection)
    if len(lowest) <= limits.EXACT_REUSES:
        return len(lowest)
    return max(len(lowest), (limits.EXACT_REUSES << 8 * _HASH_BYTES) // lowest[-1])


def hashes(tx: Transaction, connection: bytes) -> list[int]:
    """Return the hashes that are kept of a connection's reuses, in order."""
    return tx.row(episode_names.reuses(connection), _decode, list)
