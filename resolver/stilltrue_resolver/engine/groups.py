"""Turns what a rule decided into a group for the store, with what must not have changed since."""

from msgspec.msgpack import Encoder

from ..clock import ceil_ms, floor_ms
from ..rules import work
from ..rules.names import STAMP
from ..rules.table import Table
from ..store.base import Edit, Group

_encode = Encoder().encode


def changes_anything(table: Table) -> bool:
    return table.changed or (table.uses_shared and table.shared.changed)


def group_of(table: Table, careful: bool) -> Group:
    """Expects the tenant's stamp, which is cheap; or if `careful`, only the rows that were read."""
    edits = [_edit(table, careful)]
    if table.uses_shared:
        edits.append(_edit(table.shared, careful=False))  # its rows are large, and seldom written
    if not table.has_changes:
        return Group(edits)
    changes = table.changes
    owed = {
        work.encode(job): ceil_ms(due) if due > table.now else floor_ms(due)
        for job, due in changes.owed
    }
    return Group(edits, [work.encode(job) for job in changes.done], owed)


def _edit(table: Table, careful: bool) -> Edit:
    stored, written = table.snapshot.rows, table.written
    expected = (
        {n: stored[n] for n in table.read if n in stored} if careful else {STAMP: stored.get(STAMP)}
    )
    write = {name: _encode(row) for name, row in written.items() if row is not None}
    edit = Edit(table.tenant, expected, write)
    if len(write) < len(written):
        edit.remove = list(written.keys() - write.keys())
    if table.has_changes:
        changes = table.changes
        edit.unindex, edit.index = _members(changes.unindexed), _members(changes.indexed)
        edit.unwatch, edit.watch = changes.unwatched, changes.watched
        if not careful:  # only the stamp shows that no watcher has been added since
            edit.write_unscanned = {name: write.pop(name) for name in changes.heard}
    if written or edit.index or edit.unindex:
        write[STAMP] = table.snapshot.nonce()
    return edit


def _members(by_prefix: dict[bytes, set[bytes]]) -> list[bytes]:
    return [prefix + member for prefix, members in by_prefix.items() for member in members]
