"""Sends one batch of a backfill, whose records may lack the keys that they are stored under."""

from stilltrue_resolver import Json

from ..encoding import as_json
from ..session import TenantSession, log
from ..transport.base import Envelope
from ..validation.erased import Checked, check_puts, list_ids
from .choosing import keyed_backfill


async def backfill_batch(session: TenantSession, records: list[Json]) -> int:
    """Send dated records, and return how many of them are now stored."""
    envelopes, checked = await _encode_and_check(session, records)
    # The caller's store does not hold the keys that a hook chose or a move gave. A record that lost
    # its key would be current again.
    metadata = as_json([records[n].get("metadata") for n in checked.with_stored_fact])
    would_lose_keys = not all(map(session.fact_key.fact_in, metadata))
    stored_before = 0
    if would_lose_keys or session.shared.fact_of:
        records, stored_before = await keyed_backfill(session, records)
        envelopes, checked = await _encode_and_check(session, records)
    await session.shared.send(envelopes)  # the erased ones too, so that hits on them are withheld
    if checked.erased:
        ids = list_ids([records[n]["id"] for n in checked.erased])
        log.warning("An erase covers %s. Delete them from your own store.", ids)
    return stored_before + len(records) - len(checked.erased)


async def _encode_and_check(
    session: TenantSession, records: list[Json]
) -> tuple[list[Envelope], Checked]:
    envelopes = await session.shared.encode_writes("writes", records)
    return envelopes, await check_puts(session.shared, "writes", dict(enumerate(records)))
