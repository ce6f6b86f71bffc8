"""Splits lists into batches, and parses a batch without letting one bad message stop the rest."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from ..errors import Refused

K = TypeVar("K")
T = TypeVar("T")


def batched(items: list[T], size: int) -> list[list[T]]:
    """Split `items` into lists of `size`. The last may be shorter."""
    return [items[first : first + size] for first in range(0, len(items), size)]


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    """Return the second of each pair, in lists by the first."""
    groups: dict[K, list[T]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


class Parsed(Generic[T]):
    """The outcome of calling `parse` on each message, with one argument from each column."""

    def __init__(self, parse: Callable[..., T], *columns: Iterable[Any]) -> None:
        self.accepted: list[T] = []
        self.refused: dict[int, Refused] = {}  # by the message's index
        outcomes = map(parse, *columns)
        while True:
            try:
                self.accepted.extend(outcomes)  # after a refusal, this goes on with the next
                return
            except Refused as refusal:
                self.refused[len(self.accepted) + len(self.refused)] = refusal.with_traceback(None)
