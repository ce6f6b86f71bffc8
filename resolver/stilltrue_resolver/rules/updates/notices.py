"""Re-evaluates connections, and sends the notices that are due.

Each connection then watches the rows that its status was computed from, absent ones included. A
write to any of them starts a fan-out, which re-evaluates the watchers.

A re-evaluation reads all that lies upstream, so that a circle cannot keep itself in a status. A
connection that nothing watches closes no circle, so it takes the stored status of a deep one. That
may be out of date, so it can show that no notice is due, but a notice never rests on it.
"""

from collections.abc import Container, Iterable
from functools import lru_cache, partial
from itertools import chain
from typing import cast

import msgspec
from msgspec import Struct

from ...messages import results
from ...messages.schemas import Status
from ...state import row_names, timelines
from ...state.jobs import CLAIM, Deadline, Notice, Notify
from ...state.rows import LastNotice
from ...state.transaction import IndexRange, Loading, Transaction
from ...values.batches import batched
from ...values.ids import Key, digest
from ...values.times import FOREVER, NEVER, Instant
from ..status import premises
from ..status.connections import DEEP, Evaluation, Evaluator, KnownStatuses, Support, trace_nearby
from . import erasure
from .notice_messages import notice_id

# Starts the fingerprint of a notice that was recovered from its topic. These bytes are stored.
RECOVERED = b"adopted notice "
STEP = 100  # connections evaluated between two chances for requests to be served
_DOWNSTREAM = 8  # dependants followed for each connection that was read upstream
_FEW = 8  # connections, for which a row each costs less than a page of the index
_OPEN = ("valid", "inspect", "reopened")  # the statuses that depend on premises
_ANY_WATCHER_OF_A_CONNECTION = IndexRange(row_names.NOTICE_WATCHERS, row_names.END, 1, True)

_decode_last_notice = msgspec.msgpack.Decoder(LastNotice).decode
_once_for_a_support = lru_cache(maxsize=8)  # the connections of a fan-out often share one


class Due(Struct, frozen=True, gc=False):
    """A connection that must be re-evaluated, and why."""

    key: Key
    written: bytes = b""  # a row that it watches has been written
    arrived: Instant = NEVER  # this edition of it has just arrived


def reevaluate(tx: Transaction, due: list[Due]) -> Loading[Notify | None]:
    """Re-evaluate connections, and return the job that has their notices, for the caller to run.

    What lies upstream is brought up to date in the same commit. Otherwise a connection could be
    reopened through one whose own notice is skipped, and never hear that this was undone.
    """
    evaluator, notifier = Evaluator(tx), _Notifier(tx)
    roots = {each.key: None for each in due}
    premises.prefetch(tx, {each.written for each in due} - {b""})
    tx.prefetch([row_names.TENANT, *[row_names.CONNECTION + key.encode() for key in roots]])
    yield from notifier.load(roots)
    leaves, pending = notifier.split_off_leaves(roots)
    followed = 0
    while pending:
        keys, pending = pending[:STEP], pending[STEP:]
        notifier.prefetch(keys)
        changed = yield from notifier.update((yield from evaluator.evaluate(keys)))
        # Going further downstream than it had to read upstream keeps a deep chain's cost linear.
        room = max(STEP, _DOWNSTREAM * (len(evaluator.evaluations) - followed)) - followed
        dependants = yield from _dependants(tx, changed, room)
        pending += dependants
        followed += len(dependants)
    # These go last, since all that the loop above evaluates must be exact.
    steps = yield from _in_steps(evaluator, leaves, partial(_stored_statuses, tx, roots))
    if not evaluator.is_exact and (yield from notifier.is_any_due(list(chain(*steps)))):
        steps = yield from _in_steps(Evaluator(tx), leaves, None)
    for evaluations in steps:
        yield from notifier.update(evaluations)
    if arrivals := [(each.key, each.arrived) for each in due if each.arrived]:
        yield from _erase_late_arrivals(tx, arrivals)
    if not notifier.notices:
        return None
    job = Notify(tx.tenant, notifier.notices, list(notifier.premises))
    tx.enqueue(job, tx.now + CLAIM)  # claimed by the caller
    return job


def last_notice(tx: Transaction, key: Key) -> LastNotice:
    """Return what is stored of a connection's last notice."""
    return tx.row(row_names.last_notice(key), _decode_last_notice, LastNotice)


def fingerprint(evaluation: Evaluation) -> bytes:
    """Return what a notice must have said of this status, or b"" if the status needs none."""
    if evaluation.status == "reopened" and evaluation.edition:
        return digest(row_names.pack(evaluation.edition.instant) + _broken(evaluation.support))
    return evaluation.status.encode() if evaluation.status in ("expired", "erased") else b""


