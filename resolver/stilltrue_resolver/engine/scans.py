"""Pages through the watchers of rows that were written.

The ledger holds a mark for each scan, which the store changes with every write of the row, and a
cursor, which remembers the mark that its pass began with. A pass that ends under another mark is
followed by one more.
"""

from collections.abc import Iterator

from msgspec import Struct

from ..rules import names, work
from ..rules.identity import EVERY_TENANT, Key
from ..rules.names import STAMP
from ..rules.table import Span
from ..rules.work import Scan
from ..store.base import LEDGER, Edit, Group, Read, Store

_WATCHERS = 1_000  # in one round, shared among a shard's scans


class Page(Struct):
    scan: Scan
    mark: bytes | None
    cursor: bytes | None  # the length of a mark, that mark, and the next watcher
    watchers: list[bytes] = []
    rest: bytes | None = None

    @property
    def began_with(self) -> bytes:
        return self.cursor[1 : 1 + self.cursor[0]] if self.cursor else self.mark or b""

    @property
    def start(self) -> bytes:
        return self.cursor[1 + self.cursor[0] :] if self.cursor else b""

    def connections(self) -> Iterator[tuple[Key, Key]]:
        """Each watcher's tenant and key."""
        for watcher in self.watchers:
            if self.scan.tenant == EVERY_TENANT:
                tenant, key = watcher.split(names.SEP)
                yield tenant.decode(), key.decode()
            else:
                yield self.scan.tenant, watcher.decode()

    def done(self, now_ms: int) -> list[Group]:
        """What to commit, in order, once its watchers have been looked at."""
        job = work.encode(self.scan)
        cursor = _cursor_name(job)
        if self.rest is not None:
            moved = bytes([len(self.began_with)]) + self.began_with + self.rest
            edit = Edit(LEDGER, {cursor: self.cursor}, {cursor: moved})
            return [Group([edit], owe={job: now_ms})]
        again = Edit(LEDGER, {cursor: self.cursor}, remove=[cursor])
        finished = Edit(LEDGER, {job: self.began_with or None}, remove=[job, cursor])
        return [Group([again], owe={job: now_ms}), Group([finished], done=[job])]


async def next_pages(store: Store, shard: int, scans: list[Scan]) -> list[Page]:
    if not scans:
        return []
    jobs = [work.encode(scan) for scan in scans]
    found = await store.read(
        {shard: [Read(LEDGER, jobs), Read(LEDGER, [*map(_cursor_name, jobs)])]}
    )
    pages = [Page(*one) for one in zip(scans, *found[shard].rows, strict=True)]

    size = max(8, _WATCHERS // len(pages))
    reads = [
        Read(page.scan.tenant, [STAMP], [Span(names.watchers(page.scan.row), page.start, size + 1)])
        for page in pages
    ]
    found = await store.read({shard: reads})
    for page, (members,) in zip(pages, found[shard].spans.values(), strict=True):
        page.watchers = members[:size]
        page.rest = members[size] if len(members) > size else None
    return pages


def _cursor_name(job: bytes) -> bytes:
    return b"k" + job
