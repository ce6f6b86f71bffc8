"""The `stilltrue` command."""

from . import connections, importing, records, serving  # noqa: F401  (each adds its commands)
from .app import app


def main() -> None:
    app(prog_name="stilltrue")
