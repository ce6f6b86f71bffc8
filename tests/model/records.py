"""One tenant's table: its versions, what has ended them, and which are current."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tests.model.messages import bodies_at, latest, select, winners
from tests.model.sources import Sources, source_premise
from tests.model.tombstones import covers, happened
from tests.model.values import (
    date_of,
    equal,
    equal_text,
    fact_hash,
    fact_of,
    instant,
    name,
    passed,
    without,
)

OLDER = -math.inf  # the instant of an undated candidate that counts as older


@dataclass(frozen=True, eq=False)
class Version:
    id: str
    at: float
    body: dict
    fact_id: object  # under the workers' fact key; None without a fact identity
    erased: bool
    date: float
    arrival: tuple = (math.inf, 0)
    shared_chunk: bool = False
    source: str | None = None  # the id of a stored chunk's source

    @property
    def sent(self):
        return self.arrival[0]

    @cached_property
    def has_valid_from(self):
        return self.at != OLDER and instant(self.body.get("valid_from")) is not None


def fact(id_, fact_id):
    """A record with no fact identity is a fact by itself."""
    return ("record", id_) if fact_id is None else ("fact", fact_id)


def names(tombstone, version):
    """Whether a delete or an erase names this version's record, fact, source or tenant."""
    if tombstone.topic == "changes":
        return tombstone.id == version.source
    if tombstone.everything:
        return not version.shared_chunk
    fact_id = tombstone.fact_id
    return tombstone.id == version.id or (fact_id is not None and fact_id == version.fact_id)


def over(tombstones, version):
    return [each for each in tombstones if names(each, version) and covers(each, version)]


def takes_back(retract, version):
    named = instant(retract.body.get("version"))
    return (
        retract.id == version.id
        and version.date <= retract.at
        and named in (None, version.at, version.date)
    )


class Table:
    def __init__(self, own, broadcast, fact_key, now, as_of=None):
        self.without_as_of = lambda: Table(own, broadcast, fact_key, now)
        self.fact_key = fact_key
        self.now = now
        self.horizon = math.inf if as_of is None else as_of  # for messages
        self.clock = now if as_of is None else as_of  # for deadlines
        self.sources = Sources(own, broadcast, self.horizon)
        self.named = {each.id for each in own if each.topic == "writes"}
        self.puts = select(own, "writes")
        self.deletes = [d for d in select(own, "writes", "delete") if d.at <= self.horizon]
        self.retracts = select(own, "writes", "retract")
        self.erases = select(own, "writes", "erase")
        self.source_erases = [
            erase for erase in select(own, "changes", "erase") if erase.body["kind"] == "source"
        ]
        self.bodies = {put: self._version(put) for put in self.puts}
        self.erased_puts = [put for put in self.puts if self.bodies[put].erased]
        self.versions = [self.bodies[put] for put in winners(self.puts)]

    def _version(self, put):
        fact_id = fact_of(put.body, self.fact_key)
        version = Version(put.id, put.at, put.body, fact_id, False, put.date, put.arrival)
        if source := source_premise(put.body):
            version = replace(version, source=name(source["id"]))
        return replace(version, erased=bool(self.erases_over(version)))

    def erases_over(self, version):
        return over(self.erases + self.source_erases, version)

    def versions_of(self, id_):
        return [version for version in self.versions if version.id == id_]

    def find(self, id_, at):
        return next((version for version in self.versions_of(id_) if version.at == at), None)

    def lacking(self, id_, at, fact_id, candidate):
        """The version that a candidate adds, for one request, where the table lacks it."""
        date = OLDER if at == OLDER else date_of(candidate) or OLDER
        shared = self.sources.is_shared_chunk(candidate)
        if self.erased_copy(candidate):
            body = without(candidate, "valid_from")
            version = Version(id_, at, body, fact_id, False, at, shared_chunk=True)
            return replace(version, erased=bool(over(self.erases, version)))
        version = Version(id_, at, candidate, fact_id, False, date, shared_chunk=shared)
        last = latest(self.versions_of(id_))
        # Only a write lifts the erasure of an id.
        stays_erased = last.erased if last else any(erase.id == id_ for erase in self.erases)
        return replace(version, erased=stays_erased or bool(over(self.erases, version)))

    def erased_copy(self, candidate):
        """A shared chunk's latest stored copy, if only erases of everything name it."""
        last = latest(self.versions_of(name(candidate["id"])))
        if last and over(self.erases, last) and self.sources.is_shared_chunk(candidate):
            naming = [erase for erase in self.erases if names(erase, last)]
            return last if all(erase.everything for erase in naming) else None
        return None

    def retracted(self, version):
        return any(takes_back(retract, version) for retract in self.retracts)

    def removed(self, version):
        return version.erased or passed(version.body, "expires_at", self.now)

    def ended(self, version):
        """The first reason that has ended a version, leaving aside other versions; else None."""
        if version.erased:
            return "erased"
        if self.retracted(version):
            return "retracted"
        if over(self.deletes, version):
            return "deleted"
        if self.removed(version) or any(
            passed(version.body, deadline, self.clock) for deadline in ("valid_until", "expires_at")
        ):
            return "expired"
        if self.sources.breaks(version.body):
            return "source_changed"
        return None

    def current(self, facts):
        """The current ones among some versions, given as a mapping from each to its fact."""
        ranked = [version for version in facts if self.counts(version)]
        return [
            v
            for v in ranked
            if not any(
                (o.id == v.id or facts[o] == facts[v]) and self.outranks(o, v) for o in ranked
            )
            and not self.ended(v)
        ]

    def counts(self, version):
        begun = version.at <= (self.clock if version.has_valid_from else self.horizon)
        ends = over(self.deletes, version) + self.erases_over(version)
        cancelled = version.has_valid_from and any(happened(end) < version.at for end in ends)
        return begun and not cancelled and not self.retracted(version)

    def outranks(self, version, other):
        """One that a delete or an erase ended does not outrank what was written after that."""
        ends = over(self.deletes, version) + self.erases_over(version)
        return version.at > other.at and all(covers(end, other) for end in ends)

    def facts(self):
        return {version: fact(version.id, version.fact_id) for version in self.versions}

    @cached_property
    def current_versions(self):
        return self.current(self.facts())

    def judge(self, premise):
        """`holding`, `unproven` or `fact_changed`, for a premise on a record or an absence."""
        hashed = premise.get("fact_hash")
        if premise["kind"] == "absence" and hashed and instant(premise.get("version")) is None:
            values = [version.fact_id for version in self.current_versions]
            return "fact_changed" if hashed in map(fact_hash, filter(None, values)) else "holding"
        pinned = self.find(name(premise["id"]), instant(premise.get("version")))
        if pinned is None:
            return "unproven"
        its_fact = fact(pinned.id, pinned.fact_id)
        current = [v for v in self.current_versions if fact(v.id, v.fact_id) == its_fact]
        holds = pinned in current or any(self._restates(v, pinned) for v in current)
        if current if premise["kind"] == "absence" else not holds:
            return "fact_changed"
        return "unproven" if len(bodies_at(self.puts, pinned.id, pinned.at)) > 1 else "holding"

    def _restates(self, version, pinned):
        return (
            not self.removed(pinned)
            and equal_text(pinned.body.get("content"), version.body.get("content"))
            and equal(pinned.body.get("metadata"), version.body.get("metadata"))
        )
