"""Decides when two ids, labels or fact values are the same: 42, 42.0 and "42" are one id."""

import re
from hashlib import blake2s
from typing import TypeAlias

from ..errors import Refused
from . import limits

Id: TypeAlias = str | int | float  # in its original form, as it stands in a message
Key: TypeAlias = str  # the normal form, which all equal ids share

EVERY_TENANT = "*"
# Takes `doctor`'s test write. It is always the same, so that each run also removes a write that
# was applied too late for the last.
PROBE_TENANT = "stilltrue-doctor-5b0f6c1e9a7d4e38"

_DIGEST = 12  # bytes
_UUID = re.compile(r"X{8}-X{4}-X{4}-X{4}-X{12}|X{32}".replace("X", "[0-9a-fA-F]")).fullmatch


def normalize(value: object) -> Key:
    """Return the key of a string, an integer or a boolean, and "" for anything else."""
    if isinstance(value, str):
        if len(value) in (32, 36) and _UUID(value):
            return value.replace("-", "").lower()
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return ""


def key_of(value: Id | None, field: str) -> Key:
    """Return the key of an id, or refuse it with an error that names `field`."""
    if type(value) is str and 0 < len(value) < 32:  # too short for a UUID, or to be too long
        return value
    key = normalize(value)
    if not key:
        problem = "is missing" if value is None else "must be a non-empty string or an integer"
        raise Refused(f"`{field}` {problem}.")
    if len(key) > limits.ID_BYTES // 4 and len(key.encode()) > limits.ID_BYTES:
        raise Refused(f"`{field}` is over {limits.ID_BYTES} bytes long.")
    return key


def tenant_of(value: Id | None) -> Key:
    """Return the key of a tenant, which must not be `*`."""
    tenant = key_of(value, "tenant")
    if tenant == EVERY_TENANT:
        raise Refused("`tenant` may be `*` only on a change.")
    return tenant


def original_form(value: Id | None, key: Key) -> str | int:
    """Return an id as it was sent or, where a row cannot hold that, its key."""
    if isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return key


def digest(text: bytes) -> bytes:
    """Return a short hash."""
    return blake2s(text).digest()[:_DIGEST]
