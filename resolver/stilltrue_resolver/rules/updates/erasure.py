"""The steps of an erasure job: redact what an erase covers, and all that was drawn from it.

The job keeps a queue of rows to visit, and a mark for each id that it has erased. Both lie in the
tenant's index, so any worker can take the next step, and no step grows with the erasure's size.
What an erase covers is decided in `status/erased.py` and `status/lineage.py`.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress, islice
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...state import losing_copies, retractions, row_names, timelines
from ...state.jobs import Address, Erasure
from ...state.rows import Version
from ...state.timelines import Copies
from ...state.transaction import IndexRange, Loading, Transaction
from ...values.ids import EVERY_TENANT
from ...values.times import NEVER, Instant
from ..episodes import hooks
from ..status import fact_index
from ..status.erased import may_erase_losers
from ..status.lineage import Lineage
from . import redaction

VersionRef: TypeAlias = tuple[bytes, Instant]  # a timeline's name, and one of its instants

_SOURCE = row_names.LETTERS["source"]
_VERSIONS_TO_TRY = 16  # a record with more is visited, which goes through them in pages
_PINNABLE = (row_names.RECORD, row_names.FACT, row_names.CONNECTION, *row_names.SOURCES)


class SharedProgress(Struct, frozen=True, array_like=True, gc=False):
    """How far the erasure of shared sources has come through the tenants."""

    sources: tuple[bytes, ...]
    shard: int | None = None  # whose tenants are being listed
    cursor: bytes = b""
    parts: tuple[tuple[int, str], ...] = ()  # the shards and tenants that it waits for


class Progress(Struct, frozen=True, array_like=True, gc=False):
    """How far an erasure job has come. This is its row."""

    step: int = 0
    end_offsets: dict[str, int] | None = None  # the input to wait for; empty once it is applied
    scan_cursor: bytes | None = None  # the cursor of the pass over all of a tenant's rows
    pages: int = 0  # of the receipt, sent so far
    shared: SharedProgress | None = None
    done: bool = False  # a part has finished, and its ids wait to be collected
    is_early: bool = False  # see `begin_early`
    chunks_of: tuple[bytes, ...] = ()  # the pass wants only the records with these sources


class Visit(Struct, frozen=True, array_like=True, gc=False):
    """An entry of the queue. It visits a row's own versions, or the editions that pin the row.

    The queue is in order of depth, so a row's pins are visited once for all its versions.
    """

    depth: int  # 0 for its own versions; else how many pins lead from the erase to the editions
    name: bytes
    start: bytes = b""  # where its next page begins
    # With one of these, it visits what a record keeps in further rows instead:
    losers_at: Instant | None = None  # the losing copies of this instant
    grounds_of: Copies | None = None  # the retractions, some of which may cover these erased copies


_encode = msgspec.msgpack.Encoder().encode
_decode_progress = msgspec.msgpack.Decoder(Progress).decode
_decode_visit = msgspec.msgpack.Decoder(Visit).decode


def begin(tx: Transaction, roots: Iterable[bytes], receipt: Address | None = None) -> None:
    """Enqueue a new erasure job that starts from these rows."""
    start(tx, Erasure(tx.tenant, tx.nonce(), receipt), roots)


def start(tx: Transaction, job: Erasure, roots: Iterable[bytes], is_early: bool = False) -> None:
    """Enqueue this erasure job, starting from these rows."""
    roots = tuple(set(roots))
    shared = SharedProgress(roots) if tx.tenant == EVERY_TENANT and not job.is_part else None
    is_whole = row_names.TENANT in roots
    has_own_sources = not (is_whole or job.is_part or tx.tenant == EVERY_TENANT)
    chunks_of = tuple(n for n in roots if has_own_sources and n.startswith(_SOURCE))
    scan_cursor = b"" if is_whole or chunks_of else None
    awaited: dict[str, int] | None = {} if is_early else None
    tx.save(
        progress_name(job),
        Progress(0, awaited, scan_cursor, shared=shared, is_early=is_early, chunks_of=chunks_of),
    )
    add_roots(tx, job, roots)
    tx.enqueue(job)


def begin_early(tx: Transaction, job: Erasure, progress: Progress) -> Loading[None]:
    """Enqueue an early erasure of the rows of a job that is held up.

    That waits for no input and sends no receipt. It redacts only what no input can show to be
    spared, and leaves the rest to the job.
    """
    visits = yield from tx.load(lambda: list(tx.walk(_queue(job), b"")))
    roots = [_decode_visit(visit).name for visit in visits]
    if progress.scan_cursor is not None and not progress.chunks_of:
        roots.append(row_names.TENANT)
    start(tx, Erasure(tx.tenant, tx.nonce()), roots, is_early=True)


def progress_name(job: Erasure) -> bytes:
    """Return the name of a job's row."""
    return b"e" + job.nonce


