"""Finds the editions that were drawn from something erased, by following premises upstream."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from ...state import losing_copies, row_names, timelines
from ...state.rows import Timeline, Tombstone, Version
from ...state.transaction import Loading, Transaction
from ...values.ids import Key
from ...values.times import FOREVER, NEVER, Instant
from . import sources, tombstones
from .erased import erases_over, is_erased, is_id_erased, may_erase_losers

# Stands for the erase that removed a version's text. Its date is unknown, so it covers nothing.
_SOME_ERASE = Tombstone(True, NEVER)


class Pin(Struct, frozen=True, gc=False):
    """What a premise names, as far as erasure is concerned.

    An erase that reaches an `exact` pin erases every edition with that premise. One that reaches
    a `possible` pin erases only the editions written before it, since a later one read something
    else.
    """

    name: bytes
    version: Instant | Key | None
    match: Literal["exact", "possible"]
    every_erase: bool = False  # go on past the first erase, since a later one may lie upstream


_Erases: TypeAlias = frozenset[Tombstone]
_Step: TypeAlias = tuple[list[Tombstone], list[Version]]  # a pin's own erases, and its editions


def pins_of(edition: Version, every_erase: bool = False) -> list[Pin]:
    """Return the pins through which an erase can reach an edition."""
    named: list[tuple[bytes, Instant | Key | None]] = []
    for premise in edition.premises + edition.drawn_from:
        if premise.kind != "absence":
            named.append((premise.target, premise.pin))
        named += [(name, None) for name in premise.hit_rows]
    pins = [Pin(name, version, "exact", every_erase) for name, version in named]
    return pins + [
        Pin(name, version, "possible", every_erase)
        for name, version in named
        if version is None or not name.startswith(row_names.CONNECTION)
    ]


class Lineage:
    """Follows pins through at most `limit` connections. Call `trace` first, and then ask."""

    def __init__(self, tx: Transaction, limit: int = FOREVER) -> None:
        self._tx = tx
        self._limit = limit
        self._visited: set[bytes] = set()
        self._traced: set[Pin] = set()
        self._erases: dict[Pin, _Erases] = {}
        self._unsure: set[Pin] = set()

    def trace(self, editions: Iterable[Version]) -> Loading[None]:
        """Load all that lies upstream of these editions, and work out which erases reach them."""
        dependants: dict[Pin, list[tuple[Pin, Version]]] = defaultdict(list)
        distinct = {(edition.premises, edition.drawn_from): edition for edition in editions}
        reached = [pin for edition in distinct.values() for pin in pins_of(edition)]
        while frontier := [pin for pin in dict.fromkeys(reached) if self._admit(pin)]:
            steps = yield from self._tx.load_each(frontier, self._step)
            reached = []
            for pin, (erases, upstream) in zip(frontier, steps, strict=True):
                self._add(pin, erases)
                for edition in upstream:
                    for source in pins_of(edition, pin.every_erase or pin.match == "possible"):
                        dependants[source].append((pin, edition))
                        reached.append(source)
        self._spread(dependants)

    @property
    def is_clear(self) -> bool:
        """Whether it has followed every pin to its end, and met no erase."""
        return not self._erases and not self._unsure

    def is_erased(self, timeline: Timeline, edition: Version) -> bool:
        """Return whether an edition is erased, by its own name or through a premise."""
        return self.is_drawn_from_erased(edition) or is_erased(self._tx, timeline, edition)

    def is_drawn_from_erased(self, edition: Version) -> bool:
        """Return whether an erase reaches an edition through a premise."""
        return bool(self._erases) and any(self._passed_on(p, edition) for p in pins_of(edition))

    def is_drawn_for_good(self, edition: Version) -> bool:
        """Return whether an erase reaches an edition, whatever input is still on its way.

        One that was written after the erase may have read a later write, which has yet to arrive.
        """
        erases = (erase for pin in pins_of(edition) for erase in self._passed_on(pin, edition))
        return any(erase == _SOME_ERASE or tombstones.covers(erase, edition) for erase in erases)

    def is_unsure(self, edition: Version) -> bool:
        """Return whether the limit cut the trace of this edition short."""
        return bool(self._unsure) and not self._unsure.isdisjoint(pins_of(edition))

    def _step(self, pin: Pin) -> _Step:
        """Return the erases that cover what a pin names, and the editions to follow from there."""
        if pin.name[:1] in row_names.SOURCES:
            return _source_erases(self._tx, pin), []
        if pin.name.startswith(row_names.FACT):
            erases = tombstones.erases(self._tx.fact(pin.name))
            return erases if pin.match == "possible" else [], []
        erases, copies = _timeline_erases(self._tx, pin)
        is_enough = erases and pin.match == "exact" and not pin.every_erase
        return erases, copies if pin.name.startswith(row_names.CONNECTION) and not is_enough else []

    def _passed_on(self, pin: Pin, edition: Version) -> list[Tombstone]:
        """Return those of a pin's erases that reach an edition with that pin."""
        erases = self._erases.get(pin, ())
        return [e for e in erases if pin.match == "exact" or tombstones.covers(e, edition)]

    def _add(self, pin: Pin, erases: list[Tombstone]) -> bool:
        """Keep the erases that cover most, by date and by arrival. Return whether they changed."""
        if not erases:
            return False
        before = self._erases.get(pin, frozenset())
        every = [*before, *erases]
        by_date = max(every, key=lambda erase: (erase.at, tombstones.sent_until(erase)))
        by_arrival = max(every, key=lambda erase: (tombstones.sent_until(erase), erase.at))
        self._erases[pin] = frozenset((by_date, by_arrival))
        return self._erases[pin] != before

    def _spread(self, dependants: dict[Pin, list[tuple[Pin, Version]]]) -> None:
        """Pass erases, and doubt, from each pin down to those that depend on it."""
        pending = [pin for pin in dependants if pin in self._erases or pin in self._unsure]
        while pending:
            source = pending.pop()
            for pin, edition in dependants.get(source, ()):
                newly_unsure = source in self._unsure and pin not in self._unsure
                if newly_unsure:
                    self._unsure.add(pin)
                if self._add(pin, self._passed_on(source, edition)) or newly_unsure:
                    pending.append(pin)

    def _admit(self, pin: Pin) -> bool:
        """Return whether to follow a pin: it must be new, and within the limit."""
        if pin in self._traced:
            return False
        self._traced.add(pin)
        if pin.name.startswith(row_names.CONNECTION) and pin.name not in self._visited:
            if len(self._visited) >= self._limit:
                self._unsure.add(pin)
                return False
            self._visited.add(pin.name)
        return True


