"""Finds the current records that a hook is shown beside a new text.

The workers cannot search, so the client reads the tenant's facts and ranks them by shared words.
For a large tenant it keeps that index for a while, and reads only the nearest records again.
"""

import re
from collections import Counter, defaultdict
from itertools import islice
from math import log
from time import monotonic
from weakref import WeakKeyDictionary

from stilltrue_resolver import Json

from ..encoding import encode, id_text
from ..namespaces import namespace_of
from ..session import Session, TenantSession
from ..types import Id
from ..validation.dates import instant_of

MOST_KNOWN = 50  # records that a hook is shown

_LARGE_TENANT = 500  # facts, above which the index is kept
_KEEP_PER_FACT = 0.01  # seconds, so that reading again takes the same share of time at any size
_FACTS_PER_WORD = 200  # of a common word's facts, only this many of the latest are ranked
_STEMS = re.compile(r"\b\w{1,4}").findall
_LONGEST_TEXT = 2_000  # characters of a text that are indexed


class WordIndex:
    """Lists facts by the words of their texts. It holds hashes and ids, never text."""

    def __init__(self, seconds: float) -> None:
        self.expires = monotonic() + seconds
        self.ids: dict[bytes, Id] = {}  # for each fact, a record that a recall resolves to it
        self._facts: dict[int, dict[bytes, None]] = defaultdict(dict)  # the latest last

    def add(self, fact: bytes, record: Json) -> None:
        """List a fact under the words of this record."""
        self.ids.setdefault(fact, record["id"])
        for word in _words(record):
            self._facts[word].pop(fact, None)
            self._facts[word][fact] = None

    def nearest(self, record: Json) -> list[bytes]:
        """Return the facts that share the rarest words with a record; of equals, the latest."""
        scores: dict[bytes, float] = defaultdict(float)
        for word in _words(record):
            facts = self._facts.get(word, {})
            weight = log(1 + len(self.ids) / (len(facts) or 1))
            for fact in list(islice(reversed(facts), _FACTS_PER_WORD)):  # threads share an index
                scores[fact] += weight
        return [fact for fact, _ in Counter(scores).most_common(MOST_KNOWN)]


_indexes: WeakKeyDictionary[Session, dict[str, WordIndex]] = WeakKeyDictionary()


class KnownFacts:
    """A tenant's current records that have keys, together with those that one call will write."""

    def __init__(self, session: TenantSession, index: WordIndex) -> None:
        self._session = session
        self._index = index
        self._current: dict[bytes, Json | None] = {}
        self._fact_of_id: dict[str, bytes] = {}

    @classmethod
    def kept(cls, session: TenantSession) -> "KnownFacts | None":
        """Return the tenant's facts if an index of them is still kept."""
        indexes = _indexes.get(session.shared, {})
        for tenant, index in indexes.copy().items():
            if index.expires < monotonic():
                indexes.pop(tenant, None)
        kept = indexes.get(id_text(session.tenant))
        return cls(session, kept) if kept else None

    @classmethod
    async def read(cls, session: TenantSession) -> "KnownFacts":
        """Read all the tenant's facts, and keep their index if they are many."""
        records = (await session.ask_pages("records", op="facts"))["records"]
        known = cls(session, WordIndex(len(records) * _KEEP_PER_FACT))
        for record in sorted(records, key=instant_of):
            known.add(record)
        if len(records) > _LARGE_TENANT:
            _indexes.setdefault(session.shared, {})[id_text(session.tenant)] = known._index
        return known

    def add(self, record: Json) -> None:
        """Count a dated record as written."""
        if rewritten := self._fact_of_id.pop(id_text(record["id"]), None):
            self._current[rewritten] = None
        if not (fact := self._fact(record)) or record.get("content") is None:
            return
        rival = self._current.get(fact)
        if rival is None or instant_of(rival) <= instant_of(record):
            self._index.add(fact, record)
            self._set_current(fact, record)

    def rival_of(self, record: Json) -> Json | None:
        """Return the known record that has the same key, if it is another record."""
        rival = self._current.get(self._fact(record))
        return rival if rival and id_text(rival["id"]) != id_text(record["id"]) else None

    async def near(self, record: Json) -> list[Json]:
        """Return the nearest records, oldest first, each with its key as `fact`."""
        facts = self._index.nearest(record)
        if unread := [fact for fact in facts if fact not in self._current]:
            await self._read(unread)
        value = self._session.fact_key.value
        return [
            known | {"fact": known.get("fact_in_namespace", value(known["metadata"]))}
            for known in sorted(filter(None, map(self._current.get, facts)), key=instant_of)
            if namespace_of(known) == namespace_of(record)
        ]

    async def _read(self, facts: list[bytes]) -> None:
        """Read the current records of facts that only a kept index knows."""
        candidates = [{"id": self._index.ids[fact]} for fact in facts]
        options = {"expand_ids": True}
        recall = await self._session.ask(candidates=candidates, current_fact_resolver=options)
        self._current |= dict.fromkeys(facts)
        for record in recall["memories"]:
            if (fact := self._fact(record)) in facts and record.get("content") is not None:
                self._set_current(fact, record)

    def _set_current(self, fact: bytes, record: Json) -> None:
        if replaced := self._current.get(fact):
            self._fact_of_id.pop(id_text(replaced["id"]), None)
        self._current[fact] = record
        self._fact_of_id[id_text(record["id"])] = fact

    def _fact(self, record: Json) -> bytes:
        return self._session.fact_key.fact_in(record.get("metadata"))


def drop_index(session: TenantSession) -> None:
    """Have the next call read the tenant's facts again."""
    _indexes.get(session.shared, {}).pop(id_text(session.tenant), None)


def text_of(record: Json) -> str:
    """Return a record's content, as JSON unless it is a string."""
    content = record["content"]
    return content if isinstance(content, str) else encode(content).decode()


def _words(record: Json) -> list[int]:
    """Return the hashes of a record's word stems, and of one stem that all records share."""
    namespace, stems = namespace_of(record), _STEMS(text_of(record)[:_LONGEST_TEXT].casefold())
    return [hash((namespace, stem)) for stem in dict.fromkeys(["", *stems])]
