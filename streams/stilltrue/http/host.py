"""What the API needs of the worker that hosts it."""

from typing import Protocol

from stilltrue_resolver import Request


class Host(Protocol):
    """The worker, as the HTTP handlers see it."""

    @property
    def serving(self) -> bool:
        """Whether it has reached both servers once, and made its topics."""

    def stalled(self) -> str | None:
        """Return a sentence that names a stalled service, or None. An outage is no stall."""

    def pids(self) -> dict[int, int]:
        """Return the id of each of its processes, by the process's number."""

    async def answer(self, requests: list[tuple[Request, bytes]]) -> list[bytes]:
        """Return each request's result, by way of the barrier. Each comes with its raw message."""
