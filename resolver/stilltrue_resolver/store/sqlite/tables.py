"""A shard and its tenants, as SQL statements within one transaction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from secrets import token_hex
from sqlite3 import Connection

from msgspec import msgpack

from ...state import jobs
from ...values.batches import batched
from .. import budget
from ..protocol import Offsets
from ..shard import Shard, Tenant

PURGE_OWED = "purge owed"  # a setting, which gets a new value whenever text has been removed

_NAMES_PER_QUERY = 100
_OWNER = "shard = ? AND tenant = ?"
_GET = f"SELECT name, value FROM rows WHERE {_OWNER} AND name IN (%s)"
_PUT = (
    "INSERT INTO rows VALUES (?, ?, ?, ?)"
    " ON CONFLICT (shard, tenant, name) DO UPDATE SET value = excluded.value"
)
_ASCENDING = f"SELECT member FROM members WHERE {_OWNER} AND member >= ? ORDER BY 1 LIMIT ?"
_DESCENDING = f"SELECT member FROM members WHERE {_OWNER} AND member <= ? ORDER BY 1 DESC LIMIT ?"

# A stored job is an array whose tag follows its first byte.
_REMOVES_TEXT = tuple(
    msgpack.encode(kind.__struct_config__.tag) for kind in (jobs.Erasure, jobs.Expire)
)


class _Tenant(Tenant):
    def __init__(self, db: Connection, shard: int, name: str) -> None:
        self._db = db
        self._owner = shard, name.encode()

    def get(self, names: Sequence[bytes]) -> list[bytes | None]:
        rows: dict[bytes, bytes] = {}
        for batch in batched(list(names), _NAMES_PER_QUERY):
            query = _GET % ",".join("?" * len(batch))
            found = dict(self._db.execute(query, (*self._owner, *batch)))
            budget.spend(sum(map(len, found.values())))
            rows |= found
        return list(map(rows.get, names))

    def put(self, rows: Mapping[bytes, bytes]) -> None:
        _for_each(self._db, _PUT, self._owner, rows.items())

    def remove(self, names: Sequence[bytes]) -> None:
        delete = f"DELETE FROM rows WHERE {_OWNER} AND name = ?"
        _for_each(self._db, delete, self._owner, zip(names))

    def members(self, first: bytes, size: int, descending: bool) -> Iterator[bytes]:
        query = _DESCENDING if descending else _ASCENDING
        with closing(self._db.execute(query, (*self._owner, first, size))) as cursor:
            yield from (member for (member,) in cursor)

    def set_members(self, members: Sequence[bytes], present: bool) -> int:
        insert = "INSERT OR IGNORE INTO members VALUES (?, ?, ?)"
        delete = f"DELETE FROM members WHERE {_OWNER} AND member = ?"
        changed = _for_each(self._db, insert if present else delete, self._owner, zip(members))
        return changed if present else -changed


class SqliteShard(Shard):
    """One shard of the file."""

    def __init__(self, db: Connection, number: int) -> None:
        self._db = db
        self._number = number

    def tenant(self, name: str) -> Tenant:
        return _Tenant(self._db, self._number, name)

    def get_offsets(self) -> Offsets:
        query = "SELECT partition, next FROM offsets WHERE shard = ?"
        return dict(self._db.execute(query, [self._number]))

    def move_offsets(self, offsets: Offsets) -> None:
        _for_each(
            self._db, "REPLACE INTO offsets VALUES (?, ?, ?)", [self._number], offsets.items()
        )

    def due_jobs(self, now_ms: int) -> Iterable[tuple[bytes, int]]:
        query = (
            "SELECT job, due_ms FROM jobs INDEXED BY jobs_by_due WHERE due_ms <= ? AND shard = ?"
        )
        return self._db.execute(query, [now_ms, self._number])

    def enqueue(self, due: Mapping[bytes, int], replace: bool = True) -> None:
        action = "UPDATE SET due_ms = excluded.due_ms" if replace else "NOTHING"
        insert = f"INSERT INTO jobs VALUES (?, ?, ?) ON CONFLICT (shard, job) DO {action}"
        _for_each(self._db, insert, [self._number], due.items())

    def finish(self, done: Sequence[bytes]) -> None:
        """Remove jobs. If one has removed text, note in the same commit that a purge is owed."""
        _for_each(
            self._db, "DELETE FROM jobs WHERE shard = ? AND job = ?", [self._number], zip(done)
        )
        if any(job.startswith(_REMOVES_TEXT, 1) for job in done):
            self._db.execute("REPLACE INTO settings VALUES (?, ?)", [PURGE_OWED, token_hex(8)])


def _for_each(
    db: Connection, statement: str, common: Sequence[object], items: Iterable[Sequence[object]]
) -> int:
    """Run a statement for each item, after the common parameters. Return the rows it changed."""
    parameters = [(*common, *item) for item in items]
    return db.executemany(statement, parameters).rowcount if parameters else 0
