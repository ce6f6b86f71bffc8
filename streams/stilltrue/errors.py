"""The exceptions that stilltrue raises to its callers."""

from collections.abc import Iterable


class StillTrueError(Exception):
    """The base class of all stilltrue's errors. A closed client raises it on every call."""


class BadSettings(StillTrueError):
    """A setting is malformed, is refused by a server, or differs from the workers' setting."""


class InvalidMessage(StillTrueError, ValueError):
    """A write or request breaks a rule, and was refused. The text says which rule or field."""


class TooLarge(InvalidMessage):
    """A message, or its result, exceeds a size limit."""


class Erased(InvalidMessage):
    """Some of the records or episodes are dated before an erase that covers them.

    Nothing was stored. The attribute `ids` lists the ones that the erase covers.
    """

    def __init__(self, message: str, ids: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)


class Unreachable(StillTrueError):
    """A server cannot be reached, or the topics do not exist.

    A write may have been stored all the same. It is safe to send the same record again.
    """


class WorkerFailed(StillTrueError):
    """A worker got the request, and could not answer it."""


class WorkerUnavailable(WorkerFailed, Unreachable):
    """A worker got the request, and cannot reach a server that it needs."""


class NoAnswer(StillTrueError, TimeoutError):
    """No worker answered in time."""


class Behind(NoAnswer):
    """The workers did not apply all earlier writes in time, so an answer might have been stale."""
