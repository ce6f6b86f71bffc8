"""Results as they are sent."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import orjson

from . import limits, values
from .identity import normal
from .requests import Address
from .work import Outgoing


def key(tenant: object, id: object) -> bytes:
    """The Kafka key of a result or notice: a JSON pair, so no two tenants share one."""
    return orjson.dumps((normal(tenant), normal(id)))


def fitting(sizes: Iterable[int]) -> int:
    """How many entries go on a page: at least the first, and no more than can be sent."""
    room = limits.MESSAGE_BYTES * 9 // 10
    return sum(total <= room or not place for place, total in enumerate(accumulate(sizes)))


def ok(address: Address, answer: dict[str, Any]) -> Outgoing:
    result = _result(address, "ok", answer)
    if len(result.value) <= limits.MESSAGE_BYTES:
        return result
    size = f"{len(result.value):,} bytes; the limit is {limits.MESSAGE_BYTES:,}"
    return error(address, "too_large", f"The result would be {size}. Ask for less at once.")


def error(address: Address, code: str, message: str) -> Outgoing:
    return _result(address, "error", {"error": {"code": code, "message": message}})


def _result(address: Address, status: str, rest: dict[str, Any]) -> Outgoing:
    result = {"request_id": address.request_id, "tenant": address.tenant, "status": status, **rest}
    return Outgoing(address.topic, key(address.tenant, address.request_id), values.encode(result))
