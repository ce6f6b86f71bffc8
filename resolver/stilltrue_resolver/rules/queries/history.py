"""Answers `history`: a fact's or record's versions, or a connection's editions, newest first."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from msgspec import Raw

from ...messages import results
from ...messages.result_schemas import HistoryPage
from ...state import retractions, row_names, timelines
from ...state.rows import Retraction, Version
from ...state.transaction import Loading, Transaction
from ...values import limits, raw_json, times
from ...values.ids import Key
from ...values.times import FOREVER, Instant
from ..status import fact_index, facts
from ..status.erased import is_expired, text
from ..status.lineage import Lineage


def history(tx: Transaction, name: bytes, start: bytes, limit: int) -> Loading[HistoryPage]:
    """Return one page of the history of the row `name`, from the cursor `start` on."""
    members = yield from tx.load(
        lambda: list(islice(fact_index.versions_under(tx, name, start), limit + 1))
    )
    listed = list(map(fact_index.entry_of, members[:limit]))
    tx.prefetch([row_names.TENANT])
    encode = _editions if name.startswith(row_names.CONNECTION) else _versions
    entries: list[bytes | None] = []
    for some in results.slices(listed):
        entries += yield from encode(tx, name, some)
        if results.is_full(sum(map(len, filter(None, entries)))):
            break
    yield
    return HistoryPage(*results.page(members, entries))


def _versions(
    tx: Transaction, row: bytes, listed: Sequence[tuple[Instant, Key]]
) -> Loading[list[bytes | None]]:
    """Encode these versions of the fact or record `row`."""
    return tx.load_each(listed, lambda entry: _version(tx, row, *entry))


def _version(tx: Transaction, row: bytes, instant: Instant, key: Key) -> bytes | None:
    """Encode a record's version, unless its winning copy belongs to another fact than `row`."""
    name = row_names.timeline("record", key)
    record = tx.timeline(name)
    copies = timelines.copies_at(tx, name, record, instant)
    if not copies or row not in (name, copies[0].fact):
        return None
    version = copies[0]
    added: dict[str, Any] = {"standing": standing_of(tx, name, version)}
    if added["standing"] == "retracted" and (first := retractions.first_over(tx, record, version)):
        added["retraction"] = _retraction(first, version)
    return _entry(key, version, text(tx, record, version), added)


def standing_of(tx: Transaction, name: bytes, version: Version) -> str:
    """Return whether a record's version is current and, if it is not, why."""
    if reason := facts.end_reason(tx, name, version, FOREVER):
        return reason
    if not facts.has_begun(tx, version, FOREVER):
        return "scheduled"
    fact = version.fact or name
    winner = tx.memoized(fact, lambda: next(facts.current(tx, fact), None))
    if winner and winner[1] is version:
        return "current"
    is_tied = winner and winner[1].instant == version.instant
    is_current = is_tied and facts.is_current(tx, row_names.key_in(name), version)
    return "current" if is_current else "superseded"


def _retraction(first: Retraction, version: Version) -> dict[str, Any]:
    """Describe the first retraction of a version. Grounds that would not fit are left out."""
    if len(first.grounds or b"") + len(version.body or b"") > limits.MESSAGE_BYTES:
        return {"at": times.format(first.at), "grounds": None, "truncated": True}
    return {"at": times.format(first.at), "grounds": first.grounds and Raw(first.grounds)}


def _editions(
    tx: Transaction, name: bytes, listed: Sequence[tuple[Instant, Key]]
) -> Loading[list[bytes | None]]:
    """Encode a connection's editions at these instants."""
    timeline = tx.timeline(name)
    stored = yield from tx.load_each(
        listed, lambda entry: timelines.copies_at(tx, name, timeline, entry[0])
    )
    editions = [edition for copies in stored for edition in copies[:1]]
    lineage = tx.memoized(Lineage, lambda: Lineage(tx))  # slices share what lies upstream
    yield from lineage.trace(editions)
    yield

    def entry(edition: Version) -> bytes:
        body = edition.body
        if lineage.is_erased(timeline, edition) or is_expired(tx, edition):
            standing, body = "erased", None
        elif edition.instant <= timeline.deleted:
            standing = "closed"
        else:
            standing = "current" if edition is timeline.latest[0] else "superseded"
        return _entry(row_names.key_in(name), edition, body, {"standing": standing})

    return [entry(edition) for edition in editions]


def _entry(key: Key, version: Version, body: bytes | None, added: dict[str, Any]) -> bytes:
    """Encode a version or an edition. One without its text shows its id and its dates."""
    if body is None:
        dates = {"updated_at": times.format(version.date)}
        dates |= {"valid_from": times.format(version.instant)} if version.written else {}
        body = raw_json.encode({"id": version.id(key), **dates})
    return with_standing(body, added)


def with_standing(body: bytes, added: dict[str, Any]) -> bytes:
    """Add fields to a stored message. Any of its own by the same names become `own_…`."""
    own = raw_json.fields(body)
    if clashing := own.keys() & {"standing", "retraction"}:
        body = raw_json.encode({f"own_{n}" if n in clashing else n: v for n, v in own.items()})
    return raw_json.merged(body, added)
