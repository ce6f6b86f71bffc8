"""Shows records to an agent within a bounded size, and finds the keys near a new one."""

import re
from difflib import SequenceMatcher
from heapq import nlargest
from typing import Any

from stilltrue_resolver import FactKey, Json, times

from ..client.encoding import encode
from ..client.validation.dates import instant_of

CONTENT_CHARACTERS = 20_000  # in one result, shared evenly among its memories
KEY_CHARACTERS = 200

_NEAR_KEYS = 5
_SIMILAR_SPELLING, _SIMILAR_WORDS = 0.6, 0.3
_words = re.compile(r"[^\W_]+").findall


def shown(
    records: list[Json], fact_key: FactKey, characters: int = CONTENT_CHARACTERS
) -> list[Json]:
    """Return the fields of each record that an agent needs, with long text cut short."""
    return [_shown(record, fact_key, characters // len(records)) for record in records]


def near(new: Json, others: list[Json], fact_key: FactKey) -> list[Json]:
    """Return the few records of other facts whose key or wording is most like a new record's."""

    def key_of(record: Json) -> str:
        return _text(fact_key.value(record.get("metadata")) or "")[:KEY_CHARACTERS]

    def words_of(record: Json) -> set[str]:
        return set(_words(_text(record.get("content"))[:1_000].casefold()))

    key, words = key_of(new), words_of(new)
    spelling, key_words = SequenceMatcher(b=key.casefold()), set(_words(key.casefold()))

    def likeness(other: Json) -> float:
        """Return 1 or more if the record is near."""
        spelling.set_seq1(other_key := key_of(other).casefold())
        ratio = spelling.ratio() if spelling.quick_ratio() >= _SIMILAR_SPELLING else 0
        by_words = _overlap(key_words, set(_words(other_key))), _overlap(words, words_of(other))
        return max(ratio / _SIMILAR_SPELLING, max(by_words) / _SIMILAR_WORDS)

    by_key = {key_of(other): other for other in others}
    scores = {name: likeness(other) for name, other in by_key.items() if name not in ("", key)}
    nearest = nlargest(_NEAR_KEYS, scores, key=scores.__getitem__)
    return [by_key[name] for name in nearest if scores[name] >= 1]


def _shown(record: Json, fact_key: FactKey, characters: int) -> Json:
    content, fact = _text(record.get("content")), fact_key.value(record.get("metadata"))
    memory = {
        "id": record["id"],
        "fact": None if fact is None else _text(fact)[:KEY_CHARACTERS],
        "content": content[:characters] or None,
        "truncated": len(content) > characters or None,
        "since": times.format(instant_of(record)),
        "valid_until": record.get("valid_until"),
        "standing": record.get("standing"),
    }
    return {name: value for name, value in memory.items() if value is not None}


def _text(value: Any) -> str:
    """Other clients may store any JSON where an agent stores text."""
    return "" if value is None else value if isinstance(value, str) else encode(value).decode()


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / (len(first | second) or 1)
