"""Syncing a folder: with each real store, with what folders hold, and when it is interrupted."""

import json
import os
import random
import re
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import pytest
from typer.testing import CliRunner

from stilltrue import AsyncStillTrue, BadSettings, Fields, StillTrue
from stilltrue.cli import app
from stilltrue.folders import (
    ChromaStore,
    QdrantStore,
    async_sync_folder,
    reconcile,
    split_markdown,
    sync_folder,
)
from stilltrue.folders.editions import Editions
from tests.integrations import stores
from tests.integrations.stores import Down


class Rows:
    """A store of one's own."""

    def __init__(self):
        self.rows, self.embedded, self.calls = {}, [], 0

    def chunks(self):
        return [(id, row["metadata"]) for id, row in self.rows.items()]

    def add(self, chunks):
        self.calls += 1
        for id, text, metadata, same_as in chunks:
            self.embedded += [] if same_as else [text]
            self.rows[id] = {"id": id, "text": text, "metadata": metadata}

    def delete(self, ids):
        self.calls += 1
        for id in ids:
            del self.rows[id]

    def texts(self):
        return sorted(row["text"] for row in self.rows.values())

    def served(self, st):
        """The texts that a search would return, by path."""
        pages = {}
        for hit in st.tenant("reader").current(list(self.rows.values())):
            pages.setdefault(hit["metadata"]["source"].split("/", 1)[1], []).append(hit["text"])
        return {path: sorted(texts) for path, texts in pages.items()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


def write(folder, pages):
    """Make the folder hold just these pages, each a list of words."""
    for old in folder.rglob("*.md"):
        old.unlink()
    for path, words in pages.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(" ".join(words))


def sync(st, folder, store, name="docs", **options):
    return sync_folder(st, folder, store, name=name, split=str.split, **options)


def wrapped(kind):
    def make(st, old):
        rig = kind(st, "alice", None)
        for text, metadata in old:
            rig.add(text, metadata, raw=True)
        return rig.store, lambda: stores.stored_texts(rig), lambda: stores.texts(rig, k=50)

    return make


def embed_all(texts):
    return [stores.embed(text) for text in texts]


def chroma(st, old):
    collection = stores.chroma_client().create_collection(uuid4().hex)
    for text, metadata in old:
        collection.add(uuid4().hex, stores.embed(text), metadata, text)
    return (
        ChromaStore(collection, embed_all),
        lambda: sorted(collection.get()["documents"]),
        lambda: st.tenant("alice").current(collection.get())["documents"],
    )


def qdrant(st, old):
    from qdrant_client.models import PointStruct

    client = stores.qdrant_client()
    for id, (text, metadata) in enumerate(old):
        point = PointStruct(id=id, vector=stores.embed(text), payload={"text": text, **metadata})
        client.upsert("memories", [point])

    def points():
        return client.scroll("memories", limit=50)[0]

    return (
        QdrantStore(client, "memories", embed_all),
        lambda: sorted(point.payload["text"] for point in points()),
        lambda: [point.payload["text"] for point in st.tenant("alice").current(points())],
    )


REAL = {
    kind.__name__: wrapped(kind)
    for kind in stores.STORES
    if issubclass(kind, stores.LangChain | stores.LlamaIndex)
} | {"Chroma": chroma, "Qdrant": qdrant}


@pytest.mark.parametrize("library", REAL)
def test_a_real_store_follows_the_folder_and_embeds_only_new_text(st, folder, library, monkeypatch):
    old = [
        ("stale", {"source": str(folder / "a.md")}),
        ("gone", {"file_path": str(folder / "gone.md")}),
        ("other", {"source": str(folder.parent / "a.md")}),
    ]
    store, stored, served = REAL[library](st, old)
    embedded, embed = [], stores.embed
    monkeypatch.setattr(stores, "embed", lambda text: embedded.append(text) or embed(text))

    def step(pages, client=st):
        write(folder, pages)
        embedded.clear()
        synced = sync(client, folder, store)
        new = sorted(embedded)
        words = sorted(["other", *(word for words in pages.values() for word in words)])
        assert (stored(), synced.new_chunks) == (words, len(new))
        assert client is not st or sorted(served()) == words
        return new

    assert step({"a.md": ["one", "two"], "b.md": ["three"]}) == ["one", "three", "two"]
    assert step({"a.md": ["one", "two"], "b.md": ["three"]}) == []
    assert step({"a.md": ["zero", "one"], "sub/c.md": ["three"]}) == ["zero"]
    with StillTrue("memory://") as emptied:  # `one` is from an edition that this has never seen
        assert step({"a.md": ["zero", "one"]}, emptied) == []
    assert step({"a.md": ["zero", "one"]}) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_run_may_stop_at_any_step_and_every_page_has_one_whole_edition(folder, seed, monkeypatch):
    monkeypatch.setattr(reconcile, "_CHUNKS_A_CALL", 2)
    monkeypatch.setattr(reconcile, "_CHUNKS_IN_MEMORY", 4)
    rng, steps_left = random.Random(seed), [-1]

    def stop():
        steps_left[0] -= 1
        if steps_left[0] == -1:
            raise Down

    def stoppable(method):
        async def call(*arguments):
            stop()
            return await method(*arguments)

        return call

    monkeypatch.setattr(reconcile.Reconciler, "_call", stoppable(reconcile.Reconciler._call))
    for name in "publish", "withdraw":
        monkeypatch.setattr(Editions, name, stoppable(getattr(Editions, name)))

    def pages():
        paths = ["a.md", "b.md", rng.choice(["c.md", "d.md"])]
        return {path: sorted(rng.choices("uvwxyz", k=3)) for path in paths}

    first, second, third = pages(), pages(), pages()
    for steps in count():
        with StillTrue("memory://", embedding_model="off") as st:
            store, steps_left[0] = Rows(), -1
            write(folder, first)
            sync(st, folder, store)
            write(folder, second)
            steps_left[0] = steps
            try:
                sync(st, folder, store)
                break
            except Down:
                served = store.served(st)
            assert all(served[path] in (first[path], second[path]) for path in ("a.md", "b.md"))
            assert served.keys() & {"c.md", "d.md"}
            write(folder, last := [first, second, third][(steps + seed) % 3])
            sync(st, folder, store)
            assert store.served(st) == last
            assert store.texts() == sorted(word for words in last.values() for word in words)
    assert steps >= 6


def test_a_second_run_writes_nothing_and_an_edit_reopens_only_what_used_it(st, alice, folder):
    store = Rows()
    write(folder, {"a.md": ["one", "two"], "b.md": ["three"]})
    assert sync(st, folder, store).added == ["a.md", "b.md"]
    for row in store.rows.values():
        alice.cached(row["text"], lambda _, use, row=row: len(use([row], fields=Fields())))
    calls = store.calls
    assert (sync(st, folder, store).unchanged, store.calls) == (2, calls)

    write(folder, {"a.md": ["one", "four"]})
    planned = sync(st, folder, store, dry_run=True)
    assert (store.calls, alice.find("two")[0].status) == (calls, "valid")
    synced = sync(st, folder, Rows())  # a store that was lost still withdraws what is gone
    assert (synced.changed, synced.removed) == (planned.changed, planned.removed)
    assert (synced.changed, synced.removed) == (["a.md"], ["b.md"])
    statuses = [alice.find(word)[0].status for word in ("one", "two", "three")]
    assert statuses == ["valid", "reopened", "reopened"]


def test_only_the_folders_own_documents_are_read(st, folder):
    store, secret = Rows(), folder.parent / "secret.md"
    secret.write_text("secret")
    pages = ["a.md", ".hidden.md", ".git/b.md", "drafts/c.md", "UPPER.MD", "photo.png"]
    write(folder, {path: [path] for path in pages} | {"empty.md": []})
    links = {"out.md": secret, "in.md": "a.md", "loop": ".", "self.md": "self.md", "no.md": "x"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    synced = sync(st, folder, store, exclude=["drafts"])
    assert store.served(st) == {"a.md": ["a.md"], "in.md": ["a.md"], "UPPER.MD": ["UPPER.MD"]}
    assert synced.ignored == ["loop", "no.md", "out.md", "photo.png", "pipe.md", "self.md"]


def test_what_cannot_be_read_keeps_its_chunks(st, folder, monkeypatch, caplog):
    store, scandir = Rows(), os.scandir
    write(folder, pages := {"a.md": ["one"], "b.md": ["two"], "c.md": ["x"], "sub/d.md": ["four"]})
    sync(st, folder, store)
    (folder / "a.md").write_bytes(b"caf\xe9")
    (folder / "b.md").write_bytes(b"\0\1")
    (folder / "c.md").write_text("three")
    (folder / os.fsdecode(b"\xe9.md")).write_text("five")
    monkeypatch.setattr(os, "scandir", lambda at: scandir(f"{at}?" if at.name == "sub" else at))
    assert sorted(sync(st, folder, store).failed) == ["a.md", "b.md", "sub/", "\udce9.md"]
    assert store.served(st) == pages | {"c.md": ["three"]}
    assert "'a.md' could not be read" in caplog.text


def test_a_missing_or_empty_folder_removes_nothing_unless_it_is_meant_to(st, folder):
    store = Rows()
    write(folder, {"a.md": ["one"]})
    sync(st, folder, store)
    write(folder, {})
    for root, cause in (folder, "may not be mounted"), (folder / "typo", "cannot be read"):
        with pytest.raises(BadSettings, match=cause):
            sync(st, root, store)
    assert store.served(st) == {"a.md": ["one"]}
    assert (sync(st, folder, store, allow_empty=True).removed, store.rows) == (["a.md"], {})
    write(folder, {"a.md": ["one"]})
    sync(st, folder, store)
    assert store.served(st) == {"a.md": ["one"]}


def test_folders_and_memories_that_share_a_store_leave_each_other_alone(st, folder, monkeypatch):
    monkeypatch.chdir(folder)
    store = Rows()
    others = [{"source": name} for name in ("chat", "https://example.com/a.md", "scan.pdf")]
    others.append({"source": "a.md", "stilltrue_tenant": "reader"})
    store.add([(n, "kept", metadata, None) for n, metadata in enumerate(others)])
    store.add([(9, "old", {"page": "a.md"}, None)])
    write(folder, {"a.md": ["one"], "sub/a.md": ["two"]})
    sync(st, "sub", store, name="sub")
    sync(st, ".", store, name="su")
    assert store.texts() == [*["kept"] * 4, "old", "one", "two", "two"]
    sync(st, ".", store, name="su", exclude="sub/*", old_path=lambda data: data.get("page"))
    assert store.texts() == [*["kept"] * 4, "one", "two"]


def test_an_edition_from_a_faster_clock_is_still_replaced(st, folder):
    st.source("docs/a.md").publish("0", at=datetime.now(UTC) + timedelta(minutes=2))
    write(folder, {"a.md": ["one"]})
    sync(st, folder, store := Rows())
    assert store.served(st) == {"a.md": ["one"]}


def test_the_splitter_loses_no_word_and_a_new_paragraph_changes_few_chunks():
    paragraphs = [f"Paragraph {n} says this. " * (3 + n * 7 % 20) for n in range(40)]
    end = "\n\n## Code\n\n```sh\n# comment\nls\n```\n\n## Soon\n\n## Last\n"
    before = split_markdown(text := "# Title\n\n" + "\n\n".join(paragraphs) + end)
    assert set(re.findall(r"\w+", text)) == set(re.findall(r"\w+", " ".join(before)))
    assert all(chunk.startswith("# Title\n\n") and len(chunk) < 1_600 for chunk in before)
    assert "# Title\n\n## Code\n\n```sh\n# comment\nls\n```" in before
    after = split_markdown(text.replace("\n\n", "\n\nA new one. " + "More. " * 30 + "\n\n", 1))
    assert len(before) > 20
    assert len(set(after) - set(before)) <= 2


async def test_the_async_client_syncs_through_kafka_to_an_async_store(deployment, tenant, folder):
    class AsyncRows(Rows):
        async def add(self, chunks):
            super().add(chunks)

    store = AsyncRows()
    async with AsyncStillTrue(deployment.kafka, prefix=deployment.prefix) as st:
        write(folder, {"a.md": ["one", "two"], "b.md": ["three"]})
        await async_sync_folder(st, folder, store, name=tenant, split=str.split)
        old = list(store.rows.values())
        write(folder, {"a.md": ["one", "four"]})
        synced = await async_sync_folder(st, folder, store, name=tenant, split=str.split)
        hits = await st.tenant(tenant).current(old, fields=Fields())
    assert (synced.changed, synced.removed, synced.new_chunks) == (["a.md"], ["b.md"], 1)
    assert ([hit["text"] for hit in hits], store.texts()) == (["one"], ["four", "one"])


def test_the_command_imports_the_store_and_fails_for_an_unreadable_file(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder.parent)
    write(folder, {"a.md": ["one"], "b.md": ["\0"]})
    (folder.parent / "folder_bot.py").write_text(
        "class Store:\n    chunks = list\n    add = delete = staticmethod(len)\n"
    )
    arguments = ["sync", str(folder), "--name", "docs", "--store", "folder_bot:Store", "--json"]
    result = CliRunner().invoke(app, arguments, env={"STILLTRUE_KAFKA": "memory://"})
    assert (result.exit_code, json.loads(result.stdout)["added"]) == (1, ["a.md"])
    assert "'b.md' could not be read" in result.stderr
