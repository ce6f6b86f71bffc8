"""Parses fetched records: faster than aiokafka, bounded in bytes, and tolerant of bad headers."""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from .fetch import Fetched

_BEFORE_LENGTH, _AFTER_LENGTH = 8, 12  # where a batch says how long the rest of it is


def batches(fetched: bytes) -> Iterator[Any]:
    """Yield the whole batches in what a broker returned for one partition."""
    remaining = _Batches(fetched)
    while remaining.has_next():
        yield remaining.next_batch()


class Unread(fetcher.PartitionRecords):  # type: ignore[misc]
    """The committed records that were fetched from one partition, and are yet to be polled."""

    def __init__(self, fetched: Fetched, position: int) -> None:
        super().__init__(
            fetched.partition,
            _Batches(fetched.batches),
            fetched.aborted,
            position,
            key_deserializer=None,
            value_deserializer=None,
            check_crcs=True,
            isolation_level=fetcher.READ_COMMITTED,
        )

    @property
    def position(self) -> int:
        """The offset after all that was taken or skipped."""
        return self.next_fetch_offset  # type: ignore[no-any-return]

    def take(self, limit: int, room: int) -> tuple[list[Any], int]:
        """Return the next records and their bytes. It stops at `limit` records or `room` bytes."""
        records, size = [], 0
        for record in self._records_iterator:
            records.append(record)
            size += len(record.value or b"") + len(record.key or b"")
            for name, value in record.headers:
                size += len(name) + len(value or b"")
            if size >= room or len(records) == limit:
                break
        return records, size

    @staticmethod
    def _consumer_record(partition: object, record: Any) -> Any:
        """Return the record itself. Copying it, as aiokafka does, takes a tenth of a write."""
        return record


class _Batches:
    """Wraps the batches of a fetch, keeping each one's bytes in case it must be parsed again."""

    def __init__(self, data: bytes) -> None:
        self._batches = MemoryRecords(data)
        self._rest = memoryview(data)
        self.has_next = self._batches.has_next

    def next_batch(self) -> "_Batch":
        end = _AFTER_LENGTH + int.from_bytes(self._rest[_BEFORE_LENGTH:_AFTER_LENGTH])
        data, self._rest = self._rest[:end], self._rest[end:]
        return _Batch(self._batches.next_batch(), data)


class _Batch:
    """Parses with the compiled parser, and falls back on the Python one for a bad header name.

    A name that is not UTF-8 would otherwise fail every fetch of its partition, for ever.
    """

    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch = batch
        self._data = data
        self.base_offset = getattr(batch, "base_offset", None)  # which an old format lacks
        self.next_offset = batch.next_offset
        self.producer_id = batch.producer_id
        self.is_control_batch = batch.is_control_batch
        self.is_transactional = batch.is_transactional
        self.validate_crc = batch.validate_crc

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        try:
            return iter(list(self._batch))
        except UnicodeDecodeError:
            lenient = iter(_DefaultRecordBatchPy(self._data))
            lenient._buffer = _LenientBytes(lenient._buffer)
            return (record for record in lenient)


class _LenientBytes(bytes):
    """Bytes whose slices decode without error, by replacing what is not UTF-8."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
