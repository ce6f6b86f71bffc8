"""Answers `erased`: whether an erase covers each of some messages, stored or not."""

from msgspec.structs import replace

from ...messages.requests import Described
from ...messages.result_schemas import ErasedMessages
from ...state import row_names, timelines
from ...state.rows import Timeline, Version
from ...state.transaction import Loading, Transaction
from ..status.erased import is_erased
from ..status.lineage import Lineage


def erased(tx: Transaction, messages: list[Described]) -> Loading[ErasedMessages]:
    """Return, for each message, whether an erase covers it or what it was drawn from."""
    names = (row for name, version in messages for row in (name, version.fact) if row)
    tx.prefetch([row_names.TENANT, *names])
    lineage = Lineage(tx)
    yield from lineage.trace(version for _, version in messages)
    yield
    covered = yield from tx.load_each(messages, lambda message: _is_covered(tx, lineage, *message))
    return ErasedMessages(covered, [bool(name and _stored_fact(tx, name)) for name, _ in messages])


def _stored_fact(tx: Transaction, name: bytes) -> bytes:
    latest = tx.timeline(name).latest
    return latest[0].fact if latest else b""


def _is_covered(tx: Transaction, lineage: Lineage, name: bytes | None, version: Version) -> bool:
    """What is stored under the same id shows a message's fact, and whether it is a late copy."""
    if name is None:
        return lineage.is_erased(Timeline(), version)
    timeline = tx.timeline(name)
    if not version.fact and (fact := _stored_fact(tx, name)):
        version = replace(version, fact=fact)
    stored = timeline.latest and timelines.written_at(tx, name, timeline, version.date)
    is_late_copy = bool(stored) and is_erased(tx, timeline, stored[0])
    return is_late_copy or lineage.is_erased(timeline, version)
