"""The tools. Their docstrings are what the agent reads, so they teach it how to choose keys."""

import asyncio
from typing import Annotated

from pydantic import Field

from stilltrue_resolver import Json, tenant_of, times

from ..client.async_client import AsyncStillTrue
from ..client.encoding import refusals, without_none
from ..errors import BadSettings, InvalidMessage
from . import memories

_PAGE = 50  # memories in one result
_KEYS_COMPARED = 1_000  # with a new key: this many in all, and as many that start like it
_NEAR_CHARACTERS = 1_000

Fact = Annotated[str, Field(min_length=1, max_length=memories.KEY_CHARACTERS, pattern=r"\S")]
Text = Annotated[str, Field(min_length=1, max_length=memories.CONTENT_CHARACTERS, pattern=r"\S")]
Id = Annotated[str, Field(min_length=1, max_length=512)]
Time = Annotated[str, Field(description="A date or time, such as 2027-03-01 or 2027-03-01T09:00Z.")]


class Tools:
    """The tools on one tenant's memory."""

    def __init__(self, st: AsyncStillTrue, tenant: str) -> None:
        self._session = st.session
        self._name = tenant
        self._tenant = st.tenant(tenant)
        self._fact_key = st.session.parser.fact_key
        self._writing = asyncio.Lock()  # so that each of several calls at once reports truly
        with refusals():
            tenant_of(tenant)
        if isinstance(self._fact_key.spec, list):
            raise BadSettings("The MCP server needs a fact key of one part, such as `fact_id`.")

    async def remember(
        self, content: Text, fact: Fact | None = None, valid_from: Time | None = None
    ) -> Json:
        """Store one short statement that stands alone, such as "Lives in Berlin".

        `fact` is its key, and the statement REPLACES the memory that has the same key.
        - For something that has one value at a time, name the subject and not the value: `city`,
          `employer`, `sister/city`. Reuse the existing key; `facts` lists them.
        - For values that can hold together, give each its own key: `allergy/peanut`, `allergy/egg`.
        - Leave the key out only for an event that nothing will replace.

        Give `valid_from` only if it became true earlier, or will become true later. Check
        `replaced` in the result, and for a new key `near_keys`.
        """
        if valid_from is not None:
            with refusals():
                times.optional(valid_from, "valid_from")
        async with self._writing:
            before = await self._tenant.get(fact, as_of=valid_from) if fact else None
            is_repeat = before and before.get("content") == content and not valid_from
            if before and is_repeat and not {"valid_until", "expires_at"} & before.keys():
                return {"stored": self._one(before), "note": "This was already remembered."}
            record = await self._tenant.remember(content, fact=fact, valid_from=valid_from)
            (stored,) = await self._tenant.history(id=record["id"], limit=1)
            result: Json = {"stored": self._one(stored), "replaced": self._one(before)}
            return result | (await self._advice(fact, stored, before) if fact else {})

    async def facts(self, prefix: str | None = None, cursor: str | None = None) -> Json:
        """List what is true now, in order of key. `prefix`, such as `allergy/`, narrows the list.

        If the result has a `cursor`, there may be more: call again with it and the same `prefix`.
        """
        while True:
            request = without_none(op="facts", prefix=prefix or None, cursor=cursor, limit=_PAGE)
            page = await self._session.ask(self._name, request)
            cursor = page["cursor"]
            if page["records"] or cursor is None:
                return without_none(memories=self._all(page["records"]), cursor=cursor)

    async def get(self, fact: Fact, as_of: Time | None = None) -> Json:
        """Return the memory that is true now under a key, or that was true at `as_of`."""
        return {"memory": self._one(await self._tenant.get(fact, as_of=as_of))}

    async def history(
        self, fact: Fact | None = None, id: Id | None = None, cursor: str | None = None
    ) -> Json:
        """List what a key has held, or the versions of one memory, newest first.

        Give `fact` or `id`. Each version's `standing` says whether it is current, and if not, why.
        If the result has a `cursor`, call again with it for older versions.
        """
        _require_one(fact=fact, id=id)
        request = without_none(op="history", fact_id=fact, id=id, cursor=cursor, limit=_PAGE)
        page = await self._session.ask(self._name, request)
        return without_none(versions=self._all(page["versions"]), cursor=page["cursor"])

    async def current(self, ids: Annotated[list[Id], Field(max_length=_PAGE)]) -> Json:
        """Check memories that you read earlier, by their ids, before you rely on them.

        Each that was replaced comes back as its replacement. `withheld` lists those that ended
        with none, and `unknown` the ids that were never stored.
        """
        recall = await self._tenant.recall(ids)
        known = [record for record in recall.memories if record["id"] not in recall.untracked]
        return {
            "memories": self._all(known),
            "withheld": recall.withheld,
            "unknown": recall.untracked,
        }

    async def retract(self, id: Id, grounds: Text) -> Json:
        """Say that a memory was NEVER true, or was stored under the wrong key. `grounds` says why.

        The memory that it replaced is current again. If it was true and has changed, use
        `remember` or `delete` instead.
        """
        async with self._writing:
            fact = self._fact_key.value((await self._latest(None, id)).get("metadata"))
            await self._tenant.retract(id, grounds=grounds)
            restored = await self._tenant.get(fact) if self._fact_key.fact(fact) else None
            return {"retracted": id, "current": self._one(restored)}

    async def delete(self, fact: Fact | None = None, id: Id | None = None) -> Json:
        """Say that something stopped being true, and nothing replaces it. Give `fact` or `id`.

        Its history stays, and no older memory comes back. With `fact`, a value that was entered in
        advance is cancelled too.
        """
        _require_one(fact=fact, id=id)
        async with self._writing:
            await self._latest(fact, id)
            await self._tenant.delete(id, fact=fact)
            return {"deleted": fact or id}

    async def forget(
        self, fact: Fact | None = None, id: Id | None = None, everything: bool = False
    ) -> Json:
        """Erase text for good, with its history. This cannot be undone: do it only when asked to.

        Give `fact` for all that a key has ever held, `id` for one memory only, or `everything`
        for all that is stored about this user.
        """
        _require_one(fact=fact, id=id, everything=everything or None)
        async with self._writing:
            if not everything:
                await self._latest(fact, id)
            receipt = await self._tenant.forget(**without_none(fact=fact, id=id))
            return {"erased": len(receipt.records), "copies": receipt.copies}

    async def _advice(self, fact: str, stored: Json, before: Json | None) -> Json:
        """Say what the agent may not expect of a write, and how to put a wrong key right."""
        if stored["standing"] == "scheduled":
            note = "It takes effect only at `since`."
            return {"replaced": None, "will_replace": self._one(before), "note": note}
        if stored["standing"] != "current":
            note = "It went into the history only, because this key has changed since then."
            return {
                "replaced": None,
                "current": self._one(await self._tenant.get(fact)),
                "note": note,
            }
        if before:
            return {"note": "If both are true, retract the new one and give it a key of its own."}
        others = await self._tenant.facts(limit=_KEYS_COMPARED)
        if len(others) == _KEYS_COMPARED:
            others += await self._tenant.facts(fact[:3], limit=_KEYS_COMPARED)
        if not (near := memories.near(stored, others, self._fact_key)):
            return {"near_keys": []}
        return {
            "near_keys": memories.shown(near, self._fact_key, _NEAR_CHARACTERS),
            "note": "This key is new, so `near_keys` still count as true. If the statement "
            "replaces one of them, retract it and remember it again under that key.",
        }

    async def _latest(self, fact: str | None, id: str | None) -> Json:
        """Return the latest version. Refuse an unknown name, so that a slip is not a success."""
        for version in await self._tenant.history(fact=fact, id=id, limit=1):
            return version
        raise InvalidMessage(
            f"Nothing is stored as {fact or id!r}. `facts` lists the keys and ids."
        )

    def _all(self, records: list[Json]) -> list[Json]:
        return memories.shown(records, self._fact_key)

    def _one(self, record: Json | None) -> Json | None:
        return self._all([record])[0] if record else None


def _require_one(**targets: object) -> None:
    if len(without_none(**targets)) != 1:
        raise InvalidMessage(f"Give exactly one of {', '.join(f'`{name}`' for name in targets)}.")
