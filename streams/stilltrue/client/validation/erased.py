"""Finds the puts that an erase covers. The workers would silently drop their text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, Protocol

from stilltrue_resolver import FactKey, Json, Parser, batched, grouped, limits

from ..encoding import as_json, without_none
from .dates import date_field

_KINDS = {"writes": "record", "connections": "connection", "episodes": "episode"}


class Checker(Protocol):
    """The part of `Session` that the checks need."""

    parser: Parser

    async def try_asking(self, checks: Iterable[tuple[Any, Json]]) -> list[Json | None]: ...


async def erased_puts(
    session: Checker, topic: str, puts: Mapping[int, Json]
) -> tuple[list[int], int]:
    """Return the keys of the puts that an erase covers, and how many could not be checked."""
    by_tenant = grouped((put["tenant"], key) for key, put in puts.items())
    in_order = [(tenant, key) for tenant, keys in by_tenant.items() for key in keys]
    fact_key = session.parser.fact_key
    erased: list[int] = []
    unchecked = 0
    for groups in map(grouped, batched(in_order, limits.ITEMS)):  # more would hold up other tenants
        results = await session.try_asking(
            (tenant, _request(topic, [puts[key] for key in keys], fact_key))
            for tenant, keys in groups.items()
        )
        for keys, result in zip(groups.values(), results, strict=True):
            if result is None:
                unchecked += len(keys)
            else:
                erased += compress(keys, result["erased"])
    return sorted(erased), unchecked


def list_ids(ids: list[Any]) -> str:
    """Return the first few ids as text, for an error or a warning."""
    shown = ", ".join(map(str, ids[:10]))
    return shown if len(ids) <= 10 else f"{shown} and {len(ids) - 10:,} more"


def _request(topic: str, puts: Sequence[Json], fact_key: FactKey) -> Json:
    facts = as_json([fact_key.value(put.get("metadata")) for put in puts])
    messages = [
        without_none(
            kind=_KINDS.get(topic) or put["kind"],
            id=put["id"],
            fact_id=fact if topic == "writes" and fact_key.fact(fact) else None,
            at=put[date_field(topic, put)],
            depends_on=put.get("depends_on") if topic == "connections" else None,
        )
        for put, fact in zip(puts, facts, strict=True)
    ]
    return {"op": "erased", "messages": messages}
