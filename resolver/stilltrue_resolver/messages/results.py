"""Encodes results for sending, and keeps them within the size of a message."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import orjson
from msgspec import Raw, Struct, json

from ..errors import Refused
from ..state.jobs import Address, Outgoing
from ..values import limits, raw_json
from ..values.batches import batched
from ..values.ids import Key, normalize

T = TypeVar("T")

_SLICE = 32  # records, each of which may be as large as a message
ROOM = limits.MESSAGE_BYTES - 20_000  # for a result's entries; the rest is for its other fields


class _Paging(Struct):
    page: int = 1
    more: bool = False


_decode_paging = json.Decoder(_Paging).decode


class Pages:
    """Collects the pages of one result, which may come twice or out of order."""

    def __init__(self) -> None:
        self._pages: dict[int, bytes] = {}
        self._last = 0

    def add(self, result: bytes) -> None:
        """Take one page."""
        paging = _decode_paging(result)
        self._pages[paging.page] = result
        self._last = self._last if paging.more else paging.page

    @property
    def is_complete(self) -> bool:
        """Whether the last page has come, and all before it."""
        return self._last > 0 and self._pages.keys() >= set(range(1, self._last + 1))

    def in_order(self) -> list[bytes]:
        """Return the pages so far."""
        return [self._pages[number] for number in sorted(self._pages)]


def key(tenant: object, id: object) -> bytes:
    """Return the Kafka key of a result or notice. It is a JSON pair, so tenants share none."""
    return normal_key(normalize(tenant), normalize(id))


def normal_key(tenant: Key, id: Key) -> bytes:
    """Do as `key`, for ids in their normal form."""
    return orjson.dumps((tenant, id))


def fitting(sizes: Iterable[int]) -> int:
    """Return how many entries of these sizes fit on a page. The first always does."""
    return sum(total <= ROOM or not index for index, total in enumerate(accumulate(sizes)))


def slices(items: list[T]) -> list[list[T]]:
    """Divide the records that a result may return into those to read at once.

    A row's size is unknown until it is read, so a rule looks between slices whether it has enough.
    """
    return [items] if 0 < len(items) <= _SLICE else batched(items, _SLICE)


def is_full(size: int) -> bool:
    """Return whether records of this size in all are more than any result can hold."""
    return size > limits.SINGLE_RESULT_BYTES


def too_large() -> Refused:
    """Return the refusal for a result that was given up before its whole size was known."""
    limit = f"{limits.MESSAGE_BYTES:,} bytes"
    return Refused(f"The result would be over {limit}. Ask for less at once.", "too_large")


def page(
    members: list[bytes], entries: Sequence[bytes | Raw | None]
) -> tuple[list[Any], str | None]:
    """Return the entries that fit on a page, and the cursor of the next page if there is one.

    `entries` has an encoded entry, or None to leave one out, for each of the first `members`.
    """
    count = fitting(len(entry or b"") for entry in entries)
    cursor = members[count].hex() if count < len(members) else None
    return [Raw(entry) for entry in entries[:count] if entry], cursor


def trimmed(entry: dict[str, Any]) -> bytes:
    """Encode a notice or a listed connection, cut short and marked `truncated` if too large."""
    while len(encoded := raw_json.encode(entry)) > ROOM:
        entry = entry | {"truncated": True}
        if entry.get("connection"):
            entry["connection"] = None
        else:
            field = next(name for name in ("holding", "unproven", "changed") if entry[name])
            entry[field] = entry[field][: len(entry[field]) // 2]
    return encoded


def ok(address: Address, result: object) -> Outgoing:
    """Encode a result, or the error `too_large` if it would not fit a message."""
    message = _encode(address, "ok", result)
    if (size := len(message.value)) <= limits.MESSAGE_BYTES:
        return message
    if size <= limits.SINGLE_RESULT_BYTES and _has_one_message(result):
        return message
    sizes = f"{size:,} bytes; the limit is {limits.MESSAGE_BYTES:,}"
    return error(address, "too_large", f"The result would be {sizes}. Ask for less at once.")


def error(address: Address, code: str, message: str) -> Outgoing:
    """Encode an error result."""
    return _encode(address, "error", {"error": {"code": code, "message": message}})


def _has_one_message(result: object) -> bool:
    """Return whether a result returns a single stored message, which may be of the largest size."""
    lists = ("memories", "versions", "records", "editions", "lines")
    count = sum(len(getattr(result, name, ())) for name in lists)
    return count + sum(bool(getattr(result, name, None)) for name in ("record", "current")) == 1


def _encode(address: Address, status: str, result: object) -> Outgoing:
    head = {"request_id": address.request_id, "tenant": address.tenant, "status": status}
    value = raw_json.merged(raw_json.encode(head), result)
    return Outgoing(address.topic, key(address.tenant, address.request_id), value)
