"""Decides whether an erase covers a version.

Every reader asks here, so erased text is hidden at once, before a job has removed it. `lineage.py`
adds the connections that were drawn from what is erased.
"""

from ...state import row_names
from ...state.rows import Timeline, Tombstone, Version
from ...state.timelines import Copies
from ...state.transaction import Transaction
from ...values import raw_json
from . import tombstones


def erases_over(tx: Transaction, timeline: Timeline, version: Version) -> list[Tombstone]:
    """Return the erases of its id, fact, tenant or, for a chunk, source that cover a version."""
    tenant = tx.timeline(row_names.TENANT)
    fact = tx.fact(version.fact) if version.fact else timeline
    if not (timeline.erased or tenant.erased or fact.erased or tenant.source_erased):
        return []
    rows = [timeline, fact] if version.shared_chunk else [timeline, fact, tenant]
    if tenant.source_erased:
        rows += _erased_source(tx, version)
    return [erase for erase in tombstones.erases(*rows) if tombstones.covers(erase, version)]


def is_erased(tx: Transaction, timeline: Timeline, version: Version) -> bool:
    """Return whether an erase covers a version, or has removed its text."""
    return bool(erases_over(tx, timeline, version)) or version.erased


def may_erase_losers(tx: Transaction, name: bytes, copies: Copies) -> bool:
    """Return whether an erase may cover any copy that `losing_copies` stores beside these."""
    record = tx.timeline(name)
    if not record.losing_writes or len(copies) < 2:
        return False
    fact = tx.fact(copies[0].fact) if copies[0].fact else record
    tenant = tx.timeline(row_names.TENANT)
    return bool(
        record.mixed_facts or record.erased or fact.erased or tenant.erased or tenant.source_erased
    )


def is_tenant_erased(tx: Transaction, version: Version) -> bool:
    """Return whether an erase of everything covers a version."""
    erases = tombstones.erases(tx.timeline(row_names.TENANT))
    return any(tombstones.covers(erase, version) for erase in erases)


def is_id_erased(tx: Transaction, timeline: Timeline) -> bool:
    """Return whether an id's latest write is erased, or an erase names an id never written."""
    if timeline.latest:
        return is_erased(tx, timeline, timeline.latest[0])
    return bool(timeline.erased)


def is_expired(tx: Transaction, version: Version) -> bool:
    """Return whether a version is past `expires_at`, on this clock or on that of its remover."""
    return bool(version.expires_at) and (tx.passed(version.expires_at) or not version.body)


def text(tx: Transaction, timeline: Timeline, version: Version) -> bytes | None:
    """Return a version's message, or None if it is erased or expired."""
    removed = is_erased(tx, timeline, version) or is_expired(tx, version)
    return None if removed else version.body


def _erased_source(tx: Transaction, version: Version) -> list[Timeline]:
    """Return the tenant's own source of which a version is a chunk, if an erase names that."""
    if len(version.premises) != 1 or version.premises[0].kind != "source":
        return []
    source = tx.timeline(version.premises[0].target)
    # A connection may have one such premise too. It has no `source`, and `lineage.py` decides.
    is_erased_chunk = source.erased and (not version.body or raw_json.field(version.body, "source"))
    return [source] if is_erased_chunk else []
