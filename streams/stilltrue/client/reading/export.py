"""Fetches the lines of an export, and stores them again."""

import asyncio
import re
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from functools import partial

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from stilltrue_resolver import EVERY_TENANT, Json, batched, limits, restores, wall_clock

from ...errors import InvalidMessage
from ..encoding import decode, encode, id_text, refusals
from ..session import Session, TenantMethods
from ..transport.base import Envelope, Transport
from ..types import Id

_BATCH_BYTES = 2_000_000
_TENANTS_AT_ONCE = 16
_FIRST_LINE = re.compile(rb'(\xef\xbb\xbf)?\s*\{ ?"op": ?"restore"').match


class _Page(Struct):
    """A result whose lines stay as bytes, so that every number keeps all its digits."""

    lines: list[Raw] = []
    cursor: str | None = None
    error: Json | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


class ExportMethods(TenantMethods):
    """The method of `AsyncTenant` that hands over its data."""

    async def export(self) -> list[Json]:
        """Return everything that is held about the tenant, as the lines of `stilltrue export`.

        There is one for each version of its records, connections, episodes and own sources, and
        for each delete, retraction and erase. A line's `message` is what was written. Erased text
        is left out. The client's `restore` stores the lines again, anywhere.
        """
        exported = pages(self._session.shared, [self._session.tenant])
        return [decode(line) async for _, lines in exported for line in lines]


async def pages(
    session: Session, tenants: Sequence[Id] | None
) -> AsyncGenerator[tuple[Id, list[bytes]], None]:
    """Yield these tenants' lines a page at a time, or with None those of a whole backup."""
    if tenants is None:
        async for names in _backed_up(session):
            async for page in pages(session, names):
                yield page
        return
    for some in batched(list(dict.fromkeys(tenants)), _TENANTS_AT_ONCE):
        first_pages = await session.on_event_loop(partial(_first_pages, session, some))
        for tenant, result in zip(some, first_pages, strict=True):
            yield tenant, list(map(bytes, result["lines"]))
            while result["cursor"] is not None:
                result = await _ask(session, tenant, result["cursor"])
                yield tenant, list(map(bytes, result["lines"]))


def is_export(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is an export."""
    return bool(_FIRST_LINE(start))


async def _backed_up(session: Session) -> AsyncIterator[list[str]]:
    """Yield pages of the tenants that a backup needs: `*`, and even those that were erased."""
    yield [EVERY_TENANT]
    request: Json = {"op": "tenants", "include_erased": True, "limit": limits.ITEMS}
    while True:
        page = await session.ask(EVERY_TENANT, request)
        yield page["tenants"]
        if page["cursor"] is None:
            return
        request["cursor"] = page["cursor"]


async def _first_pages(session: Session, tenants: list[Id], transport: Transport) -> list[Json]:
    """Ask for several tenants' first pages at once, since most tenants have no second."""
    session = session.with_transport(transport)
    return await asyncio.gather(*(_ask(session, tenant, None) for tenant in tenants))


async def _ask(session: Session, tenant: Id, cursor: str | None) -> Json:
    request = {"op": "export", "limit": limits.ITEMS, "cursor": cursor}
    return await session.ask(tenant, request, lambda result: asdict(_decode_page(result)))


class Restorer:
    """Validates the lines of an export, and sends them in batches.

    With `tenant`, it refuses any other tenant's line, and a shared source's.
    """

    def __init__(
        self, session: Session, tenant: Id | None = None, *, dry_run: bool = False
    ) -> None:
        self._dry_run = dry_run
        self.sent = 0  # lines
        self._session = session
        self._tenant = None if tenant is None else id_text(tenant)
        self._batch: list[Envelope] = []
        self._lines = self._bytes = 0

    async def add(self, line: bytes) -> None:
        """Send a line, now or with a later one. Raises `InvalidMessage` if it is refused."""
        parser, line = self._session.parser, line.removeprefix(BOM_UTF8).strip()
        with refusals():
            write = parser.write(line, wall_clock(), 0)
            restored = restores.decode(line)  # which refuses an ordinary write
        if self._tenant not in (None, write.tenant):
            raise InvalidMessage(f"It is of the tenant {write.tenant!r}, not {self._tenant!r}.")
        lines = [line, *map(encode, restores.for_fact_key(restored, write))]
        self._batch += [Envelope("writes", write.tenant.encode(), value) for value in lines]
        self._lines, self._bytes = self._lines + 1, self._bytes + len(line)
        if self._bytes > _BATCH_BYTES:
            await self.flush()

    async def flush(self) -> None:
        """Send the lines that have been added."""
        if not self._dry_run:
            await self._session.send(self._batch)
        self.sent += self._lines
        self._batch, self._lines, self._bytes = [], 0, 0


async def restore(session: Session, lines: Iterable[Json | str | bytes], tenant: Id | None) -> int:
    """Send all of an export's lines, or raise at the first that is refused."""
    restorer = Restorer(session, tenant)
    for number, line in enumerate(lines, 1):
        encoded = line.encode() if isinstance(line, str) else line
        encoded = encoded if isinstance(encoded, bytes) else encode(encoded)
        try:
            if encoded.strip():
                await restorer.add(encoded)
        except InvalidMessage as error:
            await restorer.flush()
            raise type(error)(f"Line {number} was refused, and ends the restore. {error}") from None
    await restorer.flush()
    return restorer.sent
