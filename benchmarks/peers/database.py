"""The server of the Postgres peer, which the observer starts and watches."""

import asyncio
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stilltrue.local import free_port
from stilltrue.local.ports import HOST
from tests.integrations.postgres import Postgres

SETTINGS = {
    # As durable as Redis's append-only file: a crash may lose the last second.
    "fsync": "on",
    "synchronous_commit": "off",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    # The table stays in memory, and no checkpoint falls within a run.
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "jit": "off",
}


class TunedPostgres(Postgres):
    """The tests' Postgres, set up for speed."""

    psql = None  # stays connected, since a new one for each poll would take the peer's CPU

    @property
    def url(self):
        """The URL that a client connects to."""
        return f"postgresql://test@{HOST}:{self.port}/postgres"

    async def count_facts(self, keys):
        """Return how many of these facts have a version."""
        query = "SET enable_seqscan = off; SELECT count(DISTINCT fact) FROM versions"
        self.psql.stdin.write(f"{query} WHERE fact = ANY('{{{','.join(keys)}}}');\n".encode())
        return int(await self.psql.stdout.readline())

    def _prepare(self):
        return [*super()._prepare(), *(f"--{name}={value}" for name, value in SETTINGS.items())]


@asynccontextmanager
async def postgres():
    """Yield a new server that has the peer's table."""
    with TemporaryDirectory() as folder, TunedPostgres(Path(folder), free_port()) as server:
        server.sql(Path(__file__).with_name("postgres.sql").read_text())
        command = server.bin / "psql", "-XqAt", "--set=ON_ERROR_STOP=1", server.url
        server.psql = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        try:
            yield server
        finally:
            await server.psql.communicate(b"DROP TABLE versions;\n")  # or stopping would save it
