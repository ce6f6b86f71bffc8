"""Asks the client's hook for the key of each record that has none, before any of them is sent."""

import asyncio
import inspect
from typing import Any

from stilltrue_resolver import FactKey, Json, batched, times

from ...errors import Erased, InvalidMessage
from ..adapters.chosen_keys import has_same_date, keyed_like, with_same_text
from ..adapters.chunks import is_shared_chunk
from ..adapters.fields import CHOSEN, namespaced
from ..encoding import as_json, refusals
from ..namespaces import namespace_of, note_namespaces
from ..session import TenantSession, log
from ..transport.base import Transport
from ..transport.thread import ThreadTransport
from ..validation import puts
from ..validation.dates import instant_of
from ..validation.erased import check_puts, list_ids
from .known import KnownFacts, text_of

_VERSIONS_READ = 10  # of a record's latest versions, in which its text is looked for
_READS_AT_ONCE = 100
# Microseconds by which a text follows the one that it replaces, if they have the same date. It is
# more than one, by which the mem0 wrapper dates a change of metadata.
_STEP = 100
_MOST_STEPS = 1_000


async def keyed_writes(session: TenantSession, records: list[Any]) -> list[Json]:
    """Return new writes with their chosen keys. Of two with one date, the later one replaces."""
    if session.shared.fact_of is None:
        return records
    with refusals():
        records = [puts.normalized("writes", record, session.fact_key) for record in records]
    choice = _Choice(session, records)
    await choice.look_up()
    if erased := choice.erased_ids():
        raise Erased(f"Nothing was stored: an erase covers {list_ids(erased)}.", erased)
    await choice.choose(in_order=True)
    return records


async def keyed_backfill(session: TenantSession, records: list[Json]) -> tuple[list[Json], int]:
    """Return the dated records to send, with their chosen keys, and how many have expired."""
    if session.shared.fact_of is None:
        return records, 0
    with refusals():
        records = sorted(records, key=instant_of)
    choice = _Choice(session, records)
    await choice.look_up()
    if erased := choice.erased_ids():
        log.warning("An erase covers %s. Delete them from your own store.", list_ids(erased))
    await choice.choose(in_order=False)
    removed = {n for n, old in choice.stored.items() if not has_text(old)}
    return [put for n, put in enumerate(records) if n not in removed], len(removed) - len(erased)


def with_key(record: Json, fact: Any, fact_key: FactKey) -> Json:
    """Return a copy of a record under this key. A LangGraph item's key is within its namespace."""
    with refusals():
        metadata = puts.metadata_with_fact(fact, record.get("metadata"), fact_key)
    if not (namespace := namespace_of(record)):
        return record | {"metadata": metadata}
    fact = fact_key.value(metadata)
    metadata = fact_key.put(namespaced(fact, namespace), metadata)
    return record | {"metadata": metadata, "fact_in_namespace": fact}


def has_text(version: Json) -> bool:
    """Return whether a version in a history is whole. Once removed, it has only an id and dates."""
    return "tenant" in version


