"""What the Python peers share: their settings, and how they make results from stored rows.

It is as cheap as it can be. Nothing is validated, and the stored version always wins.
"""

import gc
import os

import orjson

KAFKA, REDIS, PREFIX = (os.environ[f"STILLTRUE_{name}"] for name in ("KAFKA", "REDIS", "PREFIX"))
WRITES, RECALLS, RESULTS = (f"{PREFIX}.{name}" for name in ("writes", "recalls", "results"))
WRITE_BATCH, RECALL_BATCH = 5_000, 500
SEND_BYTES = 3_000_000  # holds the results of one batch of recalls
HEARTBEAT_MS = 500  # how long a second process waits for its partitions


def tune_gc():
    """Make garbage collections rare, as the stilltrue worker does."""
    gc.freeze()
    gc.set_threshold(100_000)


class Recalls:
    """A batch of requests. Look up the facts of `bare_records`, then the rows of `facts`.

    A record's key is `tenant#id`, and a fact's is `tenant:fact`.
    """

    def __init__(self, values):
        self._requests = [orjson.loads(value) for value in values]
        self._keys = keys = []  # one for each candidate
        self._bare = bare = []  # the places in `_keys` that hold a record's key
        for request in self._requests:
            tenant = request["tenant"]
            for candidate in request["candidates"]:
                if "metadata" in candidate:
                    keys.append(f"{tenant}:{candidate['metadata']['fact_id']}")
                else:
                    bare.append(len(keys))
                    keys.append(f"{tenant}#{candidate['id']}")
        self.bare_records = [keys[place] for place in bare]

    def facts(self, bare_facts):
        """Return the keys of the facts to read, given the fact of each of `bare_records`."""
        for place, fact in zip(self._bare, bare_facts, strict=True):
            if fact:
                self._keys[place] = fact
        return list(dict.fromkeys(self._keys))

    def results(self, latest):
        """Return the results. `latest` has each fact's latest write, empty if it was deleted."""
        keys = iter(self._keys)
        return [_result(request, keys, latest) for request in self._requests]


def _result(request, keys, latest):
    by_fact = {}
    for candidate, key in zip(request["candidates"], keys, strict=False):
        by_fact.setdefault(key, []).append(candidate)
    memories, promoted, withheld, read = [], [], [], []
    for key, candidates in by_fact.items():
        write = latest.get(key)
        if write is None:
            memories += candidates
        elif not write:
            withheld += [{"id": candidate["id"]} for candidate in candidates]
        else:
            read.append(stored := orjson.loads(write))
            id, date = stored["id"], stored["updated_at"]
            for candidate in candidates:
                if candidate["id"] == id and candidate.get("updated_at", date) == date:
                    memories.append(candidate)
                    break
            else:
                stored["score"] = candidates[0]["score"]
                memories.append(stored)
                promoted.append(id)
    result = {"request_id": request["request_id"], "tenant": request["tenant"], "status": "ok"}
    result.update(memories=memories, promoted=promoted, withheld=withheld)
    if request["current_fact_resolver"].get("include_premises"):
        result["premises"] = [
            {"kind": "record", "id": stored["id"], "version": stored["updated_at"]}
            for stored in read
        ]
    return orjson.dumps(result)
