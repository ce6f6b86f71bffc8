"""The `stilltrue` command."""

# Each adds its commands.
from . import (  # noqa: F401
    connections,
    episodes,
    importing,
    ingest,
    ledger,
    operating,
    questions,
    records,
    serving,
)
from .app import app


def main() -> None:
    app(prog_name="stilltrue")
