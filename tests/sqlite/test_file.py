"""The file itself: who may read it, what leaves it, and what is said when it is unusable."""

import asyncio
import random
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta

import pytest

from stilltrue import AsyncStillTrue, BadSettings, StillTrue, Unreachable
from stilltrue.client.transport import sqlite
from stilltrue_resolver.store.sqlite import file
from tests.support.files import bytes_on_disk
from tests.support.waiting import until

LEAVE_A_COPY = """
PRAGMA secure_delete = OFF;
INSERT INTO offsets VALUES (0, 'secret', 0), (0, 'z', 0);
DELETE FROM offsets WHERE partition = 'secret';
"""


def remember(address, **settings):
    with StillTrue(address, **settings) as st:
        return st.tenant("alice").remember("Lives in Paris", fact="city")


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(statement)


def fill(st):
    """Mix two tenants' rows of many sizes, and rewrite them, so that SQLite moves rows about."""
    rng = random.Random(8)
    for turn in range(8):
        for name in rng.sample(["secret", "public"], 2):
            st.tenant(name[::-1]).remember_all(
                {
                    "id": rng.randrange(150),
                    "content": f"{name} " * rng.randrange(1, 60),
                    "metadata": {"fact_id": f"{name}/{turn}/{n % 9}"},
                }
                for n in range(40)
            )


def test_the_file_and_its_journal_are_for_the_owner_only(address, path):
    with StillTrue(address) as st:
        st.tenant("alice").remember("x")
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["memory.db", "memory.db-wal", "memory.db-shm"], 0o600)
    assert list(path.parent.iterdir()) == [path]


def test_a_relative_name_is_fixed_when_the_client_is_made(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STILLTRUE_ADDRESS", "sqlite:///a #1?.db")
    with StillTrue() as st:
        monkeypatch.chdir("other")
        st.tenant("alice").remember("x")
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["a #1?.db"]


def test_erased_text_has_left_the_file_and_its_journal_with_the_receipt(address, path):
    with StillTrue(address) as st, StillTrue(address) as bystander:
        fill(st)
        # Whether moving rows leaves a copy in unused space is chance, so make sure of one.
        run_sql(path, LEAVE_A_COPY)
        assert bystander.tenant("terces").facts(limit=1)
        assert b"secret" in bytes_on_disk(path)
        assert st.tenant("terces").forget().copies == []
        assert b"secret" not in (stored := bytes_on_disk(path))
        assert b"public" in stored


def test_a_large_file_is_listed_as_a_copy_and_purged_on_closing(address, path, monkeypatch):
    monkeypatch.setattr(sqlite, "PURGED_AT_ONCE", 10_000)
    with StillTrue(address) as bystander:
        bystander.tenant("bob").remember("x")
        with StillTrue(address) as st:
            st.tenant("alice").remember("secret")
            assert [copy["where"] for copy in st.tenant("alice").forget().copies] == ["sqlite"]
        assert b"secret" not in bytes_on_disk(path)


async def test_expired_text_leaves_the_file_of_an_idle_client(address, path, monkeypatch):
    monkeypatch.setattr(sqlite, "_JOBS_EVERY", 0.05)
    monkeypatch.setattr(sqlite, "_PURGE_EVERY", 0.05)
    async with AsyncStillTrue(address) as st:
        await st.tenant("alice").remember("secret", expires_at=timedelta(seconds=0.3))
        await until(lambda: b"secret" not in bytes_on_disk(path))


async def test_a_locked_file_holds_up_neither_the_event_loop_nor_a_read(address, path):
    async with AsyncStillTrue(address) as st, AsyncStillTrue(address, timeout=0.05) as impatient:
        alice = st.tenant("alice")
        await alice.remember("Paris", fact="city")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            writing = asyncio.create_task(alice.remember("Berlin", fact="city"))
            with pytest.raises(Unreachable, match=r"Another program keeps .*memory.db locked"):
                await impatient.tenant("alice").remember("Rome", fact="city")
            assert (await alice.get("city"))["content"] == "Paris"
            assert not writing.done()
        await writing
        assert (await alice.get("city"))["content"] == "Berlin"


def test_a_full_disk_refuses_the_write_and_loses_nothing(address, monkeypatch):
    remember(address)
    with monkeypatch.context() as patch:
        patch.setattr(file, "_PRAGMAS", [*file._PRAGMAS, "max_page_count = 30"])
        with StillTrue(address) as st:
            with pytest.raises(Unreachable, match=r"The disk that holds .*memory.db is full"):
                st.tenant("alice").remember("x" * 500_000, fact="city")
            assert st.tenant("alice").get("city")["content"] == "Lives in Paris"
    remember(address)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.write_text("plain notes\n" * 99), "is not a stilltrue file"),
        (lambda path: (path.unlink(), run_sql(path, "CREATE TABLE t (a)")), "not a stilltrue file"),
        (lambda path: path.write_bytes(path.read_bytes()[:6_000]), "is damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "later release"),
        (
            lambda path: run_sql(path, "REPLACE INTO settings VALUES ('format', 99)"),
            "later release",
        ),
    ],
)
def test_an_unusable_file_is_named_and_left_as_it_is(address, path, spoil, complaint):
    remember(address)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(BadSettings, match=f"memory.db .*{complaint}"):
        remember(address)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("address", "complaint"),
    [
        ("sqlite:///{}/missing/memory.db", "The folder .*missing does not exist"),
        ("sqlite:///{}", "is not a file"),
        ("sqlite://memory.db", "as in sqlite:///memory.db"),
        ("sqlite:///", "Name a file"),
        ("sqlite:///:memory:", "memory:// needs no file"),
    ],
)
def test_a_bad_address_says_what_is_wrong(address, complaint, tmp_path):
    with pytest.raises(BadSettings, match=complaint):
        remember(address.format(tmp_path))


def test_a_file_keeps_its_fact_key(address):
    remember(address, fact_key="slot")
    with pytest.raises(BadSettings, match=r"memory\.db has /slot"):
        remember(address)


async def test_writes_at_once_to_one_fact_take_one_commit_each(address, monkeypatch):
    async with AsyncStillTrue(address) as st:
        store, commits = st.session.transport.store, []
        commit = store.commit
        monkeypatch.setattr(store, "commit", lambda *args: commits.append(1) or commit(*args))
        await asyncio.gather(*(st.tenant("alice").remember(n, fact="f") for n in range(20)))
        assert len(commits) == len(await st.tenant("alice").history(fact="f")) == 20
