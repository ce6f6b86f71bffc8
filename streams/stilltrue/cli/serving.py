"""Commands that run a server."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer
from msgspec.structs import replace

from stilltrue_resolver import Unusable

from .. import logs
from ..client.async_client import AsyncStillTrue
from ..client.transport.address import SQLITE, choose, sqlite_path
from ..errors import BadSettings
from ..local import LocalError, Stack, default_data_dir
from ..local.folders import make_data_dir
from ..local.ports import free_port, require_free
from ..settings import Settings, variable
from . import output
from .app import OPERATOR_FLAGS, TenantName, command
from .demo import run_story, seed_console

_PANEL = "Running"
# `dev` ignores the other settings, which describe the user's own servers.
_KEPT_BY_DEV = ("prefix", "fact_key", "http_tokens", "embedding_model")

Level = Annotated[
    Literal["debug", "info", "warning", "error"],
    typer.Option(envvar=variable("log_level"), help="The least that is logged."),
]


@command(_PANEL, flags=())
def demo(
    _: Settings,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the console up with the demo's data.")
    ] = False,
) -> None:
    """Show what stilltrue does, on a Kafka and a Redis that last for the length of the demo."""
    output.errors.print("Starting Kafka, Redis and a worker…", style="dim")
    with TemporaryDirectory() as data, Stack(Path(data)) as stack:
        settings = Settings(kafka=stack.kafka.address, redis=stack.redis.url, partitions=2)
        settings = replace(settings, http=_free_http_address(settings.http) if keep else "off")

        async def show() -> None:
            await run_story(settings)
            if keep:
                page = await seed_console(settings)
                output.say()
                output.say(f"The console is at http://{settings.http}/{page}")
                output.say("Ctrl-C stops it, and removes the data.")
                await asyncio.Future()

        _serve(settings, "error", show)


@command(_PANEL, flags=("prefix", "fact_key", "http"))
def dev(
    settings: Settings,
    address: Annotated[
        str | None,
        typer.Option(
            envvar=variable("address"), help="Serve this sqlite:///FILE, with no Kafka or Redis."
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Where to keep the data.", show_default="your data folder")
    ] = None,
    kafka_port: Annotated[int, typer.Option(min=1, max=65_535)] = 9092,
    redis_port: Annotated[int, typer.Option(min=1, max=65_535)] = 6379,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without messages that a crash has lost.")
    ] = False,
    log_level: Level = "warning",
) -> None:
    """Run a Kafka, a Redis and a worker on this machine, until Ctrl-C."""
    if address:
        if data or accept_loss:
            raise BadSettings("--data and --accept-loss are for Kafka and Redis, not --address.")
        return _serve_file(settings, address, log_level)
    with Stack(data or default_data_dir(), kafka_port=kafka_port, redis_port=redis_port) as stack:
        kept = {name: getattr(settings, name) for name in _KEPT_BY_DEV}
        http = _free_http_address(settings.http)
        local = Settings(kafka=stack.kafka.address, redis=stack.redis.url, http=http, **kept)

        async def announce() -> None:
            output.say(f"stilltrue is ready, with its data in {stack.data}. Ctrl-C stops it.")
            for name in OPERATOR_FLAGS:
                output.say(f"  {variable(name)}={getattr(local, name)}")
            if local.http != "off":
                output.say(f"The console and the HTTP API are at http://{local.http}")
            await asyncio.Future()

        if accept_loss:
            logs.configure(log_level)
            asyncio.run(_accept_loss(local))
        try:
            _serve(local, log_level, announce)
        except Unusable as error:  # the advised command would find these servers stopped
            advice = "`stilltrue accept-loss`", "this command again with `--accept-loss`"
            raise Unusable(str(error).replace(*advice)) from None


@command(_PANEL, flags=(*OPERATOR_FLAGS, "partitions", "processes", "http"))
def worker(settings: Settings, log_level: Level = "info") -> None:
    """Run a worker. Start more, with the same settings, to share the load."""
    _serve(settings, log_level)


@command(_PANEL, flags=("prefix", "fact_key"))
def mcp(
    settings: Settings,
    tenant: TenantName,
    address: Annotated[
        str | None,
        typer.Option(
            help=f"Where the data is, as for any client. Or {variable('address')}.",
            show_default="memory.db in your data folder",
        ),
    ] = None,
) -> None:
    """Give an agent one tenant's memory, as an MCP server on standard input and output."""
    try:
        from ..mcp import MemoryServer
    except ModuleNotFoundError as error:
        raise BadSettings(
            f"This needs the `mcp` extra ({error.name} is missing). "
            'In a checkout of stilltrue, run: pip install ".[mcp]"'
        ) from None
    if not (address := choose(address, None)):
        make_data_dir(folder := default_data_dir())
        address = f"{SQLITE}{folder / 'memory.db'}"

    async def serve() -> None:
        async with AsyncStillTrue(
            address, prefix=settings.prefix, fact_key=settings.fact_key
        ) as st:
            server = MemoryServer(st, tenant)
            if sqlite_path(address):  # a bad file stays bad, whereas a server may come back
                await st.tenant(tenant).get(tenant)
            await server.run_stdio_async()

    asyncio.run(serve())


async def _accept_loss(settings: Settings) -> None:
    """Accept any loss of data, and say what was lost. Wait for servers that have just started."""
    from .. import admin  # these are slow to import
    from ..kafka import topics
    from ..worker.service import retry

    async with admin.connect(settings) as servers:
        await retry("kafka", lambda: topics.create_missing(settings, servers.kafka.cluster))
        for loss in await retry("kafka", lambda: admin.accept_loss(servers)):
            output.say(f"Accepted: {loss}")


def _free_http_address(setting: str) -> str:
    """Return the HTTP address. If its port is busy, replace the default and refuse any other.

    Whatever holds a busy port serves other data, so its address must not be printed as ours.
    """
    from ..http.address import OFF, Address  # aiohttp is slow to import

    if setting == OFF:
        return setting
    address = Address.parse(setting)
    try:
        require_free(address.port, "The HTTP API")
    except LocalError:
        if setting != Settings().http:
            raise
        return str(address._replace(port=free_port()))
    return setting


def _serve_file(settings: Settings, address: str, level: str) -> None:
    """Serve the API and the console on a SQLite file, until stopped."""
    import uvloop

    from ..http.standalone import serve_file  # aiohttp is slow to import

    if not (path := sqlite_path(address)):
        raise BadSettings(
            f"`dev` serves only a file, such as {SQLITE}memory.db. To run Kafka and Redis "
            f"instead, leave out --address and {variable('address')}."
        )
    if settings.http == "off":
        raise BadSettings(
            "With --http off there is nothing to serve: clients open the file itself."
        )
    settings = replace(settings, http=_free_http_address(settings.http))

    def announce() -> None:
        output.say(f"stilltrue is ready, with its data in {path}. Ctrl-C stops it.")
        output.say(f"  {variable('address')}={SQLITE}{path}")
        output.say(f"The console and the HTTP API are at http://{settings.http}")

    logs.configure(level)
    uvloop.run(serve_file(settings, path, announce))


def _serve(
    settings: Settings, level: str, alongside: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Run a worker until it is stopped, or until `alongside` returns."""
    import uvloop

    from ..worker import (
        serve,
        supervise,
    )  # Faust is slow to import, and the other commands do without

    logs.configure(level)
    uvloop.run(supervise(settings, level) if settings.processes > 1 else serve(settings, alongside))
