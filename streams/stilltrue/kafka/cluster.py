"""Asks the brokers which topics exist, and where their logs start and end.

No answer rests on one broker's word: `aiokafka_compat.agreement` says why, and what is enough.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors

from stilltrue_resolver import Offsets, Unavailable, Unusable

from ..settings import Settings
from . import connection
from .aiokafka_compat.clients import Client
from .aiokafka_compat.fetch import fetch
from .aiokafka_compat.list_offsets import offsets_request
from .aiokafka_compat.metadata import NO_ID, Topic
from .consumer import Partition, Positions

START, END = -2, -1  # in place of a time, as Kafka's protocol has them

_RETRY_SECONDS = 0.1
_SETTLE_WITHIN = (
    connection.TIMEOUT - 3
)  # seconds; short of the timeout, whose error names no broker
# Error codes: no such partition here, no leader yet, another leader, an older or a newer epoch.
_LEADER_CHANGING = (3, 5, 6, 74, 75)


class _NoLeader(Unavailable):
    """A partition has no leader whose word can be taken just now."""


class Metadata(NamedTuple):
    """The number of brokers that are up, and the topics that were asked about."""

    brokers: int
    topics: dict[str, Topic]  # those that exist
    unsure: list[str]  # topics of which Kafka cannot yet tell whether they exist


class Cluster:
    """A connection for short requests. A consumer's would be held up by its long polls."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Any = None
        self._connecting = asyncio.Lock()
        self._last_topics: dict[tuple[str, ...], dict[str, Topic]] = {}

    async def send(self, request: Any) -> Any:
        """Send a request that any broker can answer, and return the reply."""
        async with self._connection() as client:
            return await client.send(client.get_random_node(), request)

    async def metadata(self, names: Sequence[str]) -> Metadata:
        """Describe those of the topics that exist. It creates none, whatever the brokers allow."""
        async with self._connection() as client:
            return await _agreed_metadata(client, tuple(names))

    async def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        """Describe the topics. Raises `Unavailable` if one does not exist."""
        return _require(names, (await self.metadata(names)).topics)

    async def end_offsets(self, names: tuple[str, ...]) -> Offsets:
        """Return the end of every partition that these topics have, as of a moment after this call.

        Open transactions count. A reader of only committed ones would miss a transaction that
        has committed, but whose markers are not yet written.
        """
        last = self._last_topics.get(names) or await self.topics(names)
        self._last_topics[names], ends = await self._current_offsets(last, END, committed=False)
        return {partition: end for partition, end in ends.items() if end}

    async def offsets(
        self, topics: dict[str, Topic], when: int, committed: bool = False
    ) -> Offsets:
        """Return each partition's offset at `START`, at `END`, or at a time in milliseconds.

        For a time it is the first offset at or after it, or -1 if there is none. With `committed`,
        the end is before any open transaction. The keys are those of `Topic.partition`.
        """
        current, offsets = await self._current_offsets(topics, when, committed)
        if current == topics:
            return offsets
        partitions = [topic.partition(n) for topic in topics.values() for n in topic.leaders]
        if not offsets.keys() >= set(partitions):
            raise Unavailable("A topic has just been deleted and created again.")
        return {partition: offsets[partition] for partition in partitions}

    async def positions(
        self, topics: dict[str, Topic], when: int, committed: bool = False
    ) -> Positions:
        """Return what `offsets` does, keyed as a consumer's positions are."""
        offsets = await self.offsets(topics, when, committed)
        return {(name, n): offsets[t.partition(n)] for name, t in topics.items() for n in t.leaders}

    async def fetch(self, leader: int, partition: Partition, offset: int) -> bytes:
        """Return some of a partition's batches from this offset on, committed or not."""
        offsets = {TopicPartition(*partition): offset}
        async with self._connection() as client:
            for _, error, _, batches in await fetch(client, leader, offsets, 0, committed=False):
                if error:
                    raise errors.for_code(error)(partition[0])
                return bytes(batches)
        return b""

    async def close(self) -> None:
        """Disconnect."""
        if self._client is not None:
            await connection.close_promptly(self._client.close())

    async def _current_offsets(
        self, expected: dict[str, Topic], when: int, committed: bool
    ) -> tuple[dict[str, Topic], Offsets]:
        """Return the topics as they are now, and their offsets according to their true leaders."""
        deadline = monotonic() + _SETTLE_WITHIN
        async with self._connection() as client:
            while True:
                try:
                    return await _confirmed_offsets(client, expected, when, committed)
                except _NoLeader:
                    if monotonic() > deadline:
                        await self._disconnect(client)  # another bootstrap broker may know better
                        raise
                await asyncio.sleep(_RETRY_SECONDS)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Client]:
        """Yield the client, with a time limit and its errors translated."""
        async with connection.translate_errors():
            client = await self._connected()
            try:
                yield client
            except (errors.KafkaConnectionError, errors.NodeNotReadyError):
                await self._disconnect(client)
                raise

    async def _connected(self) -> Any:
        if self._client is None:
            async with self._connecting:
                if self._client is None:
                    client = Client(**connection.options(self._settings))
                    try:
                        await client.bootstrap()
                    except errors.KafkaConnectionError:
                        await connection.raise_if_refused(self._settings)
                        raise
                    self._client = client
        return self._client

    async def _disconnect(self, client: Any) -> None:
        """Drop the client. A new one finds brokers that have moved, and revoked credentials."""
        if self._client is client:
            self._client = None
            await connection.close_promptly(client.close())


