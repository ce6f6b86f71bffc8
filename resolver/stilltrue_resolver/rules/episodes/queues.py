"""Matching as work owed: one job for a tenant, and two queues in its index."""

from ..table import Table
from ..work import Matching
from . import places


def file(table: Table, subject: bytes) -> None:
    table.index(places.TO_FILE, subject)
    _owe(table)


def compare(table: Table, change: bytes) -> None:
    table.index(places.TO_COMPARE, change)
    table.save(places.ticket(change), table.snapshot.nonce())
    _owe(table)


def ticket(table: Table, change: bytes) -> bytes:
    """Empty once the change has left the queue."""
    return table.row(places.ticket(change), bytes, bytes)


def is_busy(table: Table) -> bool:
    """A commit that has read this is refused if anything was queued meanwhile."""
    return bool(table.row(places.QUEUED, bytes, bytes))


def is_pending(table: Table) -> bool:
    """Whether some of the tenant's matches may be yet to come."""
    return is_busy(table) | is_busy(table.shared)


def _owe(table: Table) -> None:
    if places.QUEUED not in table.written:
        table.save(places.QUEUED, table.snapshot.nonce())
        table.owe(Matching(table.tenant))