class _Choice:
    """Gives keys to the records of one call, by replacing the items of `records`."""

    def __init__(self, session: TenantSession, records: list[Json]) -> None:
        self._session = session
        self._records = records
        self._own = {
            n: session.with_tenant(puts.dated(record))
            for n, record in enumerate(records)
            if not is_shared_chunk(record)
        }
        self._undecided: set[int] = set()
        self.stored: dict[int, Json] = {}  # each record's version of the same date, if it is final

    async def look_up(self) -> None:
        """Give each text that its record already has the same key again, and note the others."""
        shared = self._session.shared
        await shared.encode_writes("writes", self._own.values())  # an invalid call costs no model
        self._own = {n: as_json(put) for n, put in self._own.items()}
        keyless = {n: put for n, put in self._own.items() if self._is_open(put)}
        histories = await self._histories([put["id"] for put in keyless.values()])
        for (n, put), versions in zip(keyless.items(), histories, strict=True):
            self._look_up(n, put, versions)
        # An erased text must not reach the model. The write itself reports it.
        backdated = {n: keyless[n] for n in self._undecided if puts.has_date(self._records[n])}
        self._undecided -= set((await check_puts(shared, "writes", backdated)).erased)

    def erased_ids(self) -> list[Any]:
        """Return the ids of the records whose stored version was erased, under whatever key."""
        return [old["id"] for old in self.stored.values() if old["standing"] == "erased"]

    async def choose(self, *, in_order: bool) -> None:
        """Ask the hook for the other keys. `in_order` says that the list is in order of time."""
        known = KnownFacts.kept(self._session)  # it must learn the callers' own keys too
        if not (known or self._undecided):
            return
        known = known or await KnownFacts.read(self._session)
        for n, put in self._own.items():
            if n in self._undecided:
                fact = await self._ask(text_of(put), await known.near(put))
                self._records[n] = self._keyed(self._records[n], fact, known, in_order)
            if n not in self.stored:
                known.add(as_json(puts.dated(self._records[n])))
        keyed = [self._records[n] for n in self._undecided]
        await note_namespaces(self._session, keyed)

    def _is_open(self, put: Json) -> bool:
        """Return whether a put has a text, and no key but one that was chosen for it earlier."""
        return put.get("content") is not None and (CHOSEN in put or not self._has_key(put))

    def _has_key(self, record: Json) -> bool:
        return bool(self._session.fact_key.fact_in(record.get("metadata")))

    def _look_up(self, n: int, put: Json, versions: list[Json]) -> None:
        alike = with_same_text(put, versions)
        decided = [old for old in alike if CHOSEN in old or self._has_key(old)]
        removed = [old for old in versions if not has_text(old)]
        for old in decided + removed:
            if has_same_date(put, old):
                self.stored[n] = old
                break
        if decided:
            self._records[n] = keyed_like(self._records[n], decided[0], self._session.fact_key)
        elif n not in self.stored and not self._has_key(put):
            self._undecided.add(n)

    def _keyed(self, record: Json, fact: Any, known: KnownFacts, in_order: bool) -> Json:
        """Return a record under the hook's key, unless a tie would leave the winner to chance."""
        if fact is None:
            return record | {CHOSEN: False}
        try:
            keyed = with_key(record, fact, self._session.fact_key) | {CHOSEN: True}
        except InvalidMessage as error:
            raise InvalidMessage(f"`fact_of` returned {fact!r}. {error}") from None
        rival = known.rival_of(keyed)
        if not (rival and _is_tied(keyed, rival)):
            return keyed
        if not in_order:
            return record | {CHOSEN: False}
        return keyed | {"valid_from": times.format(instant_of(rival) + _STEP)}

    async def _ask(self, text: str, known: list[Json]) -> Any:
        """Call the hook. A plain one must not block an event loop, and an async one needs one."""
        shared = self._session.shared
        hook = shared.fact_of
        assert hook is not None
        is_blocking = isinstance(shared.transport, ThreadTransport) and shared.transport.blocking
        if is_blocking or inspect.iscoroutinefunction(hook):
            result = hook(text, known)
        else:
            result = await asyncio.to_thread(hook, text, known)

        async def awaited(_: Transport | None = None) -> Any:
            return await result

        if not inspect.isawaitable(result):
            return result
        return await (shared.on_event_loop(awaited) if is_blocking else awaited())

    async def _histories(self, ids: list[Any]) -> list[list[Json]]:
        async def read(transport: Transport) -> list[list[Json]]:
            session = TenantSession(self._session.shared.with_transport(transport), tenant)
            pages: list[Json] = []
            for batch in batched(ids, _READS_AT_ONCE):
                asked = (session.ask(op="history", id=id, limit=_VERSIONS_READ) for id in batch)
                pages += await asyncio.gather(*asked)
            return [page["versions"] for page in pages]

        tenant = self._session.tenant
        return await self._session.shared.on_event_loop(read) if ids else []


def _is_tied(record: Json, rival: Json) -> bool:
    """Return whether two records have one instant, or had before the rival was made to follow."""
    if not (puts.has_date(record) or record.get("valid_from")):
        return False  # it will be dated when it is sent
    lead = instant_of(rival) - instant_of(record)
    return lead in range(0, _STEP * (_MOST_STEPS if rival.get("valid_from") else 1), _STEP)
