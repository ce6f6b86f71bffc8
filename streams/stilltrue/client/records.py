"""A tenant's methods that write, recall, end and erase records."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import filterfalse, islice
from typing import Any, Literal
from uuid import uuid4

import msgspec
from msgspec import UNSET, UnsetType

from stilltrue_resolver import FactKey, Json, Recall, Receipt

from ..errors import BadSettings, InvalidMessage
from ..settings import variable
from .adapters.chunks import is_shared_chunk
from .adapters.fields import Fields, instant
from .adapters.filters import Where
from .adapters.hits import Hits
from .encoding import MAPPING, as_list, or_now, refusals, without_none
from .fact_keys.backfill import backfill_batch
from .fact_keys.choosing import keyed_writes
from .fact_keys.moving import move_record
from .namespaces import in_namespaces
from .session import RECEIPT_WAIT, TenantMethods, TenantSession, join_receipts
from .types import Deadline, Id, When
from .validation import puts
from .validation.dates import date_of, instant_of, metadata_deadlines

# The date of backfilled records that have none. It is older than any real date, and the same for
# all, so that a backfill invents no order among them.
UNDATED = "1970-01-01T00:00:00Z"

_BACKFILL_BATCH = 1_000  # records in one round trip


class RecordMethods(TenantMethods):
    """The methods of `AsyncTenant` that deal with records."""

    async def remember(
        self,
        /,
        content: Any,
        *,
        fact: Any = None,
        id: Id | None = None,
        metadata: Mapping[str, Any] | None = None,
        at: When | None = None,
        valid_from: Deadline | None = None,
        valid_until: Deadline | None = None,
        expires_at: Deadline | None = None,
        source: Json | None = None,
        **fields: Any,
    ) -> Json:
        """Store one memory, and return it as a record that you can keep in a search index.

        `content` is any JSON value. `fact` names what it is about, such as `"plan"`, and is stored
        in `metadata` under the fact key. The record supersedes earlier versions with the same
        `fact` or the same `id`. Without an `id` it gets a new UUID.

        `at` is when it was written, by default now. It is true from `valid_from` until
        `valid_until`, and at `expires_at` its text is removed too. Those three also take a
        `timedelta`, which counts from now. `source` names the edition that the text came from, as
        `Edition.premise` returns it. Other keywords are stored as fields of the record.

        With `id` and `valid_from` it corrects that record: the versions that would outrank it, or
        that are still scheduled, are retracted.

        Raises `InvalidMessage` if the record breaks a rule, or if a keyword such as `ttl` looks
        like a date but would have no effect. Raises `Erased` if `at` lies before an erase that
        covers the record.
        """
        if at is not None and "updated_at" in fields:
            raise InvalidMessage("`at` and `updated_at` are the same date; give only one.")
        if fact is None and isinstance(content, Mapping) and {"content", "fact_id"} <= {*content}:
            raise InvalidMessage("`content` is a whole record; store that with `remember_all`.")
        # Metadata of another type is left for the parser to refuse.
        if fact is not None and isinstance(metadata, Mapping | None):
            with refusals():
                metadata = puts.metadata_with_fact(fact, metadata, self._session.fact_key)
        record = without_none(
            id=str(uuid4()) if id is None else id,
            content=content,
            metadata=metadata,
            updated_at=at,
            valid_from=valid_from,
            valid_until=valid_until,
            expires_at=expires_at,
            source=source,
        )
        return (await self.remember_all([record | fields]))[0]

    async def remember_all(self, records: Iterable[Mapping[str, Any]]) -> list[Json]:
        """Store many records, and return them with their dates.

        Each is a dict with an `id`, such as `remember` returns. Those without a date are dated now,
        in the order given. If one raises `InvalidMessage` or `Erased`, none is stored. A shared
        source's chunks belong to no tenant, so they are returned but not stored.

        Up to 100 go in one round trip. More are sent only as fast as the workers apply them.
        """
        records = as_list(records, "The messages")
        for field in (f for r in records if isinstance(r, MAPPING) for f in metadata_deadlines(r)):
            raise InvalidMessage(
                f"`metadata.{field}` would have no effect. Give `{field}` beside `metadata`. If it "
                "is only data, give it another name."
            )
        return await self._session.put("writes", await keyed_writes(self._session, records))

    async def track(
        self,
        items: Any,
        *,
        fields: Fields | None = None,
        at: When | None = None,
        valid_from: Deadline | None = None,
    ) -> Any:
        """Store items as new versions, and return the copies that you should put in your own store.

        `items` is a list of a known library's documents, nodes or points, or of dicts that `fields`
        describes. Each copy has the item's type, an id, and its date and tenant in its metadata.
        `at`, `valid_from` and the errors are as for `remember`.

        Your store holds one text for an id, so an item retracts its id's earlier writes that would
        outrank it. A shared source's chunks are not stored, and come back unchanged.
        """
        hits = self._as_hits(items, fields)
        with refusals():
            dates = puts.with_dates(without_none(updated_at=at, valid_from=valid_from))
        versions = await keyed_writes(self._session, [new | dates for new in hits.new_versions()])
        has_ids = any("id" in item for item in hits.identities())
        stored = await self._session.put("writes", versions, may_rewrite=has_ids)
        tenant = {"tenant": self._session.tenant}
        return hits.stamped([{"id": r["id"]} if is_shared_chunk(r) else r | tenant for r in stored])

    async def backfill(self, items: Any, *, fields: Fields | None = None) -> int:
        """Store the items that your own store already holds, and return how many were stored.

        `items` and `fields` are as for `track`, and an iterator is read in batches. Each item keeps
        its own date, and one without a date counts as older than all others. Items that an erase
        covers are logged, and not counted. A shared source's chunks are skipped. Running it again
        changes nothing.
        """
        count = 0
        for batch in _lazy_batches(iter(items)) if isinstance(items, list | Iterator) else [items]:
            with refusals():
                own = filterfalse(is_shared_chunk, self._as_hits(batch, fields).records())
                records = list(map(self._backfilled, own))
            count += await backfill_batch(self._session, records)
        return count

    async def current(
        self,
        hits: Any,
        *,
        fields: Fields | None = None,
        where: Where | None = None,
        as_of: When | None = None,
    ) -> Any:
        """Return a search's hits with each stale one replaced by its fact's current version.

        A hit whose fact has no current version is dropped. `hits` is a list of records, of ids or
        of dicts that `fields` describes, or the result of a known library's search. The result has
        the same type, except that ids come back as records.

        `where` is your search's filter, as a function of a hit or as conditions on its metadata.
        A version that it excludes is never returned. With `as_of`, the result is what was true at
        that time.

        Raises `InvalidMessage` if a hit has no id or belongs to another tenant, and `BadSettings`
        if the workers use another fact key.
        """
        return (await self.recall(hits, fields=fields, where=where, as_of=as_of)).memories

    async def recall(
        self,
        hits: Any,
        *,
        fields: Fields | None = None,
        where: Where | None = None,
        as_of: When | None = None,
        promote: bool = True,
        chain: bool = False,
        premises: bool = False,
        fact_key: str | list[str] | None = None,
        consistency: Literal["strong", "eventual"] = "strong",
    ) -> Recall:
        """Do what `current` does, and return a `Recall` that also says what was changed, and why.

        With `promote=False`, a stale hit is dropped instead of being replaced by a version that the
        search missed. `chain=True` fills in `superseded`. `premises=True` fills in `premises` and
        `absences`, which you can give to `conclude` as `depends_on`. `fact_key` groups the hits by
        another key than the workers use. With `consistency="eventual"` the answer does not wait for
        earlier writes, and so may be stale.
        """
        with refusals():
            key = self._session.fact_key if fact_key is None else FactKey(fact_key)
        adapted = Hits(hits, fields, key)
        options = {
            "fact_key": key.spec if fact_key is None else fact_key,
            "promote": promote,
            "include_supersession_chain": chain or adapted.may_exclude(where),
            "include_premises": premises,
            "expand_ids": adapted.has_bare_ids,
        }
        request = {"current_fact_resolver": options, "as_of": as_of, "consistency": consistency}
        recalls = [
            msgspec.convert(await self._session.ask(**request, candidates=candidates), Recall)
            for candidates in adapted.candidates(self._session.tenant)
        ]
        if fact_key is None and any(recall.basis != "table" for recall in recalls):
            raise BadSettings(f"{variable('fact_key')} is not the fact key that the workers use.")
        recall = _join_recalls(recalls, adapted.resolved(recalls, where))
        if not chain:
            recall.superseded = []
        return recall

    async def history(
        self,
        *,
        fact: Any = None,
        id: Id | None = None,
        connection: Id | None = None,
        limit: int | None = None,
    ) -> list[Json]:
        """Return the versions of a fact or record, or the editions of a connection, newest first.

        Give one of `fact`, `id` and `connection`. `limit` is the most to return. Each version's
        `standing` says whether it is current, and if not, why. A fact's versions in LangGraph
        namespaces are included. Raises `InvalidMessage` if the name is known only under another of
        the three keywords.
        """
        ask = partial(_versions, limit=limit, fact_id=fact, id=id, connection_id=connection)
        if fact is None:
            versions, values = await ask(self._session), []
        else:
            namespaced = partial(in_namespaces, fact=fact, wait=True)
            versions, values = await self._session.together(ask, namespaced)
        for value in values:
            versions += await _versions(self._session, limit, fact_id=value)
        if values:
            versions = sorted(versions, key=instant_of, reverse=True)[:limit]
        if not versions and limit != 0:
            await self._session.refuse_wrong_keyword(fact=fact, id=id, connection=connection)
        return versions

    async def delete(
        self, id: Id | None = None, *, fact: Any = None, at: When | None = None
    ) -> None:
        """Say that the record `id`, or a whole `fact`, stopped being true at `at`, by default now.

        Its history stays; to remove its text, use `forget`. Raises `InvalidMessage` if you give a
        fact as `id`, or an id as `fact`.
        """
        await self._session.send_op("writes", "delete", at, id=id, fact_id=fact)
        for value in [] if fact is None else await in_namespaces(self._session, fact, wait=False):
            await self._session.send_op("writes", "delete", at, fact_id=value)
        await self._session.refuse_wrong_keyword(id=id, fact=fact)

    async def delete_all(self, ids: Iterable[Id], *, at: When | None = None) -> None:
        """Delete the records with these ids in one round trip, as `delete` does for one."""
        ids, delete = as_list(ids, "`ids`"), {"op": "delete", "at": or_now(at)}
        await self._session.send("writes", (delete | {"id": id} for id in ids))
        await self._session.refuse_wrong_names("id", ids)

    async def retract(
        self, id: Id, *, grounds: Any, version: When | None = None, at: When | None = None
    ) -> None:
        """Say that a record was never true, so that what it superseded is current again.

        `grounds` says why, and is kept in the history. `version` is the date of the one version to
        retract; without it, every version up to `at` is retracted. `at` is now by default.
        Raises `InvalidMessage` if `id` is a fact, or if the record has no such version.
        """
        await self._session.send_op(
            "writes", "retract", at, id=id, grounds=grounds, version=version
        )
        await self._session.refuse_wrong_keyword(id=id)
        if version is not None and any(await self._session.are_known("id", [id])):
            dates = [(instant_of(old), date_of("writes", old)) for old in await self.history(id=id)]
            if not any(instant(version) in pair for pair in dates):
                raise InvalidMessage(f"{id!r} has no version dated {version}; see its `history`.")

    async def move(self, id: Id, *, fact: Any) -> Json:
        """Move a record to the key `fact`, as if it had been written there, and return it.

        What it superseded under its old key is current again. It keeps its dates, so under the new
        key it supersedes only older versions. Its `fact_moved_at` says when it was moved.

        Raises `InvalidMessage` if there is no such record, or if its text was removed. Raises
        `Erased` if it is dated before an erase of the new key.
        """
        return await move_record(self._session, id, fact)

    async def forget(
        self,
        id: Id | UnsetType = UNSET,
        *,
        fact: Any = UNSET,
        connection: Id | UnsetType = UNSET,
        wait: float = RECEIPT_WAIT,
    ) -> Receipt:
        """Erase a record, a fact or a connection, or with no argument the whole tenant.

        Connections that were drawn from it are erased too. Readers see none of it as soon as Kafka
        has the message. The call returns a `Receipt` of what was erased, once the text has left
        Redis, and raises `NoAnswer` if that takes over `wait` seconds. With `wait=0` it returns an
        empty receipt at once. A fact is erased in all the tenant's LangGraph namespaces too.

        Raises `InvalidMessage` if you give None, more than one target, or a name that is known only
        under another keyword.
        """
        targets = {"id": id, "fact": fact, "connection": connection}
        named = {name: value for name, value in targets.items() if value is not UNSET}
        if len(named) > 1 or None in named.values():  # a None must never mean everything
            raise InvalidMessage("`forget` takes one id, fact or connection, and not None.")
        target = {"fact_id" if name == "fact" else "id": value for name, value in named.items()}
        topic = "writes" if connection is UNSET else "connections"
        receipt = await self._session.erase(topic, target or {"everything": True}, wait)
        if fact is not UNSET:
            for value in await in_namespaces(self._session, fact, wait=bool(wait)):
                more = await self._session.erase(topic, {"fact_id": value}, wait)
                receipt = join_receipts([receipt, more])
        if named and not (receipt.records or receipt.connections):
            await self._session.refuse_wrong_keyword(**named)
        return receipt

    def _as_hits(self, items: Any, fields: Fields | None) -> Hits:
        hits = Hits(items, fields, self._session.fact_key)
        if hits.has_bare_ids:
            raise InvalidMessage("A bare string or number is an id; store a text with `remember`.")
        return hits

    def _backfilled(self, record: Json) -> Json:
        record = puts.with_metadata_date(puts.with_dates(record))
        record = puts.normalized("writes", record, self._session.fact_key)
        return self._session.with_tenant(puts.dated(record, UNDATED))


async def _versions(session: TenantSession, limit: int | None, **target: Any) -> list[Json]:
    page = await session.ask_pages("versions", limit, op="history", **target)
    return list(page["versions"])


def _lazy_batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    """Read one batch at a time, since a whole store may not fit in memory."""
    return iter(lambda: list(islice(items, _BACKFILL_BATCH)), [])


def _join_recalls(recalls: list[Recall], memories: Any) -> Recall:
    """Merge the recalls of one response, since Chroma's may hold several searches."""
    first, *others = recalls
    first.memories = memories
    for other in others:
        for field in ("promoted", "withheld", "untracked", "superseded", "premises", "absences"):
            getattr(first, field).extend(getattr(other, field))
    return first
