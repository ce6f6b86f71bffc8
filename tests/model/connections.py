"""One tenant's connections: what erasure reaches, and each one's status."""

from .messages import SOURCE_KINDS, bodies_at, latest, select, winners
from .sources import pin
from .values import equal, equal_text, instant, name, passed, rank


def premises(edition):
    return edition.body.get("depends_on") or []


class Connections:
    def __init__(self, own, table):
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
        self.erased_puts = []
        while (reached := [put for put in self.puts if self._erased(put)]) != self.erased_puts:
            self.erased_puts = reached

        # All start unproven, so support that goes in a circle never proves itself.
        self.statuses = dict.fromkeys(self.latest, "inspect")
        while (statuses := {id_: self._status(id_) for id_ in self.latest}) != self.statuses:
            self.statuses = statuses

    def _erased(self, put):
        return _erase_names(self.erases, put.id, put.earliest) or any(
            self._pins_erased(premise) for premise in premises(put)
        )

    def _pins_erased(self, premise):
        if premise["kind"] in SOURCE_KINDS:
            return False
        store = self.table if premise["kind"] == "record" else self
        id_, at = name(premise["id"]), instant(premise.get("version"))
        return _erase_names(store.erases, id_, at) or any(
            put.id == id_ and at in (None, put.at) for put in store.erased_puts
        )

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
        if premise["kind"] == "record":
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


def _erase_names(erases, id_, at):
    """Whether an erase of this id, or of everything, reaches `at`. None is every instant."""
    return any((e.everything or e.id == id_) and (at is None or at <= e.at) for e in erases)
