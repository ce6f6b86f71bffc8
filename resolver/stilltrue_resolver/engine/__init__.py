"""Runs the rules against a store: loads their rows, runs them, and commits what they decide."""

from ..store import overdraft
from .broker import Broker
from .engine import Engine
from .fence import Fence, includes
from .jobs.failures import Failure, Failures
from .jobs.runner import JobRunner
from .matching import EmbeddingModel
from .recovery import NoticeRecovery
from .rewind import RewindGuard

__all__ = [
    "Broker",
    "EmbeddingModel",
    "Engine",
    "Failure",
    "Failures",
    "Fence",
    "JobRunner",
    "NoticeRecovery",
    "RewindGuard",
    "includes",
    "overdraft",
]
