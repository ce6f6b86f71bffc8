"""The interface between background jobs and whatever carries the messages."""

from typing import Any, Protocol

from ..state.jobs import Outgoing
from ..store.protocol import Offsets
from ..values.times import Instant


class Broker(Protocol):
    """Kafka, or a stand-in for it."""

    async def send(self, messages: list[Outgoing]) -> None:
        """Send messages, and wait until they cannot be lost."""

    async def end_offsets(self) -> Offsets:
        """Return the end of each input partition, as of a moment after this call began."""

    async def copies(self, now: Instant) -> list[dict[str, Any]]:
        """Describe where text that was sent until `now` still lies, and when it will be gone."""
