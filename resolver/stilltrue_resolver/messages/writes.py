"""The parsed forms of the messages that change state."""

from typing import TypeAlias

from msgspec import Struct

from ..state.jobs import Address
from ..state.rows import Tombstone, Version
from ..values.ids import Key, digest, normalize
from ..values.times import NEVER, Instant
from . import fields
from .schemas import EndingMessage


class Put(Struct, gc=False):
    """A new version of a record, or a new edition of a connection, source or episode."""

    tenant: Key
    name: bytes  # of its timeline's row
    instant: Instant
    key: Key
    version: Version
    is_move: bool = False  # it repeats a version, with its text, under another fact


class TombstoneWrite(Struct, gc=False):
    """A delete, a retraction, an erase or a close."""

    tenant: Key
    name: bytes  # of the row of a timeline, a fact or the tenant
    instant: Instant
    op: str
    tombstone: Tombstone
    receipt: Address | None = None
    only: Instant = NEVER  # the one version that a retraction names
    grounds: bytes | None = None


class Note(Struct, gc=False):
    """Something said afterwards about an episode, question or connection, such as a correction."""

    tenant: Key
    name: bytes  # of the row that it is about
    instant: Instant
    slot: bytes
    version: Version


Write: TypeAlias = Put | TombstoneWrite | Note


def tombstone_write(
    prefix: str, message: EndingMessage, tenant: Key, name: bytes, sent: Instant, position: int
) -> TombstoneWrite:
    """Parse the date and the reply address of a message that ends the row `name`."""
    at, erases = fields.instant_of(message.at, "at", sent), message.op == "erase"
    receipt, request = None, b""
    if erases and message.request_id is not None:
        receipt = fields.reply_address(prefix, message, tenant)
        request = digest(normalize(message.request_id).encode())
    tombstone = Tombstone(erases, at, sent, position, bool(message.up_to_now), request)
    return TombstoneWrite(tenant, name, at, message.op, tombstone, receipt)
