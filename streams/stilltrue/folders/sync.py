"""The calls that sync a folder, for the blocking client and for the async one."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from ..client.async_client import AsyncStillTrue
from ..client.session import Session
from ..client.sync_client import StillTrue
from ..client.transport.thread import finish
from ..errors import BadSettings
from .contents import OldPath
from .documents import TEXT_FILES, Folder, read_text
from .reconcile import Reconciler, Synced
from .splitting import split_markdown
from .stores import as_chunk_store

log = logging.getLogger("stilltrue")


class Options(TypedDict, total=False):
    """The options of `sync_folder`."""

    include: Sequence[str]  # patterns of the files that are documents
    exclude: Sequence[str]  # patterns of the files and subfolders to leave out
    read: Callable[[Path], str]  # gives a file's text
    split: Callable[[str], Iterable[str]]  # gives a text's chunks
    old_path: OldPath  # gives the path of a chunk that was stored in another way, from its metadata
    allow_empty: bool  # whether a folder with no documents removes them all
    dry_run: bool  # whether only to report what would change


def sync_folder(
    st: StillTrue,
    folder: str | os.PathLike[str],
    store: Any,
    *,
    name: str,
    **options: Unpack[Options],
) -> Synced:
    """Bring a vector store and stilltrue in line with a folder, and return what changed.

    Each document is the shared source `name/path`. `name` tells this folder's chunks from the
    others in `store`, so give each folder its own, and keep it. It is safe to repeat or interrupt.

    Raises `BadSettings` if the folder cannot be read, or has lost all its documents.
    """
    if not isinstance(st, StillTrue):
        raise TypeError("`sync_folder` takes a StillTrue; `async_sync_folder` an AsyncStillTrue.")
    return finish(_sync(st.session, _inline, folder, store, name, **options))


async def async_sync_folder(
    st: AsyncStillTrue,
    folder: str | os.PathLike[str],
    store: Any,
    *,
    name: str,
    **options: Unpack[Options],
) -> Synced:
    """Do what `sync_folder` does. The files and the store are used in a thread."""
    return await _sync(st.session, asyncio.to_thread, folder, store, name, **options)


async def _sync(
    session: Session,
    offload: Callable[..., Awaitable[Any]],
    root: str | os.PathLike[str],
    store: Any,
    name: str,
    *,
    include: Sequence[str] = TEXT_FILES,
    exclude: Sequence[str] = (),
    read: Callable[[Path], str] = read_text,
    split: Callable[[str], Iterable[str]] = split_markdown,
    old_path: OldPath | None = None,
    allow_empty: bool = False,
    dry_run: bool = False,
) -> Synced:
    if not isinstance(name, str) or not name or "/" in name:
        raise BadSettings("A folder's `name` must be a word without `/`, such as 'handbook'.")
    if not callable(read) or not callable(split):
        raise TypeError("`read` and `split` take functions, such as `splitter.split_text`.")
    folder = Folder(root, include, exclude)
    synced = await Reconciler(
        session=session,
        offload=offload,
        folder=folder,
        store=as_chunk_store(store),
        name=name,
        read=read,
        split=split,
        old_path=old_path or folder.old_path,
        allow_empty=allow_empty,
        dry_run=dry_run,
    ).run()
    for path, cause in synced.failed.items():
        log.warning("%r could not be read, and keeps its old chunks: %s", path, cause)
    return synced


async def _inline(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
