"""`stilltrue import`, which stores the records in a file."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Annotated, Any

import typer
from rich.progress import Progress

from ...client.adapters.fields import Fields
from ...client.sync_client import StillTrue
from .. import output, reading
from ..app import AsJson, command
from ..input.dates import DateReader
from ..input.files import InputFile
from ..input.importer import Importer
from ..input.mapping import RowMapper

_FIELDS_PANEL = "Your own field names (a name, or a JSON pointer)"


def _field(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel=_FIELDS_PANEL)


def _reading(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="How to read the file")


@command("Facts", name="import")
def import_(
    st: StillTrue,
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="CSV, TSV, xlsx, JSON or JSON Lines; - for standard input."),
    ] = "-",  # type: ignore[assignment]
    tenant: Annotated[str | None, typer.Option("--tenant", "-t", help="For every row.")] = None,
    tenant_field: Annotated[str | None, _field("Holds the tenant.")] = None,
    id_field: Annotated[str | None, _field("Holds the record's id.")] = None,
    content_field: Annotated[str | None, _field("Holds the text.")] = None,
    fact_field: Annotated[list[str] | None, _field("Holds the fact, or one part of it.")] = None,
    fact_columns: Annotated[
        list[str] | None, _field("Are each a fact of their own, as in plan,city.")
    ] = None,
    time_field: Annotated[str | None, _field("Holds when it was written.")] = None,
    valid_from_field: Annotated[str | None, _field("Holds when it becomes true.")] = None,
    valid_until_field: Annotated[str | None, _field("Holds when it stops being true.")] = None,
    expires_field: Annotated[str | None, _field("Holds when its text is removed.")] = None,
    deleted_field: Annotated[
        str | None, _field("Holds true, or a time, in a row that was deleted.")
    ] = None,
    data_field: Annotated[
        list[str] | None, _field("Is stored as data, whatever its name suggests.")
    ] = None,
    only_mapped: Annotated[
        bool, typer.Option("--only-mapped", help="Leave out a JSON row's other fields.")
    ] = False,
    time_format: Annotated[str | None, _reading("Of its dates, as in '%d/%m/%Y %H:%M'.")] = None,
    time_zone: Annotated[str | None, _reading("Of dates without one, as in Europe/Paris.")] = None,
    sheet: Annotated[str | None, _reading("Of a workbook, if several fit.")] = None,
    encoding: Annotated[str | None, _reading("Of text that is not Unicode, as in cp1252.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each write, and store nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store a file's records, or an export. A bad row is named, and the rest are stored."""
    fields = Fields(
        tenant=tenant_field,
        id=id_field or "",
        content=content_field,
        fact=fact_field,
        updated_at=time_field,
        valid_from=valid_from_field,
        valid_until=valid_until_field,
        expires_at=expires_field,
    )
    with output.warnings_shown(), _progress(file, hide=dry_run) as tracked:
        opened = InputFile(tracked, str(getattr(file, "name", "")), encoding)
        if export := opened.as_export():
            reading.restore(st, export, tenant, dry_run=dry_run, as_json=as_json)
            return
        mapper = RowMapper(
            fact_key=st.session.parser.fact_key,
            fields=fields,
            tenant=tenant,
            deleted=deleted_field,
            fact_columns=_names(fact_columns or []),
            data_fields=data_field or [],
            dates=DateReader(time_format, time_zone),
            is_table=opened.is_table,
            only_mapped=only_mapped,
        )
        importer = Importer(st.session, mapper, as_json=as_json, dry_run=dry_run)
        sys.setswitchinterval(0.0002)  # or reading would hold up each step of the thread that sends
        importer.store(opened.rows(mapper.columns(), sheet))
    if importer.refused:
        sys.exit(1)


def _names(lists: list[str]) -> list[str]:
    """Return each name once, from lists with commas between the names."""
    return list(dict.fromkeys(filter(None, map(str.strip, ",".join(lists).split(",")))))


@contextmanager
def _progress(file: IO[bytes], hide: bool) -> Iterator[IO[bytes]]:
    """Show a progress bar on a terminal, and yield the file to read. A pipe has no total."""
    with Progress(
        console=output.errors,
        transient=True,
        redirect_stdout=False,
        disable=hide or not output.errors.is_terminal,
    ) as bar:
        info = os.fstat(file.fileno())
        if stat.S_ISREG(info.st_mode):
            yield bar.wrap_file(file, info.st_size, description="Importing")  # type: ignore[arg-type]
        else:
            bar.add_task("Importing", total=None)
            yield file
