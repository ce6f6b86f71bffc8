"""The Redis keys of a prefix, and the calls of the scripts beside this file."""

from binascii import crc_hqx
from collections.abc import Iterable
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain, count
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from ..rules import names, work
from .base import LEDGER, SHARDS, Commit, Edit, Found, Group, Read

_SLOTS = 16_384


class Script:
    def __init__(self, name: str) -> None:
        self.source = files(__package__).joinpath(f"{name}.lua").read_bytes()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest()


READ, COMMIT, CLAIM, SWEEP = map(Script, ("read", "commit", "claim", "sweep"))


class Call(NamedTuple):
    script: Script
    keys: list[str]
    args: list[Any]


@cache
def hash_tag(shard: int) -> int:
    """A tag in the shard's own sixteenth of the slots, so that a cluster's nodes share evenly."""
    return next(n for n in count() if crc_hqx(b"%d" % n, 0) % _SLOTS * SHARDS // _SLOTS == shard)


class ShardKeys:
    def __init__(self, prefix: str, shard: int) -> None:
        self._start = f"{prefix}:{{{hash_tag(shard)}}}:"
        self.offsets = self._start + "offsets"
        self.jobs = self._start + "jobs"

    def of(self, tenant: str) -> tuple[str, str]:
        """A tenant's rows (a hash) and index (a sorted set). Its name comes last: any will do."""
        return f"{self._start}rows:{tenant}", f"{self._start}index:{tenant}"


def read_call(shard: ShardKeys, reads: list[Read], offsets: bool) -> Call:
    keys = [shard.offsets]
    counts: list[int] = []
    args: list[Any] = [b""]
    for read in reads:
        keys += shard.of(read.tenant)
        counts += len(read.rows), len(read.spans)
        args += read.rows
        for prefix, start, size, descending in read.spans:
            if descending:
                args += b"ZREVRANGEBYLEX", b"[" + prefix + start, b"[" + prefix, size
            else:
                args += b"ZRANGEBYLEX", b"[" + prefix + start, b"(" + prefix[:-1] + names.END, size
    args[0] = orjson.dumps([offsets, *counts])
    return Call(READ, keys, args)


def found(reads: list[Read], reply: list[Any]) -> Found:
    parts = iter(reply)
    stored = next(parts)
    offsets = dict(zip(map(bytes.decode, stored[::2]), map(int, stored[1::2]), strict=True))
    rows, spans = [], []
    for read in reads:
        rows.append(next(parts))
        spans.append([[m[len(span.prefix) :] for m in next(parts)] for span in read.spans])
    return Found(offsets, rows, spans)


def commit_call(shard: ShardKeys, commit: Commit, now_ms: int) -> Call:
    plan = _Plan(shard)
    groups = [plan.steps(group) for group in commit.groups]
    fence = [
        (partition, "" if seen is None else str(seen), str(new))
        for partition, (seen, new) in commit.fence.items()
    ]
    plan.args[0] = orjson.dumps((fence, groups, str(now_ms), token_hex(8)))
    return Call(COMMIT, plan.keys, plan.args)


_JOBS = 2  # its place in KEYS

Step = tuple[str, int, int, int]


class _Plan:
    def __init__(self, shard: ShardKeys) -> None:
        self._shard = shard
        self.keys = [shard.offsets, shard.jobs, shard.of(LEDGER)[0]]
        self.args: list[Any] = [b""]

    def steps(self, group: Group) -> list[Step]:
        checks: list[Step] = []
        writes: list[Step] = []
        if group.done:
            writes.append(self._step("ZREM", _JOBS, group.done))
        if group.owe:
            scored = chain.from_iterable((due, job) for job, due in group.owe.items())
            writes.append(self._step("ZADD", _JOBS, scored))
        for edit in group.edits:
            rows = len(self.keys) + 1
            self.keys += self._shard.of(edit.tenant)
            if edit.expect:
                expected = [value or b"" for value in edit.expect.values()]
                checks.append(self._step("expect", rows, chain(edit.expect, expected)))
            self._edit(edit, rows, writes)
        return checks + writes

    def _edit(self, edit: Edit, rows: int, steps: list[Step]) -> None:
        index = rows + 1
        if edit.write:
            scans = work.scan_prefix(edit.tenant)
            steps.append(self._step("write", rows, chain((scans,), *edit.write.items())))
        if edit.remove:
            steps.append(self._step("HDEL", rows, edit.remove))
        if edit.unindex:
            steps.append(self._step("ZREM", index, edit.unindex))
        if edit.index:
            scored = chain.from_iterable((b"0", member) for member in edit.index)
            steps.append(self._step("ZADD", index, scored))
        for name, watchers in edit.unwatch.items():
            steps.append(self._step("unwatch", rows, (name, *watchers)))
        for name, watchers in edit.watch.items():
            steps.append(self._step("watch", rows, (name, *watchers)))

    def _step(self, action: str, key: int, args: Iterable[Any]) -> Step:
        first = len(self.args) + 1
        self.args += args
        return action, key, first, len(self.args)
