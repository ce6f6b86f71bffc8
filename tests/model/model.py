"""Keeps every message, and works each answer out from nothing."""

from contextlib import suppress
from copy import deepcopy
from functools import lru_cache

from tests.model import reading
from tests.model.connections import Connections, identity
from tests.model.messages import distinct, parse, select, winners
from tests.model.recall import recall
from tests.model.records import Table, names, takes_back
from tests.model.tombstones import covers
from tests.model.values import Refused, instant, name, passed, rank

# Each depends only on its arguments, so requests about the same messages can share one.
_table, _connections = lru_cache(16)(Table), lru_cache(16)(Connections)


class Model:
    """`sent` is a Kafka timestamp in milliseconds; `now` is in epoch microseconds."""

    def __init__(self, fact_key="fact_id"):
        self.fact_key = fact_key
        self.messages = []
        self.redacted = set()

    def add(self, topic, body, sent):
        with suppress(Refused):
            self.messages.append(parse(topic, deepcopy(body), sent, len(self.messages)))

    def redact(self, now):
        """Note that the erased editions have lost their text, which no later write brings back."""
        for tenant in self._tenants():
            self.redacted |= set(map(identity, self.connections(tenant, now).erased_puts))

    def answer(self, request, now):
        """The result of a request. An error has no code: the contract fixes few."""
        result = {"request_id": request["request_id"], "tenant": request["tenant"]}
        try:
            return result | {"status": "ok"} | deepcopy(self._answer(request, now))
        except Refused:
            return result | {"status": "error"}

    def _answer(self, request, now):
        tenant = name(request["tenant"])
        if request.get("op") == "check":
            connections = self.connections(tenant, now)
            if "connection_ids" in request:
                ids = [name(id_) for id_ in request["connection_ids"]]
            else:
                ids = connections.stored_for(request["receiving_use"], request.get("conditions"))
            return {"connections": [connections.check(id_) for id_ in ids]}
        if request.get("op") in ("get", "facts"):
            return reading.answer(self.table(tenant, now, instant(request.get("as_of"))), request)
        if request.get("op", "recall") != "recall":
            raise NotImplementedError(f"the model does not answer {request['op']!r}")
        candidates, as_of = request["candidates"], instant(request.get("as_of"))
        if request.get("current_fact_resolver") is None:
            return {"memories": candidates}
        if any(name(candidate.get("tenant", tenant)) != tenant for candidate in candidates):
            raise Refused("tenant")
        return recall(self.table(tenant, now, as_of), candidates, request["current_fact_resolver"])

    def table(self, tenant, now, as_of=None):
        return _table(self._of(tenant), self._of("*"), self.fact_key, now, as_of)

    def connections(self, tenant, now):
        return _connections(self._of(tenant), self.table(tenant, now), frozenset(self.redacted))

    def connection_ids(self, tenant):
        """Every connection that was ever stored, lowest id first."""
        return sorted({put.id for put in select(self._of(tenant), "connections")}, key=rank)

    def removed_texts(self, now):
        """The markers that no dump of Redis may hold, over all tenants.

        A marker is a put's `marker`, a retraction's `grounds` or a change's `summary`.
        """
        texts = {c.body.get("summary") for c in self.table("*", now).sources.erased_changes()}
        for tenant in self._tenants():
            connections = self.connections(tenant, now)
            table = connections.table
            puts = table.puts + connections.puts
            expired = [put for put in puts if passed(put.body, "expires_at", now)]
            removed = table.erased_puts + connections.erased_puts + expired
            texts |= {put.body.get("marker") for put in removed}
            texts |= {change.body.get("summary") for change in table.sources.erased_changes()}
            texts |= {r.body.get("grounds") for r in table.retracts if _grounds_erased(table, r)}
        return texts - {None}

    def kept_texts(self, now):
        """The markers of versions and editions that must still be stored.

        Finding these shows that a search of the dump would have found the removed ones.
        """
        texts = set()
        for tenant in self._tenants():
            own = self._of(tenant)
            puts = winners(select(own, "writes")) + winners(select(own, "connections"))
            texts |= {put.body.get("marker") for put in puts}
        return texts - {None} - self.removed_texts(now)

    def _of(self, tenant):
        tenant = name(tenant)
        return distinct(message for message in self.messages if message.tenant == tenant)

    def _tenants(self):
        return {message.tenant for message in self.messages} - {"*"}


def _grounds_erased(table, retract):
    """Only the clear case: an erase covers the retraction, and all that it takes back."""
    versions = [version for version in table.versions if takes_back(retract, version)]
    return any(
        covers(erase, retract)
        and (erase.everything or erase.id == retract.id or bool(versions))
        and all(names(erase, version) and covers(erase, version) for version in versions)
        for erase in table.erases
    )
