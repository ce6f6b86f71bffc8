"""Sends one tenant's writes and requests."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec

from stilltrue_resolver import Json, Receipt

from ...errors import Erased, InvalidMessage
from ..adapters.chosen_keys import with_chosen_keys
from ..adapters.chunks import is_shared_chunk
from ..encoding import as_list, id_text, now, or_now, refusals, without_none
from ..transport.base import Envelope, Transport
from ..types import Id, When
from ..validation import keywords, puts, rewrites
from ..validation.erased import check_puts, list_ids
from .shared import Session

RECEIPT_WAIT = 300  # seconds

_PAGE_SIZE = 1_000


class TenantSession:
    """Sends one tenant's writes and requests through the client's session, `shared`."""

    def __init__(self, shared: Session, tenant: Id) -> None:
        self.shared = shared
        self.tenant = tenant
        self._key = id_text(tenant)
        self.fact_key = shared.parser.fact_key

    def with_tenant(self, message: Json) -> Json:
        """Return a copy that names this tenant. Refuse a message that names another."""
        if "tenant" in message and id_text(message["tenant"]) != self._key:
            raise InvalidMessage("`tenant` is not this tenant.")
        return {"tenant": self.tenant} | message

    async def send(self, topic: str, messages: Iterable[Json], *, defer: bool = False) -> None:
        """Send the writes, or none of them if one is invalid.

        With `defer` it does not wait for them to be stored. This client's next request does.
        """
        envelopes = await self.shared.encode_writes(topic, map(self.with_tenant, messages))
        await self._send(envelopes, defer)

    async def send_op(self, topic: str, op: str, at: When | None, **fields: Any) -> None:
        """Send one write other than a put, with the fields that are not None."""
        await self.send(topic, [without_none(op=op, **fields, at=or_now(at))])

    async def report_reuse(self, connection: Id) -> None:
        """Tell the ledger that a connection was used again, without waiting for that."""
        note = {"op": "reused", "tenant": self.tenant, "connection_id": connection, "at": now()}
        await self.shared.defer([self.shared.encode_write("episodes", note)])

    async def put(
        self,
        topic: str,
        messages: Iterable[Mapping[str, Any]],
        *,
        may_be_erased: bool = False,
        may_rewrite: bool = False,
        defer: bool = False,
    ) -> list[Json]:
        """Date, check and send puts, and return them. A shared source's chunks are not sent.

        `may_be_erased` sends even what an erase covers. `may_rewrite` has every record retract the
        versions that would outrank it, which otherwise only one with `valid_from` does, and keep
        the key that was chosen for its text. `defer` is as for `send`.
        """
        with refusals():
            messages = as_list(messages, "The messages")
            normalized = [puts.normalized(topic, put, self.fact_key) for put in messages]
        dated = list(map(puts.dated, normalized))
        outgoing = {
            n: self.with_tenant(put)
            for n, put in enumerate(dated)
            if topic != "writes" or not is_shared_chunk(put)
        }
        envelopes = await self.shared.encode_writes(topic, outgoing.values())
        if not may_be_erased:
            backdated = [put for n, put in outgoing.items() if puts.has_date(normalized[n])]
            await self.refuse_erased(topic, backdated)
        if rewritten := [put for put in outgoing.values() if may_rewrite or put.get("valid_from")]:
            pages = await rewrites.first_pages(self.shared, rewritten)
            keyed = with_chosen_keys(rewritten, pages, self.fact_key) if may_rewrite else rewritten
            if keyed != rewritten:
                envelopes = await self.shared.encode_writes(topic, keyed)
            retractions = await rewrites.retractions(self.shared, keyed, pages)
            envelopes += await self.shared.encode_writes(topic, map(self.with_tenant, retractions))
        await self._send(envelopes, defer)
        return dated

    async def erase(self, topic: str, target: Json, wait: float) -> Receipt:
        """Send an erase, and wait up to `wait` seconds for its receipt."""
        erase = {"op": "erase", **target, "at": now(), "up_to_now": True}
        if not wait:
            await self.send(topic, [erase])
            return Receipt()
        seconds = RECEIPT_WAIT if wait is True else wait
        pages = await self.shared.ask_receipt(topic, self.tenant, erase, seconds)
        return join_receipts(msgspec.convert(pages, list[Receipt]))

    async def ask(self, **request: Any) -> Json:
        """Send a request with the fields that are not None, and return its result."""
        return await self.shared.ask(self.tenant, without_none(**request))

    async def ask_pages(
        self, field: str, limit: int | None = None, size: int | None = _PAGE_SIZE, **request: Any
    ) -> Json:
        """Follow a request's cursor, and return its last page with all pages' items in `field`.

        It stops after `limit` items. A `size` of None leaves the size of a page to the workers.
        """
        items: list[Json] = []
        page: Json = {}
        while limit is None or len(items) < limit:
            wanted = size if limit is None else min(_PAGE_SIZE, limit - len(items))
            page = await self.ask(**request, limit=wanted, cursor=page.get("cursor"))
            items += page[field]
            if page["cursor"] is None:
                break
        return page | {field: items}

    async def together(self, *calls: Callable[["TenantSession"], Awaitable[Any]]) -> list[Any]:
        """Make the calls side by side, each with a session of this tenant. Return their results."""

        async def gather(transport: Transport) -> list[Any]:
            session = TenantSession(self.shared.with_transport(transport), self.tenant)
            return await asyncio.gather(*(call(session) for call in calls))

        return await self.shared.on_event_loop(gather)

    async def refuse_wrong_keyword(self, **target: Any) -> None:
        """Do what `refuse_wrong_names` does, for the one keyword that is not None."""
        ((keyword, name),) = without_none(**target).items()
        await self.refuse_wrong_names(keyword, [name])

    async def refuse_wrong_names(self, keyword: str, names: list[Any]) -> None:
        """Raise if a name is known only under another keyword, as a fact that is given as `id`."""
        await keywords.refuse_wrong_names(self.shared, self.tenant, keyword, names)

    async def are_known(self, keyword: str, names: list[Any]) -> list[bool | None]:
        """Return whether each name has any history, or None if no worker answers."""
        return await keywords.are_known(self.shared, self.tenant, keyword, names)

    async def refuse_erased(self, topic: str, backdated: list[Json]) -> None:
        """Raise `Erased` if an erase covers any of these messages."""
        checked = await check_puts(self.shared, topic, dict(enumerate(backdated)))
        if ids := [backdated[index]["id"] for index in checked.erased]:
            raise Erased(
                f"Nothing was stored: an erase covers {list_ids(ids)}, dated before it. To enter "
                "an old truth again, leave out `at`, and give a record's date as `valid_from`.",
                ids,
            )

    async def _send(self, envelopes: list[Envelope], defer: bool) -> None:
        shared = self.shared
        await (shared.defer(envelopes, read_back=True) if defer else shared.send(envelopes))


class TenantMethods:
    """The base class of each group of a tenant's methods."""

    def __init__(self, session: TenantSession) -> None:
        self._session = session


def join_receipts(receipts: Iterable[Receipt]) -> Receipt:
    """Return one receipt that lists all that these list."""
    joined = Receipt()
    for receipt in receipts:
        for field in ("records", "rewritten", "connections", "episodes", "questions"):
            getattr(joined, field).extend(getattr(receipt, field))
        joined.copies = receipt.copies  # the latest erase's copies are the last to expire
    return joined
