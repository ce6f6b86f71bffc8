"""Decides what is true: the rules, the engine that runs them, and the stores. It knows no Kafka.

Other packages import only the names below, and those of `engine`, `store.redis` and `store.sqlite`.
Those stand apart so that a client can start without loading them.
"""

from .clock import floor_ms, from_ms, wall_clock
from .errors import Fenced, Refused, Unavailable, Unusable, Unwritable
from .messages import (
    episode_results,
    episode_schemas,
    reading_schemas,
    requests,
    restores,
    result_schemas,
    results,
    schemas,
)
from .messages.episode_results import CheckedEpisode, Figures, Finding, Match, Sample, Stats, Trial
from .messages.episode_schemas import Answer, EpisodeStatus, Reason, Verdict
from .messages.fields import RESULTS
from .messages.parser import Parser
from .messages.requests import RecallRequest, Request
from .messages.result_schemas import Checked, Impact, Json, Notice, Recall, Receipt
from .messages.schemas import Status
from .messages.writes import TombstoneWrite, Write
from .rules.episodes.ledger import FIGURES, total
from .rules.status.tombstones import PARTITION_SHIFT
from .rules.updates import notice_recovery
from .state.jobs import REASSESSMENTS, Outgoing
from .store import attempts
from .store.log import GroupLease, MessageLog
from .store.memory import MemoryStore
from .store.protocol import SHARDS, Offsets, Store, shard_of
from .values import batches, cloudevents, limits, raw_json, times
from .values.batches import batched, grouped
from .values.fact_key import NAMESPACES_FACT, FactKey
from .values.ids import EVERY_TENANT, PROBE_TENANT, Key, digest, key_of, normalize, tenant_of
from .values.raw_json import canonical
from .values.times import NEVER, Instant, Time

__all__ = [
    "EVERY_TENANT",
    "FIGURES",
    "NAMESPACES_FACT",
    "NEVER",
    "PARTITION_SHIFT",
    "PROBE_TENANT",
    "REASSESSMENTS",
    "RESULTS",
    "SHARDS",
    "Answer",
    "Checked",
    "CheckedEpisode",
    "EpisodeStatus",
    "FactKey",
    "Fenced",
    "Figures",
    "Finding",
    "GroupLease",
    "Impact",
    "Instant",
    "Json",
    "Key",
    "Match",
    "MemoryStore",
    "MessageLog",
    "Notice",
    "Offsets",
    "Outgoing",
    "Parser",
    "Reason",
    "Recall",
    "RecallRequest",
    "Receipt",
    "Refused",
    "Request",
    "Sample",
    "Stats",
    "Status",
    "Store",
    "Time",
    "TombstoneWrite",
    "Trial",
    "Unavailable",
    "Unusable",
    "Unwritable",
    "Verdict",
    "Write",
    "attempts",
    "batched",
    "batches",
    "canonical",
    "cloudevents",
    "digest",
    "episode_results",
    "episode_schemas",
    "floor_ms",
    "from_ms",
    "grouped",
    "key_of",
    "limits",
    "normalize",
    "notice_recovery",
    "raw_json",
    "reading_schemas",
    "requests",
    "restores",
    "result_schemas",
    "results",
    "schemas",
    "shard_of",
    "tenant_of",
    "times",
    "total",
    "wall_clock",
]
