"""The ListOffsets request, which the barrier sends for every batch of requests."""

from functools import lru_cache
from typing import TypeAlias

from aiokafka.protocol import api
from aiokafka.protocol import types as wire

from .fixed_request import FixedRequest, PackedArray

# Each topic's name, with the number and the leader epoch of some of its partitions.
Partitions: TypeAlias = tuple[tuple[str, tuple[tuple[int, int], ...]], ...]

_CONSUMER = -1  # in place of a replica's id
_NAME = ("name", wire.String("utf-8"))


class _Response(api.Response):  # type: ignore[misc]
    API_KEY = 2
    API_VERSION = 4
    SCHEMA = wire.Schema(
        ("throttle_time_ms", wire.Int32),
        # A partition's number, error code and offset. Its timestamp and leader epoch are skipped.
        ("topics", wire.Array(_NAME, ("partitions", PackedArray(">ih8xq4x")))),
    )


class _Request(FixedRequest, api.RequestStruct):  # type: ignore[misc]
    NAME = "ListOffsets"
    API_KEY = 2
    API_VERSION = 4  # the first with leader epochs, to which aiokafka gives the wrong width
    RESPONSE_TYPE = _Response
    SCHEMA = wire.Schema(
        ("replica_id", wire.Int32),
        ("isolation_level", wire.Int8),
        # A partition's number and leader epoch, and the time that is asked for.
        ("topics", wire.Array(_NAME, ("partitions", PackedArray(">iiq")))),
    )


@lru_cache(maxsize=128)
def offsets_request(partitions: Partitions, when: int, committed: bool) -> FixedRequest:
    """Return a request for offsets at `when`, which a leader in any other epoch refuses."""
    topics = [(name, [(*partition, when) for partition in led]) for name, led in partitions]
    return _Request(_CONSUMER, int(committed), topics)
