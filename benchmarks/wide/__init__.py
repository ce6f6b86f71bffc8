"""Every case through every way in, at a size and at ten times that size."""

from .grid import measure

__all__ = ["measure"]
