"""A worker's backend: writes go to Kafka, and notices and receipts come from it."""

import asyncio

from stilltrue_resolver import RESULTS

from ...admin import Servers
from ...client.transport.base import Envelope
from ...kafka.producer import Message
from ...kafka.results import ResultListener
from ...kafka.tail import Tail
from ...tracing import Trace
from .base import Operations


class KafkaBackend:
    """The `Backend` on a deployment's servers."""

    is_embedded = False

    def __init__(self, servers: Servers, operations: Operations) -> None:
        self.operations = operations
        self._settings, self._kafka = servers.settings, servers.kafka
        results = self._settings.topic(RESULTS)
        self._results = ResultListener(self._settings, self._kafka.cluster, results)

    async def send(
        self, envelopes: list[Envelope], trace: Trace, receipt_keys: list[bytes], seconds: float
    ) -> list[bytes]:
        """Send writes. Any worker may finish an erase, so its receipt comes by way of Kafka."""
        messages = [
            Message(self._settings.topic(topic), key, value, headers=trace)
            for topic, key, value in envelopes
        ]
        try:
            async with self._results.expecting(receipt_keys) as receipts:
                if messages:
                    await self._kafka.producer.send(messages)
                async with asyncio.timeout(seconds):
                    return await receipts()
        finally:
            self._results.stop_if_idle()  # every recall's result is in that topic too

    def notices(self) -> Tail:
        """Return a new reader of the notices topic."""
        return Tail(self._settings, self._kafka.cluster, self._kafka.notices)
