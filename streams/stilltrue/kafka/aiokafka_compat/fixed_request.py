"""The base of the requests that are sent in one version only, and encoded only once."""

from collections.abc import Sequence
from io import BytesIO
from itertools import starmap
from struct import Struct
from typing import Any

from aiokafka.protocol import types as wire

from stilltrue_resolver import Unusable


class FixedRequest:
    """Stands in for aiokafka's `Request`. A subclass is a `RequestStruct` too."""

    NAME: str
    API_KEY: int
    API_VERSION: int
    _encoded = b""

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        """Return the request itself. Raises `Unusable` if the broker lacks its version."""
        oldest, newest = versions.get(self.API_KEY, (0, -1))
        if not oldest <= self.API_VERSION <= newest:
            raise Unusable(
                f"This Kafka does not support version {self.API_VERSION} of the {self.NAME} "
                "request. stilltrue needs Kafka 2.8 or later, or a service that is compatible "
                "with it."
            )
        return self

    def encode(self) -> bytes:
        """Return the request's bytes."""
        if not self._encoded:
            self._encoded = super().encode()  # type: ignore[misc]
        return self._encoded


class PackedArray:
    """Stands in for aiokafka's `Array` where the items have one `struct` format, and is faster."""

    def __init__(self, item_format: str) -> None:
        self._item = Struct(item_format)

    def encode(self, items: Sequence[tuple[int, ...]]) -> bytes:
        """Return the bytes of these items."""
        return b"".join([wire.Int32.encode(len(items)), *starmap(self._item.pack, items)])

    def decode(self, data: BytesIO) -> list[tuple[int, ...]]:
        """Read the items."""
        return list(self._item.iter_unpack(data.read(wire.Int32.decode(data) * self._item.size)))

    repr = staticmethod(repr)  # for aiokafka's debug log
