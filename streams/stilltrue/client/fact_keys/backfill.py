"""Sends one batch of a backfill, with the fact keys that the caller's store lacks."""

from stilltrue_resolver import Json

from ..adapters.chosen_keys import with_chosen_keys
from ..session import TenantSession, log
from ..validation import rewrites
from ..validation.erased import check_puts, list_ids
from .choosing import keyed_backfill


async def backfill_batch(session: TenantSession, records: list[Json]) -> int:
    """Send dated records, and return how many of them are now stored."""
    shared = session.shared
    records, expired = await keyed_backfill(session, records)
    envelopes = await shared.encode_writes("writes", records)
    checked = await check_puts(shared, "writes", dict(enumerate(records)))
    keyless = [records[n] for n in checked.may_lose_fact]
    keyed = with_chosen_keys(keyless, await rewrites.first_pages(shared, keyless), session.fact_key)
    for n, put in zip(checked.may_lose_fact, keyed, strict=True):
        (envelopes[n],) = await shared.encode_writes("writes", [put])
    await shared.send(checked.safe_to_send(envelopes))
    if checked.erased:
        ids = list_ids([records[n]["id"] for n in checked.erased])
        log.warning("An erase covers %s. Delete them from your own store.", ids)
    return expired + len(records) - len(checked.erased)
