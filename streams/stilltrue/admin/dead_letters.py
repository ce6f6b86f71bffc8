"""Lists dead letters, which are the messages that workers refused, and sends them again."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stilltrue_resolver import (
    Parser,
    Refused,
    batched,
    cloudevents,
    floor_ms,
    from_ms,
    normalize,
    requests,
    times,
)

from ..kafka import topics
from ..kafka.cluster import START
from ..kafka.consumer import Partition, Record
from ..kafka.dead_letters import FIRST_SENT, HEADER, first_sent_ms
from ..kafka.producer import Message
from ..kafka.tail import Tail
from . import erased
from .mentions import mentions, tenant_in
from .servers import Servers

_ERASURE_CHECK_BATCH = 200  # letters
_MAX_HELD = 10_000  # letters, while looking past those that an erase covers

_Position = tuple[int, ...]  # a parsed `cursor`


class Letter(Struct, frozen=True):
    """A message that a worker refused, with where it came from and why it was refused."""

    id: str  # its partition and offset among the dead letters
    topic: str  # where it was first sent, without the prefix
    partition: int
    offset: int
    sent_at: str
    tenant: str | None
    error: str
    truncated: bool
    message: str  # bytes that are not UTF-8 are escaped
    cursor: str  # when it was refused, in milliseconds, and its id: its place in the order


class Selection(Struct, frozen=True, kw_only=True):
    """A filter on dead letters. A field that is left out matches every letter."""

    ids: list[str] = []
    topic: str | None = None
    tenant: str | None = None
    error: str | None = None  # a substring, in any letter case
    since: str | None = None  # the earliest time at which it became a dead letter
    before: str | None = None  # the `cursor` of a letter, which selects the older ones
    limit: int = 100  # of a list; a replay has none

    def matches(self, letter: Letter) -> bool:
        """Return whether a letter has these ids, topic, tenant and error."""
        return (
            (not self.ids or letter.id in self.ids)
            and self.topic in (None, letter.topic)
            and (self.tenant is None or normalize(self.tenant) == letter.tenant)
            and (self.error or "").lower() in letter.error.lower()
        )


class Replay(Struct, frozen=True):
    """The outcome of sending one dead letter again."""

    id: str
    topic: str
    tenant: str | None
    obstacle: str | None  # why it would be refused again, and so was not sent


class _Decoded(NamedTuple):
    letter: Letter
    original: Message  # as a replay sends it
    sent_ms: int
    origin: tuple[str, int, int, str]  # identifies the original, to drop duplicate letters

    @property
    def position(self) -> _Position:
        return _position_of(self.letter.cursor)


async def letters(servers: Servers, selection: Selection) -> list[Letter]:
    """Return the selected letters, newest first, without duplicates or those an erase covers."""
    parser = await servers.workers_parser()
    before, count = _position_of(selection.before) if selection.before else None, selection.limit
    shown: list[_Decoded] = []
    while True:
        newest = await _newest(servers, selection, before, count)
        shown += await _not_erased(servers, parser, newest)
        if len(shown) >= selection.limit or len(newest) < count:
            return [decoded.letter for decoded in shown[: selection.limit]]
        before, count = newest[-1].position, min(count * 8, _MAX_HELD)


async def replay(servers: Servers, selection: Selection, dry_run: bool = False) -> list[Replay]:
    """Send again each selected letter that would now be accepted, with its first arrival time.

    If one of the selection's ids names no such letter, nothing is sent.
    """
    parser = await servers.workers_parser()
    if selection.ids:
        await _require_ids(servers, selection)
    replays = []
    async with aclosing(_selected(servers, selection)) as batches:
        async for batch in batches:
            for decoded in await _not_erased(servers, parser, batch):
                letter, obstacle = decoded.letter, await _obstacle(servers, parser, decoded)
                if not obstacle and not dry_run:
                    await servers.kafka.producer.send([decoded.original])
                replays.append(Replay(letter.id, letter.topic, letter.tenant, obstacle))
    return replays


async def _require_ids(servers: Servers, selection: Selection) -> None:
    known = await letters(servers, replace(selection, limit=len(selection.ids)))
    if unknown := sorted(set(selection.ids) - {letter.id for letter in known}):
        raise Refused(
            f"No dead letter that is selected has the id {', '.join(unknown)}, so nothing was "
            "sent. `stilltrue dead-letters list` shows the ids."
        )


def _position_of(cursor: str) -> _Position:
    try:
        return tuple(map(int, cursor.split(":")))
    except ValueError:
        raise Refused("`cursor` is not that of a dead letter.") from None


async def _newest(
    servers: Servers, selection: Selection, before: _Position | None, count: int
) -> list[_Decoded]:
    """Return the `count` newest of the selected letters that lie before a position."""
    newest: list[_Decoded] = []
    async for batch in _selected(servers, selection):
        newest += (decoded for decoded in batch if not before or decoded.position < before)
        newest = nlargest(count, newest, key=attrgetter("position"))
    return newest


async def _obstacle(servers: Servers, parser: Parser, decoded: _Decoded) -> str | None:
    """Return why a letter would be refused again, or None."""
    letter, value = decoded.letter, decoded.original.value
    if letter.truncated:
        return "It was cut short."
    try:
        if letter.topic in parser.readers:
            parser.readers[letter.topic](value, from_ms(decoded.sent_ms), 0)
        elif letter.topic != topics.RECALLS:
            return "It did not come from an input topic of this prefix."
        elif await servers.kafka.missing([requests.read(parser, value).address.topic]):
            return "`reply_to` names a topic that does not exist."
    except Refused as refusal:
        return str(refusal)
    return None


async def _selected(servers: Servers, selection: Selection) -> AsyncGenerator[list[_Decoded], None]:
    """Yield the letters that match the selection, in batches. Only one that is named repeats."""
    settings = servers.settings
    since = selection.since and max(0, floor_ms(times.parse(selection.since, "since")))
    tail = Tail(settings, servers.kafka.cluster, settings.topic(topics.DEAD_LETTERS))
    await tail.start(since or START)
    seen: set[tuple[str, int, int, str]] = set()
    try:
        while not tail.caught_up:
            matching = []
            for decoded in (_decode(settings.prefix, *polled) for polled in await tail.poll()):
                is_wanted = decoded and (selection.ids or decoded.origin not in seen)
                if decoded and is_wanted and selection.matches(decoded.letter):
                    seen.add(decoded.origin)
                    matching.append(decoded)
            yield matching
    finally:
        await tail.close()


async def _not_erased(servers: Servers, parser: Parser, batch: list[_Decoded]) -> list[_Decoded]:
    """Return the letters that no erase covers."""
    kept: list[_Decoded] = []
    for some in batched(batch, _ERASURE_CHECK_BATCH):
        subjects = (
            mentions(original, letter.sent_at, letter.topic == topics.RECALLS, parser.fact_key)
            for letter, original, _, _ in some
        )
        covered = await erased.covered(servers, parser, subjects)
        kept += (decoded for index, decoded in enumerate(some) if index not in covered)
    return kept


def _decode(prefix: str, partition: Partition, record: Record) -> _Decoded | None:
    """Decode a record of the dead-letter topic. Return None if no worker put it there."""
    notes = {name.removeprefix(HEADER): _text(v) for name, v in record.headers if HEADER in name}
    sent_ms = first_sent_ms(record)
    try:
        letter = Letter(
            f"{partition[1]}:{record.offset}",
            notes["topic"].removeprefix(f"{prefix}."),
            int(notes["partition"]),
            int(notes["offset"]),
            times.format(from_ms(sent_ms)) or "",
            _tenant(record.value),
            notes["error"],
            "truncated" in notes,
            _text(record.value),
            f"{record.timestamp}:{partition[1]}:{record.offset}",
        )
        origin = letter.topic, letter.partition, letter.offset, notes["timestamp"]
    except (KeyError, ValueError):
        return None
    headers = [header for header in record.headers if not header[0].startswith(HEADER)]
    headers.append((FIRST_SENT, str(sent_ms).encode()))
    original = Message(f"{prefix}.{letter.topic}", record.key, record.value, headers)
    return _Decoded(letter, original, sent_ms, origin)


def _tenant(value: bytes | None) -> str | None:
    """Return the tenant of a message or of a CloudEvent's data, if it can be read."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError, Refused):
        return tenant_in(cloudevents.data_of(value or b"") or value or b"")
    return None


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="backslashreplace")
