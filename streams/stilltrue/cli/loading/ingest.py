"""`stilltrue ingest`, which follows another system's change topic."""

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ... import logs
from ...client.adapters.fields import Fields
from ...client.async_client import AsyncStillTrue
from ...ingest.encodings import PLACEHOLDER
from ...settings import Settings
from .. import output
from ..app import app, command
from ..serving import Level

ingest = typer.Typer(help="Follow another system's changes.", no_args_is_help=True)
app.add_typer(ingest, name="ingest", rich_help_panel="Running")


def _column(help: str, **options: Any) -> Any:
    panel = "Columns (a name, or a JSON pointer into a JSON column)"
    return typer.Option(help=help, rich_help_panel=panel, **options)


@command(None, within=ingest)
def debezium(
    settings: Settings,
    topic: Annotated[str, typer.Argument(help="One table's change topic, in JSON.")],
    content_field: Annotated[str, _column("Holds the text.")],
    tenant: Annotated[str | None, typer.Option("--tenant", "-t", help="For every row.")] = None,
    tenant_field: Annotated[str | None, _column("Holds the tenant.")] = None,
    id_field: Annotated[
        list[str] | None, _column("Holds the id, or one part of it.", show_default="the key")
    ] = None,
    fact_field: Annotated[list[str] | None, _column("Holds the fact, or one part of it.")] = None,
    time_field: Annotated[
        str | None,
        _column(
            "Holds when it was written.", show_default="updated_at, created_at, or when it changed"
        ),
    ] = None,
    valid_from_field: Annotated[str | None, _column("Holds when it becomes true.")] = None,
    valid_until_field: Annotated[str | None, _column("Holds when it stops being true.")] = None,
    expires_field: Annotated[str | None, _column("Holds when its text is removed.")] = None,
    deleted_field: Annotated[
        str | None, _column("Holds true, or a time, in a row that was deleted.")
    ] = None,
    metadata_field: Annotated[
        str | None, _column("Holds the metadata, as JSON.", show_default="the other columns")
    ] = None,
    json_field: Annotated[list[str] | None, _column("Holds JSON, where no schema says so.")] = None,
    id_prefix: Annotated[str, typer.Option(help="Keeps two tables' ids apart.")] = "",
    placeholder: Annotated[
        str, typer.Option(help="The connector's unavailable.value.placeholder.")
    ] = PLACEHOLDER,
    name: Annotated[
        str | None,
        typer.Option(help="Bridges of one name share the topic.", show_default="the topic"),
    ] = None,
    resync: Annotated[
        bool,
        typer.Option("--resync", help="After lost changes: delete the rows that a snapshot lacks."),
    ] = False,
    once: Annotated[bool, typer.Option("--once", help="Stop at the topic's present end.")] = False,
    log_level: Level = "info",
) -> None:
    """Keep stilltrue equal to a table, from its Debezium topic, until Ctrl-C."""
    from ...ingest.columns import Columns  # aiokafka is slow to import
    from ...ingest.debezium import Bridge

    fields = Fields(
        content=content_field,
        metadata=metadata_field,
        fact=fact_field or None,
        updated_at=time_field,
        valid_from=valid_from_field,
        valid_until=valid_until_field,
        expires_at=expires_field,
        tenant=tenant_field,
    )
    columns = Columns(
        fields=fields,
        tenant=tenant,
        id=id_field or [],
        id_prefix=id_prefix,
        deleted=deleted_field,
        json=json_field or [],
        placeholder=placeholder,
    )
    columns.require_fit(settings.parser().fact_key)

    async def follow() -> Bridge:
        async with AsyncStillTrue(**asdict(settings)) as client:
            bridge = Bridge(client, topic, columns, name, resync)
            running = asyncio.create_task(bridge.run(once))
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(signal_number, running.cancel)
            with suppress(asyncio.CancelledError):
                await running
            return bridge

    logs.configure(log_level)
    bridge = asyncio.run(follow())
    output.say(f"Read {bridge.read:,} events, refused {bridge.refused:,}.")
    if bridge.erased:
        output.say(f"{bridge.erased:,} are dated before an erase that covers them: not stored.")
    if once and bridge.refused:
        sys.exit(1)
