"""One tenant's table: its versions, what has ended them, and which are current."""

import math
from dataclasses import dataclass

from .messages import bodies_at, latest, select, winners
from .sources import Sources
from .values import equal, equal_text, fact_identity, fact_of, instant, name, passed

OLDER = -math.inf  # the instant of an undated candidate that counts as older


@dataclass(frozen=True, eq=False)
class Version:
    id: str
    at: float
    body: dict
    fact_id: object  # under the workers' fact key; None without a fact identity
    erased: bool


def fact(id_, fact_id):
    """A record with no fact identity is a fact by itself."""
    return ("record", id_) if fact_id is None else ("fact", fact_id)


def covers(message, id_, fact_id, at):
    """Whether a delete or an erase names this record or its fact, and reaches this instant."""
    by_fact = fact_id is not None and fact_identity(message.body.get("fact_id")) == fact_id
    return at <= message.at and (message.everything or message.id == id_ or by_fact)


def takes_back(retract, version):
    named = instant(retract.body.get("version"))
    return retract.id == version.id and version.at <= retract.at and named in (None, version.at)


class Table:
    def __init__(self, own, broadcast, fact_key, now, as_of=None):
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
        self.erased_puts = [
            put
            for put in self.puts
            if self.erase_covers(put.id, fact_of(put.body, fact_key), put.earliest)
        ]
        self.versions = [
            Version(put.id, put.at, put.body, fact_of(put.body, fact_key), put in self.erased_puts)
            for put in winners(self.puts)
        ]

    def erase_covers(self, id_, fact_id, at):
        return any(covers(erase, id_, fact_id, at) for erase in self.erases)

    def versions_of(self, id_):
        return [version for version in self.versions if version.id == id_]

    def find(self, id_, at):
        return next((version for version in self.versions_of(id_) if version.at == at), None)

    def lacking(self, id_, at, candidate):
        """The version that a candidate adds, for one request, where the table lacks it."""
        fact_id = fact_of(candidate, self.fact_key)
        last = latest(self.versions_of(id_))
        # Only a write lifts the erasure of an id.
        stays_erased = last.erased if last else any(erase.id == id_ for erase in self.erases)
        erased = stays_erased or self.erase_covers(id_, fact_id, at)
        return Version(id_, at, candidate, fact_id, erased)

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
        if any(covers(delete, version.id, version.fact_id, version.at) for delete in self.deletes):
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
        ranked = [v for v in facts if v.at <= self.horizon and not self.retracted(v)]
        return [
            v
            for v in ranked
            if not any(o.at > v.at and (o.id == v.id or facts[o] == facts[v]) for o in ranked)
            and not self.ended(v)
        ]

    def facts(self):
        return {version: fact(version.id, version.fact_id) for version in self.versions}

    def judge(self, premise):
        """`holding`, `unproven` or `fact_changed`, for a premise on a record."""
        pinned = self.find(name(premise["id"]), instant(premise.get("version")))
        if pinned is None:
            return "unproven"
        facts = self.facts()
        current = [version for version in self.current(facts) if facts[version] == facts[pinned]]
        if pinned not in current and not any(self._restates(v, pinned) for v in current):
            return "fact_changed"
        return "unproven" if len(bodies_at(self.puts, pinned.id, pinned.at)) > 1 else "holding"

    def _restates(self, version, pinned):
        return (
            not self.removed(pinned)
            and equal_text(pinned.body.get("content"), version.body.get("content"))
            and equal(pinned.body.get("metadata"), version.body.get("metadata"))
        )
