"""Keeps the large latest text of a record in a row of its own.

A delete then reads and writes only the small rest of the record's row, which is its *head*. Every
other rule gets the two joined, and never sees the difference.
"""

from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from . import encoding, row_names
from .rows import Timeline

LARGE = 64_000  # bytes of a record's row

_ELSEWHERE = b"?"  # stands for a text in a head; no message is this

_decode_texts = Decoder(list[bytes | None]).decode


def joined(head: Timeline, text_row: bytes) -> Timeline:
    """Return a head with its texts."""
    texts = zip(head.latest, _decode_texts(text_row), strict=True)
    return replace(head, latest=tuple(replace(copy, body=text) for copy, text in texts))


def rows_for(name: bytes, record: Timeline, whole: bytes) -> dict[bytes, bytes | None]:
    """Return the rows for a record that is large, or was. `whole` is its row with the texts."""
    texts = [copy.body for copy in record.latest]
    if _ELSEWHERE in texts:  # only its head was read
        return {}
    if len(whole) <= LARGE:
        whole = encoding.encode(name, replace(record, has_text_row=False))
        return {name: whole, row_names.text(name): None}
    latest = tuple(replace(copy, body=copy.body and _ELSEWHERE) for copy in record.latest)
    head = replace(record, latest=latest, has_text_row=True)
    return {name: encoding.encode(name, head), row_names.text(name): encode(texts)}