async def _confirmed_offsets(
    client: Client, expected: dict[str, Topic], when: int, committed: bool
) -> tuple[dict[str, Topic], Offsets]:
    """Ask the expected leaders while their replicas confirm them, which takes one round trip.

    The order does not matter, since a leader answers only in the epoch that is confirmed.
    """
    names, listing = tuple(expected), _list_offsets(client, expected, when, committed)
    offsets: asyncio.Task[Any] = asyncio.create_task(listing)
    offsets.add_done_callback(connection.ignore_failure)
    topics = _require(names, (await _agreed_metadata(client, names, expected)).topics)
    if topics == expected:
        return topics, await offsets
    return topics, await _list_offsets(client, topics, when, committed)


async def _agreed_metadata(
    client: Client, names: tuple[str, ...], expected: dict[str, Topic] | None = None
) -> Metadata:
    """Return what every live replica of the topics says, and wait a while for them to agree."""
    deadline = monotonic() + _SETTLE_WITHIN
    while True:
        (brokers, topics, unsure, _), silent, dissenting = await client.describe(names, expected)
        if not silent and not dissenting:
            break
        if monotonic() > deadline:
            problem = "does not answer" if silent else "disagrees with the others on who leads"
            raise Unavailable(f"Kafka's broker {min(silent or dissenting)} {problem}.")
        expected = None
        await asyncio.sleep(_RETRY_SECONDS)
    if unsure:
        raise Unavailable(f"Kafka cannot tell just now whether {unsure[0]} exists.")
    for name, topic in topics.items():
        if topic.id == NO_ID:
            raise Unusable(
                f"Kafka gives the topic {name} no id, so its offsets cannot be told from another "
                "topic's. stilltrue needs topic ids, which Kafka has with "
                "inter.broker.protocol.version 2.8 or later."
            )
    return Metadata(len(brokers), topics, unsure)


def _require(names: Sequence[str], topics: dict[str, Topic]) -> dict[str, Topic]:
    if missing := [name for name in names if name not in topics]:
        raise Unavailable(f"The topic {missing[0]} does not exist. A worker creates it.")
    return topics


async def _list_offsets(
    client: Client, topics: dict[str, Topic], when: int, committed: bool
) -> Offsets:
    """Ask each partition's leader. The answer counts only if `topics` is confirmed."""
    by_leader: dict[int, dict[str, tuple[tuple[int, int], ...]]] = defaultdict(dict)
    for name, topic in topics.items():
        if not topic.half_live:
            raise _NoLeader(f"Most replicas of a partition of {name} are down.")
        for leader in set(topic.leaders.values()):
            if leader not in topic.witnesses:
                raise _NoLeader(f"A partition of {name} has no leader.")
            by_leader[leader][name] = tuple(
                p for p in topic.epochs if topic.leaders[p[0]] == leader
            )
    requests = [
        client.send(leader, offsets_request(tuple(partitions.items()), when, committed))
        for leader, partitions in by_leader.items()
    ]
    replies = [await requests[0]] if len(requests) == 1 else await asyncio.gather(*requests)
    offsets: Offsets = {}
    for name, partitions in (topic for reply in replies for topic in reply.topics):
        for number, error, _, offset, _ in partitions:
            if error in _LEADER_CHANGING:
                raise _NoLeader(f"The leader of {name} partition {number} is changing.")
            if error:
                raise errors.for_code(error)(name)
            offsets[topics[name].partition(number)] = offset
    return offsets
