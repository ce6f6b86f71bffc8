"""Decides whether one premise holds, is broken or is unproven."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct

from ...messages.schemas import Status
from ...state import row_names, timelines
from ...state.rows import Premise, Version
from ...state.transaction import Loading, Transaction
from ...values import raw_json, times
from ...values.ids import Key
from ...values.times import Instant
from . import facts, sources
from .erased import text


class PremiseState(Struct, frozen=True, gc=False):
    """A premise, and what was found of it."""

    premise: Premise
    state: Literal["holding", "changed", "unproven"]
    reason: str | None = None
    current: str | None = None  # the label or instant that a reassessment would pin
    current_id: str | int | None = None  # the record that has replaced the pinned one
    upstream: Key | None = None  # the connection whose own status must still be considered

    def as_json(self) -> dict[str, Any]:
        """Return it as an entry of `changed`, `holding` or `unproven`."""
        entry = self.premise.as_json()
        if self.state == "changed":
            entry |= {"current": self.current, "reason": self.reason}
            if self.current_id is not None:
                entry["current_id"] = self.current_id
        return entry


class _CurrentVersions(Struct, gc=False):
    """What premises need to know of a fact's current versions."""

    highest: tuple[Key, Version] | None  # the one with the highest id
    entries: set[tuple[Instant, Key]]
    statements: set[tuple[bytes | None, bytes | None]]


def prefetch(tx: Transaction, names: Collection[bytes]) -> None:
    """Prefetch rows that premises name. A source may be the tenant's own or a shared one."""
    tx.prefetch(names)
    if shared := [name for name in names if name[:1] in row_names.SOURCES]:
        tx.shared.prefetch([row_names.TENANT, *shared])


def load(tx: Transaction, premises: list[Premise]) -> Loading[None]:
    """Load the rows that these premises usually need, so that each is evaluated only once."""
    targets = [(premise.target, premise.pin) for premise in premises]
    prefetch(tx, [name for name, _ in targets])
    yield
    pins = [(name, pin) for name, pin in targets if isinstance(pin, int)]
    stored = yield from tx.load_each([name for name, _ in pins], tx.timeline)
    pinned_facts = []
    for (name, pin), timeline in zip(pins, stored, strict=True):
        for latest in timeline.latest[:1]:
            if pin < latest.instant:
                tx.prefetch([row_names.version(name, pin)])
            if latest.fact:
                pinned_facts.append((latest.fact, pin))
    if pinned_facts:
        tx.prefetch([fact for fact, _ in pinned_facts])
        yield
        for name, pin in pinned_facts:
            if (fact := tx.fact(name)).recent and pin < fact.recent[-1][0]:
                tx.prefetch([fact.newest])


def evaluate(tx: Transaction, premise: Premise) -> PremiseState:
    """Evaluate a premise by itself. For one on a connection, `with_upstream` completes this."""
    name = premise.target
    if name[:1] in row_names.SOURCES:
        holds, label = sources.evaluate(tx, premise)
        if holds is False:
            return PremiseState(premise, "changed", f"{premise.kind}_changed", label)
        return PremiseState(premise, "holding" if holds else "unproven")
    pin = premise.pin
    if premise.kind == "absence" and premise.fact_hash and pin is None:  # names only a fact
        return _on_fact(tx, premise, premise.hit_rows[-1], None, PremiseState(premise, "holding"))
    copies = timelines.copies_at(tx, name, tx.timeline(name), pin) if isinstance(pin, int) else ()
    if not copies:
        return PremiseState(premise, "unproven")
    # With conflicting copies, nobody can tell which of them the connection was drawn from.
    unbroken = PremiseState(premise, "holding" if len(copies) == 1 else "unproven")
    rule = _on_connection if premise.kind == "connection" else _on_record
    return rule(tx, premise, copies[0], unbroken)


def with_upstream(state: PremiseState, status: Status) -> PremiseState:
    """Complete the state of a premise on a connection, given that connection's own status."""
    if status == "valid":
        return state
    if status == "inspect":
        return PremiseState(state.premise, "unproven")
    if status == "reopened":
        return PremiseState(state.premise, "changed", "connection_reopened", state.current)
    return PremiseState(state.premise, "changed", "connection_changed")


def _on_record(
    tx: Transaction, premise: Premise, pinned: Version, unbroken: PremiseState
) -> PremiseState:
    """A record holds while it is current or restated, and an absence while nothing is current."""
    is_absence = premise.kind == "absence"
    if not is_absence and facts.is_newest(tx, pinned) and facts.is_current(tx, premise.key, pinned):
        return unbroken
    fact = pinned.fact or premise.target
    return _on_fact(tx, premise, fact, None if is_absence else pinned, unbroken)


def _on_fact(
    tx: Transaction, premise: Premise, fact: bytes, pinned: Version | None, unbroken: PremiseState
) -> PremiseState:
    """Compare a fact's current versions with the pinned one, which is None for an absence."""
    current = tx.memoized((_CurrentVersions, fact), lambda: _current_versions(tx, fact))
    if not current.highest:
        return PremiseState(premise, "changed", "fact_changed") if pinned else unbroken
    if pinned:
        if (pinned.instant, premise.key) in current.entries:
            return unbroken
        statement = _statement(text(tx, tx.timeline(premise.target), pinned))
        if statement[0] and statement in current.statements:
            return unbroken
    key, version = current.highest
    successor = None if key == premise.key else version.id(key)
    instant = times.format(version.instant)
    return PremiseState(premise, "changed", "fact_changed", instant, successor)


def _current_versions(tx: Transaction, fact: bytes) -> _CurrentVersions:
    current = list(facts.current(tx, fact))
    entries = {(version.instant, key) for key, version in current}
    statements = {_statement(version.body) for _, version in current}
    return _CurrentVersions(current[0] if current else None, entries, statements)


def _statement(body: bytes | None) -> tuple[bytes | None, bytes | None]:
    return raw_json.field(body, "content"), raw_json.field(body, "metadata")


def _on_connection(
    tx: Transaction, premise: Premise, pinned: Version, unbroken: PremiseState
) -> PremiseState:
    """An edition holds while it is the latest, or the latest has an equal contribution."""
    timeline = tx.timeline(premise.target)
    latest = timeline.latest[0]
    current = times.format(latest.instant)
    if pinned.instant != latest.instant:
        contribution = raw_json.field(text(tx, timeline, pinned), "contribution")
        if contribution is None or contribution != raw_json.field(latest.body, "contribution"):
            return PremiseState(premise, "changed", "connection_changed", current)
    return PremiseState(premise, unbroken.state, current=current, upstream=premise.key)
