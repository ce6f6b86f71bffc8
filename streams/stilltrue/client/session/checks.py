"""Sends the requests that only check or pace a write.

A write must succeed even while no worker can answer. So these requests wait only briefly, and after
a wait in vain none is sent for a minute. A worker's failure starts no such pause: it may concern
only one request, or one moment.
"""

from contextlib import suppress
from time import monotonic
from typing import Protocol

from stilltrue_resolver import Json, batched

from ...errors import (
    BadSettings,
    Behind,
    InvalidMessage,
    NoAnswer,
    StillTrueError,
    WorkerFailed,
    WorkerUnavailable,
)
from ..transport.base import log
from ..transport.wire import REQUESTS_IN_A_LIST
from ..types import Id

_TIMEOUT = 5  # seconds
_GRACE = 1  # seconds more, for an error result to arrive
_PAUSE = 60  # seconds
_NOTHING: Json = {"op": "check", "connection_ids": []}  # a request that only waits
_UNCHECKED = "A write was not checked against what is stored: %s"

# Not the client's own lost connection: its write would fail too, and the retry must be checked.
_UNANSWERED = (NoAnswer, BadSettings, InvalidMessage)


class Asker(Protocol):
    """The part of `Session` that sends requests."""

    timeout: float

    async def ask_all(
        self, asked: list[tuple[Id, Json]], timeout: float, grace: float
    ) -> list[Json]: ...


class Checks:
    """Sends one client's checks, and remembers whether they are paused."""

    def __init__(self) -> None:
        self._resume_at = 0.0

    async def ask_all(self, session: Asker, checks: list[tuple[Id, Json]]) -> list[Json | None]:
        """Return the result of each tenant's request, or None where no worker could answer."""
        results: list[Json | None] = []
        try:
            for batch in batched(checks, REQUESTS_IN_A_LIST):
                if self.is_paused:
                    break
                results += await _ask_or_skip(session, batch)
        except WorkerUnavailable as error:
            log.warning(_UNCHECKED, error)
        except _UNANSWERED as error:
            self._pause(error)
        return results + [None] * (len(checks) - len(results))

    async def caught_up(self, session: Asker, tenant: Id) -> bool:
        """Wait until the workers have applied all that was sent. Return False on giving up.

        Workers that are behind get the client's timeout, and silent ones only that of a check.
        """
        started = monotonic()
        while not self.is_paused:
            try:
                await _ask(session, [(tenant, _NOTHING)])
            except StillTrueError as error:  # the writes may still be sent, and none must be lost
                if isinstance(error, Behind) and monotonic() - started < session.timeout:
                    log.warning("Waiting for the workers to catch up before sending more.")
                else:
                    self._pause(error)
            else:
                return True
        return False

    async def ping(self, session: Asker, tenant: Id) -> bool:
        """Send a request that waits for no write, and return whether a worker answered it."""
        if not self.is_paused:
            with suppress(StillTrueError):
                return bool(await _ask(session, [(tenant, _NOTHING | {"consistency": "eventual"})]))
        return False

    @property
    def is_paused(self) -> bool:
        """Whether a check has lately waited in vain."""
        return monotonic() < self._resume_at

    def _pause(self, error: StillTrueError) -> None:
        if not self.is_paused:
            log.warning(
                "For a minute, writes are not checked against what is stored, nor paced: %s", error
            )
        self._resume_at = monotonic() + _PAUSE


async def _ask(session: Asker, checks: list[tuple[Id, Json]]) -> list[Json]:
    return await session.ask_all(checks, min(session.timeout, _TIMEOUT), _GRACE)


async def _ask_or_skip(session: Asker, checks: list[tuple[Id, Json]]) -> list[Json | None]:
    """Return the results, with None only for a check that makes a worker fail."""
    try:
        return list(await _ask(session, checks))
    except WorkerUnavailable:
        raise
    except WorkerFailed as error:
        if len(checks) > 1:
            return [(await _ask_or_skip(session, [check]))[0] for check in checks]
        log.warning(_UNCHECKED, error)
        return [None]
