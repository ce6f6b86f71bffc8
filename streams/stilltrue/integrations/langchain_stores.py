"""What LangChain's interface leaves to each vector store: listing it, and which ids it takes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import UUID

from langchain_core.documents import Document

from ..client.adapters.recognise import lineage
from ..errors import InvalidMessage

_PAGE = 500
_CHROMA = "langchain_chroma.Chroma"
_QDRANT = "langchain_qdrant.QdrantVectorStore"


def documents(store: Any) -> Iterator[Document]:
    for ids in _pages(store):
        yield from by_ids(store, ids)


def by_ids(store: Any, ids: Sequence[Any]) -> list[Document]:
    if not (ids := possible_ids(store, ids)):
        return []
    if _CHROMA not in lineage(store):
        return list(store.get_by_ids(ids))
    found = store.get(list(dict.fromkeys(ids)))  # its `get_by_ids` fails on null metadata
    rows = zip(found["ids"], found["documents"], found["metadatas"], strict=True)
    return [Document(text or "", id=id, metadata=metadata or {}) for id, text, metadata in rows]


def possible_ids(store: Any, ids: Sequence[Any]) -> list[Any]:
    """A tenant may have records that this store never held, and Qdrant fails on their ids."""
    given = [id for id in ids if id is not None]
    if _QDRANT not in lineage(store):
        return list(map(str, given))
    return [point for point in map(_point_id, given) if point is not None]


def _point_id(id: Any) -> int | str | None:
    with suppress(ValueError):
        UUID(str(id))
        return str(id)
    return int(id) if str(id).isdecimal() else None


def _pages(store: Any) -> Iterator[list[Any]]:
    kinds = lineage(store)
    if "langchain_core.InMemoryVectorStore" in kinds:
        return iter([list(store.store)])
    if _CHROMA in kinds:
        pages = (store.get(limit=_PAGE, offset=at, include=[])["ids"] for at in count(0, _PAGE))
        return iter(pages.__next__, [])
    if _QDRANT in kinds:
        return _scrolled(store)
    raise InvalidMessage(f"{type(store).__name__} cannot be listed: pass `backfill` its documents.")


def _scrolled(store: Any) -> Iterator[list[Any]]:
    at = None
    while True:
        points, at = store.client.scroll(
            store.collection_name, limit=_PAGE, offset=at, with_payload=False
        )
        yield [point.id for point in points]
        if at is None:
            return