def _timeline_erases(tx: Transaction, pin: Pin) -> _Step:
    """Return the erases that cover what a pin on a record or connection names, and its copies."""
    timeline = tx.timeline(pin.name)
    naming = tombstones.erases(timeline, tx.timeline(row_names.TENANT))
    if isinstance(pin.version, int):
        copies = _copies_at(tx, pin.name, pin.version)
        naming = [erase for erase in naming if pin.version <= erase.at]
        if pin.match == "exact" and copies:  # `valid_from` lets a later write reuse the instant
            naming, copies = [], [copy for copy in copies if copy.date == copies[0].date]
    elif pin.match == "exact":
        copies = list(timeline.latest[:1])
        naming = [] if copies else tombstones.erases(timeline)
    elif is_id_erased(tx, timeline) and not pin.every_erase:
        copies = []  # the exact pin beside this one is enough
    else:
        instants = timelines.instants(tx, pin.name, timeline)
        copies = [copy for instant in instants for copy in _copies_at(tx, pin.name, instant)]
    erases = naming + [erase for copy in copies for erase in erases_over(tx, timeline, copy)]
    return erases + [_SOME_ERASE] * any(copy.erased for copy in copies), copies


def _copies_at(tx: Transaction, name: bytes, instant: Instant) -> list[Version]:
    copies = timelines.copies_at(tx, name, tx.timeline(name), instant)
    losers = losing_copies.ranked(tx, name, instant) if may_erase_losers(tx, name, copies) else ()
    return [*copies, *losers]


def _source_erases(tx: Transaction, pin: Pin) -> list[Tombstone]:
    """Return the erases of a source, the tenant's own or the shared one, that reach a pin on it."""
    name, label = pin.name, pin.version if isinstance(pin.version, str) else None
    owners = [tx]
    if tx.shared.timeline(name).erased and _may_be_shared(tx, name, label):
        owners.append(tx.shared)
    return [
        erase
        for owner in owners
        for erase in sources.erases(owner, name)
        if pin.match == "possible" or _is_gone(owner, name, label)
    ]


def _may_be_shared(tx: Transaction, name: bytes, label: Key | None) -> bool:
    """Return whether a label may be the shared source's, read before the tenant had its own."""
    if not sources.has_changes(tx, name):
        return True
    if label is None or sources.was_announced(tx, name, label):
        return False
    return sources.was_announced(tx.shared, name, label)


def _is_gone(tx: Transaction, name: bytes, label: Key | None) -> bool:
    """Return whether all editions with this label are erased. Without one, all editions count."""
    if label is not None and not sources.was_announced(tx, name, label):
        return False
    return sources.labelled(tx, name, label, FOREVER) is None
