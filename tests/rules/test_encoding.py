"""A version that is stored short comes back exactly as it was."""

import json
import random

import pytest
from msgspec import msgpack
from msgspec.structs import fields, replace

from stilltrue_resolver.state import encoding, row_names
from stilltrue_resolver.state.rows import Timeline, Version
from tests.support.seeds import seeds

NAMES = ["tenant", "content", "metadata", "fact_id", "updated_at", "id", "é\U0010ffff"]
OLDER = row_names.version(b"rm", 1)


def message(rng, depth=2):
    values = [1, '"content":', "õö÷øù", *([message(rng, depth - 1)] if depth else [])]
    return {name: rng.choice(values) for name in rng.sample(NAMES, rng.randrange(len(NAMES)))}


@pytest.mark.parametrize("seed", seeds(20))
def test_any_message_comes_back_byte_for_byte(seed):
    rng = random.Random(seed)
    separators = rng.choice([(",", ":"), (", ", ": "), (" , ", " : ")])
    body = json.dumps(message(rng), separators=separators, ensure_ascii=False).encode()
    copies = Version(1, 2, 3, body, b"f"), Version(1, 1, 1, None, alias=7)
    assert encoding.decode_copies(encoding.encode(OLDER, copies)) == copies
    assert encoding.decode_record(encoding.encode(b"rm", Timeline(copies))) == Timeline(copies)


@pytest.mark.parametrize("kind", [Version, Timeline])
def test_no_field_that_is_set_is_left_out(kind):
    others = {int: 5, bool: True, str: "x", type(None): 5}
    version = Version(1, 2, 3, b"{}")
    for field in fields(kind):
        if type(field.default) in others and field.name != "retraction_summary":
            change = {field.name: others[type(field.default)]}
            row = Timeline((replace(version, **change),)) if kind is Version else Timeline(**change)
            assert encoding.decode_record(encoding.encode(b"rm", row)) == row


def test_a_row_that_was_stored_in_full_reads_the_same_and_is_longer():
    body = b'{"tenant":"t","id":"m","content":"Lives in Berlin","updated_at":"2026-06-01"}'
    row = Timeline((Version(1, 2, 3, body),))
    full, short = msgpack.encode(row), encoding.encode(b"rm", row)
    assert encoding.decode_record(full) == row
    assert b"Lives in Berlin" in short
    assert len(short) < len(full) - 50


def test_the_bytes_that_format_2_stores_keep_their_meaning():
    stored = (
        b'\x91\x91\x95\x01\x02\x03\xc4*{\xf5"t","id":"m",\xf6"x",\xf7{\xf8"f"},\xf9"2026-06-01"}'
        b"\xc4\x01f"
    )
    body = (
        b'{"tenant":"t","id":"m","content":"x","metadata":{"fact_id":"f"},'
        b'"updated_at":"2026-06-01"}'
    )
    assert encoding.decode_record(stored) == Timeline((Version(1, 2, 3, body, b"f"),))
