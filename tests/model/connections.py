"""One tenant's connections: what erasure reaches, and each one's status."""

from tests.model.messages import SOURCE_KINDS, bodies_at, latest, select, winners
from tests.model.sources import pin
from tests.model.tombstones import covers
from tests.model.values import (
    equal,
    equal_text,
    fact_hash,
    instant,
    name,
    passed,
    rank,
)


def premises(edition):
    return edition.body.get("depends_on") or []


def origins(edition):
    """The premises through which an erase can reach it. A chunk is a record with no version."""
    given = premises(edition) + (edition.body.get("drawn_from") or [])
    chunks = [{"kind": "record", "id": premise["chunk"]} for premise in given if "chunk" in premise]
    return [premise for premise in given if premise["kind"] != "absence"] + chunks


class Connections:
    def __init__(self, own, table, redacted=frozenset()):
        self.redacted = redacted
        self.table = table
        self.puts = select(own, "connections")
        self.closes = select(own, "connections", "close")
        self.erases = select(own, "connections", "erase")
        self.erases += [erase for erase in table.erases if erase.everything]
        self.editions = winners(self.puts)
        self.latest = {
            id_: latest(edition for edition in self.editions if edition.id == id_)
            for id_ in sorted({put.id for put in self.puts}, key=rank)
        }

        # Erasure spreads until it reaches nothing more.
        self.reached = {put: set() for put in self.puts}
        while (reached := {put: self._erases_of(put) for put in self.puts}) != self.reached:
            self.reached = reached
        self.erased_puts = [put for put in self.puts if self._is_erased(put)]

        # All start unproven, so support that goes in a circle never proves itself.
        self.statuses = dict.fromkeys(self.latest, "inspect")
        while (statuses := {id_: self._status(id_) for id_ in self.latest}) != self.statuses:
            self.statuses = statuses

    def _is_erased(self, put):
        return bool(self.reached[put]) or identity(put) in self.redacted

    def _erases_of(self, put):
        """The erases that reach an edition. None stands for one that has removed its text."""
        own = {erase for erase in _naming(self.erases, put.id) if covers(erase, put)}
        own |= {None} if identity(put) in self.redacted else set()
        given = premises(put) + (put.body.get("drawn_from") or [])
        facts = {premise.get("fact_hash") for premise in given}
        own |= {e for e in self.table.erases if _hash_named(e) in facts and covers(e, put)}
        return own.union(*(self._erases_through(premise, put) for premise in origins(put)))

    def _erases_through(self, premise, edition):
        if premise["kind"] in SOURCE_KINDS:
            return self.table.sources.erases_reaching(premise, edition)
        id_, at = name(premise["id"]), instant(premise.get("version"))
        if premise["kind"] == "record":
            naming, bodies = _naming(self.table.erases, id_), self.table.bodies
            erases = {p: set(self.table.erases_over(bodies[p])) for p in bodies if p.id == id_}
        else:
            naming = _naming(self.erases, id_)
            erases = {put: found for put, found in self.reached.items() if put.id == id_}
        if at is None:
            read = [latest(winners(erases))] if erases else []
            unseen = {erase for erase in naming if erase.id == id_}
        else:
            erases = {put: found for put, found in erases.items() if put.at == at}
            read = [put for put in erases if put.date == max(other.date for other in erases)]
            unseen = naming = {erase for erase in naming if at <= erase.at}
        certain = set().union(*(erases[put] for put in read)) if read else unseen
        # An edition from before an erase may have read anything that the erase covers.
        possible = naming.union(*erases.values())
        return certain | {erase for erase in possible if erase and covers(erase, edition)}

    def removed(self, edition):
        return edition in self.erased_puts or passed(edition.body, "expires_at", self.table.now)

    def _status(self, id_):
        edition = self.latest[id_]
        if self.removed(edition):
            return "erased"
        if any(close.id == id_ and edition.at <= close.at for close in self.closes):
            return "closed"
        if passed(edition.body, "valid_until", self.table.now):
            return "expired"
        verdicts = {self._judge(premise) for premise in premises(edition)}
        if verdicts - {"holding", "unproven"}:
            return "reopened"
        return "valid" if verdicts == {"holding"} else "inspect"

    def _judge(self, premise):
        """`holding`, `unproven`, or the reason why the premise is broken."""
        if premise["kind"] in SOURCE_KINDS:
            return self.table.sources.judge(premise)
        if premise["kind"] in ("record", "absence"):
            return self.table.judge(premise)
        id_ = name(premise["id"])
        bodies = bodies_at(self.puts, id_, instant(premise.get("version")))
        if not bodies:
            return "unproven"
        [pinned], last, status = winners(bodies), self.latest[id_], self.statuses[id_]
        restated = not self.removed(pinned) and equal_text(
            pinned.body.get("contribution"), last.body.get("contribution")
        )
        if status in ("erased", "closed", "expired") or not (pinned is last or restated):
            return "connection_changed"
        if status == "reopened":
            return "connection_reopened"
        return "unproven" if status == "inspect" or len(bodies) > 1 else "holding"

    def stored_for(self, receiving_use, conditions):
        return [
            id_
            for id_, edition in self.latest.items()
            if not self.removed(edition)
            and equal_text(receiving_use, edition.body.get("receiving_use"))
            and equal(conditions or {}, edition.body.get("conditions") or {})
        ]

    def check(self, id_):
        status = self.statuses.get(id_, "unknown")
        entry = {"id": id_, "status": status, "changed": [], "holding": [], "unproven": []}
        if status in ("unknown", "erased"):
            return entry | {"connection": None}
        for premise in premises(self.latest[id_]):
            verdict = self._judge(premise)
            if verdict in ("holding", "unproven"):
                entry[verdict].append(pin(premise))
            else:
                entry["changed"].append(pin(premise) | {"reason": verdict})
        return entry | {"connection": self.latest[id_].body}


def identity(put):
    """The same for every copy of one edition."""
    return put.tenant, put.substance


def _hash_named(erase):
    return "fact_id" in erase.body and fact_hash(erase.fact_id)


def _naming(erases, id_):
    return {erase for erase in erases if erase.everything or erase.id == id_}
