"""Validates and sends messages, and turns error results into exceptions.

A client has one `Session`. Each tenant has a `TenantSession` on top of it, which is all that the
groups of a tenant's methods (records, connections, episodes and so on) share.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from copy import copy
from functools import partial
from itertools import compress, starmap
from time import monotonic
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from stilltrue_resolver import (
    NEVER,
    Json,
    Receipt,
    limits,
    normalize,
    requests,
    results,
    wall_clock,
)

from ..errors import BadSettings, Behind, Erased, InvalidMessage, NoAnswer, StillTrueError
from ..settings import Settings
from .adapters.chunks import is_shared_chunk
from .encoding import (
    ERRORS,
    as_json,
    as_list,
    decode,
    encode,
    id_text,
    now,
    or_now,
    refusals,
    without_none,
)
from .transport.base import Envelope, Transport
from .transport.deferring import Deferring
from .transport.pacing import UNPACED, Pacer
from .transport.thread import ThreadTransport
from .types import FactHook, Id, When
from .validation import dates, puts, rewrites
from .validation.dates import date_of
from .validation.erased import erased_puts, list_ids

T = TypeVar("T")
Decoder = Callable[[bytes], Json]  # of a result

RECEIPT_WAIT = 300  # seconds

_GRACE = 5  # seconds beyond a request's own timeout, for its error result to arrive
_CHECK_TIMEOUT = 5  # seconds that a write waits for a check
_CHECKS_AT_ONCE = 100
_PAGE_SIZE = 1_000

# For each keyword that names what a call is about: its description, and its field in `history`.
_TARGETS = {
    "id": ("a record's id", "id"),
    "fact": ("a fact", "fact_id"),
    "connection": ("a connection", "connection_id"),
}

log = logging.getLogger("stilltrue")


class Session:
    """Sends any tenant's writes and requests over one transport."""

    def __init__(
        self, settings: Settings, transport: Transport, timeout: float, reply_to: str | None
    ) -> None:
        self.settings = settings
        self.transport = transport
        self.timeout = timeout
        self.reply_to = reply_to
        self.parser = settings.parser()
        self.fact_of: FactHook | None = None
        self._pacer = Pacer()
        self._checks_resume_at = 0.0

    def with_transport(self, transport: Transport) -> "Session":
        """Return a session with the same settings that uses another transport."""
        session = copy(self)
        session.transport = transport
        return session

    def encode_write(self, topic: str, message: Json, *, allow_ahead: bool = False) -> Envelope:
        """Validate and encode a write. Unless `allow_ahead`, refuse one dated in the future."""
        clock, field = wall_clock(), dates.date_field(topic, message)
        with refusals():
            value = encode(message)
            dates.refuse_local_times(message, field)
            # Check before the parser does: it allows a whole day, and its error gives no advice.
            if not allow_ahead and dates.is_ahead(date := date_of(topic, message), clock):
                raise dates.dated_ahead(field, date)
            write = self.parser.readers[topic](value, clock, 0)
        return Envelope(topic, write.tenant.encode(), value)

    async def encode_writes(self, topic: str, messages: Iterable[Json]) -> list[Envelope]:
        """Encode writes. One may be dated in the future only to replace a version that is too."""
        envelopes = []
        for message in messages:
            try:
                envelopes.append(self.encode_write(topic, message))
            except InvalidMessage:
                if not await self._follows_stored_version(topic, message):
                    raise
                envelopes.append(self.encode_write(topic, message, allow_ahead=True))
        return envelopes

    async def send(self, envelopes: list[Envelope]) -> None:
        """Send writes. Many go only as fast as the workers apply them, so as to hold up nobody."""

        async def send_paced(transport: Transport) -> None:
            caught_up = partial(self._caught_up, self.with_transport(transport))
            await self._pacer.send(envelopes, transport.send, caught_up)

        if len(envelopes) > UNPACED:
            await self.on_event_loop(send_paced)
        elif envelopes:
            await self.transport.send(envelopes)

    async def defer(self, envelopes: list[Envelope], *, read_back: bool = False) -> None:
        """Send writes without waiting for a server. With `read_back`, later requests see them."""

        async def defer(transport: Transport) -> None:
            if isinstance(transport, Deferring):
                transport.defer(envelopes, read_back)
            else:
                await transport.send(envelopes)

        await self.on_event_loop(defer)

    async def send_deferred(self) -> None:
        """Wait until the writes that were given to `defer` have been sent."""

        async def send(transport: Transport) -> None:
            if isinstance(transport, Deferring):
                await transport.send_deferred()

        await self.on_event_loop(send)

    async def ask(self, tenant: Id, request: Json, decoder: Decoder = decode) -> Json:
        """Send a request, and return its result or raise its error."""
        return await self._ask(tenant, request, self.timeout, _GRACE, decoder)

    async def ask_receipt(self, topic: str, tenant: Id, erase: Json, seconds: float) -> list[Json]:
        """Send an erase, and return the pages of its receipt."""
        erase = self._addressed(tenant, erase)
        return await self._results(self.encode_write(topic, erase), erase, seconds)

    async def try_asking(self, checks: Iterable[tuple[Id, Json]]) -> list[Json | None]:
        """Send requests that only check a write, and return each one's result, or None.

        A write must succeed even while no worker runs. So these requests wait only briefly, and
        after a failure none is sent for a minute.
        """
        if not (pending := list(checks)):
            return []
        timeout = min(self.timeout, _CHECK_TIMEOUT)

        async def ask_all(transport: Transport) -> list[Json | None]:
            session, slots = self.with_transport(transport), asyncio.Semaphore(_CHECKS_AT_ONCE)

            async def ask(tenant: Id, request: Json) -> Json | None:
                async with slots:
                    if monotonic() >= self._checks_resume_at:
                        try:
                            return await session._ask(tenant, request, timeout, grace=1)
                        except (NoAnswer, BadSettings, InvalidMessage) as error:
                            self._pause_checks(error)
                    return None

            return await asyncio.gather(*starmap(ask, pending))

        return await self.on_event_loop(ask_all)

    async def on_event_loop(self, call: Callable[[Transport], Coroutine[Any, Any, T]]) -> T:
        """Run code that needs an event loop. The sync client has none, so it uses its thread's."""
        if isinstance(self.transport, ThreadTransport):
            return await self.transport.call(call)
        return await call(self.transport)

    async def _caught_up(self, session: "Session", tenant: Id) -> bool:
        """Wait until the workers have applied all that was sent. Return False on giving up.

        Workers that are behind get the client's timeout, and silent ones that of `try_asking`.
        """
        timeout, started = min(self.timeout, _CHECK_TIMEOUT), monotonic()
        while monotonic() >= self._checks_resume_at:
            try:
                await session._ask(tenant, {"op": "check", "connection_ids": []}, timeout, grace=1)
            except StillTrueError as error:  # the writes may still be sent, and none must be lost
                if isinstance(error, Behind) and monotonic() - started < self.timeout:
                    log.warning("Waiting for the workers to catch up before sending more.")
                else:
                    self._pause_checks(error)
            else:
                return True
        return False

    def _pause_checks(self, error: StillTrueError) -> None:
        if monotonic() >= self._checks_resume_at:
            log.warning(
                "For a minute, writes are not checked against what is stored, nor paced: %s", error
            )
        self._checks_resume_at = monotonic() + 60

    async def _follows_stored_version(self, topic: str, message: Json) -> bool:
        """Return whether a write is valid but for its date, and a stored version is as late.

        Otherwise nothing could replace a version that was written under a fast clock.
        """
        try:
            self.encode_write(topic, message, allow_ahead=True)
        except InvalidMessage:
            return False
        id = message.get("id")
        lookups: dict[str, Json] = {
            "writes": {"op": "history", "id": id, "limit": 1},
            "connections": {"op": "history", "connection_id": id, "limit": 1},
            "episodes": {"op": "check", "episode_ids": [id]},
        }
        if topic not in lookups or id is None or message.get("op") == "erase":
            return False
        (result,) = await self.try_asking([(message["tenant"], lookups[topic])])
        result = result or {}
        stored = result.get("versions") or [e.get("episode") for e in result.get("episodes", ())]
        latest = max((date_of("writes", version) for version in stored if version), default=NEVER)
        return date_of(topic, message) <= latest + 1

    async def _ask(
        self, tenant: Id, request: Json, timeout: float, grace: float, decoder: Decoder = decode
    ) -> Json:
        request = self._addressed(tenant, request) | {"timeout_ms": int(timeout * 1_000)}
        with refusals():
            value = encode(request)
            key = requests.read(self.parser, value).tenant.encode()
        envelope = Envelope("recalls", key, value)
        (result,) = await self._results(envelope, request, timeout + grace, decoder)
        return result

    def _addressed(self, tenant: Id, message: Json) -> Json:
        reply = {"reply_to": self.reply_to} if self.reply_to else {}
        return {"request_id": uuid4().hex, "tenant": tenant, **reply, **message}

    async def _results(
        self, envelope: Envelope, request: Json, seconds: float, decoder: Decoder = decode
    ) -> list[Json]:
        key = results.key(envelope.key.decode(), request["request_id"])
        pages = [decoder(page) for page in await self.transport.ask(envelope, key, seconds)]
        if error := pages[0].get("error"):
            raise ERRORS.get(error["code"], StillTrueError)(error["message"])
        return pages


