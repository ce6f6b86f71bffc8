"""Lexical matching: Snowball stems, weighted as in BM25.

How rare a stem is, and how long a text usually is, are fixed here and not counted in the tenant.
Counted ones would make a match depend on what else had arrived, and mean nothing in a tenant with
three episodes.
"""

import re
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path
from zlib import crc32

SCALE = 1_000  # weights are integers, so that every way of adding them up agrees

_K1, _B, _USUAL_LENGTH = 1.2, 0.75, 12
_ASIDE = 0.5  # the share of a word outside the focus: near misses have many such words
_WORD = re.compile(r"[^\W_]+").findall


def stems(text: str) -> list[tuple[str, str]]:
    """The words that say something, each with its stem."""
    words = _WORD(unicodedata.normalize("NFKC", text).casefold())
    rarity = _rarity()
    pairs = zip(words, _stem(words), strict=True)
    return [(word, stem) for word, stem in pairs if rarity.get(stem) != 0 and len(word) > 1]


def weights(text: str, focus: str = "") -> dict[int, int]:
    """What each term adds to the score of a summary that has it too."""
    focused = [stem for _, stem in stems(focus)]
    counts = Counter([*focused, *(stem for _, stem in stems(text))])
    damping = _K1 * (1 - _B + _B * counts.total() / _USUAL_LENGTH)

    def weight(stem: str, count: int) -> float:
        rarity = _rarity().get(stem, 1) * (_ASIDE if focused and stem not in focused else 1)
        return rarity * count * (_K1 + 1) / (count + damping)

    return {crc32(stem.encode()): round(SCALE * weight(stem, n)) for stem, n in counts.items()}


def shared(text: str, summary: str) -> list[str]:
    """The words of `text` that the summary has too, in some form."""
    theirs = {stem for _, stem in stems(summary)}
    return list(dict.fromkeys(word for word, stem in stems(text) if stem in theirs))


def _stem(words: list[str]) -> list[str]:
    import Stemmer

    stemmed: list[str] = Stemmer.Stemmer("english", 0).stemWords(words)  # a cache would keep words
    return stemmed


@cache
def _rarity() -> dict[str, float]:
    """Each line of the file is a weight, and words that have it. Any other word weighs 1."""
    lines = Path(__file__).with_name("common_words.txt").read_text().splitlines()
    rows = [line.split() for line in reversed(lines)]
    return {stem: float(weight) for weight, *words in rows for stem in _stem(words)}