def progress(tx: Transaction, job: Erasure) -> Progress | None:
    """Return how far a job has come, or None once it is done."""
    return tx.row(progress_name(job), _decode_progress, lambda: None)


def marks(job: Erasure) -> bytes:
    """Return the index prefix of a job's marks. Each is a name, an instant and the original id."""
    return b"x" + job.nonce + row_names.SEP


def add_roots(tx: Transaction, job: Erasure, names: Iterable[bytes]) -> None:
    """Add these rows to a job's queue. A row may be pinned although it was never written."""
    for name in names:
        if name[:1] in (*row_names.KINDS, row_names.FACT):
            _add(tx, job, Visit(0, name))
        if name[:1] in _PINNABLE:
            _add(tx, job, Visit(1, name))


def add_scanned(
    tx: Transaction, job: Erasure, progress: Progress, names: list[bytes]
) -> Loading[None]:
    """Add to a job's queue those rows of its pass that it may have to redact."""

    def may_be_chunk(name: bytes) -> bool:
        record = tx.timeline(name)
        if record.losing_writes or record.older > _VERSIONS_TO_TRY:
            return True
        instants = timelines.instants(tx, name, record)
        copies = [copy for at in instants for copy in timelines.copies_at(tx, name, record, at)]
        return any(p.target in progress.chunks_of for copy in copies for p in copy.premises)

    names = [name for name in names if name[:1] in row_names.KINDS]
    if progress.chunks_of:
        records = [name for name in names if name.startswith(row_names.RECORD)]
        names = list(compress(records, (yield from tx.load_each(records, may_be_chunk))))
    add_roots(tx, job, names)


def queued(tx: Transaction, job: Erasure, size: int) -> list[bytes]:
    """Return the first entries of a job's queue."""
    return tx.page(IndexRange(_queue(job), b"", size))


