"""The standard workload, and the answers that it should get. The same seed gives the same bytes."""

from collections import defaultdict
from datetime import datetime, timedelta
from random import Random

import orjson

from .wire import PARTITIONS, message, partition_of

WRITES, RECALLS, TENANTS = 600_000, 40_000, 1_000
VERSIONS, CANDIDATES, WRITE_BYTES = 3, 10, 240
_LATE = 0.05  # the share of writes dated before some that came earlier
_FIRST = datetime(2025, 1, 1)
_TEXT = "prefers the window seat on long flights and asks for receipts by email; "
_MARKERS = {partition_of(name.encode()): name for name in (f"mark{n}" for n in range(200))}


def date(seconds):
    return (_FIRST + timedelta(seconds=seconds)).isoformat(timespec="milliseconds") + "Z"


def record(tenant, id, fact, seconds, size=WRITE_BYTES):
    """A write of `size` bytes, or as near as its names allow."""
    body = {"tenant": tenant, "id": id, "content": "", "metadata": {"fact_id": fact}}
    body["updated_at"] = date(seconds)
    room = max(0, size - len(orjson.dumps(body)))
    body["content"] = f"{id} {_TEXT * (room // len(_TEXT) + 1)}"[:room]
    return body


def hit(write, score=0.5):
    """A write as a search would return it."""
    return {name: value for name, value in write.items() if name != "tenant"} | {"score": score}


def recall(tenant, id, candidates, **options):
    request = {"request_id": id, "tenant": tenant, "current_fact_resolver": {}}
    return request | {"candidates": candidates} | options


def connection(tenant, id, *premises):
    body = {"tenant": tenant, "id": id, "updated_at": date(0), "depends_on": premises}
    return body | {"receiving_use": f"question {id}", "contribution": _TEXT}


def edition(source, version):
    """As a premise."""
    return {"kind": "source", "id": source, "version": str(version)}


def change(tenant, source, version):
    return {"tenant": tenant, "changed_at": date(version)} | edition(source, version)


class Workload:
    """`name` starts its tenants' names, so two workloads share nothing."""

    def __init__(self, name, scale):
        self.name = name
        self._random = Random(name)
        self.facts = defaultdict(lambda: defaultdict(list))  # versions, by tenant and fact
        self.writes = self._writes(max(CANDIDATES, round(WRITES * scale / VERSIONS)))
        self.expected = {}  # the ids and contents that each request should get
        self.recalls = self._recalls(max(1, round(RECALLS * scale)))

    def marks(self, label):
        """A write for each partition."""
        return [record(_MARKERS[n], "m", f"{self.name}-{label}", 0) for n in PARTITIONS]

    def is_right(self, result):
        found = [(memory["id"], memory["content"]) for memory in result.get("memories", ())]
        return found == self.expected[result["request_id"]]

    def _writes(self, facts):
        tenants = min(TENANTS, facts // CANDIDATES)
        order = [*range(facts)] * VERSIONS
        self._random.shuffle(order)
        writes = []
        for n, number in enumerate(order):
            tenant, fact = f"{self.name}{number % tenants}", f"f{number // tenants}"
            late = self._random.random() < _LATE
            seconds = n - late * self._random.uniform(0, len(order) / 10)
            write = record(tenant, f"m{n}", fact, seconds)
            self.facts[tenant][fact].append(write)
            writes.append(message(write))
        return writes

    def _recalls(self, count):
        """Each candidate is any one version of a different fact, so two in three are stale."""
        tenants = [(tenant, list(facts.values())) for tenant, facts in self.facts.items()]
        recalls = []
        for n in range(count):
            tenant, facts = self._random.choice(tenants)
            chosen = self._random.sample(facts, CANDIDATES)
            hits = [hit(self._random.choice(f), (99 - k) / 100) for k, f in enumerate(chosen)]
            latest = [max(versions, key=lambda one: one["updated_at"]) for versions in chosen]
            self.expected[f"{self.name}-{n}"] = [(one["id"], one["content"]) for one in latest]
            recalls.append(message(recall(tenant, f"{self.name}-{n}", hits)))
        return recalls
