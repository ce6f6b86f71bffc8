"""A timer for periodic work that must run inside a polling loop, and not beside it."""

from time import monotonic


class Interval:
    """Is due at once, and then at most once in `seconds`."""

    def __init__(self, seconds: float = 1) -> None:
        self._seconds = seconds
        self._due_at = 0.0

    def is_due(self) -> bool:
        """Return whether the work is due, and if so start the next interval."""
        if (now := monotonic()) < self._due_at:
            return False
        self._due_at = now + self._seconds
        return True