def step(tx: Transaction, job: Erasure, size: int, is_early: bool) -> Loading[None]:
    """Take the next visits of one depth, and redact what is erased among about `size` versions."""
    members = yield from tx.load(lambda: queued(tx, job, size))
    depth = _decode_visit(members[0]).depth if members else 0
    visits = []
    for member in members:
        if (visit := _decode_visit(member)).depth == depth:
            visits.append(visit)
            tx.unindex(_queue(job), member)
    page_size = max(4, size // (len(visits) or 1))
    for_grounds = [visit for visit in visits if visit.grounds_of is not None]
    yield from tx.interleave(_visit_grounds(tx, job, visit, page_size) for visit in for_grounds)
    for_versions = [visit for visit in visits if visit.grounds_of is None]
    yield from _visit_versions(tx, job, for_versions, page_size, is_early)


def _visit_versions(
    tx: Transaction, job: Erasure, visits: list[Visit], size: int, is_early: bool
) -> Loading[None]:
    pages = yield from tx.load_each(visits, lambda visit: _page(tx, visit, size))
    refs = list(dict.fromkeys(ref for page, _ in pages for ref in page))
    tx.prefetch(
        hooks.subject_rows([*(visit.name for visit in visits), *(name for name, _ in refs)])
    )
    yield
    stored = yield from tx.load_each(refs, lambda ref: redaction.read_copies(tx, *ref))
    were_marked = yield from tx.load_each(refs, lambda ref: _is_marked(tx, job, *ref))
    versions = [version for copies in stored for version in copies]
    lineage = Lineage(tx)
    yield from lineage.trace(versions)

    erased_of: dict[bytes, list[Version]] = defaultdict(list)  # by each record that was visited
    for visit, (_, rest) in zip(visits, pages, strict=True):
        if rest is not None:
            _add(tx, job, replace(visit, start=rest))
        if not visit.depth and not visit.name.startswith(row_names.RECORD):
            hooks.on_redaction(tx, visit.name)
        elif not visit.depth and not visit.start:
            erased_of[visit.name] = []
    _mark_chunks(tx, job, {visit.name for visit in visits if visit.depth}, versions)
    is_drawn = lineage.is_drawn_for_good if is_early else lineage.is_drawn_from_erased
    connections = []
    for (name, instant), was_marked in zip(refs, were_marked, strict=True):
        # A chunk has a premise too, but is erased only by an erase that covers it.
        drawn = None if name.startswith(row_names.RECORD) else is_drawn
        copies = redaction.redact(tx, name, instant, drawn)
        erased = [copy for copy in copies if copy.erased]
        if name.startswith(row_names.LOSING_COPIES):
            name = row_names.record_of(name)
        elif _must_visit_losers(tx, name, copies):
            _add(tx, job, Visit(0, name, losers_at=instant))
        if erased and not was_marked and name[:1] not in row_names.SOURCES:
            _add(tx, job, Visit(visits[0].depth + 1, name))
            if name.startswith(row_names.CONNECTION):
                connections.append((row_names.key_in(name), NEVER))
            else:
                erased_of[name] += erased
                instant = NEVER  # no pin leads back to a record, so its versions share one mark
            _mark(tx, job, name, instant, erased[0].alias)
    for name, erased in erased_of.items():
        if tx.timeline(name).retractions:
            dated = {Version(copy.instant, NEVER, 0, None, written=copy.written) for copy in erased}
            _add(tx, job, Visit(0, name, grounds_of=tuple(dated)))
    tx.enqueue_reevaluations(connections)


def _visit_grounds(tx: Transaction, job: Erasure, visit: Visit, size: int) -> Loading[None]:
    name = visit.name
    record = yield from tx.load(lambda: tx.timeline(name))
    yield from tx.load(lambda: redaction.are_grounds_erased(tx, record, record.retractions[0]))
    page, rest = yield from tx.load(lambda: retractions.with_grounds(tx, name, visit.start, size))
    redaction.redact_grounds(tx, name, page, visit.grounds_of or ())
    if rest is not None:
        _add(tx, job, replace(visit, start=rest))


def _page(tx: Transaction, visit: Visit, size: int) -> tuple[list[VersionRef], bytes | None]:
    """Return the next versions of a visit, and where its remaining ones start."""
    name = visit.name
    if visit.depth:
        members = tx.page(IndexRange(row_names.pins(name), visit.start, size + 1))
        editions = map(row_names.split_edition, members[:size])
        refs = [(row_names.timeline("connection", key), instant) for key, instant in editions]
    elif (at := visit.losers_at) is not None:
        members = tx.page(IndexRange(row_names.losing_ranks(name, at), visit.start, size + 1))
        refs = [(losing_copies.row_of(name, at, rank), at) for rank in members[:size]]
    else:
        members = list(islice(fact_index.versions_under(tx, name, visit.start), size + 1))
        letter = row_names.RECORD if name.startswith(row_names.FACT) else name[:1]
        entries = map(fact_index.entry_of, members[:size])
        refs = [(letter + key.encode(), instant) for instant, key in entries]
    return refs, members[size] if len(members) > size else None


def _must_visit_losers(tx: Transaction, name: bytes, copies: Copies) -> bool:
    """Return whether the losing copies beside these may have text to remove, or an id to mark."""
    is_done = not tx.timeline(name).losing_texts and all(copy.erased for copy in copies)
    return not is_done and may_erase_losers(tx, name, copies)


def _is_marked(tx: Transaction, job: Erasure, name: bytes, instant: Instant) -> bool:
    """Return whether this job has erased an edition before, which happens in a circle."""
    if not name.startswith(row_names.CONNECTION):
        return False
    start = name + row_names.SEP + row_names.pack(instant)
    return any(mark.startswith(start) for mark in tx.page(IndexRange(marks(job), start, 1)))


def _mark_chunks(
    tx: Transaction, job: Erasure, pinned: set[bytes], editions: list[Version]
) -> None:
    """Mark the erased chunks that the table knows only from the premises of these editions."""
    for premise in {p for edition in editions for p in edition.premises + edition.drawn_from}:
        if premise.chunk is not None and (name := premise.hit_rows[0]) in pinned:
            chunk = tx.timeline(name)
            if chunk.erased and not chunk.latest:
                _mark(tx, job, name, NEVER, premise.chunk)


def _mark(tx: Transaction, job: Erasure, name: bytes, instant: Instant, id: object) -> None:
    tx.index(marks(job), name + row_names.SEP + row_names.pack(instant) + _encode(id))


def _add(tx: Transaction, job: Erasure, visit: Visit) -> None:
    tx.index(_queue(job), _encode(visit))


def _queue(job: Erasure) -> bytes:
    return b"q" + job.nonce + row_names.SEP
