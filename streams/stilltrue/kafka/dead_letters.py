"""Builds dead letters, and restores the original time of those that are replayed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from ..settings import Settings
from .consumer import Partition, Record
from .producer.message import HEADER as HEADER
from .producer.message import Message
from .producer.oversize import cut_dead_letter
from .topics import DEAD_LETTERS

FIRST_SENT = f"{HEADER}timestamp"  # in epoch milliseconds; a replay carries it too
_MAX_BYTES = 2 * 2**20


def dead_letter(settings: Settings, partition: Partition, record: Record, error: str) -> Message:
    """Return the refused record, with headers that say why it was refused and where it was."""
    refused = Message(settings.topic(DEAD_LETTERS), record.key, record.value, record.headers)
    added = {
        "error": error,
        "topic": partition[0],
        "partition": partition[1],
        "offset": record.offset,
        "timestamp": first_sent_ms(record),
    }
    notes = [(HEADER + name, str(data).encode()) for name, data in added.items()]
    letter = replace(refused, headers=[*refused.headers, *notes])
    return cut_dead_letter(letter, _MAX_BYTES) if refused.size() > _MAX_BYTES else letter


@dataclass
class _Replayed:
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


def first_sent_ms(record: Record) -> int:
    """Return when the broker first had the message. A header can only make that earlier."""
    header = dict(record.headers).get(FIRST_SENT)
    with suppress(ValueError):
        return max(0, min(int(header or b""), record.timestamp))
    return record.timestamp


def as_first_sent(records: list[Record]) -> list[Record]:
    """Give replayed dead letters their first time back, so that the same erases cover them."""
    return [
        _Replayed(r.offset, first_sent_ms(r), r.key, r.value, r.headers) if r.headers else r
        for r in records
    ]
