"""Computes the status of connections from their premises, however deep those go."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from ...messages.schemas import Status
from ...state import row_names
from ...state.rows import Premise, Timeline, Version
from ...state.transaction import Inputs, Loading, Transaction
from ...values.batches import batched
from ...values.ids import Key
from ...values.times import FOREVER
from . import premises
from .erased import is_erased, is_expired
from .lineage import Lineage
from .premises import PremiseState

DEEP = 16  # a connection is deep if this many lie upstream in a row, as on any circle
_PREMISES_PER_STEP = 200

# Returns the statuses of those of the connections that need not be evaluated.
KnownStatuses = Callable[[list[Key]], Loading[dict[Key, Status]]]


class Support:
    """An edition's premises, with what was found of each. Editions with equal premises share it."""

    __slots__ = ("deadline", "inputs", "states", "status", "upstream")

    def __init__(self, states: list[PremiseState], inputs: list[Inputs]) -> None:
        self.states = states
        self.inputs = inputs  # of each premise by itself
        self.deadline = min([each.deadline for each in inputs], default=FOREVER)
        found = {premise.state for premise in states}
        unbroken: Status = "valid" if found == {"holding"} else "inspect"
        self.status: Status = "reopened" if "changed" in found else unbroken  # by these alone
        self.upstream = [premise.upstream for premise in states if premise.upstream]

    def sorted_premises(self) -> dict[str, Any]:
        """Return the premises as the lists `changed`, `holding` and `unproven`."""
        lists: dict[str, Any] = {"changed": [], "holding": [], "unproven": []}
        for premise in self.states:
            lists[premise.state].append(premise.as_json())
        return lists


_NO_SUPPORT = Support([], [])


class Evaluation(Struct, gc=False):
    """A connection's status, and how it came about."""

    key: Key
    status: Status
    edition: Version | None = None  # the latest
    support: Support = _NO_SUPPORT
    unsure: bool = False  # too much lies upstream to rule out an erasure
    unredacted: bool = False  # erased through a premise, with its text still to be removed
    depth: int = 0  # the most connections that lie upstream in a row, counted up to `DEEP`

    @property
    def id(self) -> str | int:
        """The connection's id in its original form."""
        return self.edition.id(self.key) if self.edition else self.key


