"""The ListOffsets request, which the barrier sends for every batch of requests.

aiokafka's pure Python takes a tenth of an idle round trip to encode it and decode its answer.
The request seldom changes, and while the topics are quiet neither does the answer, so both are
cached.
"""

from functools import lru_cache
from io import BytesIO
from typing import Any, TypeAlias

from aiokafka.protocol import api, offset
from aiokafka.protocol import types as wire

from .fixed_request import FixedRequest

# Each topic's name, with the number and the leader epoch of some of its partitions.
Partitions: TypeAlias = tuple[tuple[str, tuple[tuple[int, int], ...]], ...]

_CONSUMER = -1  # in place of a replica's id
_PARTITIONS = wire.Array(("number", wire.Int32), ("epoch", wire.Int32), ("when", wire.Int64))

_parse = lru_cache(maxsize=32)(offset.OffsetResponse_v4.decode)


class _Response(offset.OffsetResponse_v4):  # type: ignore[misc]
    @classmethod
    def decode(cls, data: BytesIO) -> Any:
        return _parse(data.read())


class _Request(FixedRequest, api.RequestStruct):  # type: ignore[misc]
    NAME = "ListOffsets"
    API_KEY = 2
    API_VERSION = 4  # the first with leader epochs, to which aiokafka gives the wrong width
    RESPONSE_TYPE = _Response
    SCHEMA = wire.Schema(
        ("replica_id", wire.Int32),
        ("isolation_level", wire.Int8),
        ("topics", wire.Array(("name", wire.String("utf-8")), ("partitions", _PARTITIONS))),
    )


@lru_cache(maxsize=128)
def offsets_request(partitions: Partitions, when: int, committed: bool) -> FixedRequest:
    """Return a request for offsets at `when`, which a leader in any other epoch refuses."""
    topics = [(name, [(*partition, when) for partition in led]) for name, led in partitions]
    return _Request(_CONSUMER, int(committed), topics)
