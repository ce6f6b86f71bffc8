"""The client over Kafka. It needs no access to Redis."""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import Any

import msgspec

from stilltrue_resolver import REASSESSMENTS, RESULTS, Unavailable, Unusable, results

from ...errors import NoAnswer
from ...kafka import groups
from ...kafka.cluster import END, START, Cluster
from ...kafka.consumer import flatten
from ...kafka.group_consumer import Subscription
from ...kafka.producer import Message, Producer
from ...kafka.results import ResultListener, reply_partition
from ...kafka.tail import Tail
from ...settings import Settings
from .base import (
    Envelope,
    NoticeSubscription,
    client_errors,
    needs_fact_key,
    require_fact_key,
)
from .deferring import Deferring

_LOOKUP_WITHIN = 2  # seconds that a write waits to learn the workers' fact key
_LOOKUP_EVERY = 60  # seconds, for as long as no worker has recorded one

log = logging.getLogger("stilltrue")

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class KafkaTransport(Deferring):
    """Sends messages to the topics, and reads one partition of `reply_to` or of the results."""

    def __init__(self, settings: Settings, reply_to: str | None) -> None:
        super().__init__()
        self._settings = settings
        self._cluster = Cluster(settings)
        self._producer = Producer(settings)
        topic = reply_to or settings.topic(RESULTS)
        self._results = ResultListener(settings, self._cluster, topic, one_partition=True)
        self._existing: set[str] = set()  # topics
        self._looking_up = asyncio.Lock()
        self._next_lookup = 0.0

    async def send(self, envelopes: list[Envelope]) -> None:
        """Send messages, and return once Kafka has them."""
        self.require_open()
        messages = [
            Message(self._settings.topic(topic), key, value) for topic, key, value in envelopes
        ]
        with client_errors():
            if unseen := {message.topic for message in messages} - self._existing:
                self._existing.update(await self._cluster.topics(list(unseen)))
            if monotonic() >= self._next_lookup and needs_fact_key(envelopes):
                await self._check_fact_key()
            self.require_open()  # or a close in the meantime would leave a new producer running
            await self._producer.send(messages)

    async def ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        """Send requests, and return every page of their results, in the requests' order."""
        await self.before_request()
        self.require_open()
        try:
            with client_errors():
                async with self._results.listening():
                    return await self._ask(envelopes, seconds)
        except TimeoutError:
            where = f"the prefix `{self._settings.prefix}` on {self._settings.kafka}"
            raise NoAnswer(
                f"No answer in {seconds:g} s. Is a worker running for {where}?"
            ) from None

    async def subscribe(self, group: str | None, from_start: bool) -> NoticeSubscription:
        """Start reading notices: all of them, or a share of them as a member of `group`."""
        self.require_open()
        topic = self._settings.topic(REASSESSMENTS)
        with client_errors():
            if group is None:
                tail = Tail(self._settings, self._cluster, topic)
                await tail.start(START if from_start else END)
                return _Notices(self, tail)
            await self._cluster.topics([topic])
            group = self._settings.topic(f"handlers.{group}")
            subscription = Subscription(self._settings, group, topic)
            await subscription.join()
            return _Notices(self, subscription)

    async def close(self) -> None:
        """Disconnect for good."""
        await self.send_deferred()
        self.closed = True
        await self._results.close()
        await asyncio.gather(self._producer.close(), self._cluster.close())

    async def _ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        """Ask under new ids, which send the results to the partition that this client reads."""
        requests, result_keys = [], []
        for topic, key, value in envelopes:
            request_id = reply_partition.new_request_id(self._results.partition)
            request = msgspec.json.encode(_decode_fields(value) | {"request_id": request_id})
            requests.append(Envelope(topic, key, request))
            result_keys.append(results.key(key.decode(), request_id))
        async with self._results.expecting(result_keys) as wait:
            await self.send(requests)
            async with asyncio.timeout(seconds):
                return await wait()

    async def _check_fact_key(self) -> None:
        """Raise if the workers have another fact key. If theirs is unknown, let the write go."""
        async with self._looking_up:
            if monotonic() < self._next_lookup:
                return
            try:
                async with asyncio.timeout(_LOOKUP_WITHIN):
                    fact_keys = await groups.noted_fact_keys(self._settings)
            except (Unavailable, TimeoutError):
                fact_keys = []
            except Unusable as refusal:
                log.warning("`fact_key` cannot be checked against the workers'. %s", refusal)
                self._next_lookup = inf
                return
            if fact_keys:
                require_fact_key(self._settings.parser().fact_key, fact_keys)
            self._next_lookup = inf if fact_keys else monotonic() + _LOOKUP_EVERY


class _Notices:
    """A `NoticeSubscription`. A ticket is a notice's partition and offset."""

    def __init__(self, transport: KafkaTransport, reader: Tail | Subscription) -> None:
        self._transport = transport
        self._reader = reader

    async def poll(self) -> list[tuple[Any, bytes]]:
        self._transport.require_open()
        with client_errors():
            if isinstance(self._reader, Subscription):
                located = flatten(await self._reader.poll(100))
            else:
                located = await self._reader.poll()
        return [((partition, record.offset), record.value or b"") for partition, record in located]

    async def acknowledge(self, ticket: Any) -> None:
        if isinstance(self._reader, Subscription):  # outside a group, nothing is remembered
            self._reader.acknowledge(*ticket)

    async def close(self) -> None:
        await self._reader.close()
