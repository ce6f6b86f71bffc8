"""Compares changes with episodes, as work owed. NumPy and the model load when first needed."""

from .matcher import Matcher
from .model import Model

__all__ = ["Matcher", "Model"]
