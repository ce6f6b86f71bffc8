"""Answers `erased`: whether an erase covers each of some messages, stored or not."""

from msgspec import Struct
from msgspec.structs import replace

from ...messages.requests import Described
from ...messages.result_schemas import ErasedMessages
from ...state import row_names, timelines
from ...state.rows import Timeline, Version
from ...state.transaction import Loading, Transaction
from ..status.erased import is_erased
from ..status.lineage import Lineage


class _Answer(Struct, gc=False):
    is_erased: bool = False
    is_inferred: bool = False
    may_have_fact: bool = False


def erased(tx: Transaction, messages: list[Described]) -> Loading[ErasedMessages]:
    """Return, for each message, whether an erase covers it or what it was drawn from."""
    names = (row for name, version in messages for row in (name, version.fact) if row)
    tx.prefetch([row_names.TENANT, *names])
    lineage = Lineage(tx)
    yield from lineage.trace(version for _, version in messages)
    yield
    answers = yield from tx.load_each(messages, lambda message: _answer(tx, lineage, *message))
    return ErasedMessages(
        erased=[answer.is_erased for answer in answers],
        inferred=[answer.is_inferred for answer in answers],
        may_have_fact=[answer.may_have_fact for answer in answers],
    )


def _answer(tx: Transaction, lineage: Lineage, name: bytes | None, version: Version) -> _Answer:
    timeline = tx.timeline(name) if name else Timeline()
    if lineage.is_erased(timeline, version):
        return _Answer(is_erased=True)
    if not (name and timeline.latest):
        return _Answer()
    # What is stored under the same id shows a message's fact, and whether it is a late copy.
    fact = timeline.latest[0].fact
    stored = timelines.written_at(tx, name, timeline, version.date)
    is_late_copy = bool(stored) and is_erased(tx, timeline, stored[0])
    if is_late_copy or lineage.is_erased(timeline, replace(version, fact=version.fact or fact)):
        return _Answer(is_erased=True, is_inferred=True)
    return _Answer(may_have_fact=bool(fact or timeline.older))
