"""What a folder's sync needs of a vector store, and how each known store provides it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Protocol

from stilltrue_resolver import Json

from ..client.adapters.recognise import lookup_by_class
from ..errors import BadSettings
from ..integrations import qdrant

Embed = Callable[[list[str]], Any]  # gives a vector for each text
Stored = tuple[Any, Mapping[str, Any]]  # a chunk's id and metadata

_CHROMA_PAGE = 5_000


class Chunk(NamedTuple):
    """A chunk to store. Its `metadata` holds only strings, and must be stored as it is."""

    id: str  # a UUID
    text: str
    metadata: dict[str, str]
    same_as: str | None  # a stored chunk with the same text, whose vector may be copied


class ChunkStore(Protocol):
    """A store of your own. With the async client, its methods may be async too."""

    def chunks(self) -> Iterable[Stored]:
        """Return the id and the metadata of everything in the store."""

    def add(self, chunks: list[Chunk]) -> object:
        """Embed and store chunks, in place of any with the same ids."""

    def delete(self, ids: list[Any]) -> object:
        """Delete chunks."""


class ChromaStore:
    """A Chroma collection. Without `embed`, the collection's own embedding function is used."""

    def __init__(self, collection: Any, embed: Embed | None = None) -> None:
        self._collection = collection
        self._embed = embed

    def chunks(self) -> Iterator[Stored]:
        for offset in count(0, _CHROMA_PAGE):
            page = self._collection.get(limit=_CHROMA_PAGE, offset=offset, include=["metadatas"])
            if not page["ids"]:
                return
            yield from zip(page["ids"], (data or {} for data in page["metadatas"]), strict=True)

    def add(self, chunks: list[Chunk]) -> None:
        copies, new = _with_vectors(chunks, self.vectors)
        if copies:
            self._upsert([chunk for chunk, _ in copies], [vector for _, vector in copies])
        if new:
            self._upsert(new, self._embed([chunk.text for chunk in new]) if self._embed else None)

    def delete(self, ids: list[Any]) -> None:
        self._collection.delete(ids)

    def vectors(self, ids: list[str]) -> Json:
        """Return the vectors of stored chunks, by id."""
        rows = self._collection.get(ids, include=["embeddings"])
        return {id: row.tolist() for id, row in zip(rows["ids"], rows["embeddings"], strict=True)}

    def _upsert(self, chunks: list[Chunk], vectors: Any) -> None:
        ids, texts, metadatas, _ = map(list, zip(*chunks, strict=True))
        self._collection.upsert(ids, embeddings=vectors, documents=texts, metadatas=metadatas)


class QdrantStore:
    """A Qdrant collection. `embed` turns a list of texts into a list of vectors.

    For named vectors, it gives a dict of them for each text. A point's payload holds its text under
    `text_field`, beside its metadata.
    """

    def __init__(
        self, client: Any, collection: str, embed: Embed, *, text_field: str = "text"
    ) -> None:
        self._client = client
        self._collection = collection
        self._embed = embed
        self._text_field = text_field

    def chunks(self) -> Iterator[Stored]:
        for points in qdrant.pages(self._client, self._collection, with_payload=True):
            yield from ((point.id, self._metadata(point.payload or {})) for point in points)

    def add(self, chunks: list[Chunk]) -> None:
        from qdrant_client.models import PointStruct  # an optional library

        embedded, new = _with_vectors(chunks, self._vectors)
        if new:
            embedded += zip(new, self._embed([chunk.text for chunk in new]), strict=True)
        points = [
            PointStruct(id=chunk.id, vector=vector, payload=self._payload(chunk))
            for chunk, vector in embedded
        ]
        self._client.upsert(self._collection, points)

    def delete(self, ids: list[Any]) -> None:
        self._client.delete(self._collection, ids)

    def _vectors(self, ids: list[str]) -> Json:
        points = self._client.retrieve(self._collection, ids, with_payload=False, with_vectors=True)
        return {point.id: point.vector for point in points}

    def _payload(self, chunk: Chunk) -> Json:
        return {self._text_field: chunk.text, **chunk.metadata}

    def _metadata(self, payload: Json) -> Json:
        return payload


class _LangChainQdrant(QdrantStore):
    def __init__(self, store: Any) -> None:
        embed = store._build_vectors  # which knows whether they are dense, sparse or both
        super().__init__(
            store.client, store.collection_name, embed, text_field=store.content_payload_key
        )
        self._metadata_field = store.metadata_payload_key

    def _payload(self, chunk: Chunk) -> Json:
        return {self._text_field: chunk.text, self._metadata_field: chunk.metadata}

    def _metadata(self, payload: Json) -> Json:
        return payload.get(self._metadata_field) or {}


