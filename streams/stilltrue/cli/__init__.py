"""The `stilltrue` command."""

# Each adds its commands.
from . import connections, importing, ingest, operating, records, serving  # noqa: F401
from .app import app


def main() -> None:
    app(prog_name="stilltrue")
