"""Brings a vector store and stilltrue in line with a folder of documents."""

from .reconcile import Synced
from .splitting import split_markdown
from .stores import ChromaStore, Chunk, ChunkStore, QdrantStore
from .sync import async_sync_folder, sync_folder

__all__ = [
    "ChromaStore",
    "Chunk",
    "ChunkStore",
    "QdrantStore",
    "Synced",
    "async_sync_folder",
    "split_markdown",
    "sync_folder",
]
