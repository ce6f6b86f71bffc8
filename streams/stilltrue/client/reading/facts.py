"""A tenant's methods that read facts by their values."""

from collections.abc import Sequence
from typing import Any

from stilltrue_resolver import Json, limits

from ..namespaces import in_namespaces
from ..session import TenantMethods, TenantSession
from ..types import When
from ..validation.dates import instant_of

Prefix = str | Sequence[str | int | bool]
Found = tuple[list[Json], list[Json]]  # records, and their premises if those were asked for


class FactMethods(TenantMethods):
    """The methods of `AsyncTenant` that read facts without a search."""

    async def get(self, fact: Any, *, as_of: When | None = None) -> Json | None:
        """Return a fact's current record, or None if it has none.

        With `as_of`, it returns what was true at that time. Of a fact that is stored only in
        LangGraph namespaces, it returns the newest record of any.
        """
        records, _ = await look_up(self._session, fact, as_of)
        return records[0] if records else None

    async def facts(
        self, prefix: Prefix | None = None, *, as_of: When | None = None, limit: int | None = None
    ) -> list[Json]:
        """Return the current record of each fact, in order of fact value.

        Records without a fact value come last. With `prefix`, such as `"allergy/"`, it returns only
        the facts whose value starts with that. Under a fact key of several parts, `prefix` may be
        a list: whole parts, and then the start of the next. `as_of` is as for `get`, and `limit` is
        the most to return.
        """
        records, _ = await list_facts(self._session, prefix, as_of, limit)
        return records


async def look_up(
    session: TenantSession, fact: Any, as_of: When | None, *, premises: bool = False
) -> Found:
    """Return a fact's current record, in a list that is empty if it has none."""

    async def ask(value: Any) -> Json:
        return await session.ask(op="get", fact_id=value, as_of=as_of, include_premises=premises)

    answers = [await ask(fact)]
    if answers[0]["record"] is None:
        answers += [await ask(value) for value in await in_namespaces(session, fact, wait=True)]
    records = sorted(filter(None, (answer["record"] for answer in answers)), key=instant_of)
    return records[-1:], [premise for answer in answers for premise in answer["premises"]]


async def list_facts(
    session: TenantSession,
    prefix: Prefix | None,
    as_of: When | None,
    limit: int | None,
    *,
    premises: bool = False,
) -> Found:
    """Return the current records of the facts under a prefix."""
    request = {"op": "facts", "prefix": prefix, "as_of": as_of, "include_premises": premises}
    records: list[Json] = []
    pinned: list[Json] = []
    cursor = None
    while limit is None or len(records) < limit:
        size = limits.ITEMS if limit is None else min(limits.ITEMS, limit - len(records))
        page = await session.ask(**request, limit=size, cursor=cursor)
        records += page["records"]
        pinned += page["premises"]
        if (cursor := page["cursor"]) is None:
            break
    return records, pinned
