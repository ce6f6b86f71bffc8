"""Compares a folder with a store and with stilltrue, and removes the differences.

New chunks are stored first, and are withheld until their edition is announced. That announcement
withholds the old ones, which are deleted last. So a document always has the hits of one edition,
and a run may stop at any step. It keeps no state of its own: the next run compares again.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from stilltrue_resolver import Json, batched

from ..client.adapters.fields import stamps_of
from ..client.encoding import as_list
from ..client.session import Session
from ..errors import BadSettings
from .contents import FOLDER, Contents, OldPath
from .documents import Folder
from .editions import Document, Editions
from .stores import Chunk, ChunkStore

_CHUNKS_IN_MEMORY = 2_000
_CHUNKS_A_CALL = 100  # to a store, and so to its embedding model


class Synced(Struct):
    """What a sync did. Documents are named by their paths within the folder."""

    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    unchanged: int = 0
    failed: dict[str, str] = {}  # why each could not be read; its old chunks were kept
    ignored: list[str] = []  # visible files of other types, and links that lead elsewhere
    new_chunks: int = 0  # whose text the store did not have, and had to embed
    deleted_chunks: int = 0


class Reconciler(Struct, kw_only=True, dict=True):
    """One run of a sync. `offload` runs a function that may block, and returns its result."""

    session: Session
    offload: Callable[..., Awaitable[Any]]
    folder: Folder
    store: ChunkStore
    name: str
    read: Callable[[Path], str]
    split: Callable[[str], Iterable[str]]
    old_path: OldPath
    allow_empty: bool
    dry_run: bool

    def __post_init__(self) -> None:
        self._editions = Editions(self.session, self.name)
        self._synced = Synced()
        self._present: set[str] = set()  # the paths of the documents that have text
        self._outdated: list[Any] = []  # the ids of the chunks to delete

    async def run(self) -> Synced:
        """Bring the store and stilltrue in line with the folder."""
        paths = await self.offload(self.folder.paths)
        self._synced.ignored, self._synced.failed = self.folder.ignored, dict(self.folder.unlisted)
        await self._editions.load()
        stored = await self._call(self.store.chunks)
        if hasattr(stored, "__aiter__"):
            stored = [chunk async for chunk in stored]
        self._contents: Contents = await self.offload(Contents, stored, self.name, self._old_path)
        batches = self._batches(paths)
        while documents := await self.offload(next, batches, None):
            await self._update(documents)
        await self._remove_missing()  # only now, since a missing file may have been renamed
        self._synced.deleted_chunks = len(self._outdated)
        if not self.dry_run:
            for ids in batched(self._outdated, _CHUNKS_A_CALL):
                await self._call(self.store.delete, list(ids))
        return self._synced

    def _old_path(self, metadata: Mapping[str, Any]) -> str | None:
        """Return the document of a chunk that was stored in another way, if it has one here."""
        path = self.old_path(metadata)
        return path if isinstance(path, str) and self.folder.is_document(path) else None

    def _batches(self, paths: list[str]) -> Iterator[list[Document]]:
        """Yield the documents that have text, a few at a time."""
        documents: list[Document] = []
        size = 0
        for document in filter(None, map(self._document, paths)):
            documents.append(document)
            if (size := size + len(document.chunks)) >= _CHUNKS_IN_MEMORY:
                yield documents
                documents, size = [], 0
        yield documents

    def _document(self, path: str) -> Document | None:
        try:
            chunks = self.split(self.read(self.folder.root / path))
            texts = [text for text in as_list(chunks, "What `split` returns") if text.strip()]
            return self._editions.document(path, texts) if texts else None
        except Exception as error:  # a user's reader may raise anything for one bad file
            self._synced.failed[path] = str(error) or type(error).__name__
            return None

    async def _update(self, documents: list[Document]) -> None:
        """Store the chunks that are missing, and then announce the editions that are new."""
        usable = await self._usable(documents)
        chunks = [self._chunk(c) for doc in documents for c in doc.chunks if c["id"] not in usable]
        self._synced.new_chunks += sum(chunk.same_as is None for chunk in chunks)
        edited = list(filter(self._record, documents))
        if not self.dry_run:
            for batch in batched(chunks, _CHUNKS_A_CALL):
                await self._call(self.store.add, list(batch))
            await self._editions.publish(edited)

    async def _usable(self, documents: list[Document]) -> set[str]:
        """Return the ids of the stored chunks that will count under the documents' editions.

        A chunk from another edition counts only if stilltrue knows that one. It may not, if the run
        that stored the chunk was interrupted, or if stilltrue has been emptied since.
        """
        usable, doubtful = set(), {}
        for document in documents:
            stamps = self._contents.synced.get(document.path, {})
            for id in stamps.keys() & {chunk["id"] for chunk in document.chunks}:
                if stamps[id].version == document.change["version"]:
                    usable.add(id)
                elif document.path in self._editions.current:
                    doubtful[id] = stamps[id]
        return usable | (doubtful.keys() - await self._editions.withheld(doubtful))

    def _chunk(self, record: Json) -> Chunk:
        source = record["source"]
        metadata = {"source": source["id"], FOLDER: self.name}
        metadata |= stamps_of(record["updated_at"], source=source)
        same_as = self._contents.by_part.get(source["part"])
        return Chunk(record["id"], record["content"], metadata, same_as)

    def _record(self, document: Document) -> bool:
        """Count a document and note its outdated chunks. Return whether its edition is new."""
        path, ids = document.path, {chunk["id"] for chunk in document.chunks}
        self._present.add(path)
        self._outdated += [id for id in self._contents.ids(path) if str(id) not in ids]
        label = self._editions.current.get(path)
        if label == document.change["version"]:
            self._synced.unchanged += 1
            return False
        (self._synced.added if label is None else self._synced.changed).append(path)
        return True

    async def _remove_missing(self) -> None:
        """Withdraw the documents that are gone or empty, but not those that could not be read."""
        announced = self._editions.current.keys() | self._contents.synced.keys()
        known = announced | self._contents.old.keys()
        unlisted = tuple(self.folder.unlisted)
        missing = known - self._present - self._synced.failed.keys()
        self._synced.removed = sorted(path for path in missing if not path.startswith(unlisted))
        if self._synced.removed and not self._present and not self.allow_empty:
            raise BadSettings(
                f"The folder {self.folder.root} has no readable documents, so nothing was removed. "
                "It may not be mounted. To remove them all, give `allow_empty` (--allow-empty)."
            )
        self._outdated += [id for path in self._synced.removed for id in self._contents.ids(path)]
        if not self.dry_run:
            await self._editions.withdraw(filter(announced.__contains__, self._synced.removed))

    async def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        result = await self.offload(method, *arguments)
        return await result if inspect.isawaitable(result) else result
