"""Reads for many glances at once."""

from collections import defaultdict
from collections.abc import Sequence

from ..rules import glance, results
from ..rules.glance import Glance
from ..rules.requests import Recall, Request
from ..rules.work import Outgoing
from ..store.base import Offsets, Read, Store, shard_of

Answer = tuple[Outgoing, Offsets]  # a result, and the input that it takes into account


async def answer(store: Store, requests: Sequence[Request]) -> dict[int, Answer]:
    """For the requests that a glance is enough for, by their places."""
    waiting: dict[int, list[tuple[int, Glance]]] = defaultdict(list)
    reads: dict[int, list[Read]] = defaultdict(list)
    for place, request in enumerate(requests):
        if type(recall := request.question) is Recall and glance.may_do_for(recall):
            shard, steps = shard_of(request.tenant), glance.resolve(recall)
            waiting[shard].append((place, steps))
            reads[shard].append(Read(request.tenant, next(steps)))

    answers: dict[int, Answer] = {}
    offsets: dict[int, Offsets] = {}
    while reads:
        found = await store.read(reads, offsets=not offsets)
        offsets = offsets or {shard: one.offsets for shard, one in found.items()}
        asked, waiting, reads = waiting, defaultdict(list), defaultdict(list)
        for shard, some in asked.items():
            for (place, steps), rows in zip(some, found.pop(shard).rows, strict=True):
                request = requests[place]
                try:
                    wanted = steps.send(rows)
                except StopIteration as end:
                    if end.value:
                        answers[place] = results.ok(request.address, end.value), offsets[shard]
                else:
                    waiting[shard].append((place, steps))
                    reads[shard].append(Read(request.tenant, wanted))
    return answers
