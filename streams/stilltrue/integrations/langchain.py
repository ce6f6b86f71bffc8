"""A LangChain vector store, and a retriever, that give only what is still true."""

from asyncio import to_thread
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from msgspec import UNSET, UnsetType

from stilltrue_resolver.rules.identity import normal

from ..client.adapters.fields import Fields
from ..client.answers import Id, Receipt, When
from ..client.blocking import Tenant
from ..errors import InvalidMessage
from .mirror import Mirror, needs

with needs("langchain"):
    from langchain_core.callbacks import (
        AsyncCallbackManagerForRetrieverRun,
        CallbackManagerForRetrieverRun,
    )
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.runnables import Runnable
    from langchain_core.vectorstores import VectorStore

    from . import langchain_stores

Scored = list[tuple[Document, float]]


class CurrentVectorStore(VectorStore):
    """One tenant's view of `store`."""

    def __init__(self, store: VectorStore, tenant: Tenant, *, fields: Fields | None = None) -> None:
        self.store = store
        self._mirror = Mirror(tenant, fields, self._remove)

    @property
    def embeddings(self) -> Embeddings | None:
        return self.store.embeddings

    def add_documents(
        self, documents: list[Document], *, at: When | None = None, **kwargs: Any
    ) -> list[str]:
        """Add documents, or rewrite those whose ids the store has. `at` is their date."""
        ids = kwargs.pop("ids", None) or [document.id for document in documents]
        if len(ids) != len(documents):
            raise InvalidMessage(f"There are {len(ids)} `ids` for {len(documents)} documents.")
        named = [one.model_copy(update={"id": id}) for one, id in zip(documents, ids, strict=True)]
        self._mirror.require_own(one.metadata for one in self._held(ids))
        stamped = self._mirror.track(named, at)
        ids = [one.id if id is None else id for id, one in zip(ids, stamped, strict=True)]
        return self.store.add_documents(stamped, ids=ids, **kwargs) if stamped else []

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        if ids is None or kwargs:
            raise InvalidMessage("`delete` takes only `ids`, since the table must know what went.")
        self._mirror.require_own(one.metadata for one in self._held(ids))
        self._mirror.delete(ids)
        return True

    def forget(self, id: Id | UnsetType = UNSET, *, fact: Any = UNSET) -> Receipt:
        """Erase a document, a fact, or with no argument the whole tenant, here and in the store."""
        return self._mirror.forget(id, fact)

    def backfill(
        self,
        documents: Iterable[Document] | None = None,
        *,
        where: Callable[[Document], bool] = lambda _: True,
    ) -> int:
        """Take what the store already holds as this tenant's; in a shared store, give `where`."""
        held = langchain_stores.documents(self.store) if documents is None else documents
        return self._mirror.backfill(d for d in held if self._mirror.owns(d.metadata) and where(d))

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        held = langchain_stores.by_ids(self.store, ids)
        return self._mirror.still_current([one for one in held if self._mirror.owns(one.metadata)])

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self._mirror.current(self.store.similarity_search(query, k, **kwargs))

    def similarity_search_with_score(self, *args: Any, **kwargs: Any) -> Scored:
        return self._mirror.current(self.store.similarity_search_with_score(*args, **kwargs))

    def similarity_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        return self._mirror.current(self.store.similarity_search_by_vector(*args, **kwargs))

    def max_marginal_relevance_search(self, *args: Any, **kwargs: Any) -> list[Document]:
        return self._mirror.current(self.store.max_marginal_relevance_search(*args, **kwargs))

    def max_marginal_relevance_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        search = self.store.max_marginal_relevance_search_by_vector
        return self._mirror.current(search(*args, **kwargs))

    def _similarity_search_with_relevance_scores(self, *args: Any, **kwargs: Any) -> Scored:
        search = self.store.similarity_search_with_relevance_scores
        return self._mirror.current(search(*args, **kwargs))

    async def _asimilarity_search_with_relevance_scores(self, *args: Any, **kwargs: Any) -> Scored:
        return await to_thread(self._similarity_search_with_relevance_scores, *args, **kwargs)

    @classmethod
    def from_texts(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Make your own store, wrap it, and call `add_texts`.")

    def _held(self, ids: Sequence[Any]) -> list[Document]:
        with suppress(NotImplementedError):
            return langchain_stores.by_ids(self.store, ids)
        return []

    def _remove(self, ids: list[Any]) -> None:
        theirs = [one for one in self._held(ids) if not self._mirror.owns(one.metadata)]
        spared = {normal(record["id"]) for record in self._mirror.records(theirs)}
        own = [id for id in ids if normal(id) not in spared]
        possible = langchain_stores.possible_ids(self.store, own)
        if possible and self.store.delete(possible) is False:  # to some, no ids means all
            raise RuntimeError(f"{type(self.store).__name__} did not delete; call again.")


class CurrentRetriever(BaseRetriever):
    """Any retriever's documents, made current. It writes nothing."""

    retriever: Runnable[str, list[Document]]
    tenant: Tenant
    fields: Fields | None = None

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        found = self.retriever.invoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
        return list(self.tenant.current(found, fields=self.fields))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        found = await self.retriever.ainvoke(
            query, {"callbacks": run_manager.get_child()}, **kwargs
        )
        return list(await to_thread(self.tenant.current, found, fields=self.fields))
