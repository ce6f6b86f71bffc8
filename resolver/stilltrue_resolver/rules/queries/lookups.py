"""Answers `get` and `editions`, which each read one fact or one source."""

from itertools import islice
from typing import Any

from msgspec import Raw

from ...messages import results
from ...messages.reading_schemas import CurrentRecord, EditionPage, Json
from ...state import row_names, timelines
from ...state.rows import Version
from ...state.transaction import Loading, Transaction
from ...values import raw_json, times
from ...values.ids import EVERY_TENANT, Key
from ...values.times import FOREVER, Instant
from ..status import fact_index, facts, sources, tombstones
from ..status.erased import text
from .history import with_standing

_ERASED = {"standing": "erased"}


def get(tx: Transaction, fact: bytes, as_of: Instant, premises: bool) -> Loading[CurrentRecord]:
    """Return a fact's current record. Of several with one instant, it has the highest id."""
    tx.prefetch([row_names.TENANT, fact])
    yield
    winner = yield from tx.load(lambda: next(facts.current(tx, fact, as_of), None))
    if winner is None:
        absence = {"kind": "absence", "id": fact[1:].hex(), "fact_hash": fact[1:].hex()}
        return CurrentRecord(None, [absence] if premises else [])
    record: Any = Raw(winner[1].body or b"")
    return CurrentRecord(record, premises_of(*winner) if premises else [])


def premises_of(key: Key, version: Version) -> list[Json]:
    """Return the premises of a stored version: its source if it is a chunk, and itself."""
    record = {"kind": "record", "id": version.id(key), "version": times.format(version.instant)}
    return [*(premise.as_json() for premise in version.premises), record]


def editions(tx: Transaction, name: bytes, start: bytes, limit: int) -> Loading[EditionPage]:
    """Return a source's current edition, and a page of its editions from the cursor `start` on."""
    owner = yield from tx.load(lambda: owner_of(tx, name))
    current = yield from tx.load(lambda: sources.current(owner, name))
    members = yield from tx.load(
        lambda: list(islice(fact_index.versions_under(owner, name, start), limit + 1))
    )
    # The current edition takes room too, so it comes only with the first page.
    entries = [] if start or not current else [current.body]
    first = len(entries)
    for some in results.slices(members[:limit]):
        entries += yield from tx.load_each(some, lambda at: _edition(owner, name, at, current))
        if results.is_full(sum(map(len, filter(None, entries)))):
            break
    shown, cursor = results.page([b""] * first + members, entries)
    is_shared = owner.tenant == EVERY_TENANT
    return EditionPage(shown[0] if first else None, is_shared, shown[first:], cursor)


def owner_of(tx: Transaction, name: bytes) -> Transaction:
    """Return the rows that hold the editions of a source which this tenant sees."""
    return tx if tx.tenant == EVERY_TENANT else sources.announcer(tx, name)


def _edition(tx: Transaction, name: bytes, member: bytes, current: Version | None) -> bytes | None:
    instant, key = fact_index.entry_of(member)
    timeline = tx.timeline(name)
    for edition in timelines.copies_at(tx, name, timeline, instant)[:1]:
        if (body := text(tx, timeline, edition)) is None:
            return raw_json.encode({"id": key, "changed_at": times.format(instant)} | _ERASED)
        if tombstones.deletes_over(tx, name, edition, FOREVER):
            standing = "deleted"
        else:
            standing = "current" if current and current.instant == instant else "superseded"
        return with_standing(body, {"standing": standing})
    return None
