"""Packs messages into Kafka's record batches."""

from time import time
from typing import NamedTuple

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from .message import Message

_BATCH_BYTES = 900_000  # under the brokers' default limit; a larger message goes alone
_FORMAT = 2
_PLAIN = (0, False, -1, -1, 0)  # no compression, transaction, producer id, epoch or sequence


class Batch(NamedTuple):
    """Messages for one partition, and the bytes that hold them."""

    messages: list[Message]
    data: bytes


def packed(messages: list[Message], refused_bytes: int | None = None) -> list[Batch]:
    """Put one partition's messages in batches, of at most half a size that was refused."""
    most_bytes = min(_BATCH_BYTES, refused_bytes // 2) if refused_bytes else _BATCH_BYTES
    batches, now_ms, start = [], int(time() * 1_000), 0
    builder = DefaultRecordBatchBuilder(_FORMAT, *_PLAIN, most_bytes)
    for n, message in enumerate(messages):
        while not builder.append(n - start, now_ms, message.key, message.value, [*message.headers]):
            batches.append(Batch(messages[start:n], builder.build()))
            builder, start = DefaultRecordBatchBuilder(_FORMAT, *_PLAIN, most_bytes), n
    return [*batches, Batch(messages[start:], builder.build())]
