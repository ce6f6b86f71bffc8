"""The standard workload, and the answers that it should get. The same seed gives the same bytes."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from itertools import accumulate
from random import Random

import orjson

from .kafka import PARTITIONS, message, partition_of

TENANTS, STORED, WRITES, RECALLS = 100_000, 100_000, 200_000, 30_000
CANDIDATES, WRITE_BYTES = 10, 240
_REWRITES, _DELETES = 0.25, 0.05  # of the writes; the others are new records
_NEW_FACTS = 0.5  # of the new records; the others revise a fact
_LATE = 0.05  # of the puts, which are dated before some that came earlier
_CONNECTED = 10  # one tenant in so many has connections
_WITH_PREMISES, _BY_BARE_ID = 0.5, 0.1  # of the recalls
_FIRST = datetime(2025, 1, 1, tzinfo=UTC)
_ZONES = [timezone(timedelta(hours=hours)) for hours in (0, 2, -5, 5.5, -8)]
_TEXT = "prefers the window seat on long flights and asks for receipts by email; "
_MARKERS = {partition_of(name.encode()): name for name in (f"mark{n}" for n in range(200))}


def date(seconds, zone=UTC):
    """Return the date that is this many seconds into 2025, as it is written in a time zone."""
    moment = (_FIRST + timedelta(seconds=seconds)).astimezone(zone)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def record(tenant, id, fact, seconds, size=WRITE_BYTES, *, zone=UTC, opening=None):
    """Return a write of `size` bytes, or as near as its names allow."""
    body = {"tenant": tenant, "id": id, "content": "", "metadata": {"fact_id": fact}}
    body["updated_at"] = date(seconds, zone)
    room = max(0, size - len(orjson.dumps(body)))
    body["content"] = f"{opening or id} {_TEXT * (room // len(_TEXT) + 1)}"[:room]
    return body


def hit(write, score=0.5):
    """Return a write as a search would return it."""
    return {name: value for name, value in write.items() if name != "tenant"} | {"score": score}


def recall(tenant, id, candidates, **options):
    """Return a recall that resolves its candidates."""
    request = {"request_id": id, "tenant": tenant, "current_fact_resolver": {}}
    return request | {"candidates": candidates} | options


def connection(tenant, id, *premises):
    """Return a connection with these premises."""
    body = {"tenant": tenant, "id": id, "updated_at": date(0), "depends_on": premises}
    return body | {"receiving_use": f"question {id}", "contribution": _TEXT}


def edition(source, version):
    """Return a premise on one edition of a source."""
    return {"kind": "source", "id": source, "version": str(version)}


def change(tenant, source, version):
    """Return the message that announces an edition of a source."""
    return {"tenant": tenant, "changed_at": date(version)} | edition(source, version)


@dataclass(slots=True, eq=False)
class _Fact:
    name: str
    latest: "_Version | None" = None


@dataclass(slots=True, eq=False)
class _Record:
    id: str
    fact: _Fact
    versions: list["_Version"] = field(default_factory=list)
    deleted: bool = False  # a deleted record is not written again


@dataclass(slots=True, eq=False)
class _Version:
    record: _Record
    seconds: float
    body: dict

    @property
    def current(self):
        return self.record.fact.latest is self and not self.record.deleted


@dataclass(slots=True)
class _Tenant:
    name: str
    facts: list[_Fact] = field(default_factory=list)
    records: list[_Record] = field(default_factory=list)
    undeleted: list[_Record] = field(default_factory=list)


class Workload:
    """Messages and their right answers. Workloads with different names share no tenant.

    `stored` and `connections` are what the tenants hold at first. Then come `writes`, and then
    `recalls`. Each is a list of keys and values. The answers follow from the manual's rules, and
    use none of stilltrue's code.
    """

    def __init__(self, name, scale, tenants=None):
        self.name = name
        self._random = Random(name)
        self._seconds = 0
        self.tenants = count = tenants or max(1, round(TENANTS * scale))
        self._tenants = [_Tenant(f"{name}{n}") for n in range(count)]
        # Zipf's law, flattened for the busiest thousandth. A thirtieth send half of the writes.
        self._activity = [1 / (rank + count / 1_000) for rank in range(1, count + 1)]

        owners = (self._tenants[n % count] for n in range(max(count, int(STORED * scale))))
        first = [self._add(tenant, new_fact=True) for tenant in owners]
        pinned = [v for n, v in enumerate(first, 1) if n % count % _CONNECTED == 0]
        self.stored = [message(version.body) for version in first]
        self.connections = [message(_drawn_from(version)) for version in pinned]

        self.writes = self.more_writes(max(500, round(WRITES * scale)))
        #: The tenant and id of each connection that the writes reopen.
        self.reopened = {(v.body["tenant"], f"c-{v.record.id}") for v in pinned if not v.current}

        # A search finds ten records only where there are ten.
        searchable = [len(tenant.records) >= CANDIDATES for tenant in self._tenants]
        weights = map(float.__mul__, self._activity, searchable)
        readers = self._draw(self._tenants, weights, max(20, round(RECALLS * scale)))
        self._expected = {}  # each recall's memories, withheld ids and premises
        self.recalls = [message(self._recall(tenant)) for tenant in readers]

    def more_writes(self, count):
        """Return writes that go on from the last ones. They may outdate the expected answers."""
        writers = self._draw(self._tenants, self._activity, count)
        return [message(self._write(tenant)) for tenant in writers]

    def asking(self, recalls, premises):
        """Return copies of these recalls that all ask for premises, or of which none does."""
        return [message(_asking(orjson.loads(value), premises)) for _, value in recalls]

    def marks(self, label):
        """Return one write for each partition, to mark the end of a backlog."""
        id = f"{self.name}-{label}"
        return [record(_MARKERS[n], id, id, 0) for n in PARTITIONS]

    def is_right(self, result):
        """Return whether a result has the expected memories, withheld ids and premises."""
        id, _, asked = result["request_id"].partition("+")
        memories, withheld, premises = self._expected[id]
        return _answer(result) == (memories, withheld, premises if asked else [])

    def _draw(self, tenants, weights, count):
        return self._random.choices(tenants, cum_weights=[*accumulate(weights)], k=count)

    def _write(self, tenant):
        kind, undeleted = self._random.random(), tenant.undeleted
        if kind >= _REWRITES + _DELETES or not undeleted:
            return self._add(tenant, new_fact=self._random.random() < _NEW_FACTS).body
        index = self._random.randrange(len(undeleted))
        if kind < _REWRITES:
            return self._put(tenant, undeleted[index]).body
        deleted = undeleted.pop(index)
        deleted.deleted = True
        self._seconds += 1
        at = date(self._seconds, self._random.choice(_ZONES))
        return {"op": "delete", "tenant": tenant.name, "id": deleted.id, "at": at}

    def _add(self, tenant, new_fact):
        if new_fact:
            tenant.facts.append(fact := _Fact(f"f{len(tenant.facts)}"))
        else:
            fact = self._random.choice(tenant.facts)
        new = _Record(f"m{self._seconds}", fact)
        tenant.records.append(new)
        tenant.undeleted.append(new)
        return self._put(tenant, new)

    def _put(self, tenant, written):
        self._seconds += 1
        seconds, fact = self._seconds, written.fact
        if self._random.random() < _LATE:
            seconds -= self._random.randrange(seconds // 10 + 1) + 0.5
            while _ties(seconds, fact.latest, *written.versions):
                seconds -= 1
        zone, opening = self._random.choice(_ZONES), f"note {self._seconds}"
        body = record(tenant.name, written.id, fact.name, seconds, zone=zone, opening=opening)
        written.versions.append(version := _Version(written, seconds, body))
        if not fact.latest or seconds > fact.latest.seconds:
            fact.latest = version
        return version

    def _recall(self, tenant):
        """Return a recall of any ten records, each at any of its versions, and note its answer."""
        bare = self._random.random() < _BY_BARE_ID
        hits, found = [], defaultdict(list)
        for rank, chosen in enumerate(self._random.sample(tenant.records, CANDIDATES)):
            body = {"id": chosen.id} if bare else self._random.choice(chosen.versions).body
            hits.append(hit(body, (99 - rank) / 100))
            found[chosen.fact].append(chosen)
        memories, withheld, premises = [], set(), []
        for fact, records in found.items():
            winner = fact.latest
            if not winner.current:
                withheld.update(chosen.id for chosen in records)
                continue
            unchanged = bare and winner.record in records  # so it comes back with no content
            memories.append((winner.record.id, None if unchanged else winner.body["content"]))
            premises.append((winner.record.id, _FIRST + timedelta(seconds=winner.seconds)))
        id = f"{self.name}-{len(self._expected)}"
        self._expected[id] = memories, withheld, premises
        return _asking(recall(tenant.name, id, hits), self._random.random() < _WITH_PREMISES)


def _asking(request, premises):
    """Return a recall with or without premises. Its id says which."""
    id = f"{request['request_id'].removesuffix('+premises')}{'+premises' * premises}"
    options = {"include_premises": True} if premises else {}
    return request | {"request_id": id, "current_fact_resolver": options}


def _ties(seconds, *versions):
    return any(version and version.seconds == seconds for version in versions)


def _drawn_from(version):
    id, body = version.record.id, version.body
    premise = {"kind": "record", "id": id, "version": body["updated_at"]}
    return connection(body["tenant"], f"c-{id}", premise)


def _answer(result):
    return (
        [(memory["id"], memory.get("content")) for memory in result.get("memories", ())],
        {withheld["id"] for withheld in result.get("withheld", ())},
        [(p["id"], datetime.fromisoformat(p["version"])) for p in result.get("premises", ())],
    )