class _Notifier:
    """Stores one transaction's evaluations, and collects the notices that are due."""

    def __init__(self, tx: Transaction) -> None:
        self.notices: list[Notice] = []
        self.premises: dict[bytes, int] = {}  # of the notices, encoded, each with its position
        self._tx = tx
        self._names: dict[Key, bytes] = {}  # of the rows of the last notices
        self._last: dict[Key, LastNotice] = {}
        self._with_watchers: set[Key] = set()

    def prefetch(self, keys: Iterable[Key]) -> dict[Key, bytes]:
        """Have the last notices that are new to it loaded, and return the names of their rows."""
        names = {key: row_names.last_notice(key) for key in keys if key not in self._last}
        self._tx.prefetch(names.values())
        return names

    def load(self, keys: Iterable[Key]) -> Loading[None]:
        """Read the last notices of these connections, and whether anything watches them."""
        if not (names := self.prefetch(keys)):
            return
        tx, counts = self._tx, {}
        # In most tenants no connection rests on another, which spares reading many counts.
        if len(names) < _FEW or (
            yield from tx.load(partial(tx.page, _ANY_WATCHER_OF_A_CONNECTION))
        ):
            counts = {key: row_names.watcher_count(name) for key, name in names.items()}
            tx.prefetch(counts.values())
        yield
        for key, count in counts.items():
            if tx.exists(count):
                self._with_watchers.add(key)
        self._names |= names
        for key, name in names.items():
            self._last[key] = tx.row(name, _decode_last_notice, LastNotice)

    def split_off_leaves(self, keys: Iterable[Key]) -> tuple[list[Key], list[Key]]:
        """Return those that nothing watches and that were not last found erased, and the rest."""
        leaves, others = [], []
        for key in keys:
            if key in self._with_watchers or self._last[key].status == "erased":
                others.append(key)
            else:
                leaves.append(key)
        return leaves, others

    def is_any_due(self, evaluations: list[Evaluation]) -> Loading[bool]:
        """Return whether `update` might make a notice."""
        yield from self.load([evaluation.key for evaluation in evaluations])
        return any(fingerprint(e) != self._last[e.key].fingerprint for e in evaluations)

    def update(self, evaluations: list[Evaluation]) -> Loading[list[Key]]:
        """Store evaluations, and return the connections whose watchers must follow."""
        if new := [e.key for e in evaluations if e.key not in self._last]:
            yield from self.load(new)
        if len(evaluations) >= _FEW:
            yield
        changed = []
        for evaluation in evaluations:
            before = self._last[key := evaluation.key]
            after = self._last[key] = self._next(evaluation, before)
            if after != before:
                self._store(key, before, after)
                if after.sequence != before.sequence:
                    self._add_notice(evaluation, after)
                if key in self._with_watchers and (
                    after.sequence != before.sequence or after.status != before.status
                ):
                    changed.append(key)
        return changed

    def _next(self, evaluation: Evaluation, before: LastNotice) -> LastNotice:
        """Return the row for an evaluation. Its sequence is one higher if a notice is due."""
        tx, status, now = self._tx, evaluation.status, fingerprint(evaluation)
        is_due = now != before.fingerprint
        if is_due and before.fingerprint.startswith(RECOVERED):  # which has only its id to compare
            id = notice_id(results.normal_key(tx.tenant, evaluation.key), before.sequence, now)
            is_due = before.fingerprint != RECOVERED + id.encode()
        rows, shared_rows = _watched(evaluation.support) if status in _OPEN else ((), ())
        deadline, is_deep = _next_deadline(tx, evaluation, before), evaluation.depth >= DEEP
        return LastNotice(
            before.sequence + is_due, now, rows, shared_rows, deadline, status, is_deep
        )

    def _add_notice(self, evaluation: Evaluation, last: LastNotice) -> None:
        position = self.premises.setdefault(_encoded(evaluation.support), len(self.premises))
        edition = evaluation.edition
        alias, owner = (edition.alias, edition.owner) if edition else (None, None)
        self.notices.append(
            Notice(
                evaluation.key, last.sequence, last.fingerprint, last.status, position, alias, owner
            )
        )

    def _store(self, key: Key, before: LastNotice, after: LastNotice) -> None:
        tx = self._tx
        tx.save(name := self._names[key], after)
        if key not in self._with_watchers:
            tx.skip_fanout(name)
        if after.watching != before.watching:
            tx.rewatch(key.encode(), frozenset(before.watching), frozenset(after.watching))
        if after.watching_shared != before.watching_shared:
            watcher = tx.tenant.encode() + row_names.SEP + key.encode()
            tx.shared.rewatch(
                watcher, frozenset(before.watching_shared), frozenset(after.watching_shared)
            )
        if after.deadline != before.deadline:
            if before.deadline:
                tx.finish(Deadline(tx.tenant, key, before.deadline))
            if after.deadline:
                tx.enqueue(Deadline(tx.tenant, key, after.deadline), after.deadline)


