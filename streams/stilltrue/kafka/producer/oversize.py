"""What is sent in place of a dead letter, a result or a notice that does not fit its topic."""

from itertools import accumulate

import msgspec
from msgspec.structs import replace

from stilltrue_resolver import RESULTS

from ...settings import Settings
from .. import topics
from .message import HEADER, Message

_TRUNCATED = (f"{HEADER}truncated", b"true")
_NOTES = 5  # the headers that say why and where a dead letter was refused; they come last


def shortened(settings: Settings, message: Message) -> Message | None:
    """Return the next thing to try for a message that is too large, or None if there is none."""
    if message.topic == settings.topic(topics.DEAD_LETTERS):
        shorter = cut_dead_letter(message, message.size() // 2)
    elif message.topic == settings.topic(topics.REASSESSMENTS):
        shorter = _trimmed_notice(message)
    elif message.topic == settings.topic(RESULTS) or topics.is_reply_topic(settings, message.topic):
        shorter = _too_large_error(message)
    else:
        return None
    if shorter != message:
        return shorter
    if topics.is_reply_topic(settings, message.topic):  # its owner must not stop the workers
        return replace(message, topic=settings.topic(RESULTS))
    return None


def cut_dead_letter(letter: Message, max_bytes: int) -> Message:
    """Cut the value to `max_bytes`, and the key and the sender's headers to a quarter of it."""
    headers = [header for header in letter.headers if header != _TRUNCATED]
    own, notes = headers[:-_NOTES], headers[-_NOTES:]
    sizes = accumulate(len(name) + len(data or b"") + 8 for name, data in own)
    kept = own[: sum(size <= max_bytes // 4 for size in sizes)]
    key = letter.key and letter.key[: max_bytes // 4]
    value = letter.value and letter.value[:max_bytes]
    return Message(letter.topic, key, value, [*kept, *notes, _TRUNCATED])


def _trimmed_notice(message: Message) -> Message:
    """Leave out the premises that are not broken or, once they are gone, half of the others."""
    notice = msgspec.json.decode(message.value or b"")
    changed = notice.get("changed", [])
    if notice.get("truncated") or not (notice.get("holding") or notice.get("unproven")):
        notice |= {"changed": changed[: len(changed) // 2], "why": None}
    notice |= {"holding": [], "unproven": [], "truncated": True}
    return replace(message, value=msgspec.json.encode(notice))


class _Addressed(msgspec.Struct):
    request_id: msgspec.Raw
    tenant: msgspec.Raw


def _too_large_error(message: Message) -> Message:
    """Replace a result with the error `too_large`."""
    address = msgspec.structs.asdict(msgspec.json.decode(message.value or b"", type=_Addressed))
    why = f"The result does not fit {message.topic}. Ask for less, or raise its max.message.bytes."
    error = {"status": "error", "error": {"code": "too_large", "message": why}}
    return replace(message, value=msgspec.json.encode(address | error))
