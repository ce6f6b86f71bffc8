"""The interface of a transport, and the checks that transports share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, runtime_checkable

import msgspec

from stilltrue_resolver import FactKey, Notice, Unavailable, Unusable, key_of, tenant_of

from ...errors import BadSettings, StillTrueError, Unreachable
from ...settings import variable

log = logging.getLogger("stilltrue")

_decode_notice = msgspec.json.Decoder(Notice).decode


class Envelope(NamedTuple):
    """An encoded message, ready to send."""

    topic: str  # without the prefix
    key: bytes
    value: bytes


class NoticeSubscription(Protocol):
    """A stream of notices. In a group, those that were not acknowledged are delivered again."""

    async def poll(self) -> list[tuple[Any, bytes]]:
        """Return the next notices, each with a ticket. Return soon, even if there are none."""

    async def acknowledge(self, ticket: Any) -> None:
        """Mark the notice with this ticket as handled."""

    async def close(self) -> None:
        """End the subscription."""


class Transport(Protocol):
    """Carries a client's messages to the workers, and their results back."""

    async def send(self, envelopes: list[Envelope]) -> None:
        """Send writes, and return once they are stored durably."""

    async def ask(self, envelopes: list[Envelope], seconds: float) -> list[bytes]:
        """Send requests and return their results, or one erase and return its receipt's pages."""

    async def subscribe(self, group: str | None, from_start: bool) -> NoticeSubscription:
        """Subscribe to notices, as a member of `group` if there is one."""

    async def close(self) -> None:
        """Release all connections."""


@runtime_checkable
class InProcess(Protocol):
    """A transport that runs the engine itself, and which a forked child keeps."""

    def after_fork(self) -> None:
        """Replace whatever belongs to the parent's event loop."""


class Closable:
    """Something that stays closed once it is closed, rather than quietly starting again."""

    closed = False

    def require_open(self) -> None:
        """Raise `StillTrueError` if it is closed."""
        if self.closed:
            raise StillTrueError("This client is closed. Make a new one.")


@contextmanager
def client_errors() -> Iterator[None]:
    """Translate the errors of a store or of Kafka into the client's own."""
    try:
        yield
    except Unavailable as error:
        raise Unreachable(str(error)) from None
    except Unusable as error:
        raise BadSettings(str(error)) from None


def read_notice(value: bytes) -> Notice | None:
    """Decode a notice. Log and return None for any other message, which anyone may have sent."""
    try:
        notice = _decode_notice(value)
        tenant_of(notice.tenant)
        is_match = notice.status == "potentially_relevant"
        key_of(notice.episode_id if is_match else notice.connection_id, "id")
    except (ValueError, RecursionError):
        log.warning("Skipped a message of %d bytes among the notices: it is not one.", len(value))
        return None
    return notice


def needs_fact_key(envelopes: list[Envelope]) -> bool:
    """Return whether the fact key matters to any of these messages."""
    return any(envelope.topic == "writes" for envelope in envelopes)


def require_fact_key(own: FactKey, workers: Sequence[FactKey]) -> None:
    """Raise `BadSettings` unless the workers use the client's fact key.

    Under another key, the client would put fact values where the workers do not look.
    """
    if own not in workers:
        raise BadSettings(
            f"This client has the fact key {own.spec!r}, but the workers have "
            f"{workers[0].spec!r}. Give theirs as `fact_key`, or in {variable('fact_key')}."
        )
