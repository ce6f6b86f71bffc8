"""The names of one tenant's rows, and the prefixes of its index.

A name is a letter and then UTF-8 or a fixed-size hash. Parts are joined by `SEP`, which UTF-8
never holds, so no id can pass for another, whatever its characters.
"""

from ..values.ids import Key
from ..values.times import Instant

SEP = b"\xfe"
END = b"\xff"  # sorts after every `SEP`

RECORD = b"r"
CONNECTION = b"c"
FACT = b"f"
VERSION = b"v"
LOSING_COPIES = b"z"
EPISODE = b"E"
QUESTION = b"Q"
RECORD_LETTER, FACT_LETTER, VERSION_LETTER = RECORD + FACT + VERSION  # to compare with `name[0]`
LETTERS = {
    "record": RECORD,
    "connection": CONNECTION,
    "source": b"S",
    "authority": b"A",
    "model": b"M",
    "episode": EPISODE,
    "question": QUESTION,
}
SOURCES = (b"S", b"A", b"M")  # a source, an authority and a model all change in editions
KINDS = {letter: kind for kind, letter in LETTERS.items()}

TENANT = b"t"  # row: the tombstones of erases of everything
REVISION = b"#"  # row: the revision, a new random value with every write to the tenant
CONNECTIONS = b"c" + SEP  # index: every connection, lowest id first
NOTICE_WATCHERS = b"wn"  # index: starts the `watchers` of every `last_notice`


def timeline(kind: str, key: Key) -> bytes:
    """Name the row of a record, connection, source, episode or question."""
    return LETTERS[kind] + key.encode()


def key_in(name: bytes) -> Key:
    """Return the key in the name of a timeline's row."""
    return name[1:].decode()


def version(name: bytes, instant: Instant) -> bytes:
    """Name the row for an instant that is no longer its timeline's latest."""
    return VERSION + name + SEP + pack(instant)


def timeline_and_instant(row: bytes) -> tuple[bytes, Instant | None]:
    """Reverse `version`. The name of a timeline's own row has no instant."""
    return (row[1:-9], unpack(row[-8:])) if row.startswith(VERSION) else (row, None)


def text(name: bytes) -> bytes:
    """Name the row for a record's latest text, where that is large."""
    return b"B" + name


def losing_copies(name: bytes, instant: Instant, checksum: int) -> bytes:
    """Name the row for the losing copies of an instant that have this checksum."""
    return LOSING_COPIES + name + SEP + pack(instant) + checksum.to_bytes(4)


def record_of(losing_copies: bytes) -> bytes:
    """Return the name of the record in the name of a row of losing copies."""
    return losing_copies[1 : losing_copies.index(SEP)]


def losing_text(name: bytes, instant: Instant, rank: bytes) -> bytes:
    """Name the row for a losing copy with its text."""
    return b"Z" + name + SEP + pack(instant) + rank


def retraction(name: bytes, version: Instant, at: Instant) -> bytes:
    """Name the row for a retraction. `version` is NEVER for one of the whole record."""
    return b"g" + name + SEP + pack(version) + pack(at)


def latest_retraction(name: bytes, version: Instant) -> bytes:
    """Name the row for the date of the latest retraction that names a version."""
    return b"G" + name + SEP + pack(version)


def last_notice(key: Key) -> bytes:
    """Name the row for a connection's last notice."""
    return b"n" + key.encode()


def watcher_count(name: bytes) -> bytes:
    """Name the row in which the store counts the connections that watch the row `name`."""
    return b"w" + name


def watchers(name: bytes) -> bytes:
    """Return the index prefix of the connections that watch the row `name`."""
    return b"w" + name + SEP


def older(name: bytes) -> bytes:
    """Return the index prefix of the versions that no longer fit in the row `name`."""
    return b"o" + name + SEP


def losing_ranks(name: bytes, instant: Instant) -> bytes:
    """Return the index prefix of the ranks of an instant's losing copies."""
    return b"z" + name + SEP + pack(instant) + SEP


def written_on(name: bytes, date: Instant) -> bytes:
    """Return the index prefix of the `valid_from` instants that were written on this date."""
    return b"y" + name + SEP + pack(date) + SEP


def retractions(name: bytes) -> bytes:
    """Return the index prefix of all a record's retractions, by version and then by date."""
    return b"g" + name + SEP


def retraction_dates(name: bytes, version: Instant) -> bytes:
    """Return the index prefix of the dates of the retractions that name a version."""
    return retractions(name) + pack(version) + SEP


def with_grounds(name: bytes) -> bytes:
    """Return the index prefix of a record's retractions that still have their grounds."""
    return b"G" + name + SEP


def deletes(name: bytes) -> bytes:
    """Return the index prefix of the dates of a row's deletes, all but the latest."""
    return b"d" + name + SEP


def labelled(name: bytes, label: Key) -> bytes:
    """Return the index prefix of the instants at which a source had this label."""
    return b"l" + name + SEP + label.encode() + SEP


def pins(name: bytes) -> bytes:
    """Return the index prefix of the editions that have a premise on the row `name`."""
    return b"p" + name + SEP


def used_for(use: str) -> bytes:
    """Return the index prefix of the connections with this hash of use and conditions."""
    return b"u" + use.encode() + SEP


def pack(instant: Instant) -> bytes:
    """Return an instant as eight bytes, which sort as instants do."""
    return instant.to_bytes(8)


def unpack(packed: bytes) -> Instant:
    """Reverse `pack`."""
    return int.from_bytes(packed)


def ranked(key: Key) -> bytes:
    """Return a key as bytes that sort as ids rank: the shorter first."""
    return len(key).to_bytes(2) + key.encode()


def unranked(member: bytes) -> Key:
    """Reverse `ranked`."""
    return member[2:].decode()


def edition(key: Key, instant: Instant) -> bytes:
    """Return the index member for an edition of a connection."""
    return ranked(key) + SEP + pack(instant)


def split_edition(member: bytes) -> tuple[Key, Instant]:
    """Reverse `edition`."""
    return unranked(member[:-9]), unpack(member[-8:])
