"""Turns what a rule decided into a group for the store, with what must not have changed since."""

from secrets import token_bytes

from msgspec.msgpack import Encoder

from ..rules import work
from ..rules.names import STAMP
from ..rules.table import Table
from ..store.base import Edit, Group
from .clock import ceil_ms, floor_ms

_encode = Encoder().encode


def group_of(table: Table, careful: bool) -> Group | None:
    """Expects the tenant's stamp, which is cheap; or if `careful`, only the rows that were read."""
    shared = table.shared if table.uses_shared else None
    if not table.changed and not (shared and shared.changed):
        return None
    edits = [_edit(table, careful)]
    if shared:
        edits.append(_edit(shared, careful=False))  # its rows are large, and seldom written
    changes = table.changes
    if not changes.owed and not changes.done:
        return Group(edits)
    owed = {
        work.encode(job): ceil_ms(due) if due > table.now else floor_ms(due)
        for job, due in changes.owed
    }
    return Group(edits, [work.encode(job) for job in changes.done], owed)


def _edit(table: Table, careful: bool) -> Edit:
    stored, changes = table.snapshot.rows, table.changes
    expected = [name for name in table.read if name in stored] if careful else [STAMP]
    write = {name: _encode(row) for name, row in changes.rows.items() if row is not None}
    remove = [] if len(write) == len(changes.rows) else [n for n in changes.rows if n not in write]
    if changes.rows or changes.indexed or changes.unindexed:
        write[STAMP] = token_bytes(8)
    return Edit(
        table.tenant,
        {name: stored[name] for name in expected},
        write,
        remove,
        _members(changes.unindexed),
        _members(changes.indexed),
        changes.watched,
        changes.unwatched,
    )


def _members(by_prefix: dict[bytes, set[bytes]]) -> list[bytes]:
    return [prefix + member for prefix, members in by_prefix.items() for member in members]