class _LangChainInMemory:
    def __init__(self, store: Any) -> None:
        self._store = store

    def chunks(self) -> list[Stored]:
        return [(id, entry["metadata"]) for id, entry in self._store.store.items()]

    def add(self, chunks: list[Chunk]) -> None:
        entries = self._store.store
        embedded, new = _with_vectors(chunks, lambda ids: {i: entries[i]["vector"] for i in ids})
        if new:
            vectors = self._store.embeddings.embed_documents([chunk.text for chunk in new])
            embedded += zip(new, vectors, strict=True)
        for (id, text, metadata, _), vector in embedded:
            entries[id] = {"id": id, "vector": vector, "text": text, "metadata": metadata}

    def delete(self, ids: list[Any]) -> None:
        self._store.delete(ids)


class _LlamaIndex:
    def __init__(self, index: Any) -> None:
        from ..integrations.llama_index_stores import nodes_of  # needs an optional library

        self._index = index
        self._nodes = nodes_of(index)

    def chunks(self) -> Iterator[Stored]:
        return ((node.node_id, node.metadata) for node in self._nodes.all())

    def add(self, chunks: list[Chunk]) -> None:
        copies, new = _with_vectors(chunks, self._vectors)
        nodes = [self._node(*copy) for copy in copies] + [self._node(chunk, None) for chunk in new]
        nodes = self._index._get_node_with_embedding(nodes)  # before deleting: it may fail
        if self._index.vector_store.stores_text:
            self._nodes.clear_for_rewrite(self._nodes.replaced_by(nodes))
        self._index.insert_nodes(nodes)

    def delete(self, ids: list[Any]) -> None:
        self._nodes.delete(ids)

    def _node(self, chunk: Chunk, vector: Any) -> Any:
        from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode

        document = RelatedNodeInfo(node_id=chunk.metadata["source"])
        return TextNode(
            id_=chunk.id,
            text=chunk.text,
            embedding=vector,
            metadata=chunk.metadata,
            excluded_embed_metadata_keys=list(chunk.metadata),  # so that a rename keeps the vector
            excluded_llm_metadata_keys=[name for name in chunk.metadata if name != "source"],
            relationships={NodeRelationship.SOURCE: document},
        )

    def _vectors(self, ids: list[str]) -> Json:
        store = self._index.vector_store
        match type(store).__name__:
            case "SimpleVectorStore":
                return {id: store.get(id) for id in ids}
            case "ChromaVectorStore":
                return ChromaStore(store.client).vectors(ids)
        return {node.node_id: node.embedding for node in self._nodes.by_ids(ids) if node.embedding}


_KNOWN: dict[str, Callable[[Any], ChunkStore]] = {
    "chromadb.Collection": ChromaStore,
    "langchain_chroma.Chroma": lambda store: ChromaStore(
        store._collection, store.embeddings and store.embeddings.embed_documents
    ),
    "langchain_core.InMemoryVectorStore": _LangChainInMemory,
    "langchain_qdrant.QdrantVectorStore": _LangChainQdrant,
    "llama_index.VectorStoreIndex": _LlamaIndex,
    "stilltrue.CurrentVectorStore": lambda wrapper: as_chunk_store(wrapper.store),
}


def as_chunk_store(store: Any) -> ChunkStore:
    """Return a known library's store as a `ChunkStore`, or the store itself if it is one."""
    if adapt := lookup_by_class(store, _KNOWN):
        return adapt(store)
    if all(callable(getattr(store, name, None)) for name in ("chunks", "add", "delete")):
        own: ChunkStore = store
        return own
    raise BadSettings(
        f"{type(store).__name__} is not a store that stilltrue can list. Pass an object with the "
        "methods `chunks`, `add` and `delete`, or for a Qdrant client a `QdrantStore`."
    )


def _with_vectors(
    chunks: Sequence[Chunk], vectors_of: Callable[[list[str]], Json]
) -> tuple[list[tuple[Chunk, Any]], list[Chunk]]:
    """Return the chunks whose text the store has a vector for, each with it, and the others."""
    ids = list({chunk.same_as for chunk in chunks if chunk.same_as})
    vectors = vectors_of(ids) if ids else {}
    copies = [(chunk, vectors[chunk.same_as]) for chunk in chunks if chunk.same_as in vectors]
    return copies, [chunk for chunk in chunks if chunk.same_as not in vectors]
