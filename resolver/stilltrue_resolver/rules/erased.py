"""What an erase covers. Every reader asks here, so none waits for the text to be scrubbed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from . import names, timelines
from .rows import Timeline, Version
from .table import Reading, Table
from .times import FOREVER, NEVER, UNDATED, Instant

T = TypeVar("T")

Pin: TypeAlias = tuple[bytes, Instant | None]  # a timeline, and one of its instants or all


def is_erased(table: Table, timeline: Timeline, version: Version) -> bool:
    """Whether an erase of its id, its fact or its tenant covers this body."""
    tenant = table.timeline(names.TENANT).erased
    fact = version.fact and table.fact(version.fact).erased
    if not (timeline.erased or tenant or fact):
        return version.erased
    watermark = max(timeline.erased, tenant, fact or NEVER)
    return version.erased or version.instant <= watermark or version.sent <= watermark


def is_expired(table: Table, version: Version) -> bool:
    """Whether its text is past `expires_at`, here or on the clock of whoever removed it."""
    return bool(version.expires_at) and (table.passed(version.expires_at) or not version.body)


def text(table: Table, timeline: Timeline, version: Version) -> bytes | None:
    removed = is_erased(table, timeline, version) or is_expired(table, version)
    return None if removed else version.body


def pins_of(edition: Version) -> list[Pin]:
    """The premises through which an erasure can reach a connection."""
    return [
        (premise.target, premise.pin)
        for premise in edition.premises + edition.drawn_from
        if premise.kind in ("record", "connection") and not isinstance(premise.pin, str)
    ]


def pinned(table: Table, pin: Pin) -> tuple[bool, list[Pin]]:
    """Whether what `pin` names is itself erased; if not, what that pins in turn."""
    name, instant = pin
    timeline = table.timeline(name)
    if (instant or UNDATED) <= max(timeline.erased, table.timeline(names.TENANT).erased):
        return True, []
    bodies = (
        timelines.every_body(table, name, timeline)
        if instant is None
        else timelines.bodies_at(table, name, timeline, instant)
    )
    if any(is_erased(table, timeline, body) for body in bodies):
        return True, []
    return False, [pin for body in bodies for pin in pins_of(body)]


class Lineage:
    """Follows pins upstream, to find the editions that were drawn from something erased."""

    def __init__(self, table: Table, limit: int = FOREVER) -> None:
        self._table = table
        self._limit = limit
        self._visited: set[bytes] = set()
        self._traced: set[Pin] = set()
        self._erased: set[Pin] = set()
        self._unsure: set[Pin] = set()

    def trace(self, editions: Iterable[Version]) -> Reading[None]:
        dependants: dict[Pin, list[Pin]] = defaultdict(list)
        reached = [pin for edition in editions for pin in pins_of(edition)]
        while frontier := [pin for pin in dict.fromkeys(reached) if self._admit(pin)]:
            found = yield from self._table.settle_each(frontier, self._pinned)
            reached = []
            for pin, (erased, upstream) in zip(frontier, found, strict=True):
                if erased:
                    self._erased.add(pin)
                for source in upstream:
                    dependants[source].append(pin)
                reached += upstream
        _spread(self._erased, dependants)
        _spread(self._unsure, dependants)

    def is_erased(self, timeline: Timeline, edition: Version) -> bool:
        return self.is_drawn_from_erased(edition) or is_erased(self._table, timeline, edition)

    def is_drawn_from_erased(self, edition: Version) -> bool:
        return bool(self._erased) and not self._erased.isdisjoint(pins_of(edition))

    def is_unsure(self, edition: Version) -> bool:
        """Whether the limit cut this edition's trace short."""
        return bool(self._unsure) and not self._unsure.isdisjoint(pins_of(edition))

    def _pinned(self, pin: Pin) -> tuple[bool, list[Pin]]:
        return pinned(self._table, pin)

    def _admit(self, pin: Pin) -> bool:
        if pin in self._traced:
            return False
        self._traced.add(pin)
        name = pin[0]
        if name.startswith(names.CONNECTION) and name not in self._visited:
            if len(self._visited) >= self._limit:
                self._unsure.add(pin)
                return False
            self._visited.add(name)
        return True


def _spread(marked: set[T], dependants: Mapping[T, list[T]]) -> None:
    pending = [item for item in dependants if item in marked]
    while pending:
        for dependant in dependants.get(pending.pop(), ()):
            if dependant not in marked:
                marked.add(dependant)
                pending.append(dependant)
