"""Translates the driver's errors, telling those that pass from those that last.

A failure to reach Redis passes. So do the replies that Redis gives while it starts, fails over or
moves slots. Any other error that Redis replies with would be the same the next time, so it lasts.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from redis import exceptions
from redis.asyncio.sentinel import MasterNotFoundError

from ...errors import Full, Unavailable, Unusable, Unwritable

_AUTH_ERRORS = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_is_auth_failure = re.compile("ACL failure|NOAUTH|NOPERM|AuthenticationError").search

# The driver removes the codes that it has a class for.
_CODES = {
    exceptions.OutOfMemoryError: "OOM",
    exceptions.ReadOnlyError: "READONLY",
    exceptions.ClusterCrossSlotError: "CROSSSLOT",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.TryAgainError: "TRYAGAIN",
    exceptions.MovedError: "MOVED",
    exceptions.AskError: "ASK",
}

# The first pattern that a reply matches gives its class and its explanation. A code may stand
# anywhere in the reply, since transactions, scripts and proxies put words of their own before it.
_REPLIES: list[tuple[str, type[Exception], str]] = [
    (r"\bOOM\b", Full, "Redis is full. Raise its maxmemory"),
    (r"\bMISCONF\b", Unwritable, "Redis cannot write its log or snapshot. Check its disk"),
    (r"\bNOREPLICAS\b", Unwritable, "Redis has too few replicas to take writes"),
    (r"\bREADONLY\b", Unwritable, "Redis is a replica. Unless it is failing over, check its URL"),
    (r"\bCROSSSLOT\b", Unusable, "Redis must choose a key's slot by its first hash tag"),
    (r"\bWRONGTYPE\b", Unusable, "Another program has written to a Redis key of this prefix"),
    (
        r"\b(LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|MOVED|ASK|REDIRECT)\b",
        Unavailable,
        "Redis",
    ),
    ("non local key|cluster is down|slot rehashing|max number of clients", Unavailable, "Redis"),
    # Proxies have no common code for a server that they cannot reach, or for too much load.
    ("(?i)try again|timed? ?out|throttl|temporar|unavailable|connection", Unavailable, "Redis"),
    ("", Unusable, "Redis refused a command that stilltrue needs"),
]


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the driver's errors as `Unavailable` if they may pass, and otherwise as `Unusable`."""
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise _translated(error) from None


def _translated(error: BaseException) -> Exception:
    # Keep only the cause. The text around it may quote a command's arguments, and so stored text.
    text = str(error).rpartition("caused error: ")[2].partition(", with args")[0]
    if isinstance(error.__cause__, exceptions.RedisError):  # a cluster wraps its nodes' errors
        return _translated(error.__cause__)
    if isinstance(error, _AUTH_ERRORS) or _is_auth_failure(text):
        why = "invalid or missing credentials" if isinstance(error, MasterNotFoundError) else text
        return Unusable(f"Redis refused this user. Check the Redis URL and the user's ACL: {why}")
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return Unusable("Redis's certificate is not trusted. Name its authority in `ssl_ca_certs`.")
    if isinstance(error, MasterNotFoundError):  # its text lists each sentinel's settings
        return Unavailable("Redis: no sentinel knows a primary of that name.")
    if not isinstance(error, exceptions.ResponseError):
        return Unavailable(f"Redis: {text or type(error).__name__}")
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), "")
    reply = f"{code} {text}".strip()
    _, kind, explanation = next(entry for entry in _REPLIES if re.search(entry[0], reply))
    return kind(f"{explanation}: {reply}")
