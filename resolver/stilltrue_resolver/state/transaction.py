"""A rule's view of one tenant: the rows that have been loaded, and the changes made to them.

Rules do no I/O. A row that has not been loaded looks empty and counts as a miss; the engine then
loads it and runs the rule again. A rule that knows what it will need calls `prefetch` and yields,
which lets the engine load the rows of a whole batch in one round trip.

Rules use the methods of `Transaction`. Its attributes, apart from `now`, are for the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct, field

from ..values.batches import batched
from ..values.times import FOREVER, NEVER, Instant
from . import large_texts, row_names
from .encoding import decode_fact, decode_record, decode_timeline
from .jobs import Job, Reevaluate
from .row_names import FACT_LETTER, RECORD_LETTER
from .rows import Fact, Timeline

T = TypeVar("T")
R = TypeVar("R")

Loading: TypeAlias = Generator[None, None, T]  # a rule that yields whenever it needs rows loaded

_FINISHED = object()
_EDITIONS_IN_A_JOB = 100


class IndexRange(NamedTuple):
    """A page of the index: members that start with `prefix`, from `start` (inclusive) on."""

    prefix: bytes
    start: bytes
    size: int
    descending: bool = False


class Snapshot(Struct, eq=False, gc=False):
    """What has been loaded of one tenant, and what is still to be loaded."""

    tenant: str
    shared: "Snapshot | None"  # tenant `*`
    wanted_rows: set[bytes]
    wanted_ranges: set[IndexRange] = set()
    rows: dict[bytes, bytes | None] = {}
    pages: dict[IndexRange, list[bytes]] = {}

    def nonce(self) -> bytes:
        """Return some random bytes. The engine supplies them."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many rows and pages have been loaded, with those of tenant `*`."""
        return len(self.rows) + len(self.pages) + (self.shared.size if self.shared else 0)


class Changes:
    """What a rule has changed apart from rows: the index, the watchers and the jobs."""

    def __init__(self) -> None:
        self.indexed: dict[bytes, set[bytes]] = defaultdict(set)  # members by prefix
        self.unindexed: dict[bytes, set[bytes]] = defaultdict(set)
        self.watched: dict[bytes, list[bytes]] = defaultdict(list)  # watchers by row
        self.unwatched: dict[bytes, list[bytes]] = defaultdict(list)
        self.without_fanout: set[bytes] = set()  # written rows that need no fan-out
        self.enqueued: list[tuple[Job, Instant]] = []
        self.done: list[Job] = []


class Needs(Struct, gc=False):
    """What one run of a rule lacked."""

    misses: int = 0  # reads of what was not loaded; any of them makes the result void
    waiting: bool = False  # the rule needs something loaded before it goes on

    def miss(self, wanted: set[T], item: T) -> None:
        """Note a read of something that was not loaded."""
        wanted.add(item)
        self.misses += 1
        self.waiting = True


class Inputs(Struct, gc=False):
    """All that a result was computed from, and so all that can change it."""

    own_rows: set[bytes] = set()
    shared_rows: set[bytes] = set()  # of tenant `*`
    deadline: Instant = FOREVER  # the next one that the clock will reach
    memoized: list["Inputs"] = []  # not copied into `own_rows`, since many results share them

    @property
    def rows(self) -> Iterator[bytes]:
        """The names of the tenant's rows. A name may recur."""
        return chain(self.own_rows, *[inputs.rows for inputs in self.memoized])

    def include(self, other: "Inputs") -> None:
        """Add the inputs of a memoized value that the result was computed from."""
        self.memoized.append(other)
        self.shared_rows |= other.shared_rows
        self.deadline = min(self.deadline, other.deadline)


class _Memo(NamedTuple):
    value: Any
    inputs: Inputs | None  # None if it was computed outside `tracking`
    void_at: int | None  # if it lacked rows: how much had been loaded then


