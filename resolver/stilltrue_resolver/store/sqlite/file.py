"""Creates, checks and opens a stilltrue file, and explains what is wrong with one."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...errors import Full, Unavailable, Unusable, Unwritable

APPLICATION_ID = int.from_bytes(b"STru")  # in the file's header, to tell it from other databases
LAYOUT = 1  # of the tables below. The engine keeps the format of the rows among the settings

_TABLES = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE rows (shard INTEGER, tenant BLOB, name BLOB, value BLOB NOT NULL,"
    " PRIMARY KEY (shard, tenant, name))",
    "CREATE TABLE members (shard INTEGER, tenant BLOB, member BLOB,"
    " PRIMARY KEY (shard, tenant, member)) WITHOUT ROWID",
    "CREATE TABLE offsets (shard INTEGER, partition TEXT, next INTEGER NOT NULL,"
    " PRIMARY KEY (shard, partition)) WITHOUT ROWID",
    "CREATE TABLE jobs (shard INTEGER, job BLOB, due_ms INTEGER NOT NULL,"
    " PRIMARY KEY (shard, job))",
    "CREATE INDEX jobs_by_due ON jobs (due_ms, shard)",
)
_PRAGMAS = (
    "synchronous = FULL",  # a commit is on the disk before it is acknowledged
    "fullfsync = ON",  # which on macOS takes this too
    "secure_delete = ON",  # overwrite removed text with zeros
    "journal_size_limit = 8000000",  # shrink the journal after a large commit
)

_DAMAGED = "{path} is damaged. Restore it from a backup."
_FOREIGN = "{path} is not a stilltrue file. Give the name of one, or of a new file."
_PROBLEMS: dict[int, tuple[type[Exception], str]] = {
    sqlite3.SQLITE_BUSY: (Unavailable, "Another program keeps {path} locked."),
    sqlite3.SQLITE_FULL: (Full, "The disk that holds {path} is full."),
    sqlite3.SQLITE_IOERR: (Unavailable, "The disk that holds {path} is full or failing."),
    sqlite3.SQLITE_READONLY: (Unwritable, "{path}, or its folder, is read-only."),
    sqlite3.SQLITE_CANTOPEN: (Unusable, "{path} is not a file that this user can open."),
    sqlite3.SQLITE_CORRUPT: (Unusable, _DAMAGED),
    sqlite3.SQLITE_NOTADB: (Unusable, _FOREIGN),
}


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    """Open a file, creating it if need be. `timeout` bounds each wait for another's lock."""
    _create(path)
    db = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
    try:
        is_new = _check(db, path)  # first, so that another program's file is left as it is
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        _use_write_ahead_log(db, timeout)
        if is_new:
            with transaction(db, writes=True):
                if _check(db, path):  # another process may have been quicker
                    for statement in _TABLES:
                        db.execute(statement)
                    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {LAYOUT}")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def transaction(db: sqlite3.Connection, writes: bool) -> Iterator[None]:
    """Run the block on one snapshot, and commit it unless it raises."""
    db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with db:
        yield


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Raise SQLite's errors as the resolver's, with a sentence that names the file."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if (code := _code(error)) not in _PROBLEMS:
            raise
        kind, sentence = _PROBLEMS[code]
        raise kind(f"{sentence.format(path=path)} SQLite says: {error}.") from None


def _create(path: Path) -> None:
    """Create the file for its owner only. SQLite gives its journal the same permissions."""
    try:
        # Never open a file that exists: closing it would drop this process's locks on it.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    except FileNotFoundError:
        raise Unusable(f"The folder {path.parent} does not exist. Create it first.") from None
    except OSError as error:
        raise Unusable(f"{path} cannot be created: {error.strerror}.") from None


def _check(db: sqlite3.Connection, path: Path) -> bool:
    """Return whether the file is still empty. Raise `Unusable` if it holds something else."""
    application_id, layout, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application_id or layout or tables):
        return True
    if application_id != APPLICATION_ID:
        raise Unusable(_FOREIGN.format(path=path))
    if layout > LAYOUT:
        raise Unusable(f"{path} was written by a later release. Upgrade stilltrue to open it.")
    return False


def _use_write_ahead_log(db: sqlite3.Connection, timeout: float) -> None:
    """Let readers work beside a writer. SQLite does not wait for the lock that this takes."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _code(error: sqlite3.Error) -> int:
    """Return an error's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
