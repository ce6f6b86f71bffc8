"""Fetches the lines of an export, and stores them again."""

from collections.abc import AsyncIterator, Iterable

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from stilltrue_resolver import EVERY_TENANT, Json, limits, restores, wall_clock

from ...errors import InvalidMessage
from ..encoding import decode, encode, id_text, refusals
from ..session import Session, TenantMethods, TenantSession
from ..transport.base import Envelope
from ..types import Id

_BATCH_BYTES = 2_000_000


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
        session = self._session
        return [
            decode(line) async for page in pages(session.shared, session.tenant) for line in page
        ]


async def all_tenants(session: Session) -> AsyncIterator[list[str]]:
    """Yield pages of the tenants that a backup needs: `*`, and even those that were erased."""
    yield [EVERY_TENANT]
    everyone, cursor = TenantSession(session, EVERY_TENANT), None
    while True:
        page = await everyone.ask(
            op="tenants", include_erased=True, limit=limits.ITEMS, cursor=cursor
        )
        yield page["tenants"]
        if (cursor := page["cursor"]) is None:
            return


async def pages(session: Session, tenant: Id) -> AsyncIterator[list[bytes]]:
    """Yield a tenant's lines, a page at a time."""
    cursor = None
    while True:
        request = {"op": "export", "limit": limits.ITEMS, "cursor": cursor}
        page = await session.ask(tenant, request, lambda result: asdict(_decode_page(result)))
        yield list(map(bytes, page["lines"]))
        if (cursor := page["cursor"]) is None:
            return


def is_export_line(line: bytes | str) -> bool:
    """Return whether this line of a file is one of an export."""
    try:
        return msgspec.json.decode(line, type=dict[str, Raw]).get("op") == Raw(b'"restore"')
    except (ValueError, RecursionError):
        return False


class Restorer:
    """Validates the lines of an export, and sends them in batches.

    With `tenant`, it refuses any other tenant's line, and a shared source's.
    """

    def __init__(self, session: Session, tenant: Id | None = None) -> None:
        self.sent = 0  # lines
        self._session = session
        self._tenant = None if tenant is None else id_text(tenant)
        self._batch: list[Envelope] = []
        self._lines = self._bytes = 0

    async def add(self, line: bytes) -> None:
        """Send a line, now or with a later one. Raises `InvalidMessage` if it is refused."""
        parser = self._session.parser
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
        await self._session.send(self._batch)
        self.sent += self._lines
        self._batch, self._lines, self._bytes = [], 0, 0


async def restore(session: Session, lines: Iterable[Json | str | bytes], tenant: Id | None) -> int:
    """Send all of an export's lines, or raise at the first that is refused."""
    restorer = Restorer(session, tenant)
    for number, line in enumerate(lines, 1):
        encoded = line.encode() if isinstance(line, str) else line
        encoded = encoded.strip() if isinstance(encoded, bytes) else encode(encoded)
        try:
            if encoded:
                await restorer.add(encoded)
        except InvalidMessage as error:
            await restorer.flush()
            raise type(error)(f"Line {number} was refused, and ends the restore. {error}") from None
    await restorer.flush()
    return restorer.sent
