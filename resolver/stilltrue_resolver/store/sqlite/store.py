"""The `Store` on a SQLite file, which any number of processes on one machine may share."""

import time
from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Connection as Database
from typing import Any

from ...errors import Unavailable
from ..protocol import Commit, Lane, Outcome, Read, ReadResult, shard_of
from .connection import Connection
from .tables import PURGE_OWED, SqliteShard

_SCAN = 1_000  # names in one step


class SqliteStore:
    """A `Store` in the file at `path`. `timeout` bounds each wait for another process's lock."""

    def __init__(self, path: Path, timeout: float = 30) -> None:
        self.path = path
        self._timeout = timeout
        # With a connection of their own, reads go on while a write waits for the lock or the disk.
        self._reader = Connection(path, timeout, writes=False)
        self._writer = Connection(path, timeout, writes=True)

    async def read(
        self, by_shard: Mapping[int, list[Read]], *, offsets: bool = False
    ) -> dict[int, ReadResult]:
        """Read all the shards in one transaction."""
        return await self._reader.transact(
            lambda db: {n: SqliteShard(db, n).read(by_shard[n], offsets) for n in by_shard}
        )

    async def commit(self, by_shard: Mapping[int, Commit], now_ms: int) -> dict[int, Outcome]:
        """Commit to all the shards in one transaction, and return once that is on the disk."""
        return await self._writer.transact(
            lambda db: {n: SqliteShard(db, n).commit(by_shard[n], now_ms) for n in by_shard}
        )

    async def claim(
        self, busy: Mapping[int, list[Lane]], now_ms: int, until_ms: int
    ) -> dict[int, list[bytes]]:
        """Take the oldest jobs, urgent ones first. While none is due, this takes no lock."""
        due = await self._column("SELECT DISTINCT +shard FROM jobs WHERE due_ms <= ?", now_ms)
        if not (shards := busy.keys() & due):
            return {}
        return await self._writer.transact(
            lambda db: {n: SqliteShard(db, n).claim(busy[n], now_ms, until_ms) for n in shards}
        )

    async def scan_rows(self, tenant: str, cursor: bytes) -> tuple[list[bytes], bytes | None]:
        """Return some of a tenant's row names in order, and a cursor for the rest."""
        query = "SELECT name FROM rows WHERE shard = ? AND tenant = ? AND name >= ? ORDER BY 1"
        return await self._scan(query, shard_of(tenant), tenant.encode(), cursor)

    async def scan_tenants(
        self, shard: int, cursor: bytes, *, indexed: bool = True
    ) -> tuple[list[str], bytes | None]:
        """Return some of the tenants that have an index, or else any row, and a cursor."""
        # Each step seeks the next tenant, so that a tenant's size costs nothing.
        first = f"SELECT min(tenant) FROM {'members' if indexed else 'rows'} WHERE shard = ?1"
        query = (
            f"WITH RECURSIVE tenants(last) AS ({first} AND tenant >= ?2 UNION ALL"
            f" SELECT ({first} AND tenant > last) FROM tenants WHERE last NOT NULL)"
            " SELECT last FROM tenants WHERE last NOT NULL"
        )
        names, rest = await self._scan(query, shard, cursor)
        return [name.decode() for name in names], rest

    async def job_counts(self, now_ms: int) -> tuple[int, int]:
        """Return how many jobs are due by `now_ms`, and how many there are in all."""
        ((due, total),) = await self._select(
            "SELECT total(due_ms <= ?), count(*) FROM jobs", now_ms
        )
        return int(due), total

    async def set_format(self, format: str) -> None:
        """Replace the stored format."""
        await self._change("REPLACE INTO settings VALUES ('format', ?)", format)

    async def agree(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Store the settings that are not yet stored, and return all the stored ones."""
        while missing := settings.keys() - (stored := await self._settings()).keys():
            for name in missing:
                await self._change(
                    "INSERT OR IGNORE INTO settings VALUES (?, ?)", name, settings[name]
                )
        return stored

    async def size(self) -> int:
        """Return the size of the data in bytes, which is what a purge rewrites."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int((await self._column(query))[0])

    async def can_purge(self) -> bool | None:
        """Return None, since a purge need not wait for a job: the file's user calls it."""
        return None

    async def purge(self) -> None:
        """Rewrite the file and empty its journal, if text was removed since the last purge.

        Overwriting a row is not enough. When SQLite moves rows between pages, it can leave old
        copies in the pages' unused space.
        """
        await self._writer.run(self._purge)

    async def close(self) -> None:
        """Close the file. The last process to do so folds the journal into it."""
        await self._reader.close()
        await self._writer.close()

    def _purge(self, db: Database) -> None:
        if owed := db.execute("SELECT * FROM settings WHERE name = ?", [PURGE_OWED]).fetchall():
            db.execute("VACUUM")
            self._empty_journal(db)
            db.execute("DELETE FROM settings WHERE name = ? AND value = ?", owed[0])

    def _empty_journal(self, db: Database) -> None:
        # SQLite waits for readers and writers, but not for another process's checkpoint.
        deadline = time.monotonic() + self._timeout
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Another program keeps reading {self.path}, so its journal still holds "
                    "erased text."
                )
            time.sleep(0.01)

    async def _settings(self) -> dict[str, str]:
        return dict(await self._select("SELECT name, value FROM settings"))

    async def _scan(self, query: str, *parameters: object) -> tuple[list[bytes], bytes | None]:
        """Return a step's names, and the first name of the next step."""
        names = await self._column(f"{query} LIMIT {_SCAN + 1}", *parameters)
        return names[:_SCAN], names[_SCAN] if names[_SCAN:] else None

    async def _column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in await self._select(query, *parameters)]

    async def _select(self, query: str, *parameters: object) -> list[Any]:
        return await self._reader.run(lambda db: db.execute(query, parameters).fetchall())

    async def _change(self, statement: str, *parameters: object) -> None:
        await self._writer.run(lambda db: db.execute(statement, parameters).rowcount)
