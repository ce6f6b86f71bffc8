"""Pages through the connections that watch a written row, so that each can be re-evaluated.

The shard's bookkeeping holds two rows for a fan-out. The store gives its token a new random value
whenever the watched row is written. Its cursor holds the token that the current pass began with,
and the next watcher. If the token has changed when a pass ends, another pass follows.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from ...state import jobs, row_names
from ...state.jobs import Fanout
from ...state.transaction import IndexRange
from ...store.protocol import BOOKKEEPING, Edit, Group, Read, Store
from ...values.ids import EVERY_TENANT, Key

_WATCHERS_PER_BATCH = 1_000  # shared among its fan-outs


class Page(Struct):
    """The next watchers of one fan-out."""

    shard: int
    fanout: Fanout
    job: bytes  # the fan-out as it is stored, which also names its token's row
    token: bytes | None
    cursor: bytes | None  # the length of a token, that token, and the next watcher
    watchers: list[bytes] = []
    next_watcher: bytes | None = None  # None on a pass's last page

    def position(self) -> tuple[bytes, bytes]:
        """Return the token that this pass began with, and the watcher that this page starts at."""
        if not self.cursor:
            return self.token or b"", b""
        end = 1 + self.cursor[0]
        return self.cursor[1:end], self.cursor[end:]

    def read(self, size: int) -> Read:
        """Return the read of this many watchers, from the start of this page."""
        watchers = IndexRange(row_names.watchers(self.fanout.row), self.position()[1], size)
        return Read(self.fanout.tenant, ranges=[watchers])

    def connections(self) -> Iterable[tuple[Key, list[Key]]]:
        """Return the watchers' keys by tenant."""
        if self.fanout.tenant != EVERY_TENANT:
            own = list(map(bytes.decode, self.watchers))
            return [(self.fanout.tenant, own)] if own else []
        keys = defaultdict(list)
        for watcher in self.watchers:
            tenant, _, key = watcher.partition(row_names.SEP)
            keys[tenant].append(key.decode())
        return [(tenant.decode(), own) for tenant, own in keys.items()]


def progress(pages: list[Page], now_ms: int) -> list[tuple[int, Group]]:
    """Return the groups to commit, in order and with their shards, once these pages are done.

    A last page starts another pass, and then cancels it if the token is still the same.
    """
    restarts: dict[int, dict[bytes, int]] = defaultdict(dict)
    groups = []
    for page in pages:
        job, (token, _) = page.job, page.position()
        row = _cursor_row(job)
        if page.next_watcher is not None:
            cursor = bytes([len(token)]) + token + page.next_watcher
            advance = Edit(BOOKKEEPING, {row: page.cursor}, {row: cursor})
            groups.append((page.shard, Group([advance], enqueue={job: now_ms})))
            continue
        restarts[page.shard][job] = now_ms
        if page.cursor:
            to_start = Edit(BOOKKEEPING, {row: page.cursor}, remove=[row])
            groups.append((page.shard, Group([to_start])))
        finish = Edit(BOOKKEEPING, {job: token or None}, remove=[job, row])
        groups.append((page.shard, Group([finish], done=[job])))
    return [*((shard, Group(enqueue=due)) for shard, due in restarts.items()), *groups]


async def next_pages(store: Store, fanouts: dict[int, list[Fanout]]) -> list[Page]:
    """Read the next page of each shard's fan-outs."""
    if not fanouts:
        return []
    stored = {shard: list(map(jobs.encode, own)) for shard, own in fanouts.items()}
    reads = {
        shard: [Read(BOOKKEEPING, own), Read(BOOKKEEPING, list(map(_cursor_row, own)))]
        for shard, own in stored.items()
    }
    pages = {
        shard: list(map(partial(Page, shard), fanouts[shard], stored[shard], *result.rows))
        for shard, result in (await store.read(reads)).items()
    }

    size = max(8, _WATCHERS_PER_BATCH // sum(map(len, pages.values())))
    reads = {shard: [page.read(size + 1) for page in pages[shard]] for shard in pages}
    for shard, result in (await store.read(reads)).items():
        for page, (members,) in zip(pages[shard], result.pages.values(), strict=True):
            page.watchers = members[:size]
            page.next_watcher = members[size] if len(members) > size else None
    return [page for own in pages.values() for page in own]


def _cursor_row(job: bytes) -> bytes:
    return b"k" + job
