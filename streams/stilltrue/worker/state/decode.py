"""Turns a batch of records into writes and refusals."""

from stilltrue_resolver import (
    EVERY_TENANT,
    PARTITION_SHIFT,
    Key,
    Parser,
    Refused,
    TombstoneWrite,
    Write,
    from_ms,
    raw_json,
)

from ...kafka import topics
from ...kafka.consumer import Batch, Partition, Record, flatten
from ..refusals import Refusal

_PARTITIONS = 4_096  # of one topic, that get distinct ranges of positions


def writes_in(batch: Batch, parser: Parser) -> tuple[list[Write], list[Refusal]]:
    """Parse records of the topics that change state."""
    writes: list[Write] = []
    refusals: list[Refusal] = []
    for topic in {topic for topic, _ in batch}:
        of_topic = {p: records for p, records in batch.items() if p[0] == topic}
        records = [record for records in of_topic.values() for record in records]
        timestamps = [record.timestamp for record in records]
        instants = {ms: from_ms(ms) for ms in set(timestamps)}
        firsts = zip(map(_first_position, of_topic), of_topic.values(), strict=True)
        parsed = parser.read_all(
            topic.rpartition(".")[2],
            [record.value for record in records],
            map(instants.__getitem__, timestamps),
            [first + record.offset for first, records in firsts for record in records],
        )
        writes += parsed.accepted
        if parsed.refused:
            located = flatten(of_topic)
            refusals += [Refusal(*located[n], error) for n, error in parsed.refused.items()]
    return writes, refusals


def erases_in(partition: Partition, records: list[Record], parser: Parser) -> list[tuple[Key, int]]:
    """Return the tenant and the offset of each erase.

    A message that makes the parser fail counts as an erase for every tenant, if it has that word.
    """
    read = parser.for_one_batch().readers[partition[0].rpartition(".")[2]]
    erases = []
    for record in records:
        if not raw_json.may_hold(record.value or b"", b"erase"):
            continue
        try:
            write = read(record.value, from_ms(record.timestamp), 0)
        except Refused:
            continue
        except Exception:
            if b'"erase"' in (record.value or b""):
                erases.append((EVERY_TENANT, record.offset))
        else:
            if isinstance(write, TombstoneWrite) and write.tombstone.erases:
                erases.append((write.tenant, record.offset))
    return erases


def _first_position(partition: Partition) -> int:
    """Return the position of a partition's first message.

    A position is one number that names a message's topic, partition and offset.
    """
    topic, number = partition
    index = number % _PARTITIONS * len(topics.STATE) + topics.STATE.index(topic.rpartition(".")[2])
    return index << PARTITION_SHIFT
