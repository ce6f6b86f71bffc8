"""The Redis keys of a prefix, and the calls of the scripts beside this file."""

from binascii import crc_hqx
from collections.abc import Iterable
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain, count, repeat
from secrets import token_hex
from typing import Any, NamedTuple

import msgpack

from ..rules import names, work
from ..rules.table import Span
from .base import LEDGER, SHARDS, Commit, Found, Group, Read

_SLOTS = 16_384
_JOBS = 2  # its place among the keys of a commit

Step = tuple[Any, ...]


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
    asked: list[Any] = [offsets]
    for read in reads:
        keys += shard.of(read.tenant)
        asked.append((read.rows, list(map(_range, read.spans)), read.follow))
    return Call(READ, keys, [_pack(asked)])


def _range(span: Span) -> tuple[str, bytes, bytes, int]:
    prefix, start, size, descending = span
    if descending:
        return "ZREVRANGEBYLEX", b"[" + prefix + start, b"[" + prefix, size
    return "ZRANGEBYLEX", b"[" + prefix + start, b"(" + prefix[:-1] + names.END, size


def found(reads: list[Read], reply: bytes) -> Found:
    stored, *parts = msgpack.unpackb(reply, raw=True)
    offsets = dict(zip(map(bytes.decode, stored[::2]), map(int, stored[1::2]), strict=True))
    result = Found(offsets, [], [], [])
    for read, (rows, pages, links, linked) in zip(reads, parts, strict=True):
        result.rows.append([row or None for row in rows])
        result.spans.append(pages and list(map(_less_prefix, read.spans, pages)))
        result.linked.append(links and [one for one in zip(links, linked, strict=True) if one[1]])
    return result


def _less_prefix(span: Span, members: list[bytes]) -> list[bytes]:
    return [member[len(span.prefix) :] for member in members]


def commit_call(shard: ShardKeys, commit: Commit, now_ms: int) -> Call:
    keys = [shard.offsets, shard.jobs, shard.of(LEDGER)[0]]
    groups = [_steps(shard, group, keys) for group in commit.groups]
    fence = [
        (partition, "" if seen is None else str(seen), str(new))
        for partition, (seen, new) in commit.fence.items()
    ]
    return Call(COMMIT, keys, [_pack((fence, groups, str(now_ms), token_hex(8)))])


def _steps(shard: ShardKeys, group: Group, keys: list[str]) -> list[Step]:
    """Adds to `keys` those that the steps name."""
    checks: list[Step] = []
    steps: list[Step] = []
    if group.done:
        steps.append(("ZREM", _JOBS, group.done))
    if group.owe:
        steps.append(("ZADD", _JOBS, _flat((due, job) for job, due in group.owe.items())))
    for edit in group.edits:
        keys += shard.of(edit.tenant)
        rows, index = len(keys) - 1, len(keys)
        if edit.expect:
            checks.append(("expect", rows, list(edit.expect), list(edit.expect.values())))
        if edit.write:
            steps.append(("write", rows, _flat(edit.write.items()), work.scan_prefix(edit.tenant)))
        if edit.write_unscanned:
            steps.append(("HSET", rows, _flat(edit.write_unscanned.items())))
        if edit.remove:
            steps.append(("HDEL", rows, edit.remove))
        if edit.unindex:
            steps.append(("ZREM", index, edit.unindex))
        if edit.index:
            steps.append(("ZADD", index, _flat(zip(repeat("0"), edit.index))))
        if edit.unwatch or edit.watch:
            steps += [("unwatch", rows, who, name) for name, who in edit.unwatch.items()]
            steps += [("watch", rows, who, name) for name, who in edit.watch.items()]
    return checks + steps


def _flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return list(chain.from_iterable(pairs))


def _pack(value: Any) -> bytes:
    """One argument costs the driver far less than thousands. Redis knows no `bin` type."""
    packed: bytes = msgpack.packb(value, use_bin_type=False)
    return packed
