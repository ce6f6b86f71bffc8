"""Encodes rows as MessagePack, and decodes them.

The versions of records take up most of a store, so they are stored short. The fields at the end
that few of them use are left out, and each common field name in the message becomes one byte that
UTF-8 never holds. The user's own text stays as it is, so a search of Redis's files shows whether
it was erased.
"""

from typing import Any

from msgspec.msgpack import Decoder, Encoder
from msgspec.structs import astuple, force_setattr

from . import row_names
from .rows import Fact, Timeline, Version

_WORTH_SHORTENING = 4_000  # bytes; a longer message would gain about a hundredth
_RARE_OF_VERSION = astuple(Version(0, 0, 0, None))[5:]
_RARE_OF_TIMELINE = astuple(Timeline())[1:]

_encode = Encoder().encode
_decode_copies = Decoder(tuple[Version, ...]).decode

decode_timeline = Decoder(Timeline).decode  # but not a record's
decode_fact = Decoder(Fact).decode


def encode(name: bytes, row: Any) -> bytes:
    """Encode the row with this name."""
    if name[0] == row_names.RECORD_LETTER and type(row) is Timeline:
        latest, rare = _shortened(row.latest), astuple(row)[1:]
        return _encode((latest,) if rare == _RARE_OF_TIMELINE else (latest, *rare))
    return _encode(_shortened(row) if name[0] == row_names.VERSION_LETTER else row)


def decode_record(stored: bytes) -> Timeline:
    """Decode the row of a record."""
    record = decode_timeline(stored)
    _restore_names(record.latest)
    return record


def decode_copies(stored: bytes) -> tuple[Version, ...]:
    """Decode the row of an instant that is not its timeline's latest."""
    _restore_names(copies := _decode_copies(stored))
    return copies


def _shortened(versions: tuple[Version, ...]) -> list[tuple[Any, ...]]:
    shortened = []
    for version in versions:
        if (body := version.body) and len(body) < _WORTH_SHORTENING:
            body = (
                body.replace(b'"tenant":', b"\xf5", 1)
                .replace(b'"content":', b"\xf6", 1)
                .replace(b'"metadata":', b"\xf7", 1)
                .replace(b'"fact_id":', b"\xf8", 1)
                .replace(b'"updated_at":', b"\xf9", 1)
            )
        common = version.instant, version.sent, version.position, body, version.fact
        rare = astuple(version)[5:]
        shortened.append(common if rare == _RARE_OF_VERSION else common + rare)
    return shortened


def _restore_names(versions: tuple[Version, ...]) -> None:
    """Undo the replacements of `_shortened`. A loop over the names would cost both a third more."""
    for version in versions:
        if body := version.body:
            body = (
                body.replace(b"\xf5", b'"tenant":', 1)
                .replace(b"\xf6", b'"content":', 1)
                .replace(b"\xf7", b'"metadata":', 1)
                .replace(b"\xf8", b'"fact_id":', 1)
                .replace(b"\xf9", b'"updated_at":', 1)
            )
            force_setattr(version, "body", body)
