"""A message that is ready to send."""

from collections.abc import Sequence

from msgspec import Struct

HEADER = "stilltrue."  # starts the name of every header that is added to a dead letter


class Message(Struct, frozen=True, gc=False):
    """A message to send. `topic` is the full name."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()
    partition: int | None = None  # by default, or if the topic has no such one, the key decides

    def size(self) -> int:
        """Return about how many bytes its key, value and headers take."""
        headers = sum(len(name) + len(data or b"") + 8 for name, data in self.headers)
        return len(self.key or b"") + len(self.value or b"") + headers
