"""The usual recall, in short: every candidate is listed under a settled fact.

Such a fact's row names its one current version, so nothing is left to weigh. A glance needs no
`Table`: it yields the names of rows, and is sent them as they are stored.
"""

from collections.abc import Generator
from typing import Any, TypeAlias

from msgspec import Raw

from . import resolution
from .names import STAMP, TENANT
from .requests import Recall
from .rows import decode_fact, decode_timeline
from .times import FOREVER

Glance: TypeAlias = Generator[list[bytes], list[Any], dict[str, Any] | None]


def may_do_for(recall: Recall) -> bool:
    options = recall.options
    if options.include_supersession_chain or options.include_premises or not options.promote:
        return False
    usual = recall.by_table and recall.as_of == FOREVER and not recall.has_chunks
    return usual and all(recall.instants) and all(recall.facts)


def resolve(recall: Recall) -> Glance:
    """None where it takes more than a glance."""
    stamp, tenant_erased, *rows = yield [STAMP, TENANT, *recall.facts]
    if tenant_erased or None in rows:
        return None
    memories: dict[bytes, Raw] = {}  # by fact, in the order of their first candidates
    outdated: dict[bytes, int] = {}  # the place of the first, for facts whose winner is missing
    winners: dict[bytes, bytes] = {}
    entries = zip(recall.instants, recall.keys)  # noqa: B905
    for place, (name, entry, row) in enumerate(zip(recall.facts, entries, rows)):  # noqa: B905
        fact = decode_fact(row)
        if not fact.settled:
            return None
        if entry == fact.recent[-1]:
            if name in memories:
                if name not in outdated:
                    return None  # two candidates for one version
                del outdated[name], winners[name]
            memories[name] = recall.raws[place]
        elif entry not in fact.recent:
            return None
        elif name not in memories:
            memories[name], outdated[name], winners[name] = recall.raws[place], place, fact.newest
    if not outdated:
        return resolution.answer("table", list(memories.values()), [], [], [])

    del rows
    later, *records = yield [STAMP, *winners.values()]
    if later != stamp:
        return None
    promoted = []
    for (name, place), row, record in zip(outdated.items(), winners.values(), records):  # noqa: B905
        (winner,) = decode_timeline(record).latest
        memories[name] = resolution.promoted(winner, recall.scores[place])
        promoted.append(row[1:].decode() if winner.alias is None else winner.alias)
    return resolution.answer("table", list(memories.values()), promoted, [], [])
