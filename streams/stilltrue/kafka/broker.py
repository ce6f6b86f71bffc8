"""What the engine needs of Kafka: sending results and notices, end offsets, and retention."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from time import monotonic
from typing import Any

from stilltrue_resolver import RESULTS, Offsets, Outgoing, Unavailable, floor_ms, times

from ..settings import Settings
from ..tracing import Trace
from . import topics
from .cluster import Cluster
from .producer import Message, Producer
from .results import reply_partition

_CACHE_SECONDS = 5  # how long a topic is taken to exist, or its settings to be the same
_SKEW_MS = 60_000  # by which a broker's clock may be ahead of this worker's


class KafkaBroker:
    """The topics of one prefix, with a producer and a connection for requests to the brokers."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self.producer = Producer(settings)
        self.inputs = tuple(map(settings.topic, topics.STATE))
        self.notices = settings.topic(topics.REASSESSMENTS)
        self.applied = (*self.inputs, self.notices)  # the topics whose offsets Redis keeps
        self.replied_to: set[str] = set()  # reply topics by full name, until they are checked
        self._existing: dict[str, float] = {}  # reply topics, each with its cache expiry
        self._retention: tuple[float, dict[str, int | None]] = (0, {})  # with its expiry

    async def send(self, messages: list[Outgoing], traces: Sequence[Trace] = ()) -> None:
        """Send results and notices. One whose `reply_to` topic is missing goes to `results`."""
        if not messages:
            return
        names = {message.topic for message in messages}
        missing = await self.missing(names)
        full = {name: self.settings.topic(RESULTS if name in missing else name) for name in names}
        batch = [
            Message(full[message.topic], message.key, message.value, trace, _partition_of(message))
            for message, trace in zip(messages, traces or repeat(()), strict=False)
        ]
        try:
            await self.producer.send(batch)
        except Unavailable:
            self._existing.clear()
            raise

    async def missing(self, reply_topics: Iterable[str]) -> set[str]:
        """Return the reply topics that do not exist. Sending to one would hold up all sends."""
        now = monotonic()
        unknown = {
            self.settings.topic(name): name
            for name in reply_topics
            if name not in topics.ALL and self._existing.get(name, 0) < now
        }
        if not unknown:
            return set()
        existing = (await self.cluster.metadata(list(unknown))).topics
        self._existing = {name: until for name, until in self._existing.items() if until >= now}
        self.replied_to |= existing.keys()
        self._existing |= {unknown[name]: now + _CACHE_SECONDS for name in existing}
        return {unknown[name] for name in unknown.keys() - existing.keys()}

    async def end_offsets(self) -> Offsets:
        """Return the end of each input partition, past any open transaction."""
        return await self.cluster.end_offsets(self.inputs)

    async def copies(self, now: times.Instant) -> list[dict[str, Any]]:
        """Return, for an erase's receipt, when each topic will have dropped what it holds now."""
        if self._retention[0] < monotonic():
            self._retention = monotonic() + _CACHE_SECONDS, await self._read_retention(now)
        return [
            {"where": "kafka", "name": name, "gone_by": _time_after(now, ms)}
            for name, ms in self._retention[1].items()
            if name != self.notices  # notices carry no text
        ]

    async def close(self) -> None:
        """Disconnect."""
        await self.producer.close()
        await self.cluster.close()

    async def _read_retention(self, now: times.Instant) -> dict[str, int | None]:
        """Return how long each topic keeps a message, in milliseconds; None if unknown.

        Reply topics are reported as one, since their names may name tenants.
        """
        configs = await topics.configs(self.settings)
        kept = {name: topics.kept_ms(config) for name, config in configs.items()}
        # A future timestamp, set by a producer before the switch to broker time, delays deletion.
        described = (await self.cluster.metadata(list(map(self.settings.topic, topics.ALL)))).topics
        ahead = await self.cluster.offsets(described, floor_ms(now) + _SKEW_MS)
        for name, topic in described.items():
            if any(ahead[topic.partition(number)] >= 0 for number in topic.leaders):
                kept[name] = None
        if replies := [kept.pop(n) for n in list(kept) if topics.is_reply_topic(self.settings, n)]:
            longest = None if None in replies else max(ms or 0 for ms in replies)
            kept[self.settings.topic(f"{RESULTS}.*")] = longest
        return kept


def _partition_of(message: Outgoing) -> int | None:
    is_notice = message.topic == topics.REASSESSMENTS
    return None if is_notice else reply_partition.chosen_by(message.key)


def _time_after(now: times.Instant, ms: int | None) -> str | None:
    century = 100 * 365 * 24 * 3_600_000
    return None if ms is None or ms > century else times.format(now + ms * times.MILLISECOND)
