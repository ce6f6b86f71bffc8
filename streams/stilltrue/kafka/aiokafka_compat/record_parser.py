"""Makes aiokafka's parsing of records faster, bounded in bytes, and tolerant of bad headers."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

POLL_BYTES = 8_000_000  # decompressed; a poll returns no further record once it has this much

_BEFORE_LENGTH, _AFTER_LENGTH = 8, 12  # where a batch says how long the rest of it is

_bytes_left: ContextVar[int] = ContextVar("bytes_left", default=POLL_BYTES)  # of this task's poll
_fetched_records = fetcher.Fetcher.fetched_records


def install() -> None:
    """Patch aiokafka. This affects every consumer in the process, so only a worker calls it."""
    # aiokafka copies each record into a dataclass, which takes a tenth of the time of a write.
    fetcher.PartitionRecords._consumer_record = staticmethod(lambda partition, record: record)
    # It hands each on through two more layers of Python, which take as long again.
    fetcher.PartitionRecords.__iter__ = lambda partition: partition._records_iterator
    # A header name that is not UTF-8 would fail every fetch of its partition, for ever.
    fetcher.MemoryRecords = _Batches
    # Its limits count records and compressed bytes, so a poll could return gigabytes.
    fetcher.Fetcher.fetched_records = _poll
    fetcher.FetchResult.getall = _take_records


def batches(fetched: bytes) -> Iterator[Any]:
    """Yield the whole batches in what a broker returned for one partition."""
    remaining = _Batches(fetched)
    while remaining.has_next():
        yield remaining.next_batch()


async def _poll(self: Any, *args: Any, **options: Any) -> Any:
    _bytes_left.set(POLL_BYTES)
    return await _fetched_records(self, *args, **options)


def _take_records(self: Any, max_records: int | None = None) -> list[Any]:
    """Return a partition's fetched records, as far as the poll has room. The rest stay fetched."""
    left = _bytes_left.get()
    if not self.check_assignment(self._topic_partition) or not self.has_more() or left <= 0:
        return []
    records = []
    for record in self._partition_records:
        records.append(record)
        left -= len(record.value or b"") + len(record.key or b"")
        for name, value in record.headers:
            left -= len(name) + len(value or b"")
        if left <= 0 or len(records) == max_records:
            self._update_position()
            break
    else:
        self._update_position()
        self._partition_records = None
    _bytes_left.set(left)
    return records


class _Batches:
    """Wraps the batches of a fetch, keeping each one's bytes in case it must be parsed again."""

    def __init__(self, data: bytes) -> None:
        self._batches = MemoryRecords(data)
        self._rest = memoryview(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def next_batch(self) -> "_Batch":
        end = _AFTER_LENGTH + int.from_bytes(self._rest[_BEFORE_LENGTH:_AFTER_LENGTH])
        data, self._rest = self._rest[:end], self._rest[end:]
        return _Batch(self._batches.next_batch(), data)


class _Batch:
    """Parses with the compiled parser, and falls back on the Python one for a bad header name."""

    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch = batch
        self._data = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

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
