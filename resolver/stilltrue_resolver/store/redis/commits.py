"""Turns a commit into calls of commit.lua, whose header describes the steps."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgpack

from ..protocol import Commit, Edit, Group, Outcome
from .keys import ShardKeys
from .pipelines import MAX_ITEMS
from .scripts import COMMIT, Call

_GROUP, _EXPECT, _WRITE, _WATCH, _UNWATCH = range(5)  # the actions that are no Redis command


class _Steps:
    """The steps of some groups as one flat list, since Lua is slow to make many small tables."""

    def __init__(self, keys: ShardKeys, groups: list[Group]) -> None:
        self._keys = keys
        self.touched = dict.fromkeys((keys.offsets, keys.jobs, keys.bookkeeping))
        self.items: list[Any] = []
        for group in groups:
            self._add_group(group)

    def _add_group(self, group: Group) -> None:
        items, rows_of = self.items, self._keys.rows
        items += _GROUP, 0, 0
        edits = []
        for edit in group.edits:
            edits.append((edit, rows := rows_of(edit.tenant)))
            self.touched[rows] = None
            items += _EXPECT, rows, 2 * len(edit.expect)
            for pair in edit.expect.items():
                items += pair
        if group.done:
            self._add(b"ZREM", self._keys.jobs, group.done)
        if group.enqueue:
            due_jobs = ((b"%d" % due, job) for job, due in group.enqueue.items())
            self._add(b"ZADD", self._keys.jobs, _flat(due_jobs))
        for edit, rows in edits:
            if edit.write:
                items += _WRITE, rows, 2 * len(edit.write)
                for pair in edit.write.items():
                    items += pair
            if edit.write_without_fanout:
                self._add(b"HSET", rows, _flat(edit.write_without_fanout.items()))
            if edit.remove:
                self._add(b"HDEL", rows, edit.remove)
            if edit.index or edit.unindex or edit.watch or edit.unwatch:
                self._add_index_steps(edit, rows)

    def _add_index_steps(self, edit: Edit, rows: bytes) -> None:
        index = self._keys.index(edit.tenant)
        self.touched[index] = None
        self._add(b"ZREM", index, edit.unindex)
        self._add(b"ZADD", index, _flat((b"0", member) for member in edit.index))
        for action, watchers_by_row in ((_UNWATCH, edit.unwatch), (_WATCH, edit.watch)):
            for name, watchers in watchers_by_row.items():
                self._add(action, rows, [index, name, *watchers])

    def _add(self, action: bytes | int, key: bytes, arguments: Sequence[bytes]) -> None:
        if arguments:
            self.items += action, key, len(arguments), *arguments


def calls(keys: ShardKeys, commit: Commit, now_ms: int, token: str) -> list[Call]:
    """Return the script calls that make one shard's commit.

    There is one, unless its keys do not fit a command. Several must be sent in one transaction.
    `token` is random, and new for each commit.
    """
    fence, parts = _fence(*commit.fence.items()), _parts(keys, commit.groups)
    calls = []
    for number, steps in enumerate(parts, 1):
        # One packed argument costs far less than thousands. Redis cannot unpack the `bin` type.
        argument = fence, steps.items, str(now_ms), token, number, len(parts)
        packed = msgpack.packb(argument, use_bin_type=False)
        calls.append(Call(COMMIT, list(steps.touched), [packed]))
    return calls


def parse(replies: Sequence[list[int] | None]) -> Outcome | None:
    """Return the outcome of a commit's calls, or None if its fence failed."""
    outcome, first = Outcome([], 0), 0
    for reply in replies:
        if reply is None:
            return None
        group_count, fanouts, *refused = reply
        outcome.refused += [first + position for position in refused]
        outcome.fanouts += fanouts
        first += group_count
    return outcome


@lru_cache(maxsize=4)  # the shards nearly always have the same offsets
def _fence(*partitions: tuple[str, tuple[int | None, int]]) -> tuple[list[str], ...]:
    """Return the partitions, their expected offsets, and each again with its new offset."""
    names = [name for name, _ in partitions]
    expected = ["" if old is None else str(old) for _, (old, _) in partitions]
    return names, expected, [text for name, (_, new) in partitions for text in (name, str(new))]


def _parts(keys: ShardKeys, groups: list[Group]) -> list[_Steps]:
    """Halve the groups until each part's keys fit a command."""
    steps = _Steps(keys, groups)
    if len(steps.touched) > MAX_ITEMS and (half := len(groups) // 2):
        return _parts(keys, groups[:half]) + _parts(keys, groups[half:])
    return [steps]


def _flat(pairs: Iterable[tuple[bytes, bytes]]) -> list[bytes]:
    return [item for pair in pairs for item in pair]
