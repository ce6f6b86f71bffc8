"""Applies puts and tombstones to a tenant's rows. Any order and any repeats give the same state."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from ...messages.writes import Put, TombstoneWrite, Write
from ...state import retractions, row_names, timelines
from ...state.jobs import Expire
from ...state.rows import Retraction, Timeline
from ...state.transaction import Loading, Transaction
from ...values.ids import Key
from ...values.times import NEVER, Instant
from ..episodes import hooks
from ..status import fact_index, tombstones
from ..status.erased import is_erased
from . import erasure, redaction

_WRITES_PER_STEP = 100  # after which the engine may let other work run

_instant = attrgetter("instant")


class _FollowUp(Struct, gc=False):
    """What a tenant's writes leave for background jobs."""

    erased_rows: list[bytes] = []  # those from which an erasure must start
    editions: list[tuple[Key, Instant]] = []  # of connections, to re-evaluate
    covered_puts: int = 0  # that an erase already covers


def first_rows(writes: Sequence[Write]) -> set[bytes]:
    """Return the rows that `apply` reads first."""
    rows = {row_names.TENANT}
    for write in writes:
        rows.add(write.name)
        if type(write) is Put and write.version.fact:
            rows.add(write.version.fact)
    return rows


def apply(tx: Transaction, writes: Sequence[Write]) -> Loading[int]:
    """Store one tenant's writes, and return how many puts an erase already covers."""
    if ends := [write for write in writes if type(write) is TombstoneWrite]:
        _prefetch_for_ends(tx, writes, ends)
    for write in writes:
        if type(write) is Put and (latest := tx.timeline(write.name).latest):
            if write.instant < latest[0].instant:
                tx.prefetch([row_names.version(write.name, write.instant)])
            elif latest[0].fact != write.version.fact and latest[0].fact:
                tx.prefetch([latest[0].fact])
    if len(writes) > 1:
        writes = sorted(writes, key=_instant)  # so that none arrives late
    if len(writes) > _WRITES_PER_STEP:  # too many to run twice for a missing row
        writes = _prefetch_conflicts(tx, writes)
    if tx.needs.waiting:
        yield
    follow_up = _FollowUp()
    for count, write in enumerate(writes, 1):
        if isinstance(write, Put):
            _put(tx, write, follow_up)
        elif isinstance(write, TombstoneWrite):
            _end(tx, write, follow_up)
        else:
            hooks.on_note(tx, write)
        if not count % _WRITES_PER_STEP:
            yield
    if follow_up.erased_rows:
        erasure.begin(tx, set(follow_up.erased_rows))
    if follow_up.editions:
        tx.enqueue_reevaluations(follow_up.editions)
    return follow_up.covered_puts


def _prefetch_for_ends(
    tx: Transaction, writes: Sequence[Write], ends: list[TombstoneWrite]
) -> None:
    """Prefetch what tombstones need. A record that is only deleted keeps a large text unread."""
    with_text = {w.name for w in writes if type(w) is not TombstoneWrite or w.op != "delete"}
    for end in ends:
        if (name := end.name)[0] == row_names.FACT_LETTER:
            continue
        if name[0] == row_names.RECORD_LETTER and name not in with_text:
            tx.skip_text(name)
        if end.op == "retract":
            retractions.prefetch(tx, name, end.only, end.instant)
        if (latest := tx.timeline(name).latest) and latest[0].fact:
            tx.prefetch([latest[0].fact])


def _prefetch_conflicts(tx: Transaction, writes: Sequence[Write]) -> list[Write]:
    """Prefetch what many puts for one record and instant need, and give them their checksums."""
    prepared: list[Write] = []
    for (name, _), group in groupby(writes, attrgetter("name", "instant")):
        alike = list(group)
        puts = [write for write in alike if isinstance(write, Put)] if alike[2:] else []
        if len(puts) == len(alike) and name[0] == row_names.RECORD_LETTER:
            timelines.prefetch_losers(tx, name, tx.timeline(name).latest)
            versions = timelines.prefetch_losers(tx, name, (put.version for put in puts))
            alike = [replace(put, version=v) for put, v in zip(puts, versions, strict=True)]
        prepared += alike
    return prepared


