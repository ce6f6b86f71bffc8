"""Finds the puts that an erase covers. The workers would silently drop their text."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress
from typing import Any, Protocol

from msgspec import Struct

from stilltrue_resolver import FactKey, Json, Parser, batched, grouped, limits

from ..encoding import as_json, encode
from ..transport.base import Envelope
from .dates import date_field

_KINDS = {"connections": "connection", "episodes": "episode"}
_REQUEST_BYTES = limits.MESSAGE_BYTES - 10_000  # for the messages, beside its other fields


class Checker(Protocol):
    """The part of `Session` that the checks need."""

    parser: Parser

    async def try_asking(self, checks: Iterable[tuple[Any, Json]]) -> list[Json | None]: ...


class Checked(Struct):
    """What the workers know of some puts. The lists hold their keys."""

    erased: list[int] = []  # in order
    inferred: set[int] = set()  # those of them that would be stored with their text all the same
    may_lose_fact: list[int] = []  # they have no fact value, but their record may have one
    unchecked: int = 0  # how many no worker answered for

    def safe_to_send(self, writes: list[Envelope]) -> list[Envelope]:
        """Return the writes, whose positions are the keys, that bring no erased text back.

        The other erased ones are sent, so that the workers withhold hits on them.
        """
        return [write for n, write in enumerate(writes) if n not in self.inferred]


async def check_puts(session: Checker, topic: str, puts: Mapping[int, Json]) -> Checked:
    """Ask the workers which of these puts an erase covers."""
    fact_key = session.parser.fact_key
    messages = {key: _described(topic, put, fact_key) for key, put in puts.items()}
    by_tenant = grouped((put["tenant"], key) for key, put in puts.items())
    checked = Checked()
    for batch in _batches(list(chain.from_iterable(by_tenant.values())), messages, limits.ITEMS):
        groups = grouped((puts[key]["tenant"], key) for key in batch)
        results = await session.try_asking(
            (tenant, {"op": "erased", "messages": [messages[key] for key in keys]})
            for tenant, keys in groups.items()
        )
        for keys, result in zip(groups.values(), results, strict=True):
            if result is None:
                checked.unchecked += len(keys)
            else:
                checked.erased += compress(keys, result["erased"])
                checked.inferred.update(compress(keys, result["inferred"]))
                known = compress(keys, result["may_have_fact"])
                checked.may_lose_fact += [key for key in known if "fact_id" not in messages[key]]
    checked.erased.sort()
    return checked


def list_ids(ids: list[Any]) -> str:
    """Return the first few ids as text, for an error or a warning."""
    shown = ", ".join(map(str, ids[:10]))
    return shown if len(ids) <= 10 else f"{shown} and {len(ids) - 10:,} more"


def _described(topic: str, put: Json, fact_key: FactKey) -> Json:
    """Return as much of a put as tells whether an erase covers it."""
    message = {"id": put["id"], "at": put[date_field(topic, put)]}
    if topic == "writes":
        fact = fact_key.value(put.get("metadata"))
        if (isinstance(fact, str) and fact) or fact_key.fact(as_json(fact)):
            message["fact_id"] = fact
    else:
        message["kind"] = _KINDS.get(topic) or put["kind"]
        if topic == "connections":
            message["depends_on"] = put.get("depends_on")
    return message


def _batches(keys: list[int], messages: dict[int, Json], size: int) -> Iterator[list[int]]:
    """Split the keys into batches that fit one request. More would hold up other tenants."""
    for batch in batched(keys, size):
        if len(batch) > 1 and len(encode([messages[key] for key in batch])) > _REQUEST_BYTES:
            yield from _batches(batch, messages, len(batch) // 2)
        else:
            yield batch
