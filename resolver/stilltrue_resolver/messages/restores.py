"""The lines of an export. Each is also a message for the writes topic, which stores it again.

A line carries the broker time of the message that it stands for, since that decides which of two
copies wins, and what a delete or an erase covers. It can claim an earlier time than its own, but
never a later one, so no line outlasts an erase that an ordinary message would not.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from ..errors import Refused
from ..state import episode_names, row_names
from ..state.rows import Tombstone, Version
from ..values import raw_json, times
from ..values.ids import EVERY_TENANT, Id, Key, key_of
from ..values.times import FOREVER, NEVER, Instant, Time
from . import fields
from .schemas import ABSENT, PremiseMessage
from .writes import Note, Put, TombstoneWrite, Write

Reader = Callable[[bytes | None, Instant, int], Write]
Hash = Annotated[str, Meta(pattern="^[0-9a-f]{24}$", max_length=24)]
Position = Annotated[int, Meta(ge=0, le=FOREVER)]

_TOPICS = {
    "record": "writes",
    "connection": "connections",
    **dict.fromkeys(("source", "authority", "model"), "changes"),
    **dict.fromkeys(("episode", "question", "note"), "episodes"),
}
_ENDINGS = {
    "record": ("delete", "retract", "erase"),
    **dict.fromkeys(("fact", "source", "authority", "model"), ("delete", "erase")),
    **dict.fromkeys(("connection", "episode", "question"), ("close", "erase")),
    "tenant": ("erase",),
}


class RemovedVersion(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What is left of a version or an edition whose text was erased, or has expired."""

    erased: bool
    written_at: Time
    checksum: Annotated[int, Meta(ge=0, lt=2**32)]  # by which a late copy of it is recognized
    valid_from: Time | None = None
    valid_until: Time | None = None
    expires_at: Time | None = None
    label: str = ""
    depends_on: list[PremiseMessage] = []
    drawn_from: list[PremiseMessage] = []


