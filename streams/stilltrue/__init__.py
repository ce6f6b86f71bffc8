"""Current facts and still-valid conclusions for agent memory and RAG."""

from stilltrue_resolver import (
    Checked,
    CheckedEpisode,
    Finding,
    Match,
    Notice,
    Recall,
    Receipt,
    Sample,
    Stats,
    Trial,
)

from .client.adapters.chunks import ChunkedEdition
from .client.adapters.fields import Fields
from .client.async_client import AsyncStillTrue
from .client.fact_keys.chat import chat_hook
from .client.handlers.jobs import AsyncJob
from .client.sources import AsyncSource
from .client.sync_client import Job, Source, StillTrue, Tenant, Use
from .client.tenant import AsyncTenant
from .client.types import CachedAnswer, Edition, Why
from .client.use import AsyncUse
from .errors import (
    BadSettings,
    Behind,
    Erased,
    InvalidMessage,
    NoAnswer,
    StillTrueError,
    TooLarge,
    Unreachable,
)

__all__ = [
    "AsyncJob",
    "AsyncSource",
    "AsyncStillTrue",
    "AsyncTenant",
    "AsyncUse",
    "BadSettings",
    "Behind",
    "CachedAnswer",
    "Checked",
    "CheckedEpisode",
    "ChunkedEdition",
    "Edition",
    "Erased",
    "Fields",
    "Finding",
    "InvalidMessage",
    "Job",
    "Match",
    "NoAnswer",
    "Notice",
    "Recall",
    "Receipt",
    "Sample",
    "Source",
    "Stats",
    "StillTrue",
    "StillTrueError",
    "Tenant",
    "TooLarge",
    "Trial",
    "Unreachable",
    "Use",
    "Why",
    "chat_hook",
]
