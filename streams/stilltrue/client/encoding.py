"""Helpers that build, date and encode messages, and turn refusals into the client's errors."""

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from stilltrue_resolver import NEVER, Instant, Json, Refused, normalize, times, wall_clock

from ..errors import Behind, InvalidMessage, TooLarge, WorkerFailed, WorkerUnavailable

MAPPING = dict, Mapping  # for `isinstance`, which is far quicker with a concrete class

# The exception for each code that an error result may have.
ERRORS = {
    "invalid": InvalidMessage,
    "too_large": TooLarge,
    "behind": Behind,
    "unavailable": WorkerUnavailable,
    "internal": WorkerFailed,
}


class IncreasingClock:
    """A wall clock that never repeats a time or goes back, so that a later message always wins."""

    def __init__(self) -> None:
        self._last = NEVER
        self._lock = threading.Lock()

    def after_fork(self) -> None:
        """Replace the lock, which a thread that the child lacks may hold."""
        self._lock = threading.Lock()

    def now(self) -> Instant:
        """Return the present, or the tick after the last reading if that is later."""
        with self._lock:
            self._last = max(wall_clock(), self._last + 1)
            return self._last


def _from_numpy(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not JSON")


_clock = IncreasingClock()
os.register_at_fork(after_in_child=_clock.after_fork)
_encode = msgspec.json.Encoder(enc_hook=_from_numpy).encode
decode = msgspec.json.Decoder(float_hook=float).decode


def now() -> str:
    """Return the present in RFC 3339, later than any date that this process got before."""
    return times.format(_clock.now()) or ""


def or_now(at: Any) -> Any:
    """Return the caller's date, or the present if there is none."""
    return now() if at is None else at


def encode(value: Any) -> bytes:
    """Return the value as JSON, or raise `InvalidMessage`."""
    try:
        return _encode(value)
    except (TypeError, UnicodeEncodeError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidMessage(f"The message cannot be written as JSON: {error}.") from None


def as_json(value: Any) -> Any:
    """Return a copy made of JSON's types only: a UUID becomes a string, and a tuple a list."""
    return decode(encode(value))


class _Refusals:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Refused):
            raise ERRORS[error.code](str(error)) from None


def refusals() -> AbstractContextManager[None, None]:
    """Return a context that raises the resolver's `Refused` as the client's error for its code."""
    return _Refusals()  # it is entered for each write, and `contextmanager` is four times slower


def without_none(**fields: Any) -> Json:
    """Return a dict of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def id_text(id: Any) -> str:
    """Return the form in which ids are compared, where `7` equals `"7"` and a UUID has no case."""
    return normalize(str(id))


def as_list(items: Iterable[Any], name: str) -> list[Any]:
    """Return the items as a list. Refuse a string or dict, which would be taken apart."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidMessage(f"{name} must be a list; put a single one in a list.")
    return list(items)