def _put(tx: Transaction, put: Put, follow_up: _FollowUp) -> None:
    """Store a version and index it, unless it is only a repeat."""
    name, version = put.name, put.version
    timeline = tx.timeline(name)
    before = timeline.latest
    if is_covered := is_erased(tx, timeline, version):
        follow_up.covered_puts += 1
    stored = before and timelines.copies_at(tx, name, timeline, put.instant)
    copies: timelines.Copies = (version,)
    if stored:
        copies = timelines.merged_with_stored(tx, name, timeline, stored, version)
        if copies is stored:
            return
    if put.is_move:
        timeline.moved = True
    if stored or is_covered or version.expires_at:
        copies = redaction.redacted(tx, name, copies)  # such text never reaches the store
        if any(copy.erased for copy in copies):
            follow_up.erased_rows.append(name)
        if version.expires_at > tx.now:
            tx.enqueue(Expire(tx.tenant, name, put.instant, tx.nonce()), version.expires_at)
    timelines.store(tx, name, timeline, copies)

    if name[0] == row_names.RECORD_LETTER:
        fact_index.add_copies(tx, put.key, timeline, before, copies)
    elif name.startswith(row_names.CONNECTION):
        _index_edition(tx, put, before)
        hooks.on_write(tx, name, (version, *before))
        follow_up.editions.append((put.key, put.instant))
    else:
        if name[:1] in row_names.SOURCES:
            tx.index(row_names.labelled(name, version.label), row_names.pack(put.instant))
        hooks.on_write(tx, name, copies)


def _index_edition(tx: Transaction, put: Put, before: timelines.Copies) -> None:
    """Index a connection's edition under its tenant, its use and all that it was drawn from."""
    if not before:
        tx.index(row_names.CONNECTIONS, row_names.ranked(put.key))
    for premise in put.version.premises + put.version.drawn_from:
        for pinned in (premise.target, *premise.hit_rows):
            tx.index(row_names.pins(pinned), row_names.edition(put.key, put.instant))
    redaction.reindex_use(tx, put.key, before, tx.timeline(put.name).latest)


def _end(tx: Transaction, write: TombstoneWrite, follow_up: _FollowUp) -> None:
    """Store a delete, a retraction, an erase or a close, unless it is only a repeat."""
    name = write.name
    row = tx.timeline(name)  # or a fact, which has the same fields for tombstones
    if write.op == "retract":
        changed = _retract(tx, row, write)
        if changed and row.redacted:  # it may name an erased version
            follow_up.erased_rows.append(name)
    elif write.op == "close":
        changed = write.instant != row.deleted
        tombstones.add_delete_date(tx, name, row, write.instant)
        if changed and row.latest:
            hooks.on_write(tx, name, row.latest)
    else:
        changed = tombstones.add(tx, name, row, write.tombstone)
    if write.receipt:
        erasure.begin(tx, [name], write.receipt)
    elif changed and write.op == "erase":
        follow_up.erased_rows.append(name)
    if changed:
        fact_index.on_tombstone(tx, name, write.instant if write.op == "delete" else NEVER)
        tx.save(name, row)
        if name.startswith(row_names.CONNECTION):
            follow_up.editions.append((row_names.key_in(name), write.instant))


def _retract(tx: Transaction, record: Timeline, write: TombstoneWrite) -> bool:
    """Store a retraction, without its grounds if they are erased. Return False for a repeat."""
    arrival = write.tombstone.sent, write.tombstone.position
    new = Retraction(write.instant, write.only, write.grounds, *arrival)
    if redaction.are_grounds_erased(tx, record, new):
        new = replace(new, grounds=None)
    return retractions.add(tx, write.name, record, new)
