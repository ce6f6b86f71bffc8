"""Tells which library some hits came from, by the names of their classes or their keys."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from ...errors import InvalidMessage
from . import libraries
from .adapter import Adapter, Pair, Row
from .fields import Fields

T = TypeVar("T")

_ADAPTERS: dict[str, Adapter] = {
    "langchain_core.Document": libraries.LangChainDocument(),
    "langgraph.Item": libraries.LangGraphItem(),
    "llama_index.BaseNode": libraries.LlamaIndexNode(),
    "llama_index.NodeWithScore": libraries.LlamaIndexNode(),
    "qdrant_client.ScoredPoint": libraries.QdrantPoint(),
    "qdrant_client.Record": libraries.QdrantPoint(),
    "qdrant_client.PointStruct": libraries.QdrantPoint(),
    "pinecone.ScoredVector": libraries.PineconeMatch(),
    "pinecone.Vector": libraries.PineconeMatch(),
}
_RESPONSES = {"qdrant_client.QueryResponse": "points", "pinecone.QueryResponse": "matches"}
_CHROMAS = ("ids", "documents", "metadatas", "distances", "embeddings", "uris", "data")


class Found(NamedTuple):
    """The hits of each search in a response, and how to put others in their place."""

    searches: list[list[Any]]
    adapter: Adapter | None  # None: they are records or ids already
    pack: Callable[[list[list[Any]]], Any]


def recognise(hits: Any, fields: Fields | None) -> Found:
    if isinstance(hits, Mapping) and "ids" in hits:
        return _chroma(hits)
    if isinstance(hits, Mapping) and isinstance(hits.get("results"), list):
        return _listed(hits["results"], fields, lambda new: {**hits, "results": new})
    if name := _known(hits, _RESPONSES):
        return _listed(getattr(hits, name), fields, lambda new: _with(hits, name, new))
    is_one_hit = _known(hits, _ADAPTERS) is not None or isinstance(hits, Mapping | str | bytes)
    if is_one_hit or not isinstance(hits, Iterable):
        raise InvalidMessage("`hits` must be a list; put a single hit in one.")
    return _listed(hits, fields, list)


def _listed(given: Iterable[Any], fields: Fields | None, pack: Callable[[Any], Any]) -> Found:
    hits = list(given)
    adapters = {(type(one := _adapter(hit, fields)), type(hit) is tuple): one for hit in hits}
    if len(adapters) > 1:
        raise InvalidMessage("The hits are of different types; pass each store's on their own.")
    return Found([hits], next(iter(adapters.values()), None), lambda new: pack(new[0]))


def _adapter(hit: Any, fields: Fields | None) -> Adapter | None:
    if isinstance(hit, str | int | float | UUID):
        return None
    if adapter := _known(hit, _ADAPTERS):
        return adapter
    if isinstance(hit, Mapping):
        if "memory" in hit and "hash" in hit and "id" in hit:
            return libraries.Mem0Memory()
        return None if fields is None else Row(fields)
    if type(hit) is tuple and len(hit) == 2 and (inner := _adapter(hit[0], fields)):
        return Pair(inner)
    raise InvalidMessage(
        f"A hit of type {type(hit).__name__} is not one that stilltrue knows. "
        "Pass dicts, and name their fields with `fields=Fields(...)`."
    )


def _known(thing: object, table: Mapping[str, T]) -> T | None:
    return next((table[name] for name in lineage(thing) if name in table), None)


def lineage(thing: object) -> list[str]:
    """Its class and all their bases, each as `package.Class`."""
    kind: type = type(thing)
    return _lineage(kind)


@lru_cache(maxsize=256)
def _lineage(kind: type) -> list[str]:
    return [f"{one.__module__.partition('.')[0]}.{one.__name__}" for one in kind.__mro__]


def _with(response: Any, name: str, hits: list[Any]) -> Any:
    response = copy(response)
    setattr(response, name, hits)
    return response


def _chroma(columns: Mapping[str, Any]) -> Found:
    """`query` gives each column as one list for each query; `get` gives it flat."""
    names = [name for name in _CHROMAS if columns.get(name) is not None]
    if len({len(columns[name]) for name in names}) != 1:
        raise InvalidMessage("The hits' columns differ in length.")
    nested = any(isinstance(ids, list) for ids in columns["ids"])
    tables = zip(*(columns[name] if nested else [columns[name]] for name in names), strict=True)
    searches = [
        [dict(zip(names, row, strict=True)) for row in zip(*table, strict=True)] for table in tables
    ]

    def pack(new: list[list[Any]]) -> Any:
        kept = dict.fromkeys([*names, *(name for rows in new for row in rows for name in row)])
        filled = {name: [[row[name] for row in rows] for rows in new] for name in kept}
        return {**columns, **{name: one if nested else one[0] for name, one in filled.items()}}

    return Found(searches, libraries.ChromaRow(), pack)
