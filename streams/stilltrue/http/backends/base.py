"""What the handlers need of whatever stores the writes and carries the notices."""

from collections.abc import Sequence
from typing import Any, Protocol

from aiohttp import web

from ...client.transport.base import Envelope
from ...tracing import Trace
from ..auth import Grant


class NoticeTail(Protocol):
    """A reader of all notices. See `kafka.tail.Tail`."""

    @property
    def topic_id(self) -> str:
        """An id that changes if the offsets start again."""

    async def start(self, when: int) -> None:
        """Start reading from `START` or from `END`."""

    def positions(self) -> dict[int, int]:
        """Return the next offset to read, by partition number."""

    def seek(self, positions: dict[int, int]) -> None:
        """Move to these offsets."""

    async def poll(self) -> Sequence[tuple[tuple[str, int], Any]]:
        """Return the next partitions and records, each with an `offset` and a `value`."""

    async def close(self) -> None:
        """Stop reading."""


class Operations(Protocol):
    """The handlers of the operators' routes."""

    async def health(self, request: web.Request, /) -> web.Response:
        """Answer `/healthz`."""

    async def readiness(self, request: web.Request, /) -> web.Response:
        """Answer `/readyz`."""

    async def metrics(self) -> web.Response:
        """Answer `/metrics`."""

    async def overview(self, request: web.Request, grant: Grant, /) -> web.Response:
        """Answer `/v1/overview`."""

    async def dead_letters(self, request: web.Request, grant: Grant, /) -> web.Response:
        """Answer `/v1/dead-letters`."""


class Backend(Protocol):
    """Where the API's writes go, and its notices and figures come from."""

    is_embedded: bool
    operations: Operations

    async def send(
        self, envelopes: list[Envelope], trace: Trace, receipt_keys: list[bytes], seconds: float
    ) -> list[bytes]:
        """Store writes durably, and return these receipts' pages, or raise `TimeoutError`."""

    def notices(self) -> NoticeTail:
        """Return a new reader of the notices, not yet started."""
