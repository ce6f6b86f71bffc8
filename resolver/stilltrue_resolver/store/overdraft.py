"""Lets an erasure write to a store that is full, since erasing is how room is made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_allowed: ContextVar[bool] = ContextVar("overdraft", default=False)


@contextmanager
def allowed() -> Iterator[None]:
    """Let the block, with the tasks that it starts, commit past the store's memory limit."""
    token = _is_allowed.set(True)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def is_allowed() -> bool:
    """Return whether the current work may commit past the store's memory limit."""
    return _is_allowed.get()
