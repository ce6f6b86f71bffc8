"""Presents the caller's hits as records, and returns results in the hits' own type."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from stilltrue_resolver import FactKey, Json, Recall, normalize

from ...errors import InvalidMessage
from ..encoding import id_text, refusals, without_none
from ..types import Id
from ..validation.dates import metadata_deadlines
from .adapter import Adapter, pick
from .fields import TENANT, VALIDITY, Fields, Parts, only_fact, stamped_source, stamps_of
from .filters import Where, matches
from .libraries import LangGraphItem
from .recognise import recognise

_UPDATED_FIELDS = ("id", "updated_at", "valid_from", "source")


class Hits:
    """A search's response of any known type. Chroma's may hold several searches."""

    def __init__(self, hits: Any, fields: Fields | None, fact_key: FactKey) -> None:
        self._searches, self._adapter, self._pack = recognise(hits, fields)
        self._fields = fields or Fields()
        self._fact_key = fact_key

    @property
    def all(self) -> list[Any]:
        """The hits of all searches."""
        return [hit for search in self._searches for hit in search]

    def records(self) -> list[Json]:
        """Return each hit as a record."""
        return [self._record(hit) for hit in self.all]

    def identities(self) -> list[Json]:
        """Return records for their ids and facts only, even if their dates are malformed."""
        if self._adapter is None:
            return self.records()
        with refusals():
            read = (self._read(self._adapter, hit) for hit in self.all)
            return [fields.record(parts, self._fact_key) for fields, parts in read]

    def new_versions(self) -> list[Json]:
        """Return the records to write. Each has an id, and a date only if the caller gave one."""
        versions = [{"id": str(uuid4())} | record for record in self.records()]
        if self._adapter is not None:
            for hit, version in zip(self.all, versions, strict=True):
                fields, parts = self._read(self._adapter, hit)
                with refusals():
                    version.pop("updated_at", None)
                    version |= without_none(updated_at=fields.date_of_write(parts))
        return versions

    @property
    def has_bare_ids(self) -> bool:
        """Whether any hit is only an id."""
        return self._adapter is None and not all(isinstance(hit, Mapping) for hit in self.all)

    def candidates(self, tenant: Id) -> list[list[Json]]:
        """Return the candidates of each search's recall request."""
        if self._adapter is None:
            return [list(map(self._record, search)) for search in self._searches]
        return [
            [self._candidate(tenant, rank, hit) for rank, hit in enumerate(search)]
            for search in self._searches
        ]

    def may_exclude(self, where: Where | None) -> bool:
        """Return whether `resolved` may exclude a winner, and so needs the supersession chain."""
        return where is not None or isinstance(self._adapter, LangGraphItem)

    def resolved(self, recalls: list[Recall], where: Where | None = None) -> Any:
        """Return each search's winners, in the type that the hits came in.

        Those that `where` excludes are left out, and each recall then lists their hits as withheld.
        """
        pairs = zip(self._searches, recalls, strict=True)
        return self._pack([self._winners(hits, recall, where) for hits, recall in pairs])

    def stamped(self, updates: list[Json]) -> Any:
        """Return copies of the hits with the `id`, dates, `tenant` and `source` of each update."""
        copies = iter(self._copies(updates))
        return self._pack([[next(copies) for _ in search] for search in self._searches])

    def _record(self, hit: Any) -> Json:
        if self._adapter is None:
            if not isinstance(hit, Mapping):
                return {"id": hit}
            return {**hit, **metadata_deadlines(hit), **stamped_source(hit)}
        fields, parts = self._read(self._adapter, hit)
        with refusals():
            return fields.record(parts, self._fact_key) | fields.dates(parts)

    def _read(self, adapter: Adapter, hit: Any) -> tuple[Fields, Parts]:
        parts = adapter.parts(hit)
        return self._fields.guessed(parts.data) if adapter.free_layout else self._fields, parts

    def _candidate(self, tenant: Id, rank: int, hit: Any) -> Json:
        """Return a hit as a candidate. Its rank is its score, as some stores score by distance."""
        record = self._record(hit)
        if "id" not in record:
            raise InvalidMessage(f"Hit {rank} has no id, so nothing can be known about it.")
        if id_text(record.get("tenant", tenant)) != id_text(tenant):
            advice = f"filter the search, for example by `{TENANT}`"
            raise InvalidMessage(f"Hit {rank} belongs to another tenant: {advice}.")
        needed = ("updated_at" if record.get("updated_at") else "content"), "source", *VALIDITY
        fact = only_fact(record, self._fact_key)
        return pick(record, "id", *needed) | {"metadata": fact, "score": -rank}

    def _winners(self, hits: list[Any], recall: Recall, where: Where | None) -> list[Any]:
        promoted = set(map(normalize, recall.promoted))
        winners = []
        for memory in recall.memories:
            winner = self._winner(hits, memory, normalize(memory["id"]) in promoted)
            if winner is not None and (where is None or self._passes(winner, where)):
                winners.append(winner)
            else:
                _withhold(recall, memory["id"])
        return winners

    def _winner(self, hits: list[Any], memory: Json, is_promoted: bool) -> Any:
        if self._adapter is None:
            return memory
        # A promoted record has the score of the hit that it replaces, which gives the hit's rank.
        hit = hits[-memory["hit_score" if "hit_score" in memory else "score"]]
        return self._promoted(self._adapter, memory, hit) if is_promoted else hit

    def _passes(self, hit: Any, where: Where) -> bool:
        if callable(where):
            return bool(where(hit))
        if not isinstance(where, Mapping):
            raise InvalidMessage("`where` must be a function of a hit, or a dict of conditions.")
        if self._adapter is None:
            return matches(where, {**hit, **(hit.get("metadata") or {})})
        fields, parts = self._read(self._adapter, hit)
        return matches(where, self._adapter.filterable(hit) | fields.flattened(parts.data))

    def _promoted(self, adapter: Adapter, record: Json, like: Any) -> Any:
        """Return a record in the type of the hit that it replaces; None if in another namespace."""
        fields, parts = self._read(adapter, like)
        if adapter.free_layout:  # text needs a field, even where the hit had none
            fields = fields.guessed({"content": record.get("content")})
        promoted = adapter.build(fields.parts(record, self._fact_key, parts), like)
        changes_namespace = parts.namespace and adapter.parts(promoted).namespace != parts.namespace
        return None if changes_namespace else promoted

    def _copies(self, updates: list[Json]) -> list[Any]:
        if self._adapter is None:
            pairs = zip(self.records(), updates, strict=True)
            return [record | pick(update, *_UPDATED_FIELDS) for record, update in pairs]
        edits = []
        for hit, update in zip(self.all, updates, strict=True):
            fields, parts = self._read(self._adapter, hit)
            with refusals():
                stamps = stamps_of(update.get("updated_at"), **pick(update, "tenant", "source"))
                dates = fields.dates(parts._replace(extra={})) | pick(update, "valid_from")
                stamps |= fields.validity_stamps(parts.data, dates)
                edits.append((update["id"], fields.stamped(parts.data, stamps)))
        return self._adapter.copies(self.all, edits)


def _withhold(recall: Recall, winner: Id) -> None:
    """Take an excluded winner out of the recall, and list its fact's hits as withheld.

    Its premise stays, since a later version may pass the filter.
    """
    key = normalize(winner)
    promoted = [id for id in recall.promoted if normalize(id) != key]
    if len(promoted) == len(recall.promoted):
        recall.withheld.append({"id": winner, "reason": "filtered"})
    recall.promoted = promoted
    recall.withheld += [
        {"id": stale["id"], "reason": "superseded"}
        for stale in recall.superseded
        if normalize(stale["superseded_by"]) == key
    ]