class Transaction(Struct, eq=False):
    """Reads and changes one tenant's rows. The engine commits the changes all at once.

    There is one for each tenant in a batch, so making one must cost next to nothing.
    """

    snapshot: Snapshot
    now: Instant
    needs: Needs = field(default_factory=Needs)
    read: dict[bytes, Any] = {}  # the decoded rows, with this transaction's changes
    written: dict[bytes, Any] = {}  # None removes the row
    _memo: dict[Hashable, _Memo] = {}
    _inputs: Inputs | None = None
    _tracked: set[bytes] | None = None  # where `tracking` collects this tenant's row names
    _shared: "Transaction | None" = None
    _changes: Changes | None = None

    @property
    def tenant(self) -> str:
        """The key of the tenant whose rows these are."""
        return self.snapshot.tenant

    @property
    def shared(self) -> "Transaction":
        """The rows of tenant `*`, which commit together with these."""
        if self._shared is None:
            assert self.snapshot.shared is not None
            self._shared = Transaction(self.snapshot.shared, self.now, self.needs)
        return self._shared

    def fork(self) -> "Transaction":
        """Return a transaction on the same rows, without this one's changes and never committed."""
        return Transaction(self.snapshot, self.now, self.needs)

    def nonce(self) -> bytes:
        """Return some random bytes."""
        return self.snapshot.nonce()

    # Reading

    def _timeline_or_fact(self, name: bytes) -> Any:
        if self._tracked is not None:
            self._tracked.add(name)
        if (row := self.read.get(name)) is not None:
            return row
        rows = self.snapshot.rows
        if name not in rows:
            self.needs.miss(self.snapshot.wanted_rows, name)
            return Fact() if name[0] == FACT_LETTER else Timeline()
        if not (stored := rows[name]):
            row = Fact() if name[0] == FACT_LETTER else Timeline()
        elif name[0] == FACT_LETTER:
            row = decode_fact(stored)
        elif name[0] != RECORD_LETTER:
            row = decode_timeline(stored)
        elif (row := decode_record(stored)).has_text_row:
            if (text_row := row_names.text(name)) not in rows:
                self.needs.miss(self.snapshot.wanted_rows, text_row)
                return Timeline()
            row = large_texts.joined(row, rows[text_row] or b"")
        self.read[name] = row
        return row

    # Each returns a row by its name.
    timeline: ClassVar[Callable[["Transaction", bytes], Timeline]] = _timeline_or_fact
    fact: ClassVar[Callable[["Transaction", bytes], Fact]] = _timeline_or_fact

    def skip_text(self, name: bytes) -> None:
        """Let a prefetched record be read without a large text, which the rule must not use."""
        if name not in self.read and (stored := self.snapshot.rows.get(name)):
            self.read[name] = decode_record(stored)

    def row(self, name: bytes, decode: Callable[[bytes], T], empty: Callable[[], T]) -> T:
        """Return a row that is neither a timeline nor a fact."""
        if name not in self.read:
            if name not in self.snapshot.rows:
                self.needs.miss(self.snapshot.wanted_rows, name)
                return empty()
            stored = self.snapshot.rows[name]
            self.read[name] = decode(stored) if stored else empty()
        row: T = self.read[name]
        return row

    def exists(self, name: bytes) -> bool:
        """Return whether a prefetched row is stored, or has been saved by this transaction."""
        return bool(self.snapshot.rows[name]) or name in self.written

    def page(self, index_range: IndexRange) -> list[bytes]:
        """Return a page of the index without its prefix, with what this transaction has added."""
        prefix, start, size, descending = index_range
        members = self.snapshot.pages.get(index_range)
        if members is None:
            self.needs.miss(self.snapshot.wanted_ranges, index_range)
            return []
        if self._changes and (added := self._changes.indexed.get(prefix)):
            is_in_range = start.__ge__ if descending else start.__le__
            return sorted({*members, *filter(is_in_range, added)}, reverse=descending)[:size]
        return members

    def walk(self, prefix: bytes, start: bytes, descending: bool = False) -> Iterator[bytes]:
        """Yield the index from `start` on. Its pages grow, so a long walk takes few loads."""
        size, overlap = 4, 0
        while True:
            members = self.page(IndexRange(prefix, start, size, descending))
            yield from members[overlap:]
            if len(members) < size:
                return
            start, size, overlap = members[-1], size * 4, 1

    def read_ahead(self, items: Iterable[T]) -> Iterator[T]:
        """Yield items for a search that reads rows for each, and stop soon after a miss.

        A search does not end at a row that looks empty, so it would ask for the rows of all items.
        This lets it go four times as far in each run.
        """
        misses, end = self.needs.misses, 0
        for count, item in enumerate(items, 1):
            if self.needs.misses == misses:
                end = 4 * count
            elif count > end:
                return
            yield item

    def passed(self, deadline: Instant) -> bool:
        """Return whether the clock has reached a deadline. NEVER is never reached."""
        if self._inputs and deadline > self.now:
            self._inputs.deadline = min(self._inputs.deadline, deadline)
        return NEVER < deadline <= self.now

    def memoized(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value once in this transaction, or once for each load while it lacks rows.

        Every use counts as reading what the computation read, for misses and for `tracking`.
        """
        memo, tracked = self._memo.get(key), self._inputs
        loaded = self.snapshot.size
        if not memo or memo.void_at not in (None, loaded) or (tracked and not memo.inputs):
            misses = self.needs.misses
            with self.tracking() if tracked else nullcontext() as inputs:
                computed = compute()
            void_at = loaded if self.needs.misses > misses else None
            memo = self._memo[key] = _Memo(computed, inputs, void_at)
        elif memo.void_at is not None:
            self.needs.misses += 1
            self.needs.waiting = True
        if tracked and memo.inputs:
            tracked.include(memo.inputs)
        value: T = memo.value
        return value

    @contextmanager
    def tracking(self) -> Iterator[Inputs]:
        """Collect the timelines, facts and deadlines that are read inside the block."""
        shared, inputs = self.shared, Inputs()
        outer = self._inputs, self._tracked, shared._tracked
        self._inputs, self._tracked, shared._tracked = inputs, inputs.own_rows, inputs.shared_rows
        yield inputs
        self._inputs, self._tracked, shared._tracked = outer

    # Loading

    def prefetch(self, names: Iterable[bytes]) -> None:
        """Have these rows loaded when the rule next yields."""
        snapshot = self.snapshot
        for name in names:
            if name not in snapshot.rows:
                snapshot.wanted_rows.add(name)
                self.needs.waiting = True

    def load(self, rule: Callable[[], T]) -> Loading[T]:
        """Run a rule that changes nothing, again and again until all that it reads is loaded."""
        (result,) = yield from self.load_each([None], lambda _: rule())
        return result

    def load_each(self, items: Iterable[T], rule: Callable[[T], R]) -> Loading[list[R]]:
        """Do as `load` does for each item, so that they share their round trips."""
        results: dict[int, R] = {}
        pending = list(enumerate(items))
        while True:
            misses, incomplete = self.needs.misses, []
            for index, item in pending:
                results[index] = rule(item)
                if self.needs.misses > misses:
                    self.needs.misses = misses
                    incomplete.append((index, item))
            if not (pending := incomplete):
                return list(results.values())
            yield

    def interleave(self, rules: Iterable[Loading[None]]) -> Loading[None]:
        """Run several rules on this transaction, so that they share their round trips."""
        running = list(rules)
        while running := [rule for rule in running if next(rule, _FINISHED) is not _FINISHED]:
            yield

    # Changing

    def save(self, name: bytes, row: object) -> None:
        """Write a row. None removes it."""
        self.read[name] = self.written[name] = row

    def saved_rows(self) -> list[bytes]:
        """Return the names of the rows that this transaction has written."""
        return list(self.written)

    def index(self, prefix: bytes, member: bytes) -> None:
        """Add a member to the index."""
        self.changes.indexed[prefix].add(member)

    def unindex(self, prefix: bytes, member: bytes) -> None:
        """Remove a member from the index."""
        self.changes.indexed[prefix].discard(member)
        self.changes.unindexed[prefix].add(member)

    def rewatch(self, watcher: bytes, before: frozenset[bytes], after: frozenset[bytes]) -> None:
        """Change the rows that a connection watches. Writing a watched row starts a fan-out."""
        for name in before - after:
            self.changes.unwatched[name].append(watcher)
        for name in after - before:
            self.changes.watched[name].append(watcher)

    def skip_fanout(self, name: bytes) -> None:
        """Note that this transaction has itself re-evaluated all the watchers of a row."""
        self.changes.without_fanout.add(name)

    def enqueue(self, job: Job, due: Instant = NEVER) -> None:
        """Add a background job, which is due now unless `due` is later."""
        self.changes.enqueued.append((job, max(due, self.now)))

    def enqueue_reevaluations(self, editions: list[tuple[str, Instant]]) -> None:
        """Add the jobs that re-evaluate these connections."""
        for batch in batched(editions, _EDITIONS_IN_A_JOB):
            self.enqueue(Reevaluate(self.tenant, batch, self.nonce()))

    def finish(self, job: Job) -> None:
        """Remove a background job."""
        self.changes.done.append(job)

    # For the engine

    @property
    def changes(self) -> Changes:
        """The changes apart from rows. Most transactions have none, so this is made on demand."""
        if self._changes is None:
            self._changes = Changes()
        return self._changes

    @property
    def has_changes(self) -> bool:
        """Whether anything but rows has changed."""
        return self._changes is not None

    @property
    def changed(self) -> bool:
        """Whether anything at all has changed."""
        return bool(self.written) or self.has_changes

    @property
    def uses_shared(self) -> bool:
        """Whether the rule read or changed anything of tenant `*`."""
        return self._shared is not None and bool(self._shared.read or self._shared._changes)
