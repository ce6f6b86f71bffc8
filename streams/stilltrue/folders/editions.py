"""Reads and announces the editions of a folder's documents, each of which is a shared source."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import asdict

from stilltrue_resolver import EVERY_TENANT, Json, batched, limits, times

from ..client.adapters.chunks import Chunks
from ..client.adapters.fields import instant
from ..client.encoding import now
from ..client.session import Session, TenantSession
from ..client.sources import part_hash
from ..client.types import Edition
from .contents import Stamp


class Document(NamedTuple):
    """A file, split into the chunks of an edition."""

    path: str
    change: Json  # announces the edition, once it has a date
    chunks: list[Json]  # each with its `id`, `content` and `source`


class Editions:
    """The sources of the folder `name`. A document's source has the id `name/path`."""

    def __init__(self, session: Session, name: str) -> None:
        self._shared = TenantSession(session, EVERY_TENANT)
        self._prefix = f"{name}/"
        self._entries: dict[str, Json] = {}
        self.current: dict[str, str] = {}  # the label of each document's edition, by path

    async def load(self) -> None:
        """Read which editions are current."""
        for entry in (await self._shared.ask_pages("sources", op="sources"))["sources"]:
            if entry["kind"] == "source" and str(entry["id"]).startswith(self._prefix):
                self._entries[path := entry["id"].removeprefix(self._prefix)] = entry
                if entry["version"] is not None:
                    self.current[path] = entry["version"]

    def document(self, path: str, texts: list[str]) -> Document:
        """Return the document with these chunks. Raise if its new edition would be refused."""
        identity = self._identity(path)
        chunks = Chunks(texts, None, self._shared.fact_key, part_hash)
        parts = {name: name for name in chunks.parts}  # a chunk is named by its hash
        change = identity | {"version": chunks.version, "parts": parts}
        if self.current.get(path) != chunks.version:
            self._shared.shared.encode_write("changes", change | {"changed_at": now()})
        edition = Edition("source", identity["id"], chunks.version, parts)
        return Document(path, change, chunks.stamped(identity, edition, now()).chunks)

    async def withheld(self, stamps: Mapping[str, Stamp]) -> set[str]:
        """Return the ids of those chunks that a recall would withhold."""
        stranger = TenantSession(self._shared.shared, uuid4().hex)  # has erased nothing itself
        withheld: set[str] = set()
        for ids in batched(list(stamps), limits.ITEMS):
            candidates = [{"id": id, "source": asdict(stamps[id])} for id in ids]
            recall = await stranger.ask(candidates=candidates, current_fact_resolver={})
            withheld.update(entry["id"] for entry in recall["withheld"])
        return withheld

    async def publish(self, documents: Iterable[Document]) -> None:
        """Make these documents' editions current."""
        changes = (doc.change | {"changed_at": self._date(doc.path)} for doc in documents)
        await self._shared.send("changes", changes)

    async def withdraw(self, paths: Iterable[str]) -> None:
        """Withdraw these documents' sources."""
        deletes = (
            self._identity(path) | {"op": "delete", "at": self._date(path)} for path in paths
        )
        await self._shared.send("changes", deletes)

    def _identity(self, path: str) -> Json:
        return {"tenant": EVERY_TENANT, "kind": "source", "id": self._prefix + path}

    def _date(self, path: str) -> str | None:
        """Return the present, or a later time if the last edition came from a faster clock."""
        last = times.optional(self._entries.get(path, {}).get("changed_at"), "changed_at")
        return times.format(max(instant(now()), last + 1))
