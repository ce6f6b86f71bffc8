"""The job of every Python peer: keep each fact's latest version in Redis, and answer from it.

It is as cheap as it can be: no validation, no history, one Redis call a batch, and dates compared
as text, which the workload's one spelling allows.
"""

import gc
import os

import orjson

KAFKA, REDIS, PREFIX = (os.environ[f"STILLTRUE_{name}"] for name in ("KAFKA", "REDIS", "PREFIX"))
WRITES, RECALLS, RESULTS = (f"{PREFIX}.{name}" for name in ("writes", "recalls", "results"))
WRITE_BATCH, RECALL_BATCH = 5_000, 500
SEND_BYTES = 3_000_000  # holds the results of one batch of recalls

_DATE = 24  # a stored value is the date, then the message
_KEEP_LATER = f"""
for n, key in ipairs(KEYS) do
  if redis.call('GETRANGE', key, 0, {_DATE - 1}) < string.sub(ARGV[n], 1, {_DATE}) then
    redis.call('SET', key, ARGV[n])
  end
end
"""


def calm_gc():
    """The stilltrue worker does the same."""
    gc.freeze()
    gc.set_threshold(100_000)


def store(redis, values):
    """One call on a blocking or an asyncio client."""
    keys, stored = [], []
    for value in values:
        write = orjson.loads(value)
        keys.append(f"{write['tenant']}:{write['metadata']['fact_id']}")
        stored.append(write["updated_at"].encode() + value)
    return redis.eval(_KEEP_LATER, len(keys), *keys, *stored)


class Recalls:
    """A batch of requests: MGET its `keys`, and give the rows to `results`."""

    def __init__(self, values):
        self._requests = [orjson.loads(value) for value in values]
        self.keys = [
            f"{request['tenant']}:{candidate['metadata']['fact_id']}"
            for request in self._requests
            for candidate in request["candidates"]
        ]

    def results(self, rows):
        rows = iter(rows)
        return [_result(request, rows) for request in self._requests]


def _result(request, rows):
    memories, promoted = [], []
    for memory, row in zip(request["candidates"], rows, strict=False):
        if row and row[:_DATE].decode() > memory["updated_at"]:
            score, memory = memory["score"], orjson.loads(row[_DATE:])
            memory["score"] = score
            promoted.append(memory["id"])
        memories.append(memory)
    names = {"request_id": request["request_id"], "tenant": request["tenant"]}
    return orjson.dumps({**names, "status": "ok", "memories": memories, "promoted": promoted})
