"""Tells whether Redis takes writes, by a check and by what it has lately refused this worker.

The check alone is not enough. A Redis that is nearly full passes it, and has no room for a batch.
"""

from collections import deque
from time import monotonic

from stilltrue_resolver import Unavailable, Unusable, Unwritable

from .servers import Servers

_COUNTS_FOR = 3  # seconds; a worker tries a refused write again every second

last_refusal: deque[tuple[float, str]] = deque(maxlen=1)  # its time and its cause


def record(refusal: Unwritable) -> None:
    """Note that Redis has just refused a write."""
    last_refusal.append((monotonic(), str(refusal)))


def merge(refusals: list[tuple[float, str]]) -> None:
    """Take in the refusals that another process of this worker has noted."""
    last_refusal.extend(sorted([*last_refusal, *refusals]))


async def obstacle(servers: Servers) -> str:
    """Return why Redis takes no writes, or an empty string if it takes them."""
    try:
        await servers.store.check_writable()
    except (Unavailable, Unusable) as error:
        return str(error)
    recent = (cause for at, cause in last_refusal if monotonic() - at < _COUNTS_FOR)
    return next((f"A write has just been refused. {cause}" for cause in recent), "")
