"""Sends one Fetch request, and evens out the versions of its answer."""

from collections import defaultdict
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.protocol.fetch import FetchRequest

_BYTES, _PARTITION_BYTES = 50 * 2**20, 2**20  # a larger batch comes if it is the first


class Fetched(NamedTuple):
    """What a broker returned for one partition."""

    partition: TopicPartition
    error_code: int
    aborted: list[tuple[int, int]] | None  # each transaction's producer and first offset
    batches: bytes


async def fetch(
    client: Any, node: int, offsets: dict[TopicPartition, int], wait_ms: int, committed: bool
) -> list[Fetched]:
    """Ask a broker for the batches from these offsets on. Partitions with nothing are left out."""
    topics = defaultdict(list)
    for (topic, number), offset in offsets.items():
        topics[topic].append((number, offset, _PARTITION_BYTES))
    reply = await client.send(node, FetchRequest(wait_ms, 1, _BYTES, committed, [*topics.items()]))
    aborted = -2 if reply.API_VERSION >= 11 else -1  # version 11 adds a preferred replica
    return [
        Fetched(TopicPartition(topic, number), error_code, fields[aborted], batches)
        for topic, partitions in reply.topics
        for number, error_code, *fields, batches in partitions
        if error_code or batches
    ]
