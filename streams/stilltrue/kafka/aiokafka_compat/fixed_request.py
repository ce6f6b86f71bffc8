"""The base of the requests that are sent in one version only, and encoded only once."""

from typing import Any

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
