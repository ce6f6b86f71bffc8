"""Names the rows and index prefixes that episodes use. Each name starts with `~`.

A subject is what a change can match: an episode, a connection or a recognition question. It goes by
the name of its timeline.
"""

from zlib import crc32

from ..values.ids import Key
from .row_names import SEP

BUCKETS = 64

DIRECTORY = b"~d"  # row: what the buckets hold
QUEUED = b"~q"  # row: gets a new random value whenever either queue grows
TO_INDEX = b"~f" + SEP  # index: subjects whose search entry may be out of date
TO_COMPARE = b"~c" + SEP  # index: changes whose matches may be out of date
SUMMARIES = b"~s" + SEP  # index: the changes that have a summary, by instant
INDEXED_TENANTS = b"~r" + SEP  # index of tenant `*`: the shard's tenants that have entries
EPISODES = b"~E" + SEP  # index: every episode, lowest id first
QUESTIONS = b"~Q" + SEP  # index: every recognition question, lowest id first


def change(source: bytes, label: Key) -> bytes:
    """Return the name of a change, from its source's timeline and its version's label."""
    return source + SEP + label.encode()


def notes(subject: bytes) -> bytes:
    """Row: a subject's notes, by slot."""
    return b"~n" + subject


def entry(subject: bytes) -> bytes:
    """Row: a subject's search entry."""
    return b"~e" + subject


def matches(subject: bytes) -> bytes:
    """Row: the changes that matched a subject."""
    return b"~m" + subject


def ticket(change: bytes) -> bytes:
    """Row: gets a new random value whenever the change is queued."""
    return b"~t" + change


def reuses(connection: bytes) -> bytes:
    """Row: hashes of the instants at which it was reused."""
    return b"~u" + connection


def bucket_of(subject: bytes) -> int:
    """Return the number of the bucket that holds a subject's search entry."""
    return crc32(subject) % BUCKETS


def bucket(number: int) -> bytes:
    """Index: the subjects whose entries a worker loads together."""
    return b"~b" + bytes([number]) + SEP


def shuffled(audience: bytes) -> bytes:
    """Index: an audience's open episodes, in the order of their names' hashes."""
    return b"~o" + audience + SEP


def matched(change: bytes) -> bytes:
    """Index: the subjects that a change matched, each after its audience."""
    return b"~x" + change + SEP


def judged(question: bytes) -> bytes:
    """Index: the episodes for which someone answered a question."""
    return b"~j" + question + SEP


# A note is stored in a slot, whose first letter gives the kind of note.
CORRECTION, VERIFIED, FEEDBACK, JUDGEMENT, ADOPTED, REUSED = b"c", b"v", b"f", b"j", b"a", b"r"
REUSES = b"R"  # all of a connection's at once, from an export


def judgement(question: bytes, label: Key) -> bytes:
    """Return the slot of an episode's answer to one version of a recognition question."""
    return JUDGEMENT + question + SEP + label.encode()
