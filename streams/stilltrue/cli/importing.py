"""`stilltrue import`."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Annotated, Any

import typer
from rich.progress import Progress

from stilltrue_resolver.rules.errors import Refused

from ..client.blocking import StillTrue
from ..client.bridge import finish
from ..client.link import Envelope
from ..errors import InvalidMessage
from . import files, output
from .app import AsJson, command
from .mapping import Mapping

_BATCH_BYTES = 2_000_000
_FIELDS = "Your own field names (a name, or a JSON pointer)"


def _field(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel=_FIELDS)


@command("Facts", name="import")
def import_(
    st: StillTrue,
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="JSON Lines or a JSON array; - for standard input."),
    ] = "-",  # type: ignore[assignment]
    tenant: Annotated[str | None, typer.Option("--tenant", "-t", help="For every row.")] = None,
    tenant_field: Annotated[str | None, _field("Holds the tenant.")] = None,
    id_field: Annotated[str | None, _field("Holds the record's id.")] = None,
    content_field: Annotated[str | None, _field("Holds the text.")] = None,
    fact_field: Annotated[list[str] | None, _field("Holds the fact, or one part of it.")] = None,
    time_field: Annotated[str | None, _field("Holds the date.")] = None,
    deleted_field: Annotated[
        str | None, _field("Is true in a row that records a deletion.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store the records in a file. A bad row is named by its line, and the rest are stored."""
    given = {
        "tenant": tenant_field,
        "id": id_field,
        "content": content_field,
        "updated_at": time_field,
    }
    fields = {ours: theirs for ours, theirs in given.items() if theirs is not None}
    mapping = Mapping(st.courier.intake.fact_key, tenant, fields, fact_field or [], deleted_field)
    run = _Import(st, mapping, as_json)
    try:
        with _progress(file) as counted:
            run.read(counted)
    finally:
        run.report()
    if run.refused:
        sys.exit(1)


class _Import:
    def __init__(self, st: StillTrue, mapping: Mapping, as_json: bool) -> None:
        self._courier = st.courier
        self._mapping = mapping
        self._as_json = as_json
        self._batch: list[Envelope] = []
        self._bytes = self._stored = self._undated = 0
        self.refused: list[dict[str, Any]] = []

    def read(self, file: IO[bytes]) -> None:
        try:
            for line, entry in files.entries(file):
                self._add(line, entry)
        except UnicodeError as error:
            raise InvalidMessage(f"The file is not Unicode text: {error}.") from None
        finally:
            self._send()

    def report(self) -> None:
        if self._as_json:
            output.print_json(
                {"stored": self._stored, "undated": self._undated, "refused": self.refused}
            )
            return
        output.say(f"Stored {self._stored:,}, refused {len(self.refused):,}.")
        if self._undated:
            output.say(f"{self._undated:,} had no date and were dated now; see --time-field.")

    def _add(self, line: int, entry: str) -> None:
        try:
            row = files.decode(entry)
            envelope = self._courier.seal("writes", self._mapping.write(row))
        except (Refused, InvalidMessage) as refusal:
            self.refused.append({"line": line, "error": str(refusal)})
            output.complain(f"line {line}: {refusal}")
            return
        self._undated += not self._mapping.is_dated(row)
        self._batch.append(envelope)
        self._bytes += len(envelope.value)
        if self._bytes > _BATCH_BYTES:
            self._send()

    def _send(self) -> None:
        batch, self._batch, self._bytes = self._batch, [], 0
        if batch:
            finish(self._courier.link.send(batch))
            self._stored += len(batch)


@contextmanager
def _progress(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A bar on a terminal. A pipe has no length, so there it only shows that work goes on."""
    with Progress(
        console=output.errors, transient=True, disable=not output.errors.is_terminal
    ) as bar:
        found = os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode):
            yield bar.wrap_file(file, found.st_size, description="Importing")  # type: ignore[arg-type]
        else:
            bar.add_task("Importing", total=None)
            yield file
