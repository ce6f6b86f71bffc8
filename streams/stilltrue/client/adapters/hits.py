"""The caller's hits, seen as records."""

from collections.abc import Mapping
from typing import Any

from stilltrue_resolver.rules.identity import FactKey, normal

from ...errors import InvalidMessage
from ..answers import Id, Json, Recall
from ..courier import refusals
from .adapter import Adapter, picked
from .fields import TENANT, Fields, Parts, only_fact, stamps_of
from .recognise import recognise


class Hits:
    def __init__(self, hits: Any, fields: Fields | None, fact_key: FactKey) -> None:
        self._searches, self._adapter, self._pack = recognise(hits, fields)
        self._fields = fields or Fields()
        self._fact_key = fact_key

    @property
    def all(self) -> list[Any]:
        return [hit for search in self._searches for hit in search]

    def records(self) -> list[Json]:
        return [self._record(hit) for hit in self.all]

    @property
    def are_records(self) -> bool:
        return self._adapter is None

    def candidates(self, tenant: Id) -> list[list[Json]]:
        """For each search."""
        if self._adapter is None:
            return [list(map(self._record, search)) for search in self._searches]
        return [
            [self._candidate(tenant, *one) for one in enumerate(hits)] for hits in self._searches
        ]

    def resolved(self, recalls: list[Recall]) -> Any:
        """Each search's winners, in the type that the hits came in."""
        pairs = zip(self._searches, recalls, strict=True)
        return self._pack([self._winners(hits, recall) for hits, recall in pairs])

    def stamped(self, marks: list[Json]) -> Any:
        """Copies that take from each mark its `id`, and any `updated_at`, `tenant` and `source`."""
        copies = iter(self._copies(marks))
        return self._pack([[next(copies) for _ in search] for search in self._searches])

    def _record(self, hit: Any) -> Json:
        if self._adapter is None:
            return dict(hit) if isinstance(hit, Mapping) else {"id": hit}
        fields, parts = self._read(self._adapter, hit)
        with refusals():
            return fields.record(parts, self._fact_key)

    def _read(self, adapter: Adapter, hit: Any) -> tuple[Fields, Parts]:
        parts = adapter.parts(hit)
        return self._fields.guessed(parts.data) if adapter.free_layout else self._fields, parts

    def _candidate(self, tenant: Id, place: int, hit: Any) -> Json:
        """Some stores score by distance, so the place in the list stands in for the score."""
        record = self._record(hit)
        if "id" not in record:
            raise InvalidMessage(f"Hit {place} has no id, so nothing can be known about it.")
        if normal(str(record.get("tenant", tenant))) != normal(str(tenant)):
            advice = f"filter the search, for example by `{TENANT}`"
            raise InvalidMessage(f"Hit {place} belongs to another tenant: {advice}.")
        needed = ("updated_at" if "updated_at" in record else "content"), "source", "valid_until"
        fact = only_fact(record, self._fact_key)
        return picked(record, "id", *needed) | {"metadata": fact, "score": -place}

    def _winners(self, hits: list[Any], recall: Recall) -> list[Any]:
        if self._adapter is None:
            return list(recall.memories)
        promoted = set(map(normal, recall.promoted))
        winners = []
        for memory in recall.memories:
            hit = hits[-memory["score"]]  # a promoted record has the score of the hit it replaces
            is_new = normal(memory["id"]) in promoted
            winners.append(self._promoted(self._adapter, memory, hit) if is_new else hit)
        return winners

    def _promoted(self, adapter: Adapter, record: Json, like: Any) -> Any:
        fields, parts = self._read(adapter, like)
        if adapter.free_layout:  # text needs a place, even where the hit had none
            fields = fields.guessed({"content": record.get("content")})
        return adapter.build(fields.parts(record, self._fact_key, parts), like)

    def _copies(self, marks: list[Json]) -> list[Any]:
        if self._adapter is None:
            pairs = zip(self.records(), marks, strict=True)
            return [record | picked(mark, "id", "updated_at", "source") for record, mark in pairs]
        edits = []
        for hit, mark in zip(self.all, marks, strict=True):
            fields, parts = self._read(self._adapter, hit)
            with refusals():
                stamps = stamps_of(date=mark.get("updated_at"), **picked(mark, "tenant", "source"))
                edits.append((mark["id"], fields.stamped(parts.data, stamps)))
        return self._adapter.copies(self.all, edits)
