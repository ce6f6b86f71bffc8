"""The rows that are stored.

Each is a MessagePack array, so fields must keep their order. A new field goes last, with a default.
"""

from typing import Any

from msgspec import Struct

from ..values.ids import Key, normalize
from ..values.times import FOREVER, NEVER, Instant
from . import row_names


class Premise(Struct, frozen=True, array_like=True, gc=False):
    """Something that a connection or a chunk was drawn from."""

    kind: str
    key: Key
    pin: Instant | Key | None  # an instant for a record or a connection, else a label
    part: Key | None
    original: tuple[str | int, str | int | float | None, str | int | None]  # id, version and part
    # These two describe a hit that the table did not hold, so that an erase can still find it.
    chunk: str | int | None = None
    fact_hash: str | None = None

    @property
    def target(self) -> bytes:
        """The name of the timeline that it is about."""
        return row_names.timeline("record" if self.kind == "absence" else self.kind, self.key)

    @property
    def hit_rows(self) -> list[bytes]:
        """The names of the chunk and the fact that it was read from, where it gives them."""
        chunk = [] if self.chunk is None else [row_names.timeline("record", normalize(self.chunk))]
        return [*chunk, row_names.FACT + bytes.fromhex(self.fact_hash)] if self.fact_hash else chunk

    def as_json(self) -> dict[str, Any]:
        """Return it as it was sent."""
        names = "kind", "id", "version", "part", "chunk", "fact_hash"
        values = self.kind, *self.original, self.chunk, self.fact_hash
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}


class Version(Struct, frozen=True, array_like=True, gc=False):
    """One message at one instant: a record's version, or a connection's or source's edition."""

    instant: Instant
    sent: Instant  # when the broker first received it
    position: int  # its partition and offset, which order the messages of one millisecond
    body: bytes | None  # the message; None once its text is removed
    fact: bytes = b""  # the name of a record's fact row, if it has a fact identity
    alias: str | int | None = None  # the id in its original form, where that is not its key
    valid_until: Instant = NEVER
    expires_at: Instant = NEVER
    premises: tuple[Premise, ...] = ()  # a connection's `depends_on`, or a chunk's `source`
    label: Key = ""  # a source's `version`, or the hash of a connection's use and conditions
    checksum: int = 0  # tells conflicting copies apart, even once their text is removed
    erased: bool = False  # an erase has removed its text
    drawn_from: tuple[Premise, ...] = ()  # no longer premises, but erasing them erases this
    owner: str | int | None = None  # a connection's tenant in its original form, likewise
    written: Instant = NEVER  # its `updated_at`, only where `valid_from` gives the instant
    shared_chunk: bool = False  # a hit on a shared source's current text; never stored

    @property
    def date(self) -> Instant:
        """When it says that it was written."""
        return self.written or self.instant

    def id(self, key: Key) -> str | int:
        """Return its id in the form in which it was sent."""
        return key if self.alias is None else self.alias


class Retraction(Struct, frozen=True, array_like=True, gc=False):
    """Says that some versions of a record were never true."""

    at: Instant
    version: Instant  # NEVER where it covers all that was written up to `at`
    grounds: bytes | None
    sent: Instant = FOREVER
    position: int = 0

    def sort_key(self) -> tuple[Instant, Instant]:
        """Sort by the version named, and put the one that covers most first."""
        return self.version, -self.at

    def covers(self, version: Version) -> bool:
        """Return whether it takes back this version."""
        return version.date <= self.at and self.version in (NEVER, version.instant, version.date)


class RetractionSummary(Struct, array_like=True, gc=False):
    """What a record's row says of the retractions that have rows of their own."""

    name: bytes  # of the record's row
    last_version: Instant = NEVER  # the latest that any of them names
    writes: int = 0  # counts writes to them, so that each changes the record's row too


class Tombstone(Struct, frozen=True, array_like=True, gc=False):
    """A delete or an erase."""

    erases: bool
    at: Instant
    sent: Instant = FOREVER  # when the broker first received it; FOREVER if that is not known
    position: int = 0
    up_to_now: bool = False  # treat it as sent at its own date, however old that is
    request: bytes = b""  # a hash of its `request_id`, which tells it from another of that date


class Timeline(Struct, array_like=True, gc=False):
    """A record, connection or source. Its latest instant is in this row; each other has its own."""

    latest: tuple[Version, ...] = ()  # the winning copy, then those that conflict with it and fit
    older: int = 0  # counts writes to earlier instants, so that each changes this row too
    deleted: Instant = NEVER  # the date of the latest delete or close
    erased: Instant = NEVER  # the date of the latest erase
    retractions: tuple[Retraction, ...] = ()  # the widest; all of them if there is no summary
    redacted: bool = False  # an erase has removed the text of some version
    tombstones: tuple[Tombstone, ...] = ()
    last_valid_from_write: Instant = NEVER  # the latest date of a version with `valid_from`
    retraction_summary: RetractionSummary | None = None
    losing_writes: int = 0  # counts writes to the copies that `losing_copies` stores
    losing_texts: int = 0  # how many of those have their text
    mixed_facts: bool = False  # the copies of some instant are in different facts
    earlier: tuple[Instant, ...] = ()  # all its other instants, newest first, while they are few
    has_text_row: bool = False  # the text of `latest` is kept apart: see `large_texts`
    moved: bool = False  # some copy was written to move a version, with its text, to another fact
    source_erased: bool = False  # in the tenant's row: it has erased a source of its own

    @property
    def named(self) -> bool:
        """Whether any message has named it."""
        return bool(self.latest or self.deleted or self.erased or self.retractions)


class Fact(Struct, array_like=True, gc=False):
    """Lists the versions that share a fact value. Their text is in their records' timelines."""

    link: bytes = b""  # `newest`, unless that is large; the store reads it with this row
    recent: list[tuple[Instant, Key]] = []  # newest last
    older: int = 0  # how many more are in the index
    deleted: Instant = NEVER
    erased: Instant = NEVER
    disputed: bool = False  # a listed version has conflicting copies, perhaps in another fact
    settled: bool = False  # the last in `recent` is the one current version: see `fact_index`
    tombstones: tuple[Tombstone, ...] = ()
    last_valid_from_write: Instant = NEVER
    ended: bool = False  # it was settled until a delete ended that version, so none is current

    @property
    def newest(self) -> bytes:
        """The name of the record of the last in `recent`, if there is one."""
        if self.link or not self.recent:
            return self.link
        return row_names.RECORD + self.recent[-1][1].encode()


class LastNotice(Struct, frozen=True, array_like=True, gc=False):
    """A connection's last notice, what its last re-evaluation found, and what calls for another."""

    sequence: int = 0
    fingerprint: bytes = b""  # differs from the status's exactly when a new notice is due
    watching: tuple[bytes, ...] = ()
    watching_shared: tuple[bytes, ...] = ()  # rows of tenant `*`
    deadline: Instant = NEVER
    status: str = "unknown"
    is_deep: bool = False
