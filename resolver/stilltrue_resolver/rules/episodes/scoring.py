"""When a summary is near enough to a passage. docs/episodes.md says how these were chosen."""

from typing import Any

from msgspec import Struct

from ..identity import Key
from .matches import Hit
from .words import SCALE


class Thresholds(Struct, frozen=True):
    words: float = 2.0  # without a model, BM25 must reach this
    combined: float = 0.45  # with one, the cosine plus the bonus must reach this
    bonus: float = 0.05  # for each point of BM25

    def reached(self, weight: Any, cosine: Any) -> Any:
        """Takes numbers, or arrays of them. `cosine` is None without a model."""
        if cosine is None:
            return weight / SCALE >= self.words
        return cosine + self.bonus * (weight / SCALE) >= self.combined


THRESHOLDS = Thresholds()


def hit(label: Key, weight: int, cosine: float | None) -> Hit:
    """Of a passage that reached the threshold."""
    by = ("words",) * (weight > 0) + ("meaning",) * (cosine is not None and cosine > 0)
    return Hit(label, by, weight / SCALE, cosine and round(cosine, 3))
