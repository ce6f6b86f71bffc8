"""A LlamaIndex node postprocessor that gives only what is still true, and writes to its index."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import UNSET, UnsetType

from ..client.adapters.fields import Fields
from ..client.answers import Id, Receipt, When
from ..client.blocking import Tenant
from ..errors import InvalidMessage
from .mirror import Mirror, needs

with needs("llama-index"):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle


class CurrentNodes(BaseNodePostprocessor):
    """One tenant's view of `index`. Put it before any other postprocessor."""

    _index: VectorStoreIndex = PrivateAttr()
    _mirror: Mirror = PrivateAttr()

    def __init__(
        self, index: VectorStoreIndex, tenant: Tenant, *, fields: Fields | None = None
    ) -> None:
        super().__init__()
        self._index = index
        self._mirror = Mirror(tenant, fields, self._remove)

    @classmethod
    def class_name(cls) -> str:
        return "CurrentNodes"

    def insert_nodes(
        self, nodes: Sequence[BaseNode], *, at: When | None = None, **kwargs: Any
    ) -> None:
        """Add nodes, or rewrite those whose ids the index has. `at` is their date."""
        held = self._held([node.node_id for node in nodes])
        self._mirror.require_own(node.metadata for node in held)
        stamped = self._mirror.track(list(nodes), at)
        if held and self._index.vector_store.stores_text:
            stamped = self._index._get_node_with_embedding(stamped)  # what may fail goes first
            self._drop(held)  # some stores would keep the old node, or both
        self._index.insert_nodes(stamped, **kwargs)

    def delete_nodes(self, node_ids: list[str]) -> None:
        self._mirror.require_own(node.metadata for node in self._held(node_ids))
        self._mirror.delete(node_ids)

    def delete_ref_doc(self, ref_doc_id: str) -> None:
        """Delete this tenant's nodes of one document."""
        self._mirror.delete([one.node_id for one in self._own() if one.ref_doc_id == ref_doc_id])

    def forget(self, id: Id | UnsetType = UNSET, *, fact: Any = UNSET) -> Receipt:
        """Erase a node, a fact, or with no argument the whole tenant, here and in the index."""
        return self._mirror.forget(id, fact)

    def backfill(
        self,
        nodes: Iterable[BaseNode] | None = None,
        *,
        where: Callable[[BaseNode], bool] = lambda _: True,
    ) -> int:
        """Take what the index already holds as this tenant's; in a shared one, give `where`."""
        return self._mirror.backfill(filter(where, self._own(nodes)))

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return self._mirror.current(nodes)

    def _own(self, nodes: Iterable[BaseNode] | None = None) -> Iterable[BaseNode]:
        try:
            held = self._read(None) if nodes is None else nodes
        except NotImplementedError:
            name = type(self._index.vector_store).__name__
            raise InvalidMessage(f"{name} cannot be listed: name the nodes yourself.") from None
        return (node for node in held if self._mirror.owns(node.metadata))

    def _read(self, ids: list[str] | None) -> list[BaseNode]:
        index = self._index
        if index.vector_store.stores_text:
            return index.vector_store.get_nodes(ids)
        listed = index.index_struct.nodes_dict.values() if ids is None else ids
        found = (index.docstore.get_document(id, raise_error=False) for id in listed)
        return [node for node in found if node is not None]

    def _held(self, ids: list[str]) -> list[BaseNode]:
        with suppress(NotImplementedError):
            return self._read(ids) if ids else []
        return []

    def _remove(self, ids: list[Any]) -> None:
        names = list(map(str, ids))
        try:
            self._drop([node for node in self._read(names) if self._mirror.owns(node.metadata)])
        except NotImplementedError:
            self._index.delete_nodes(names, delete_from_docstore=True)

    def _drop(self, nodes: list[BaseNode]) -> None:
        if nodes:
            self._index.delete_nodes([one.node_id for one in nodes], delete_from_docstore=True)
