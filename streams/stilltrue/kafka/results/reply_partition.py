"""Lets a request choose its result's partition, by ending its id in `@partition-` and a number.

The id is in every result's key, so the choice also holds for errors and for each page of a receipt.
"""

import re
from secrets import token_hex

_MARK = b"@partition-"
_CHOICE = re.compile(rb'([0-9]{1,6})"\]').fullmatch


def new_request_id(partition: int) -> str:
    """Return a unique id that chooses this partition."""
    return f"{token_hex(8)}{_MARK.decode()}{partition}"


def chosen_by(result_key: bytes) -> int | None:
    """Return the partition that a result's request chose, if it chose one."""
    _, mark, rest = result_key.rpartition(_MARK)
    choice = _CHOICE(rest) if mark else None
    return int(choice[1]) if choice else None
