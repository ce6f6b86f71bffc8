"""Counts a batch of results at a cost that does not grow with it."""

from random import randrange
from time import monotonic

import msgspec

from stilltrue_resolver import Outgoing, RecallRequest

from ... import metrics
from .wait_queue import Pendings


class _Returned(msgspec.Struct):
    memories: list[msgspec.Raw] | None = None
    promoted: list[msgspec.Raw] = []


_decode_returned = msgspec.json.Decoder(_Returned).decode


def count(via: str, pendings: Pendings, replies: list[Outgoing]) -> None:
    """Record the metrics of a batch. One request, drawn at random, stands for all of them."""
    sample = randrange(len(pendings))
    request = pendings[sample].request
    metrics.ANSWERED.labels(via).inc(len(pendings))
    metrics.BARRIER_WAIT.observe(monotonic() - pendings[sample].deadline + request.timeout_ms / 1e3)
    if type(request.body) is RecallRequest:
        returned = _decode_returned(replies[sample].value)
        if returned.memories is not None:
            kept = len(returned.memories) - len(returned.promoted)
            metrics.STALE_HITS.inc((len(request.body.hits) - kept) * len(pendings))
