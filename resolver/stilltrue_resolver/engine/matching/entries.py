"""Turns text into terms and vectors. It takes milliseconds, so it belongs in a thread."""

from struct import pack

from ...rules.episodes import words
from ...rules.episodes.catalogue import Entry, Passage
from ...rules.episodes.subjects import Wording
from .model import Embedder


def passage(text: str, embedder: Embedder | None, label: str = "") -> Passage:
    weights = words.weights(text)
    terms = pack(f"<{len(weights)}I", *weights)
    vector = embedder.embed(text) if embedder else b""
    return Passage(label, terms, pack(f"<{len(weights)}H", *weights.values()), vector)


def entry(wording: Wording, embedder: Embedder | None) -> Entry:
    passages = tuple(passage(text, embedder, label) for label, text in wording.passages)
    return Entry(wording.since, wording.audience, embedder.name if embedder else "", passages)
