"""Works out which version each search hit stands for."""

from typing import Any

from msgspec.structs import replace

from ...messages.fields import deadlines
from ...messages.requests import Candidate, RecallRequest
from ...state import row_names, timelines
from ...state.rows import Version
from ...state.transaction import Loading, Transaction
from ...values import raw_json
from ...values.times import FOREVER, NEVER, UNDATED, Instant
from ..status import fact_index, facts, sources
from ..status.erased import is_id_erased, is_tenant_erased, text

Best = dict[facts.Entry, Candidate]  # the best hit for each version


def matched(tx: Transaction, hits: list[Candidate]) -> Loading[list[Candidate]]:
    """Return each hit with the instant and the fact of the version that it stands for."""
    for hit in hits:
        if hit.fact:
            tx.prefetch(rows_of(hit))
        elif latest := tx.timeline(hit.name).latest:
            tx.prefetch([latest[0].fact or hit.name])
    yield
    return (yield from tx.load_each(hits, lambda hit: _matched(tx, hit)))


def rows_of(hit: Candidate) -> tuple[bytes, bytes]:
    """Name both rows that may hold a hit's version: its record's, and its instant's."""
    name = hit.name
    return name, row_names.version(name, hit.instant)


def best(hits: list[Candidate]) -> Best:
    """Return the best of the hits for each version."""
    by_version: Best = {}
    for hit in hits:
        entry = hit.instant, hit.key
        by_version[entry] = better(by_version.get(entry), hit)
    return by_version


def better(earlier: Candidate | None, hit: Candidate) -> Candidate:
    """Return the better of two hits for one version: by score, and of equals the earlier."""
    return hit if earlier is None or score_of(hit) > score_of(earlier) else earlier


def if_spared(tx: Transaction, request: RecallRequest, hit: Candidate) -> Candidate:
    """Return a hit as newer than its stored copy, if the tenant's erase must not withhold it.

    That erase takes the tenant's own copy of a shared source's current chunk, but not the chunk.
    """
    if not any(sources.is_shared_and_current(tx, source, request.as_of) for source in hit.source):
        return hit
    record, fact = tx.timeline(hit.name), request.hits[hit.position].fact or hit.fact
    if not record.latest or record.erased or not is_tenant_erased(tx, copy := record.latest[0]):
        return hit
    if fact:
        tx.fact(fact)  # loads it for the steps that follow
    if copy.fact and tx.fact(copy.fact).erased:
        return hit
    instant = max(hit.instant, copy.instant + 1)
    return replace(hit, instant=instant, fact=fact, written=NEVER, stored=False, is_spared=True)


def untracked(tx: Transaction, hits: list[Candidate]) -> list[Any]:
    """Return the ids of those of these hits that no write has named."""
    return list({hit.key: hit.id for hit in hits if not tx.timeline(hit.name).named}.values())


def count_as_puts(tx: Transaction, hits: list[Candidate], as_of: Instant) -> list[Candidate]:
    """Add the versions that the table lacks to this transaction, which is never committed."""
    best_hits = best(hits)
    lacking = [hit for hit in best_hits.values() if not hit.stored]
    # Only a real write lifts the erasure of an id, so ask before any of these is added.
    erased = {hit.key: is_id_erased(tx, tx.timeline(hit.name)) for hit in lacking}
    for hit in lacking:
        valid_until, expires_at = deadlines(hit.fields())
        version = Version(
            instant=hit.instant,
            sent=FOREVER,
            position=0,
            body=bytes(hit.raw),
            fact=hit.fact,
            valid_until=valid_until,
            expires_at=expires_at,
            erased=erased[hit.key] and not hit.is_spared,
            written=hit.written if hit.instant > UNDATED else NEVER,
            shared_chunk=any(sources.is_shared_and_current(tx, s, as_of) for s in hit.source),
        )
        record, copies = tx.timeline(hit.name), (version,)
        before = record.latest
        timelines.store(tx, hit.name, record, copies)
        fact_index.add_copies(tx, hit.key, record, before, copies)
    return [replace(hit, fact=best_hits[hit.instant, hit.key].fact) for hit in hits]


def version_of(tx: Transaction, hit: Candidate) -> Version | None:
    """Return the version that a hit stands for, once it is matched or counted as a put."""
    return next(iter(timelines.copies_at(tx, hit.name, tx.timeline(hit.name), hit.instant)), None)


def score_of(hit: Candidate) -> tuple[bool, float]:
    """Return a key by which any score beats none."""
    return (False, 0) if hit.score is None else (True, hit.score)


def _matched(tx: Transaction, hit: Candidate) -> Candidate:
    """Match one hit. An outdated copy or a snippet counts as older than every dated version."""
    version = _stored_version(tx, hit)
    if version is None:
        hit = replace(hit, instant=hit.instant or UNDATED, stored=False)
    elif _is_outdated(tx, hit, version):
        hit = replace(hit, instant=UNDATED, fact=hit.fact or version.fact, stored=False)
    elif version.instant != hit.instant or version.fact != hit.fact:
        hit = replace(hit, instant=version.instant, fact=version.fact)
    if hit.fact:
        tx.fact(hit.fact)  # loads it for the steps that follow
    if not hit.stored:
        is_id_erased(tx, tx.timeline(hit.name))  # likewise, for `count_as_puts`
    return hit


def _is_outdated(tx: Transaction, hit: Candidate, version: Version) -> bool:
    """Return whether a hit has other text than the stored version with its id and date."""
    if hit.instant and not (hit.written == UNDATED and version.written):
        return (hit.written or hit.instant) < version.written  # a rewrite may keep its `valid_from`
    if (content := raw_json.field(hit.raw, "content")) is None:
        return False
    body = text(tx, tx.timeline(hit.name), version)
    return body is not None and content != raw_json.field(body, "content")


def _stored_version(tx: Transaction, hit: Candidate) -> Version | None:
    """Return the version with a hit's date or, for an undated hit, its record's latest."""
    record = tx.timeline(name := hit.name)
    if not hit.instant:
        ranked = facts.latest_of(tx, name, FOREVER) if record.older else None
        return ranked[-1] if ranked else record.latest[0] if record.latest else None
    if not hit.written:
        return next(iter(timelines.written_at(tx, name, record, hit.instant)), None)
    if version := version_of(tx, hit):
        return version
    # Format 1 ignored `valid_from`, and stored such a version under the date it was written.
    version = version_of(tx, replace(hit, instant=hit.written))
    is_format_1 = version and not version.written and raw_json.field(version.body, "valid_from")
    return version if is_format_1 else None
