"""Notices rows that are valid, yet probably do not mean what the user thinks."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from stilltrue_resolver import FactKey, Json, normalize

_REMEMBERED = 100_000  # facts, which bounds the memory
_SHOWN = 10


class Suspects:
    """Collects facts that are spelled in two ways, and wide rows that overwrite each other."""

    def __init__(self, fact_key: FactKey, is_wide: bool) -> None:
        self._fact_key = fact_key
        self._is_wide = is_wide
        self._spellings: dict[tuple[str, ...], tuple[str, ...]] = {}  # the first, by folded form
        self._variants: dict[tuple[str, ...], tuple[str, ...]] = {}  # to the first spelling
        self._lines: dict[int, int] = {}  # by the hash of a tenant, a fact and a date
        self._overwritten: tuple[int, int] | None = None

    def add(self, line: int, write: Json, is_dated: bool) -> None:
        """Take note of a write."""
        value: Any = write.get("fact_id") or self._fact_key.value(write.get("metadata"))
        fact = tuple(map(normalize, value)) if isinstance(value, list) else (normalize(value),)
        folded = tuple(map(_folded, fact))
        if len(self._spellings) < _REMEMBERED:
            self._spellings.setdefault(folded, fact)
        if (first := self._spellings.get(folded, fact)) != fact and len(self._variants) < _SHOWN:
            self._variants[fact] = first
        if self._is_wide and "op" not in write and len(self._lines) < _REMEMBERED:
            dates = (
                write.get("valid_from"),
                is_dated and write.get("updated_at", write.get("created_at")),
            )
            earlier = self._lines.setdefault(hash((write["tenant"], fact, dates)), line)
            if earlier != line and not self._overwritten:
                self._overwritten = earlier, line

    def warnings(self) -> Iterator[str]:
        """Yield a sentence for each thing noticed."""
        for variant, first in self._variants.items():
            yield (
                f"{', '.join(first)!r} and {', '.join(variant)!r} are different facts, though only "
                "their case, spaces or form of accents differ."
            )
        if self._overwritten:
            yield (
                "Rows {} and {} state the same facts for one tenant and date, so the later wins. "
                "If they are about different things, name the column that tells them apart with "
                "--fact-field."
            ).format(*self._overwritten)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()
