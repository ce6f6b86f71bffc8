"""Pages through the connections that watch a written row, so that each can be re-evaluated.

The shard's bookkeeping holds two rows for a fan-out. The store gives its token a new random value
whenever the watched row is written. Its cursor holds the token that the current pass began with,
and the next watcher. If the token has changed when a pass ends, another pass follows.
"""

from collections.abc import Iterator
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

    def connections(self) -> Iterator[tuple[Key, Key]]:
        """Yield each watcher's tenant and key."""
        for watcher in self.watchers:
            if self.fanout.tenant == EVERY_TENANT:
                tenant, key = watcher.split(row_names.SEP)
                yield tenant.decode(), key.decode()
            else:
                yield self.fanout.tenant, watcher.decode()

    def progress(self, now_ms: int) -> list[Group]:
        """Return the groups to commit, in order, once the watchers have been re-evaluated."""
        job, (token, _) = jobs.encode(self.fanout), self.position()
        cursor_row = _cursor_row(job)
        if self.next_watcher is not None:
            cursor = bytes([len(token)]) + token + self.next_watcher
            advance = Edit(BOOKKEEPING, {cursor_row: self.cursor}, {cursor_row: cursor})
            return [Group([advance], enqueue={job: now_ms})]
        # Start another pass, and then cancel it if the token is still the same.
        restart = Edit(BOOKKEEPING, {cursor_row: self.cursor}, remove=[cursor_row])
        finish = Edit(BOOKKEEPING, {job: token or None}, remove=[job, cursor_row])
        return [Group([restart], enqueue={job: now_ms}), Group([finish], done=[job])]


async def next_pages(store: Store, fanouts: dict[int, list[Fanout]]) -> list[Page]:
    """Read the next page of each shard's fan-outs."""
    if not fanouts:
        return []
    reads = {}
    for shard in fanouts:
        tokens = [jobs.encode(fanout) for fanout in fanouts[shard]]
        reads[shard] = [Read(BOOKKEEPING, tokens), Read(BOOKKEEPING, [*map(_cursor_row, tokens)])]
    pages = {
        shard: list(map(partial(Page, shard), fanouts[shard], *result.rows))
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
