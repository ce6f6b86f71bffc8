"""Read, decide, commit: runs the rules against a store."""

from .drain import Drain
from .engine import Engine
from .fence import Fence
from .log import Log

__all__ = ["Drain", "Engine", "Fence", "Log"]
