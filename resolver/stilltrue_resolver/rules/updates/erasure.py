"""The steps of an erasure job: redact what an erase covers, and all that was drawn from it.

The job keeps a queue of rows to visit, and a mark for each id that it has erased. Both lie in the
tenant's index, so any worker can take the next step, and no step grows with the erasure's size.
What an erase covers is decided in `status/erased.py` and `status/lineage.py`.
"""

from collections.abc import Iterable
from itertools import islice
from typing import TypeAlias

import msgspec
from msgspec import Struct

from ...state import row_names
from ...state.jobs import Address, Erasure
from ...state.rows import Version
from ...state.timelines import Copies
from ...state.transaction import IndexRange, Loading, Transaction
from ...values.ids import EVERY_TENANT
from ...values.times import NEVER, Instant
from ..episodes import hooks
from ..status import fact_index
from ..status.lineage import Lineage
from . import redaction

VersionRef: TypeAlias = tuple[bytes, Instant]  # a timeline's name, and one of its instants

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


class Visit(Struct, frozen=True, array_like=True, gc=False):
    """An entry of the queue. It visits a row's own versions, or the editions that pin the row.

    The queue is in order of depth, so a row's pins are visited once for all its versions.
    """

    depth: int  # 0 for its own versions; else how many pins lead from the erase to the editions
    name: bytes
    start: bytes = b""  # where its next page begins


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
    scan_cursor = b"" if row_names.TENANT in roots else None
    awaited: dict[str, int] | None = {} if is_early else None
    tx.save(progress_name(job), Progress(0, awaited, scan_cursor, shared=shared, is_early=is_early))
    add_roots(tx, job, roots)
    tx.enqueue(job)


def begin_early(tx: Transaction, job: Erasure, progress: Progress) -> Loading[None]:
    """Enqueue an early erasure of the rows of a job that is held up.

    That waits for no input and sends no receipt. It redacts only what no input can show to be
    spared, and leaves the rest to the job.
    """
    visits = yield from tx.load(lambda: list(tx.walk(_queue(job), b"")))
    roots = [_decode_visit(visit).name for visit in visits]
    if progress.scan_cursor is not None:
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
            tx.index(_queue(job), _encode(Visit(0, name)))
        if name[:1] in _PINNABLE:
            tx.index(_queue(job), _encode(Visit(1, name)))


def queued(tx: Transaction, job: Erasure, size: int) -> list[bytes]:
    """Return the first entries of a job's queue."""
    return tx.page(IndexRange(_queue(job), b"", size))


def step(tx: Transaction, job: Erasure, size: int, is_early: bool) -> Loading[None]:
    """Take the next visits of one depth, and redact what is erased among about `size` versions."""
    visits = list(map(_decode_visit, (yield from tx.load(lambda: queued(tx, job, size)))))
    depth = visits[0].depth if visits else 0
    visits = [visit for visit in visits if visit.depth == depth]
    page_size = max(4, size // (len(visits) or 1))
    pages = yield from tx.load_each(visits, lambda visit: _page(tx, visit, page_size))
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

    for visit, (_, rest) in zip(visits, pages, strict=True):
        _advance(tx, job, visit, rest)
    _mark_chunks(tx, job, {visit.name for visit in visits if depth}, versions)
    is_drawn = lineage.is_drawn_for_good if is_early else lineage.is_drawn_from_erased
    connections = []
    for (name, instant), was_marked in zip(refs, were_marked, strict=True):
        copies = redaction.redact(tx, name, instant, is_drawn)
        erased = tuple(copy for copy in copies if copy.erased)
        if erased and not was_marked and name[:1] not in row_names.SOURCES:
            tx.index(_queue(job), _encode(Visit(depth + 1, name)))
            if name.startswith(row_names.CONNECTION):
                connections.append((row_names.key_in(name), NEVER))
            else:
                _redact_grounds(tx, name, erased)
                instant = NEVER  # no pin leads back to a record, so its versions share one mark
            _mark(tx, job, name, instant, erased[0].alias)
    tx.enqueue_reevaluations(connections)


def _page(tx: Transaction, visit: Visit, size: int) -> tuple[list[VersionRef], bytes | None]:
    """Return the next versions of a visit, and where its remaining ones start."""
    name = visit.name
    if visit.depth:
        members = tx.page(IndexRange(row_names.pins(name), visit.start, size + 1))
        editions = map(row_names.split_edition, members[:size])
        refs = [(row_names.timeline("connection", key), instant) for key, instant in editions]
    else:
        members = list(islice(fact_index.versions_under(tx, name, visit.start), size + 1))
        letter = row_names.RECORD if name.startswith(row_names.FACT) else name[:1]
        entries = map(fact_index.entry_of, members[:size])
        refs = [(letter + key.encode(), instant) for instant, key in entries]
    return refs, members[size] if len(members) > size else None


def _advance(tx: Transaction, job: Erasure, visit: Visit, rest: bytes | None) -> None:
    """Move a visit past its page, and remove the text that its row holds beside its versions."""
    tx.unindex(_queue(job), _encode(visit))
    if rest is not None:
        tx.index(_queue(job), _encode(Visit(visit.depth, visit.name, rest)))
    if not visit.depth and visit.name.startswith(row_names.RECORD):
        _redact_grounds(tx, visit.name)
    elif not visit.depth:
        hooks.on_redaction(tx, visit.name)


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


def _redact_grounds(tx: Transaction, name: bytes, erased: Copies = ()) -> None:
    record = tx.timeline(name)
    if record.retractions and redaction.redact_grounds(tx, record, erased):
        tx.save(name, record)


def _queue(job: Erasure) -> bytes:
    return b"q" + job.nonce + row_names.SEP
