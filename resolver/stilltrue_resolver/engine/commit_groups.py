"""Turns a finished transaction into a group for the store to commit."""

from typing import Any

from ..clock import ceil_ms, floor_ms
from ..state import jobs, large_texts
from ..state.encoding import encode
from ..state.row_names import RECORD_LETTER, REVISION
from ..state.rows import Timeline
from ..state.transaction import Transaction
from ..store.protocol import Edit, Group


def changes_anything(tx: Transaction) -> bool:
    """Return whether the transaction changes its tenant or the shared rows."""
    return tx.changed or (tx.uses_shared and tx.shared.changed)


def group_of(tx: Transaction, contended: bool, revision: bytes) -> Group:
    """Return the transaction's changes, with what must still be stored for them to be written.

    That is normally the tenant's revision, which is cheap to check but changes with every write.
    For a `contended` tenant it is the rows that the rule read, so unrelated writes do not clash.
    Each tenant that it changes gets the new `revision`.
    """
    edits = [_edit(tx, contended, revision)]
    if tx.uses_shared:
        edits.append(_edit(tx.shared, False, revision))  # its rows are large, and seldom written
    if not tx.has_changes:
        return Group(edits)
    enqueued = {
        jobs.encode(job): ceil_ms(due) if due > tx.now else floor_ms(due)
        for job, due in tx.changes.enqueued
    }
    return Group(edits, [jobs.encode(job) for job in tx.changes.done], enqueued)


def _edit(tx: Transaction, contended: bool, revision: bytes) -> Edit:
    stored, written = tx.snapshot.rows, tx.written
    if contended:
        expected = {name: stored[name] for name in tx.read if name in stored}
    else:
        expected = {REVISION: stored.get(REVISION)}
    write: dict[bytes, Any] = {}
    for name, row in written.items():
        write[name] = encoded = None if row is None else encode(name, row)
        is_record = name[0] == RECORD_LETTER and type(row) is Timeline
        if is_record and encoded and (row.has_text_row or len(encoded) > large_texts.LARGE):
            write |= large_texts.rows_for(name, row, encoded)
    edit = Edit(tx.tenant, expected, write)
    if None in write.values():
        edit.remove = [name for name, encoded in write.items() if encoded is None]
        for name in edit.remove:
            del write[name]
    if tx.has_changes:
        changes = tx.changes
        edit.unindex, edit.index = _members(changes.unindexed), _members(changes.indexed)
        edit.unwatch, edit.watch = changes.unwatched, changes.watched
        if not contended:  # only the revision proves that no watcher was added since the read
            edit.write_without_fanout = {name: write.pop(name) for name in changes.without_fanout}
    if written or edit.index or edit.unindex:
        write[REVISION] = revision
    return edit


def _members(by_prefix: dict[bytes, set[bytes]]) -> list[bytes]:
    return [prefix + member for prefix, members in by_prefix.items() for member in members]
