"""The `stilltrue` command."""

import atexit
import gc
import sys

# Importing a module adds its commands to the app.
from . import (  # noqa: F401
    connections,
    episodes,
    jobs,
    ledger,
    operating,
    questions,
    reading,
    records,
    serving,
)
from .app import app
from .loading import folders, importing, ingest  # noqa: F401


def main() -> None:
    """Run the command that the process's arguments name."""
    # Most objects are modules' own or a batch's rows, so the collector would search them in vain.
    gc.freeze()
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    _keep_only(sys.argv[1] if sys.argv[1:] else "")
    app(prog_name="stilltrue")


def _keep_only(name: str) -> None:
    """Drop the other commands if one has this name, since Typer builds them all on each start."""
    commands = [command for command in app.registered_commands if command.name == name]
    groups = [group for group in app.registered_groups if group.name == name]
    if commands or groups:
        app.registered_commands, app.registered_groups = commands, groups
