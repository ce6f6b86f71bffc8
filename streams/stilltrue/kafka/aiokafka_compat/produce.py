"""The Produce request. aiokafka's producer hands a batch through five tasks before it is sent."""

from collections import defaultdict

from aiokafka import TopicPartition
from aiokafka.protocol import api
from aiokafka.protocol import types as wire

from ..connection import TIMEOUT
from .fixed_request import FixedRequest, PackedArray

_ALL_IN_SYNC = -1  # in place of a number of acknowledgements
_STRING = wire.String("utf-8")
_PARTITIONS = wire.Array(("number", wire.Int32), ("batch", wire.Bytes))


class _Response(api.Response):  # type: ignore[misc]
    API_KEY = 0
    API_VERSION = 7
    SCHEMA = wire.Schema(
        # A partition's number and error code. Its offsets and timestamp are skipped.
        ("topics", wire.Array(("name", _STRING), ("partitions", PackedArray(">ih24x"))))
    )


class _Request(FixedRequest, api.RequestStruct):  # type: ignore[misc]
    NAME = "Produce"
    API_KEY = 0
    API_VERSION = 7
    RESPONSE_TYPE = _Response
    SCHEMA = wire.Schema(
        ("transactional_id", _STRING),
        ("acks", wire.Int16),
        ("timeout_ms", wire.Int32),
        ("topics", wire.Array(("name", _STRING), ("partitions", _PARTITIONS))),
    )


def produce_request(batches: dict[TopicPartition, bytes]) -> FixedRequest:
    """Return a request that is answered once every in-sync replica has these batches."""
    topics = defaultdict(list)
    for (topic, number), batch in batches.items():
        topics[topic].append((number, batch))
    return _Request(None, _ALL_IN_SYNC, TIMEOUT * 1_000, topics.items())
