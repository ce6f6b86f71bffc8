"""The Fetch request. aiokafka's own takes a call for each field of each partition."""

from collections import defaultdict
from io import BytesIO
from struct import Struct
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.protocol import api
from aiokafka.protocol import types as wire

from .fixed_request import FixedRequest, PackedArray

_CONSUMER = -1  # in place of a replica's id
_UNKNOWN = -1  # in place of a leader epoch or a log's start
_NO_SESSION = (0, -1)
_BYTES, _PARTITION_BYTES = 50 * 2**20, 2**20  # a larger batch comes if it is the first

_STRING = wire.String("utf-8")
_RESPONSE = Struct(">6x4xi")  # the number of topics, after the fields of throttling and sessions
_PARTITION = Struct(">ih24xi")  # its number, an error code, and how many transactions were aborted
_ABORTED = Struct(">qq")
_BATCHES = Struct(">4xi")  # their size, after the preferred replica


class Fetched(NamedTuple):
    """What a broker returned for one partition."""

    partition: TopicPartition
    error_code: int
    aborted: list[tuple[int, int]]  # each transaction's producer and first offset
    batches: bytes


class _Response:
    @staticmethod
    def decode(data: BytesIO) -> list[Fetched]:
        """Return the partitions that have batches or an error."""
        fetched = []
        for _ in range(*_RESPONSE.unpack(data.read(_RESPONSE.size))):
            topic = _STRING.decode(data)
            for _ in range(wire.Int32.decode(data)):
                number, error_code, count = _PARTITION.unpack(data.read(_PARTITION.size))
                aborted = data.read(count * _ABORTED.size) if count > 0 else b""
                (size,) = _BATCHES.unpack(data.read(_BATCHES.size))
                if error_code or size > 0:
                    partition, batches = TopicPartition(topic, number), data.read(max(0, size))
                    transactions = list(_ABORTED.iter_unpack(aborted))
                    fetched.append(Fetched(partition, error_code, transactions, batches))
        return fetched


class _Request(FixedRequest, api.RequestStruct):  # type: ignore[misc]
    NAME = "Fetch"
    API_KEY = 1
    API_VERSION = 11
    RESPONSE_TYPE = _Response
    SCHEMA = wire.Schema(
        ("replica_id", wire.Int32),
        ("max_wait_ms", wire.Int32),
        ("min_bytes", wire.Int32),
        ("max_bytes", wire.Int32),
        ("isolation_level", wire.Int8),
        ("session", wire.Schema(("id", wire.Int32), ("epoch", wire.Int32))),
        # A partition's number, leader epoch, offset, log start and most bytes.
        ("topics", wire.Array(("name", _STRING), ("partitions", PackedArray(">iiqqi")))),
        ("forgotten_topics", wire.Array(_STRING)),
        ("rack", _STRING),
    )


def fetch_request(
    offsets: dict[TopicPartition, int], wait_ms: int, committed: bool
) -> FixedRequest:
    """Return a request for the batches from these offsets on. Its answer is a list of `Fetched`."""
    topics = defaultdict(list)
    for (topic, number), offset in offsets.items():
        topics[topic].append((number, _UNKNOWN, offset, _UNKNOWN, _PARTITION_BYTES))
    return _Request(_CONSUMER, wait_ms, 1, _BYTES, committed, _NO_SESSION, topics.items(), [], "")
