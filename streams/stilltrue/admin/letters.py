"""Reading dead letters, and sending them again."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec import Struct

from stilltrue_resolver.clock import floor_ms, from_ms
from stilltrue_resolver.rules import requests, times
from stilltrue_resolver.rules.errors import Refused
from stilltrue_resolver.rules.identity import normal

from ..kafka import topics
from ..kafka.cluster import START
from ..kafka.consumer import Partition, Record
from ..kafka.dead_letters import HEADER
from ..kafka.producer import Message
from ..kafka.tail import Tail
from .servers import Servers


class Letter(Struct, frozen=True):
    id: str  # its partition and offset among the dead letters
    topic: str  # where it was first sent, without the prefix
    partition: int
    offset: int
    sent_at: str
    tenant: str | None
    error: str
    truncated: bool
    message: str  # with what is not UTF-8 escaped


class Selection(Struct, frozen=True, kw_only=True):
    ids: list[str] = []
    topic: str | None = None
    tenant: str | None = None
    error: str | None = None  # a part of it
    since: str | None = None  # when it was set aside
    limit: int | None = None

    def takes(self, letter: Letter) -> bool:
        return (
            (not self.ids or letter.id in self.ids)
            and self.topic in (None, letter.topic)
            and (self.tenant is None or normal(self.tenant) == letter.tenant)
            and (self.error or "").lower() in letter.error.lower()
        )


class Replay(Struct, frozen=True):
    id: str
    topic: str
    tenant: str | None
    obstacle: str | None  # why it would be refused again, and so was not sent


class _Addressed(Struct):
    tenant: Any = None


async def letters(servers: Servers, selection: Selection) -> list[Letter]:
    """Each refused message once, however often a crash or a rewind set it aside."""
    return [letter async for letter, _ in _selected(servers, selection)]


async def replay(servers: Servers, selection: Selection, dry_run: bool = False) -> list[Replay]:
    """Send what would now be accepted, with the time at which it first reached Kafka."""
    replays = []
    async with aclosing(_selected(servers, selection)) as selected:
        async for letter, original in selected:
            obstacle = await _obstacle(servers, letter, original)
            if not obstacle and not dry_run:
                await servers.kafka.producer.send([original])
            replays.append(Replay(letter.id, letter.topic, letter.tenant, obstacle))
    return replays


async def _obstacle(servers: Servers, letter: Letter, original: Message) -> str | None:
    intake = servers.settings.intake()
    if letter.truncated:
        return "It was cut short."
    try:
        if letter.topic in intake.readers:
            intake.readers[letter.topic](original.value, from_ms(original.timestamp_ms or 0), 0)
        elif letter.topic != topics.RECALLS:
            return "It did not come from an input topic of this prefix."
        elif await servers.kafka.missing([requests.read(intake, original.value).address.topic]):
            return "`reply_to` names a topic that does not exist."
    except Refused as refusal:
        return str(refusal)
    return None


async def _selected(
    servers: Servers, selection: Selection
) -> AsyncGenerator[tuple[Letter, Message], None]:
    settings = servers.settings
    since = selection.since and max(0, floor_ms(times.parse(selection.since, "since")))
    tail = Tail(settings, servers.kafka.cluster, settings.topic(topics.DEAD_LETTERS))
    await tail.start(since or START)
    seen: set[tuple[str, int, int, str]] = set()
    try:
        while not tail.caught_up:
            for opened in (_opened(settings.prefix, *one) for one in await tail.poll()):
                if opened is None or not selection.takes(letter := opened[0]):
                    continue
                origin = letter.topic, letter.partition, letter.offset, letter.sent_at
                if origin not in seen:
                    seen.add(origin)
                    yield opened
                if len(seen) == selection.limit:
                    return
    finally:
        await tail.close()


def _opened(prefix: str, partition: Partition, record: Record) -> tuple[Letter, Message] | None:
    """None for a message that no worker put there."""
    added = {name.removeprefix(HEADER): _text(v) for name, v in record.headers if HEADER in name}
    try:
        sent_ms = int(added["timestamp"])
        letter = Letter(
            f"{partition[1]}:{record.offset}",
            added["topic"].removeprefix(f"{prefix}."),
            int(added["partition"]),
            int(added["offset"]),
            _spelled(sent_ms),
            _tenant(record.value),
            added["error"],
            "truncated" in added,
            _text(record.value),
        )
    except (KeyError, ValueError):
        return None
    own = [header for header in record.headers if not header[0].startswith(HEADER)]
    return letter, Message(f"{prefix}.{letter.topic}", record.key, record.value, sent_ms, own)


def _spelled(sent_ms: int) -> str:
    """A producer may stamp a message with any number."""
    with suppress(OverflowError, ValueError):
        return times.spell(from_ms(sent_ms)) or ""
    return str(sent_ms)


def _tenant(value: bytes | None) -> str | None:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return normal(msgspec.json.decode(value or b"", type=_Addressed).tenant) or None
    return None


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="backslashreplace")
