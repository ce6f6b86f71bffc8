"""Records the premises of a conclusion while it is being drawn."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from stilltrue_resolver import Json, times

from .adapters.fields import Fields
from .adapters.filters import Where
from .connections import ConnectionMethods
from .encoding import id_text, now
from .premises import Premises
from .reading.facts import Prefix, list_facts, look_up
from .records import RecordMethods
from .session import TenantSession
from .types import CachedAnswer, Id

AnswerFunction = Callable[[Any, "AsyncUse"], Awaitable[Any] | Any]
CacheLookup = Callable[..., Awaitable[CachedAnswer]]  # a tenant's `cached_result`

_NO_FURTHER_FACTS = {"kind": "absence", "id": "stilltrue/further-facts"}  # always unproven


class Read(NamedTuple):
    """What one call of `use` returns, and the premises that it adds."""

    value: Any
    premises: list[Json]
    is_hits: bool = False  # otherwise the value is a connection's contribution
    fields: Fields | None = None  # which describe the hits


class AsyncUse:
    """Gives an answer function its inputs, and records each of them as a premise.

    A function that you pass to `cached` gets one as its second argument, and a handler has one as
    `job.use`. Call it with your search's hits: `memories = use(hits)`.
    """

    def __init__(self, session: TenantSession, lookup: CacheLookup) -> None:
        self._session = session
        self._lookup = lookup
        self._premises = Premises()
        self._unusable_connections: set[str] = set()

    @property
    def premises(self) -> list[Json]:
        """The premises that have been recorded so far."""
        return list(self._premises)

    async def __call__(
        self, /, hits: Any, *, fields: Fields | None = None, where: Where | None = None
    ) -> Any:
        """Return the current versions of the hits, as `current` does, and record them as premises.

        If a hit's fact has no current version, that is recorded too, so the conclusion reopens when
        one appears.
        """

        async def read() -> Read:
            if isinstance(hits, list) and not hits:  # save a round trip
                return Read([], [], is_hits=True)
            records = RecordMethods(self._session)
            recall = await records.recall(hits, fields=fields, where=where, premises=True)
            return Read(recall.memories, recall.premises + recall.absences, True, fields)

        return await self._use(read)

    async def get(self, fact: Any) -> Json | None:
        """Return a fact's current record, as a tenant's `get` does, and record it as a premise.

        If the fact has none, that is recorded, so the conclusion reopens when one appears.
        """

        async def read() -> Read:
            return Read(*await look_up(self._session, fact, None, premises=True), is_hits=True)

        return next(iter(await self._use(read)), None)

    async def facts(self, prefix: Prefix | None = None) -> list[Json]:
        """Return current records, as a tenant's `facts` does, and record them as premises.

        A cached answer is computed again when another fact appears under the prefix. No notice
        announces that, so a check says at best `inspect`.
        """

        async def read() -> Read:
            records, premises = await list_facts(self._session, prefix, None, None, premises=True)
            return Read(records, [*premises, _NO_FURTHER_FACTS], is_hits=True)

        records: list[Json] = await self._use(read)
        return records

    async def cached(self, question: Any, answer: AnswerFunction, **options: Any) -> Any:
        """Return another cached answer, and record it as a premise.

        The arguments are those of a tenant's `cached`.
        """

        async def read() -> Read:
            result = await self._lookup(question, answer, **options)
            connection = result.connection
            premises = [_as_premise(connection)] if "id" in connection else connection["depends_on"]
            return Read(result.value, premises)

        return await self._use(read)

    async def connection(self, id: Id) -> Any:
        """Return a connection's contribution, and record the connection as a premise.

        Returns None unless the connection's status is `valid` or `inspect`.
        """

        async def read() -> Read:
            checked = await ConnectionMethods(self._session).check(id)
            if checked.status == "valid":
                await self._session.report_reuse(id)
            if checked.connection and checked.status in ("valid", "inspect"):
                return Read(checked.contribution, [_as_premise(checked.connection)])
            self._unusable_connections.add(id_text(id))
            # No edition has this date, so the premise stays unproven.
            return Read(None, [{"kind": "connection", "id": id, "version": now()}])

        return await self._use(read)

    def premise(self, *premises: Json) -> None:
        """Record anything else that the conclusion depends on, such as a model's edition.

        Each premise is a dict such as `Edition.premise` returns. This method is never awaited.
        """
        self._premises.add(*premises)

    async def _use(self, read: Callable[[], Awaitable[Read]]) -> Any:
        """Run one read and record its premises. The cache overrides this to trace the calls."""
        result = await read()
        self._premises.add(*result.premises)
        return result.value


def _as_premise(connection: Json) -> Json:
    version = connection[times.date_field(connection)]
    return {"kind": "connection", "id": connection["id"], "version": version}