class TenantSession:
    """Sends one tenant's writes and requests through the client's session, `shared`."""

    def __init__(self, shared: Session, tenant: Id) -> None:
        self.shared = shared
        self.tenant = tenant
        self.fact_key = shared.parser.fact_key

    def with_tenant(self, message: Json) -> Json:
        """Return a copy that names this tenant. Refuse a message that names another."""
        if "tenant" in message and id_text(message["tenant"]) != id_text(self.tenant):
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
        versions that would outrank it, which otherwise only one with `valid_from` does.
        `defer` is as for `send`.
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
            retractions = await rewrites.retractions(self.shared, rewritten)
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

    async def refuse_wrong_keyword(self, **target: Any) -> None:
        """Do what `refuse_wrong_names` does, for the one keyword that is not None."""
        ((keyword, name),) = without_none(**target).items()
        await self.refuse_wrong_names(keyword, [name])

    async def refuse_wrong_names(self, keyword: str, names: list[Any]) -> None:
        """Raise if a name is unknown under its keyword but known under another: `id` for `fact`.

        Call this after sending. An unknown id may also be a chunk's, or that of a put which is
        still on its way, and for those the message must take effect.
        """
        answers = zip(as_json(names), await self.are_known(keyword, names), strict=True)
        unknown = [name for name, is_known in answers if is_known is False]
        for other in filter(keyword.__ne__, _TARGETS):
            for name in compress(unknown, await self.are_known(other, unknown)):
                raise InvalidMessage(
                    f"{name!r} is {_TARGETS[other][0]}, not {_TARGETS[keyword][0]}, so this did "
                    f"nothing to it. Give it as `{other}`."
                )

    async def are_known(self, keyword: str, names: list[Any]) -> list[bool | None]:
        """Return whether each name has any history, or None if no worker answers."""
        names, field = as_json(names), _TARGETS[keyword][1]
        valid = list(map(self.fact_key.fact if keyword == "fact" else _is_id, names))
        checks = ({"op": "history", field: name, "limit": 1} for name in compress(names, valid))
        pages = await self.shared.try_asking((self.tenant, check) for check in checks)
        answers = (None if page is None else bool(page["versions"]) for page in pages)
        return [next(answers) if is_valid else False for is_valid in valid]

    async def refuse_erased(self, topic: str, backdated: list[Json]) -> None:
        """Raise `Erased` if an erase covers any of these messages."""
        erased, _ = await erased_puts(self.shared, topic, dict(enumerate(backdated)))
        if ids := [backdated[index]["id"] for index in erased]:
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


def _is_id(name: Any) -> bool:
    return not isinstance(name, bool) and 0 < len(normalize(name).encode()) <= limits.ID_BYTES
