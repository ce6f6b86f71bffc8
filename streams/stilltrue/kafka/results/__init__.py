"""How results find their way back to whoever asked."""

from .listener import ResultListener

__all__ = ["ResultListener"]
