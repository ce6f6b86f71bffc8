"""Validates, compares and edits JSON as bytes, so that users' fields come back exactly as sent."""

import re
from contextlib import suppress
from math import isinf
from typing import TypeVar

import msgspec
from msgspec import Raw

from ..errors import Refused
from . import cloudevents, limits

T = TypeVar("T")

encode = msgspec.json.Encoder().encode
fields = msgspec.json.Decoder(dict[str, Raw]).decode

_STRINGS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_ESCAPED_LETTER = re.compile(rb"\\u00[67]").search
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ONE_KIND = bytes.maketrans(b"{}", b"[]")


def validate(message: bytes | None, is_event_data: bool = False) -> bytes:
    """Return a message that is safe to decode, taken out of its CloudEvent if it is in one."""
    if not message:
        raise Refused("The message is empty: send one JSON object.")
    if len(message) > limits.MESSAGE_BYTES and not _is_restore(message):
        raise Refused(
            f"The message is {len(message):,} bytes; the limit is {limits.MESSAGE_BYTES:,}.",
            "too_large",
        )
    if not message.isascii():  # the decoder does not look inside the strings that it skips
        try:
            message.decode()
        except UnicodeDecodeError as error:
            raise Refused(f"The message is not UTF-8, at byte {error.start}.") from None
    openers = len(message) - len(message.replace(b"{", b"").replace(b"[", b""))  # beats `count`
    if openers > limits.NESTING and _too_deep(message, limits.NESTING) and not _is_restore(message):
        raise Refused(f"The message is nested over {limits.NESTING} levels deep.")
    if message.find(cloudevents.MARK) >= 0 and (data := cloudevents.data_of(message)) is not None:
        if is_event_data:
            raise Refused("The CloudEvent's data is another CloudEvent.")
        return validate(data, is_event_data=True)
    return message.rstrip()  # so that a field can be added before the last byte


def may_hold(message: bytes, word: bytes) -> bool:
    """Return False only if a message, once decoded, cannot have this lower-case word in it."""
    is_plain = message.find(cloudevents.MARK) < 0 and not _ESCAPED_LETTER(message)
    return message.find(word) >= 0 or not is_plain


def _is_restore(message: bytes) -> bool:
    """Return whether this is a line of an export, which needs room for a message at the limits."""
    if len(message) > limits.SINGLE_RESULT_BYTES or _too_deep(message, limits.NESTING + 1):
        return False
    with suppress(ValueError):
        return fields(message).get("op") == Raw(b'"restore"')
    return False


def _too_deep(message: bytes, levels: int) -> bool:
    brackets = _STRINGS.sub(b"", message).translate(_ONE_KIND, _ALL_BUT_BRACKETS)
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")  # strips the innermost level
    return b"[]" in brackets or brackets.count(b"[") > levels


def decode(decoder: msgspec.json.Decoder[T], message: bytes) -> T:
    """Decode a message, or refuse it with an error that names the field."""
    try:
        return decoder.decode(message)
    except msgspec.ValidationError as error:
        raise Refused(f"{error}.".replace("`$.", "`")) from None
    except msgspec.DecodeError as error:
        hint = " JSON has no NaN or Infinity." if re.search(b"NaN|Infinity", message) else ""
        raise Refused(f"The message is not valid JSON: {error}.{hint}") from None


def _number(text: str) -> int | float | Raw:
    number = float(text)
    if isinf(number):
        return Raw(text)
    return int(number) if number.is_integer() else number


_parse = msgspec.json.Decoder(float_hook=_number).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical(value: bytes | Raw) -> bytes:
    """Return a value in a form that is the same for all values that are equal as JSON."""
    try:
        return _encode_sorted(_parse(value))
    except msgspec.ValidationError:  # an integer of thousands of digits
        return bytes(value)


def field(body: bytes | Raw | None, name: str) -> bytes | None:
    """Return a field in canonical form, or None if it is absent or null, or there is no body."""
    value = fields(body).get(name) if body else None
    return None if value is None or value == Raw(b"null") else canonical(value)


def without(body: bytes, *names: str) -> bytes:
    """Return an object without these fields."""
    return encode({name: value for name, value in fields(body).items() if name not in names})


def merged(body: bytes, more: object) -> bytes:
    """Add the fields of `more` to `body`, a non-empty object. What it had keeps its exact bytes."""
    return b"%b,%b" % (body[:-1], encode(more)[1:])