def _in_steps(
    evaluator: Evaluator, keys: list[Key], known: KnownStatuses | None
) -> Loading[list[list[Evaluation]]]:
    steps = []
    for some in batched(keys, STEP):
        steps.append((yield from evaluator.evaluate(some, known)))
    return steps


def _stored_statuses(
    tx: Transaction, roots: Container[Key], keys: list[Key]
) -> Loading[dict[Key, Status]]:
    """Return the stored statuses of the deep connections among these, which are costly to compute.

    A status that is out of date is about to be written, and its fan-out then reaches its readers.
    """
    keys = [key for key in keys if key not in roots]
    tx.prefetch(row_names.timeline("connection", key) for key in keys)  # for the others
    stored = zip(keys, (yield from tx.load_each(keys, partial(last_notice, tx))), strict=True)
    return {key: cast(Status, last.status) for key, last in stored if last.is_deep}


@_once_for_a_support
def _broken(support: Support) -> bytes:
    """Return the broken premises with their reasons, in a form that ignores their order."""
    states = support.states
    # Where a record and an absence pin the same version, it matters which of them broke.
    records = {(p.premise.key, p.premise.pin) for p in states if p.premise.kind == "record"}
    broken = {
        msgspec.msgpack.encode((p.premise.target, p.premise.pin, p.premise.part, p.reason))
        + b"absence" * (p.premise.kind == "absence" and (p.premise.key, p.premise.pin) in records)
        for p in states
        if p.state == "changed"
    }
    return b"".join(sorted(broken))


@_once_for_a_support
def _watched(support: Support) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """Return all the rows that can change a status: the tenant's, and those of tenant `*`."""
    rows: set[bytes] = set()
    shared_rows: set[bytes] = set()
    for state, inputs in zip(support.states, support.inputs, strict=True):
        if state.premise.kind == "connection":
            rows.add(row_names.last_notice(state.premise.key))
        rows.update(inputs.rows)
        shared_rows |= inputs.shared_rows
    # An erase of the tenant needs no watching, since redaction writes each row that it covers.
    rows.discard(row_names.TENANT)
    shared_rows.discard(row_names.TENANT)
    return tuple(sorted(rows)), tuple(sorted(shared_rows))


@_once_for_a_support
def _encoded(support: Support) -> bytes:
    """Return a notice's lists of premises, cut short if they would not fit a message."""
    return results.trimmed(support.sorted_premises())


def _next_deadline(tx: Transaction, evaluation: Evaluation, before: LastNotice) -> Instant:
    """Return when the clock alone may next change this status, or NEVER."""
    if evaluation.unredacted:  # a write that is still on its way may lift the erasure
        return before.deadline if tx.now < before.deadline <= tx.now + CLAIM else tx.now + CLAIM
    if evaluation.status == "erased" or (edition := evaluation.edition) is None:
        return NEVER
    first = evaluation.support.deadline
    for deadline in edition.valid_until, edition.expires_at:
        if tx.now < deadline < first:
            first = deadline
    return first if first < FOREVER else NEVER


def _dependants(tx: Transaction, keys: list[Key], room: int) -> Loading[list[Key]]:
    """Return about `room` of the connections that watch these. A fan-out reaches the rest."""
    watched = list(map(row_names.last_notice, keys[: max(room, 0)]))
    size = 1 + room // (len(watched) or 1)
    ranges = [IndexRange(row_names.watchers(name), b"", size) for name in watched]
    pages = yield from tx.load_each(ranges, tx.page)
    for name, page in zip(watched, pages, strict=True):
        if len(page) < size:
            tx.skip_fanout(name)
    return [member.decode() for page in pages for member in page]


def _erase_late_arrivals(tx: Transaction, editions: list[tuple[Key, Instant]]) -> Loading[None]:
    """Start an erasure for the editions that arrived after the erase of what they rest on."""
    refs = [(row_names.timeline("connection", key), instant) for key, instant in editions]
    stored = yield from tx.load_each(
        refs, lambda ref: timelines.copies_at(tx, ref[0], tx.timeline(ref[0]), ref[1])
    )
    lineage = yield from trace_nearby(tx, [copy for copies in stored for copy in copies])
    late = {
        name
        for (name, _), copies in zip(refs, stored, strict=True)
        if any(not copy.erased and lineage.is_erased(tx.timeline(name), copy) for copy in copies)
    }
    if late:
        erasure.begin(tx, late)
