"""Counts a batch of results at a cost that does not grow with it."""

from random import randrange
from time import monotonic

import msgspec

from stilltrue_resolver.rules.requests import Recall
from stilltrue_resolver.rules.work import Outgoing

from .. import metrics
from .parking import Pending


class _Returned(msgspec.Struct):
    memories: list[msgspec.Raw] | None = None
    promoted: list[msgspec.Raw] = []


_returned = msgspec.json.Decoder(_Returned).decode


def count(via: str, pendings: list[Pending], replies: list[Outgoing]) -> None:
    """One request, drawn at random, stands for the batch."""
    drawn = randrange(len(pendings))
    request = pendings[drawn].request
    metrics.ANSWERED.labels(via).inc(len(pendings))
    metrics.BARRIER_WAIT.observe(monotonic() - pendings[drawn].deadline + request.timeout_ms / 1e3)
    if type(request.question) is Recall:
        returned = _returned(replies[drawn].value)
        if returned.memories is not None:
            kept = len(returned.memories) - len(returned.promoted)
            metrics.STALE_HITS.inc((len(request.question.keys) - kept) * len(pendings))
