"""The `stilltrue` command."""

from . import connections, importing, operating, records, serving  # noqa: F401  (each adds commands)
from .app import app


def main() -> None:
    app(prog_name="stilltrue")
