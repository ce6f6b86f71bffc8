"""`stilltrue sync`, which brings a vector store in line with a folder of documents."""

import pkgutil
import sys
from inspect import isclass, isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...client.sync_client import StillTrue
from ...client.validation.erased import list_ids
from ...errors import BadSettings
from .. import output
from ..app import AsJson, command

if TYPE_CHECKING:
    from ...folders import Synced


@command("Facts")
def sync(
    st: StillTrue,
    folder: Annotated[Path, typer.Argument(help="The folder of documents.")],
    name: Annotated[str, typer.Option(help="Tells this folder's chunks from the store's others.")],
    store: Annotated[
        str, typer.Option(help="Your store, or a function that makes it, as module:name.")
    ],
    include: Annotated[
        list[str] | None,
        typer.Option(help="A pattern of files to read.", show_default="Markdown and text"),
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A pattern to leave out.")] = None,
    read: Annotated[str | None, typer.Option(help="Gives a file's text, as module:name.")] = None,
    split: Annotated[str | None, typer.Option(help="Splits a text, as module:name.")] = None,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Let an empty folder remove all its chunks.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Bring a vector store and stilltrue in line with a folder of documents."""
    from ...folders import sync_folder  # only this command needs the splitter

    options: Any = {"exclude": exclude or (), "allow_empty": allow_empty, "dry_run": dry_run}
    options |= {"include": include} if include else {}
    options |= {key: _imported(own) for key, own in (("read", read), ("split", split)) if own}
    made = _imported(store)
    made = made() if isfunction(made) or isclass(made) else made
    with output.warnings_shown():
        synced = sync_folder(st, folder, made, name=name, **options)
    output.print_result(synced, as_json, _print_synced)
    if dry_run and not as_json:
        output.say("This was a dry run: nothing was changed.")
    if synced.failed:
        sys.exit(1)


def _imported(name: str) -> Any:
    """Return the object that `module:name` names. The module may be in the working directory."""
    sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadSettings(f"{name!r} cannot be imported as module:name: {error}.") from None


def _print_synced(synced: "Synced") -> None:
    output.say(
        f"Documents: {len(synced.added):,} added, {len(synced.changed):,} changed, "
        f"{len(synced.removed):,} removed, {synced.unchanged:,} unchanged."
    )
    output.say(f"Chunks: {synced.new_chunks:,} new, {synced.deleted_chunks:,} deleted.")
    if synced.ignored:
        output.say(f"Not read: {list_ids(synced.ignored)}.")
