"""The reads and commits around comparing a change.

A change that is queued again gets a new ticket. What was worked out under the old one is then
neither stored nor struck off.
"""

from typing import NamedTuple

from ..identity import EVERY_TENANT, Key
from ..table import Reading, Span, Table
from ..work import Matching
from . import catalogue, changes, matches, places, queues
from .catalogue import Directory
from .changes import Summary


class Queued(NamedTuple):
    change: bytes
    ticket: bytes
    summary: Summary | None


def waiting(table: Table, size: int) -> Reading[tuple[list[Queued], Directory]]:
    def queued(change: bytes) -> Queued:
        summary = None if table.tenant == EVERY_TENANT else changes.summary(table, change)
        return Queued(change, queues.ticket(table, change), summary)

    span = Span(places.TO_COMPARE, b"", size)
    return table.settle(lambda: (list(map(queued, table.page(span))), catalogue.directory(table)))


def roster(table: Table, start: bytes, size: int) -> Reading[tuple[list[Key], bytes | None]]:
    """Some tenants, and where the rest start."""
    members = yield from table.settle(lambda: table.page(Span(places.ROSTER, start, size + 1)))
    return [one.decode() for one in members[:size]], members[size] if members[size:] else None


def enqueue(table: Table, queued: list[Queued]) -> Reading[None]:
    yield
    for one in queued:
        queues.compare(table, one.change)


def record(table: Table, queued: Queued, found: matches.Found) -> Reading[None]:
    if (yield from table.settle(lambda: queues.ticket(table, queued.change))) == queued.ticket:
        yield from matches.record(table, queued.change, found)


def dequeue(table: Table, queued: list[Queued]) -> Reading[None]:
    tickets = yield from table.settle_each(queued, lambda one: queues.ticket(table, one.change))
    for one, ticket in zip(queued, tickets, strict=True):
        if ticket == one.ticket:
            table.unindex(places.TO_COMPARE, one.change)
            table.save(places.ticket(one.change), None)


def finish(table: Table) -> Reading[None]:
    """Owe the job again, or strike it off."""
    spans = [Span(queue, b"", 1) for queue in (places.TO_FILE, places.TO_COMPARE)]
    if any((yield from table.settle_each(spans, table.page))):
        table.owe(Matching(table.tenant))
        return
    yield from table.settle(lambda: queues.is_busy(table))
    table.save(places.QUEUED, None)
    table.changes.done.append(Matching(table.tenant))
