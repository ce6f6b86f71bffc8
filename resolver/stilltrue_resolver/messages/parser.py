"""Parses and validates the messages that change state."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.json import Decoder

from ..errors import Refused
from ..state import row_names
from ..state.rows import Version
from ..values import raw_json, times
from ..values.batches import Parsed
from ..values.fact_key import FactKey
from ..values.ids import key_of, normalize, tenant_of
from ..values.times import Instant
from . import episode_parser, fields, restores
from .schemas import ABSENT, ChangeMessage, ConnectionMessage, EndingMessage, RecordMessage
from .writes import Put, TombstoneWrite, Write, tombstone_write

_RECORD = Decoder(RecordMessage)
_TOMBSTONE = Decoder(EndingMessage)
_CONNECTION = Decoder(ConnectionMessage)
_CHANGE = Decoder(ChangeMessage)

# The ops that end each kind of thing, and the fields by which each op may name it.
_RECORD_OPS = {
    "delete": ["id", "fact_id"],
    "retract": ["id"],
    "erase": ["id", "fact_id", "everything"],
}
_CONNECTION_OPS = {"close": ["id"], "erase": ["id"]}
_SOURCE_OPS = {"delete": ["id"], "erase": ["id"]}


class Parser:
    """Parses messages under one prefix and fact key. It raises `Refused` for an invalid one.

    Each method takes a message, the time at which the broker received it, and its position there.
    """

    def __init__(self, prefix: str, fact_key: FactKey) -> None:
        self.prefix = prefix
        self.fact_key = fact_key

    @property
    def readers(self) -> dict[str, Callable[[bytes | None, Instant, int], Write]]:
        """The method for each topic. Keeping them would make a cycle, for the collector to find."""
        return {
            "writes": self.write,
            "connections": self.connection,
            "changes": self.change,
            "episodes": partial(episode_parser.read, self.prefix),
        }

    def read_all(
        self,
        topic: str,
        messages: list[bytes | None],
        sent: Iterable[Instant],
        positions: Iterable[int],
    ) -> Parsed[Write]:
        """Parse a batch of one topic's messages."""
        return Parsed(self.for_one_batch().readers[topic], messages, sent, positions)

    def for_one_batch(self) -> "Parser":
        """Return a parser that is quicker for many messages, since they share fact values."""
        return Parser(self.prefix, self.fact_key.for_one_batch())

    def write(self, message: bytes | None, sent: Instant, position: int) -> Write:
        """Parse a message from the writes topic."""
        body = raw_json.validate(message)
        record = raw_json.decode(_RECORD, body)
        if record.op is not None and record.op != "put":
            if record.op == "restore":
                return restores.read(self.readers, body, sent)
            return self._tombstone(body, sent, position, "record", _RECORD_OPS)
        tenant, key = tenant_of(record.tenant), key_of(record.id, "id")
        instant, fact = fields.date_of_put(record, sent), self.fact_key.fact_in(record.metadata)
        alias = None if record.id is key else fields.alias_of(record.id, key)
        if not fact and self.fact_key.fact(record.fact_id):
            advice = f"It belongs in `metadata`, under the fact key {self.fact_key}."
            raise Refused(f"`fact_id` makes no fact at the top of a put. {advice}")
        if record.valid_until is record.expires_at is record.source is record.valid_from is None:
            version = Version(instant, sent, position, body, fact, alias)
        else:
            instant, written = fields.instant_and_written(record, instant)
            ends = (*fields.deadlines(record), fields.chunk_source(record.source))
            version = Version(instant, sent, position, body, fact, alias, *ends, written=written)
        is_move = record.fact_moved_at is not None
        return Put(tenant, row_names.RECORD + key.encode(), instant, key, version, is_move)

    def connection(self, message: bytes | None, sent: Instant, position: int) -> Write:
        """Parse a message from the connections topic."""
        body = raw_json.validate(message)
        edition = raw_json.decode(_CONNECTION, body)
        if edition.op is not None and edition.op != "put":
            return self._tombstone(body, sent, position, "connection", _CONNECTION_OPS)
        fields.refuse_valid_from(edition.valid_from, "a connection")
        tenant, key = tenant_of(edition.tenant), key_of(edition.id, "id")
        instant = fields.date_of_put(edition, sent)
        if (edition.kind == "application") != (edition.outcome != ABSENT):
            raise Refused("`outcome` is required of an application, and allowed on nothing else.")
        version = Version(
            instant,
            sent,
            position,
            body,
            b"",
            fields.alias_of(edition.id, key),
            *fields.deadlines(edition),
            premises=fields.premises_of(edition.depends_on, "depends_on"),
            label=fields.use_of(edition.receiving_use, edition.conditions),
            drawn_from=fields.premises_of(edition.drawn_from, "drawn_from"),
            owner=fields.alias_of(edition.tenant, tenant),
        )
        return Put(tenant, row_names.CONNECTION + key.encode(), instant, key, version)

    def change(self, message: bytes | None, sent: Instant, position: int) -> Write:
        """Parse a message from the changes topic."""
        body = raw_json.validate(message)
        change = raw_json.decode(_CHANGE, body)
        if change.op is not None and change.op != "put":
            return self._tombstone(body, sent, position, change.kind, _SOURCE_OPS)
        fields.refuse_valid_from(change.valid_from, "a change")
        tenant, key = key_of(change.tenant, "tenant"), key_of(change.id, "id")
        instant = fields.instant_of(change.changed_at, "changed_at", sent)
        if not all(map(normalize, (change.parts or {}).values())):
            raise Refused("`parts` must give each part a non-empty string or an integer.")
        version = Version(instant, sent, position, body, label=key_of(change.version, "version"))
        return Put(tenant, row_names.timeline(change.kind, key), instant, key, version)

    def reply_topic(self, reply_to: object) -> str:
        """Return the topic to which results go, without the prefix."""
        return fields.reply_topic(self.prefix, reply_to)

    def fact(self, fact_id: Any) -> bytes:
        """Return the name of the row for a message's `fact_id`."""
        if fact := self.fact_key.fact(fact_id):
            return fact
        raise Refused(f"`fact_id` is no fact identity under the fact key {self.fact_key}.")

    def _tombstone(
        self, body: bytes, sent: Instant, position: int, kind: str, ops: dict[str, list[str]]
    ) -> TombstoneWrite:
        message = raw_json.decode(_TOMBSTONE, body)
        if (op := message.op) not in ops:
            raise fields.unknown_op(op, "put", *ops)
        may_be_shared = ops is _SOURCE_OPS
        tenant = key_of(message.tenant, "tenant") if may_be_shared else tenant_of(message.tenant)
        if message.version is not None and op != "retract":
            raise Refused(f"`version` is only for `retract`: `{op}` covers all up to `at`.")
        name = self._target(message, kind, ops[op])
        write = tombstone_write(self.prefix, message, tenant, name, sent, position)
        if op == "retract":
            if message.grounds == ABSENT:
                raise Refused("`grounds` is missing: a retraction says why.")
            write.grounds = bytes(message.grounds)
            write.only = times.optional(message.version, "version")
        return write

    def _target(self, message: EndingMessage, kind: str, allowed: list[str]) -> bytes:
        """Return the name of the row that a message ends. It must name exactly one."""
        named = [field for field in ("id", "fact_id") if getattr(message, field) is not None]
        named += ["everything"] if message.everything else []
        if len(named) != 1 or named[0] not in allowed:
            choice = " or ".join(f"`{field}`" for field in allowed)
            raise Refused(f"`{message.op}` takes {choice}, and only one.")
        if message.everything:
            return row_names.TENANT
        if message.id is None:
            return self.fact(message.fact_id)
        return row_names.timeline(kind, key_of(message.id, "id"))
