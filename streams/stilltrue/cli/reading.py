"""Commands that read what is stored without a search, export it, and restore an export."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Any

import typer
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from stilltrue_resolver import limits

from ..client.reading import export as exports
from ..client.session import TenantSession
from ..client.sync_client import StillTrue
from ..client.transport.thread import finish, iterate
from ..errors import InvalidMessage, StillTrueError
from . import output
from .app import AsJson, Limit, TenantName, command, fact_value
from .records import SourceKind, date_of, source_of

_PANEL = "Reading and leaving"
_OWNERS = {True: "shared", False: "this tenant"}

AsOf = Annotated[str | None, typer.Option(help="Answer as of this time.")]


@command(_PANEL)
def get(
    st: StillTrue,
    fact: Annotated[list[str], typer.Argument(help="The fact, or each of its parts.")],
    tenant: TenantName,
    as_of: AsOf = None,
    as_json: AsJson = False,
) -> None:
    """Print the content of a fact's current record. Exit with 1 if it has none."""
    record = st.tenant(tenant).get(fact_value(st, fact), as_of=as_of)
    if record is None:
        raise StillTrueError(f"The fact {' '.join(fact)!r} has no current record.")
    output.print_result(record, as_json, output.plain(record.get("content")))


@command(_PANEL)
def facts(
    st: StillTrue,
    tenant: TenantName,
    start: Annotated[
        list[str] | None, typer.Argument(help="Only facts that start with this, part by part.")
    ] = None,
    as_of: AsOf = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the current record of each fact."""
    records = st.tenant(tenant).facts(fact_value(st, start), as_of=as_of, limit=limit)
    if as_json:
        output.print_json(records)
        return
    value = st.session.parser.fact_key.value
    rows = ((value(r.get("metadata")), r.get("content"), date_of(r), r["id"]) for r in records)
    output.print_table(("fact", "content", "dated", "id"), rows, "No fact is current there.")


@command(_PANEL)
def tenants(
    st: StillTrue,
    start: Annotated[str, typer.Argument(help="Only those that start with this.")] = "",
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the tenants that hold something, one on each line."""
    names = st.tenants(start, limit=limit)
    if as_json:
        output.print_json(names)
    else:
        sys.stdout.writelines(f"{output.plain(name)}\n" for name in names)


@command(_PANEL)
def sources(
    st: StillTrue,
    tenant: TenantName,
    id: Annotated[str | None, typer.Argument(help="Show this one's current edition.")] = None,
    kind: SourceKind = "source",
    as_json: AsJson = False,
) -> None:
    """List the sources that a tenant sees, or with -t '*' the shared ones."""
    if id is not None:
        if not (edition := source_of(st, tenant, id, kind).current()):
            raise StillTrueError(f"The {kind} {id!r} has no current edition.")
        output.print_result(edition, as_json, output.plain(edition.version))
        return
    listed = finish(TenantSession(st.session, tenant).ask_pages("sources", op="sources"))["sources"]
    if as_json:
        output.print_json(listed)
        return
    rows = (
        (s["kind"], s["id"], s["version"] or "withdrawn", s["changed_at"], _OWNERS[s["shared"]])
        for s in listed
    )
    output.print_table(("kind", "id", "edition", "dated", "owner"), rows, "No sources.")


@command(_PANEL)
def export(
    st: StillTrue,
    tenant: Annotated[
        list[str] | None,
        typer.Option(
            "--tenant", "-t", help="Whose data; repeat it for more. '*' is shared sources."
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every tenant, and the shared sources.")
    ] = False,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Write this file, once it is whole."),
    ] = None,
) -> None:
    """Write all that is held as JSON Lines, which `import` stores again anywhere."""
    if bool(tenant) == everything:
        raise InvalidMessage("Give exactly one of --tenant, --all.")
    count, exported = 0, set[Any]()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    is_shown = output.errors.is_terminal and bool(path or not sys.stdout.isatty())
    progress = Progress(
        *columns, console=output.errors, transient=True, redirect_stdout=False, disable=not is_shown
    )
    with _destination(path) as file, progress:
        task = progress.add_task("Exporting")
        for name, lines in iterate(exports.pages(st.session, tenant)):
            file.writelines(line + b"\n" for line in lines)
            count += len(lines)
            exported.update([name] if lines else [])
            progress.update(
                task, description=f"Exported {count:,} lines, now at {output.plain(name)}"
            )
        if missing := [name for name in tenant or () if name not in exported]:
            raise StillTrueError(f"Nothing is held about {missing[0]!r}.")
    output.errors.print(f"Exported {count:,} lines. Tenants: {len(exported - {'*'}):,}.")


def restore(
    st: StillTrue, file: IO[bytes], tenant: str | None, *, dry_run: bool, as_json: bool
) -> None:
    """Store an export for `import`. A bad line is named, and the rest are stored."""
    restorer, refused = exports.Restorer(st.session, tenant, dry_run=dry_run), []
    try:
        for number, line in enumerate(_lines(file), 1):
            try:
                if line.strip():
                    finish(restorer.add(line))
            except InvalidMessage as refusal:
                refused.append({"line": number, "error": str(refusal)})
                output.print_error(f"line {number}: {refusal}")
        finish(restorer.flush())
    finally:
        verb = "Would restore" if dry_run else "Restored"
        summary = f"{verb} {restorer.sent:,} lines, refused {len(refused):,}."
        output.print_result({"stored": restorer.sent, "refused": refused}, as_json, summary)
    if refused:
        sys.exit(1)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield a file's lines, and of one that is too long only enough to have it refused."""
    while line := file.readline(limits.SINGLE_RESULT_BYTES + 2):
        yield line
        while line and not line.endswith(b"\n"):
            line = file.readline(limits.SINGLE_RESULT_BYTES)


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield standard output, or a file that only its owner can read and that appears when whole."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    try:
        with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            partial = Path(folder, path.name)
            partial.touch(0o600)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        if isinstance(error, StillTrueError):
            raise
        raise StillTrueError(f"{path} cannot be written: {error.strerror}.") from None
