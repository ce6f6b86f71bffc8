"""The `stilltrue` command."""

import gc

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
    gc.freeze()  # or the collector would go through all that was imported, at the latest on exit
    app(prog_name="stilltrue")
