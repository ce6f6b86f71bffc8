"""Detects that the store has lost a commit while a piece of work was under way.

Redis can fail over and silently lose recent commits, and the driver reconnects without an error.
That matters when a later commit relies on an earlier one, by moving an offset or finishing a job.
Each commit therefore writes a random token to the shard's bookkeeping, and the next one checks it.
"""

import random
from collections.abc import Mapping
from itertools import cycle
from secrets import token_bytes

from msgspec.structs import replace

from ..errors import Fenced
from ..store.protocol import BOOKKEEPING, Commit, Edit, Group, Outcome, Store

# Tokens live in a fixed number of rows, so they never need cleaning up. Guards that share a row see
# a false rewind. So each process takes rows in its own order, and as few as it can.
_ROWS = 16_384
_row_numbers = cycle(random.sample(range(_ROWS), _ROWS))
_idle_rows: list[bytes] = []


class RewindGuard:
    """Makes the commits of one batch, or one round of jobs, each depend on the one before.

    Work that runs at the same time needs separate guards. A guard has a row from its first commit
    until it is reset.
    """

    def __init__(self) -> None:
        self._tokens: dict[int, bytes] = {}  # the last one written, by shard
        self._row = b""
        self._has_failed = False  # perhaps since another process has the same row

    def reset(self) -> None:
        """Start a new piece of work, which relies on no earlier commit."""
        if self._row and not self._has_failed:
            _idle_rows.append(self._row)
        self._tokens.clear()
        self._row, self._has_failed = b"", False

    async def commit(
        self, store: Store, commits: Mapping[int, Commit], now_ms: int
    ) -> dict[int, Outcome]:
        """Commit to the store. Raise `Fenced` if a shard has lost this guard's previous commit."""
        self._row = self._row or (_idle_rows.pop() if _idle_rows else b"h%d" % next(_row_numbers))
        token = token_bytes(8)
        guarded = {
            shard: self._with_token(shard, commit, token)
            for shard, commit in commits.items()
            if commit.groups or shard in self._tokens
        }
        outcomes = await store.commit({**commits, **guarded}, now_ms)
        if any(len(commits[shard].groups) in outcomes[shard].refused for shard in guarded):
            self._has_failed = True
            raise Fenced
        return outcomes

    def _with_token(self, shard: int, commit: Commit, token: bytes) -> Commit:
        """Return the commit with a last group that checks the old token and writes a new one."""
        groups, expect = commit.groups, {}
        if shard in self._tokens:
            expect = {self._row: self._tokens[shard]}
            groups = [_with_check(group, Edit(BOOKKEEPING, expect)) for group in groups]
        self._tokens[shard] = token
        edit = Edit(BOOKKEEPING, expect, {self._row: token})
        return Commit([*groups, Group([edit])], commit.fence)


def _with_check(group: Group, check: Edit) -> Group:
    """Add the check, unless the group edits a tenant and so already checks the rows it read."""
    if any(edit.tenant != BOOKKEEPING for edit in group.edits):
        return group
    return replace(group, edits=[*group.edits, check])