class RestoredEnding(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A delete, a retraction, an erase or a close."""

    op: Literal["delete", "retract", "erase", "close"]
    at: Time
    sent_at: Time | None = None
    position: Position = 0
    up_to_now: bool = False
    request_hash: Hash | None = None
    date_only: bool = False  # a delete that covers nothing dated later, whenever that was sent
    version: Time | None = None


class RestoreMessage(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A line of an export. It has one of `message`, `removed`, `ending` and `reuses`.

    `standing` is only for the reader. A fact goes by `fact_hash`, since its value may be erased.
    """

    op: Literal["restore"]
    tenant: Id
    kind: Literal[
        "record",
        "fact",
        "tenant",
        "connection",
        "source",
        "authority",
        "model",
        "episode",
        "question",
        "note",
    ]
    id: Id | None = None
    standing: str | None = None
    message: Raw = ABSENT
    removed: RemovedVersion | None = None
    ending: RestoredEnding | None = None
    grounds: Raw = ABSENT  # of a retraction
    reuses: list[Annotated[int, Meta(ge=0, lt=2**48)]] | None = None
    sent_at: Time | None = None
    position: Position = 0
    fact_hash: Hash | None = None
    fact_deleted: RestoredEnding | None = None  # for a restore under another fact key


_LINE = Decoder(RestoreMessage)
_FIELDS = Decoder(dict[str, Raw])


def decode(line: bytes) -> RestoreMessage:
    """Decode a line, or raise `Refused`."""
    return raw_json.decode(_LINE, line)


def read(readers: Mapping[str, Reader], body: bytes, arrived: Instant) -> Write:
    """Parse a line as the write that it stands for. `arrived` is the line's own broker time."""
    line = decode(body)
    tenant = key_of(line.tenant, "tenant")
    if tenant == EVERY_TENANT and _TOPICS.get(line.kind) != "changes":
        raise Refused("`tenant` may be `*` only on a change.")
    if sum(map(bool, (line.message != ABSENT, line.removed, line.ending, line.reuses))) != 1:
        raise Refused("`restore` takes one of `message`, `removed`, `ending` and `reuses`.")
    if line.ending:
        return _ending(line, line.ending, tenant, arrived)
    sent = _sent(line.sent_at, arrived)
    if line.removed and line.kind in row_names.LETTERS:
        return _removed(line, line.removed, tenant, sent)
    if line.reuses and line.kind == "connection":
        reuses = Version(sent, sent, 0, raw_json.encode(line.reuses))
        return Note(tenant, _name(line), sent, episode_names.REUSES, reuses)
    if line.message == ABSENT or line.kind not in _TOPICS:
        raise Refused(f"A line of the `kind` {line.kind} cannot hold that.")
    write = _message(readers[_TOPICS[line.kind]], bytes(line.message), sent, line.position)
    if write.tenant != tenant:
        raise Refused("`message` names another `tenant` than its line.")
    return write


def for_fact_key(line: RestoreMessage, write: Write) -> list[RestoreMessage]:
    """Return the further lines that a line needs under the fact key with which it was read.

    If a delete of its fact ended a version that now has another fact, its record is deleted.
    """
    if not (line.fact_deleted and line.fact_hash and isinstance(write, Put)):
        return []
    deleted = RestoreMessage("restore", line.tenant, "record", line.id, ending=line.fact_deleted)
    return [] if write.version.fact == _fact(line.fact_hash) else [deleted]


def _message(reader: Reader, body: bytes, sent: Instant, position: int) -> Put | Note:
    """Parse a stored message by its own topic's rules."""
    sent_fields = raw_json.decode(_FIELDS, raw_json.validate(body))
    if raw_json.canonical(sent_fields.get("op", ABSENT)) == b'"restore"':
        raise Refused("`message` is another `restore`.")
    # Under another fact key, a `fact_id` at the top that was only data would be refused.
    plain = raw_json.without(body, "fact_id") if "fact_id" in sent_fields else body
    write = reader(plain, sent, position)
    if isinstance(write, TombstoneWrite):
        raise Refused(f"`message` cannot be a `{write.op}`: give that as `ending`.")
    if plain is not body:
        write.version = replace(write.version, body=body)
    return write


def _removed(line: RestoreMessage, removed: RemovedVersion, tenant: Key, sent: Instant) -> Put:
    key, date = key_of(line.id, "id"), fields.instant_of(removed.written_at, "written_at", sent)
    is_record = line.kind == "record"
    valid_from = times.optional(removed.valid_from, "valid_from") if is_record else NEVER
    expires_at = times.optional(removed.expires_at, "expires_at")
    if not (removed.erased or expires_at):
        raise Refused("`removed` is neither `erased`, nor has it an `expires_at`.")
    version = Version(
        valid_from or date,
        sent,
        line.position,
        None,
        _fact(line.fact_hash) if is_record and line.fact_hash else b"",
        fields.alias_of(line.id, key),
        times.optional(removed.valid_until, "valid_until"),
        expires_at,
        fields.premises_of(removed.depends_on, "depends_on"),
        removed.label and key_of(removed.label, "label"),
        removed.checksum,
        removed.erased,
        fields.premises_of(removed.drawn_from, "drawn_from"),
        fields.alias_of(line.tenant, tenant) if line.kind == "connection" else None,
        date if valid_from else NEVER,
    )
    if is_record and [premise.kind for premise in version.premises] not in ([], ["source"]):
        raise Refused("A record's `depends_on` is its one source.")
    return Put(tenant, _name(line), version.instant, key, version)


def _ending(
    line: RestoreMessage, ending: RestoredEnding, tenant: Key, arrived: Instant
) -> TombstoneWrite:
    if ending.op not in _ENDINGS.get(line.kind, ()):
        raise Refused(f"`{ending.op}` cannot end the `kind` {line.kind}.")
    sent = FOREVER if ending.sent_at is None else _sent(ending.sent_at, arrived)
    at = fields.instant_of(ending.at, "at", min(sent, arrived))
    if ending.date_only and ending.op == "delete":
        sent = NEVER
    up_to_now, request = ending.up_to_now and sent != FOREVER, ending.request_hash or ""
    erases, only = ending.op == "erase", times.optional(ending.version, "version")
    tombstone = Tombstone(erases, at, sent, ending.position, up_to_now, bytes.fromhex(request))
    grounds = None if line.grounds == ABSENT else bytes(line.grounds)
    return TombstoneWrite(tenant, _name(line), at, ending.op, tombstone, None, only, grounds)


def _sent(sent_at: Time | None, arrived: Instant) -> Instant:
    return min(times.optional(sent_at, "sent_at") or arrived, arrived)


def _name(line: RestoreMessage) -> bytes:
    if line.kind == "tenant":
        return row_names.TENANT
    if line.kind != "fact":
        return row_names.timeline(line.kind, key_of(line.id, "id"))
    if line.fact_hash is None:
        raise Refused("`fact_hash` is missing.")
    return _fact(line.fact_hash)


def _fact(fact_hash: str) -> bytes:
    return row_names.FACT + bytes.fromhex(fact_hash)
