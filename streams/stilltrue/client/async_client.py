"""The client for asyncio programs."""

from collections.abc import AsyncGenerator, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

from stilltrue_resolver import EVERY_TENANT, Json, MemoryStore, Notice

from ..settings import Settings
from .encoding import refusals
from .handlers.registration import HandlerMethods
from .reading import export
from .session import Session, TenantSession
from .sources import AsyncSource, Kind
from .tenant import AsyncTenant
from .transport import address as addresses
from .transport.base import Transport, read_notice
from .types import FactHook, Id


class AsyncStillTrue(HandlerMethods):
    """The client for asyncio programs. It has the same methods as `StillTrue`, to be awaited.

    `address` is Kafka's `host:port` list, a worker's `http://` URL, a file such as
    `sqlite:///memory.db`, or `memory://`, which keeps its data in this process. The last two need
    no servers. `timeout` is how many seconds a read may wait for earlier writes, or a write for a
    file's lock. `reply_to` names a topic of this program's own for results, which saves a busy
    program from reading those of others. Any other setting, such as `prefix` or `fact_key`, is a
    keyword. What you leave out comes from the environment, such as `STILLTRUE_ADDRESS`.

    `fact_of(text, known)` chooses the key of each record that is written without one, or returns
    `None`. It may be async, and `chat_hook` makes one. `known` lists up to 50 of the tenant's
    current records, each with its key as `fact`. If it raises, the write raises and stores nothing.

    Raises `BadSettings` if a setting is malformed. It connects on first use. Close it with
    `close`, or use it in an `async with` block.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float = 30,
        reply_to: str | None = None,
        fact_of: FactHook | None = None,
        **settings: Any,
    ) -> None:
        address = addresses.choose(address, settings.get("kafka"))
        url = address if addresses.is_url(address) else None
        loaded = Settings.load(**settings | {"kafka": "none" if url else address or None})
        place = addresses.sqlite_path(address) or url
        self._new_transport = partial(_new_transport, loaded, place, timeout, reply_to)
        super().__init__()
        self.session = Session(loaded, self._new_transport(), timeout, reply_to)
        if fact_of is not None and not callable(fact_of):
            raise TypeError("`fact_of` must be a function of a text and the known records.")
        self.session.fact_of = fact_of
        with refusals():
            self.session.parser.reply_topic(reply_to)

    def tenant(self, name: Id) -> AsyncTenant:
        """Return the tenant with this name. A tenant does not have to be created first."""
        return AsyncTenant(self.session, name)

    def source(self, id: Id, kind: Kind = "source") -> AsyncSource:
        """Return a source that all tenants share, or with `kind` an authority or a model."""
        return AsyncSource(TenantSession(self.session, EVERY_TENANT), kind, id)

    async def tenants(self, prefix: str = "", *, limit: int | None = None) -> list[str]:
        """Return the names of the tenants that hold something, in order.

        With `prefix`, it returns only those that start with it, and `limit` is the most to return.
        A token sees only its own tenants.
        """
        everyone = TenantSession(self.session, EVERY_TENANT)
        page = await everyone.ask_pages("tenants", limit, op="tenants", prefix=prefix)
        return list(page["tenants"])

    async def restore(
        self, lines: Iterable[Json | str | bytes], *, tenant: Id | None = None
    ) -> int:
        """Store the lines of an export, and return how many there were.

        `lines` is what a tenant's `export` returned, or an open file from `stilltrue export`.
        What is already stored stays, what was erased stays erased, and running it again changes
        nothing. With `tenant`, only that tenant's lines are accepted. Raises `InvalidMessage` at
        the first line that is refused; those before it are stored.
        """
        return await export.restore(self.session, lines, tenant)

    async def notices(self, *, from_start: bool = False) -> AsyncGenerator[Notice, None]:
        """Yield every tenant's notices as they arrive, without end.

        It starts with the next new notice, or with `from_start=True` at the oldest that Kafka has.
        """
        subscription = await self.session.transport.subscribe(None, from_start)
        try:
            while True:
                for _, value in await subscription.poll():
                    if notice := read_notice(value):
                        yield notice
        finally:
            await subscription.close()

    async def run(self) -> None:
        """Run the registered handlers until cancelled. Raises `RuntimeError` if there are none."""
        await self._run(self.session)

    async def close(self) -> None:
        """Release the client's network connections. Any later call raises `StillTrueError`."""
        await self.session.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _new_transport(
    settings: Settings, place: Path | str | None, timeout: float, reply_to: str | None
) -> Transport:
    # The engine, aiohttp and aiokafka are slow to import, so load only the one that is needed.
    if isinstance(place, Path):
        from .transport.sqlite import SqliteTransport

        return SqliteTransport(settings, place, timeout)
    if place == addresses.MEMORY:
        from .transport.embedded import EmbeddedTransport

        return EmbeddedTransport(settings, MemoryStore())
    if place:
        from .transport.http import HttpTransport

        return HttpTransport(place, settings.token, settings.parser().fact_key)
    from .transport.kafka import KafkaTransport

    return KafkaTransport(settings, reply_to)