class Evaluator:
    """Evaluates connections and all that lies upstream of them, each of them once.

    It visits at most `limit` connections. What rests on one beyond that is at best `inspect`.
    """

    def __init__(self, tx: Transaction, limit: int = FOREVER) -> None:
        self.evaluations: dict[Key, Evaluation] = {}
        self._tx = tx
        self._limit = limit
        self._lineage = Lineage(tx, limit)
        self._premises: dict[Premise, tuple[PremiseState, Inputs]] = {}  # many share a premise
        self._supports: dict[tuple[Premise, ...], Support] = {}
        self._known: dict[Key, Status] = {}

    @property
    def is_exact(self) -> bool:
        """Whether it has taken no `known` status on trust."""
        return not self._known

    def evaluate(
        self, keys: Iterable[Key], known: KnownStatuses | None = None
    ) -> Loading[list[Evaluation]]:
        """Add these connections and those upstream to `evaluations`, and return the new ones.

        It goes no further upstream than a connection whose status is `known`, which must be deep.
        """
        new: list[Evaluation] = []
        downstream: list[Evaluation] = []  # those that rest on other connections
        while level := self._unvisited(keys):
            names = [row_names.CONNECTION + key.encode() for key in level]
            self._tx.prefetch([row_names.TENANT, *names])
            if self._tx.needs.waiting:
                yield
            timelines = list(map(self._tx.timeline, names))
            supports = yield from self._supports_of(timelines)
            evaluations = list(map(self._evaluate_alone, level, timelines, supports))
            self.evaluations.update(zip(level, evaluations, strict=True))
            new += evaluations
            resting = [evaluation for evaluation in evaluations if evaluation.support.upstream]
            downstream += resting
            keys = [key for evaluation in resting for key in evaluation.support.upstream]
            if known and keys:
                self._known |= yield from known(self._unvisited(keys))
                keys = [key for key in keys if key not in self._known]

        editions = [evaluation.edition for evaluation in new if evaluation.edition]
        if self._known:
            lineage = yield from trace_nearby(self._tx, editions)
        else:
            lineage = self._lineage
            yield from lineage.trace(editions)
        if not (lineage.is_clear and self._lineage.is_clear):
            for evaluation in new:
                self._apply_erasure(evaluation, lineage)
            downstream = [evaluation for evaluation in downstream if evaluation.support.upstream]
        for evaluation in new:
            if evaluation.status == "inspect" and not evaluation.support.upstream:
                _decide(evaluation, evaluation.support)
        if downstream:
            self._propagate([e for e in downstream if e.status == "inspect"])
            self._measure_depths(downstream)
            for evaluation in downstream:
                evaluation.support = self._completed(evaluation.support)
        return new

    def _unvisited(self, keys: Iterable[Key]) -> list[Key]:
        unvisited = [key for key in dict.fromkeys(keys) if key not in self.evaluations]
        return unvisited[: self._limit - len(self.evaluations)]

    def _supports_of(self, timelines: list[Timeline]) -> Loading[list[Support]]:
        """Evaluate the premises of each latest edition, each premise by itself."""
        positions: dict[tuple[Premise, ...], int] = {}  # of each list among the different ones
        order = [
            positions.setdefault(
                timeline.latest[0].premises if timeline.latest else (), len(positions)
            )
            for timeline in timelines
        ]
        new_lists = [some for some in positions if some not in self._supports]
        new = list({p for some in new_lists for p in some}.difference(self._premises))
        yield from premises.load(self._tx, new)
        # Premises often share rows, and each is evaluated again until all of its rows are loaded.
        for step in batched(new, _PREMISES_PER_STEP):
            yield
            states = yield from self._tx.load_each(step, self._evaluate_premise)
            self._premises.update(zip(step, states, strict=True))
        for some in new_lists:
            found = list(map(self._premises.__getitem__, some))
            self._supports[some] = Support([s for s, _ in found], [inputs for _, inputs in found])
        supports = list(map(self._supports.__getitem__, positions))
        return list(map(supports.__getitem__, order))

    def _evaluate_premise(self, premise: Premise) -> tuple[PremiseState, Inputs]:
        with self._tx.tracking() as inputs:
            return premises.evaluate(self._tx, premise), inputs

    def _evaluate_alone(self, key: Key, timeline: Timeline, support: Support) -> Evaluation:
        """Work out all that does not depend on other connections, or on what it was drawn from."""
        if not timeline.latest:
            return Evaluation(key, "unknown")
        edition = timeline.latest[0]
        if is_erased(self._tx, timeline, edition) or is_expired(self._tx, edition):
            return Evaluation(key, "erased", edition)
        status: Status = "inspect"
        if edition.instant <= timeline.deleted:
            status = "closed"
        elif edition.valid_until and self._tx.passed(edition.valid_until):
            status = "expired"
        return Evaluation(key, status, edition, support)

    def _apply_erasure(self, evaluation: Evaluation, lineage: Lineage) -> None:
        if edition := evaluation.edition:
            evaluation.unsure = self._lineage.is_unsure(edition)
            if evaluation.status != "erased" and lineage.is_drawn_from_erased(edition):
                evaluation.status, evaluation.support = "erased", _NO_SUPPORT
                evaluation.unredacted = True

    def _measure_depths(self, new: list[Evaluation]) -> None:
        for depth in range(DEEP):
            new = [e for e in new if max(map(self._depth, e.support.upstream)) >= depth]
            for evaluation in new:
                evaluation.depth = depth + 1

    def _depth(self, key: Key) -> int:
        evaluation = self.evaluations.get(key)
        return evaluation.depth if evaluation else DEEP

    def _propagate(self, undecided: list[Evaluation]) -> None:
        """Move connections from `inspect` only on proof, so that a circle proves nothing."""
        dependants: dict[Key, list[Evaluation]] = defaultdict(list)
        for evaluation in undecided:
            for key in evaluation.support.upstream:
                dependants[key].append(evaluation)
        pending = {evaluation.key: evaluation for evaluation in undecided}
        while pending:
            key, evaluation = pending.popitem()  # the last is the furthest upstream
            _decide(evaluation, self._completed(evaluation.support))
            if evaluation.status != "inspect" and key in dependants:
                pending |= {e.key: e for e in dependants[key] if e.status == "inspect"}

    def _completed(self, support: Support) -> Support:
        """Return a support that takes in the statuses of the connections upstream."""
        states = [
            premises.with_upstream(state, self._status(state.upstream)) if state.upstream else state
            for state in support.states
        ]
        return Support(states, support.inputs)

    def _status(self, key: Key) -> Status:
        if evaluation := self.evaluations.get(key):
            return evaluation.status
        return self._known.get(key, "inspect")  # or else it lies beyond the limit


def _decide(evaluation: Evaluation, support: Support) -> None:
    """Give a connection the status of its premises, but never `valid` if it may be erased."""
    if support.status == "reopened" or not evaluation.unsure:
        evaluation.status = support.status


def trace_nearby(tx: Transaction, editions: list[Version]) -> Loading[Lineage]:
    """Trace what these editions were drawn from, leaving distant erases to their erasure jobs.

    Such a job redacts its way downstream, so it has either redacted what these pin or will come
    to them. Only a premise without a version, on something redacted, needs that erase's own date.
    """
    pins = {p for e in editions for p in e.premises + e.drawn_from if p.kind == "connection"}
    unversioned = [premise.target for premise in pins if premise.pin is None]
    timelines = yield from tx.load_each(unversioned, tx.timeline)
    needs_dates = any(timeline.redacted for timeline in timelines)
    lineage = Lineage(tx, FOREVER if needs_dates else len(pins) + DEEP)
    yield from lineage.trace(editions)
    return lineage
