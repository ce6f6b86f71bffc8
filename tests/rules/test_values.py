import json
import random
from base64 import b64encode

import pytest

from stilltrue_resolver.errors import Refused
from stilltrue_resolver.values import raw_json, times
from stilltrue_resolver.values.fact_key import FactKey
from stilltrue_resolver.values.ids import normalize


@pytest.mark.parametrize(
    ("time", "instant"),
    [
        ("2025-03-10", "2025-03-10T00:00:00Z"),
        ("2025-03-10 08:00:00", "2025-03-10T08:00:00Z"),
        ("2025-03-10t08:00:00+05:30", "2025-03-10T02:30:00Z"),
        ("2025-03-10T08:00:00.9999999Z", "2025-03-10T08:00:00.999999Z"),
        ("1998-12-31T15:59:60.123-08:00", "1998-12-31T23:59:59.999999Z"),
        ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59Z"),
        (1741564800, "2025-03-10T00:00:00Z"),
        ("1741564800", "2025-03-10T00:00:00Z"),
        (1741564800.000001, "2025-03-10T00:00:00.000001Z"),
        (1741564800001, "2025-03-10T00:00:00.001000Z"),
        (1741564800000001999, "2025-03-10T00:00:00.000001Z"),
        (946684800, "2000-01-01T00:00:00Z"),
        ("2024-01-15 10:30:00+00", "2024-01-15T10:30:00Z"),
        ("2024-01-15 10:30:00.5-05", "2024-01-15T15:30:00.500000Z"),
        ("2024-01-15T10:30:00+0530", "2024-01-15T05:00:00Z"),
        ("2024-01-15 10:30:00 +0000", "2024-01-15T10:30:00Z"),
        ("2024-01-15 10:30:00 UTC", "2024-01-15T10:30:00Z"),
        ("2024-01-15 10:30", "2024-01-15T10:30:00Z"),
        ("1969-12-31", "1969-12-31T00:00:00Z"),
    ],
)
def test_a_time_names_its_instant(time, instant):
    assert times.format(times.parse(time, "at")) == instant


@pytest.mark.parametrize(
    "time",
    [
        "2026-W01-1",
        "soon",
        1e300,
        "0001-01-01T00:00:00+01:00",
        "2025-01-05T08:00:00.123456 PST Z",
        "2025-01-05 08:00:00 PST",
    ],
)
def test_what_is_no_time_is_refused(time):
    with pytest.raises(Refused, match="`at` is not a time"):
        times.parse(time, "at")


@pytest.mark.parametrize(
    "time", [0, -86400, 46328, 46328.5, 20240115, 30 * 86400, 202401151030, "2026", "20260102"]
)
def test_a_day_number_or_a_duration_is_refused(time):
    with pytest.raises(Refused, match="`at` is too small to be an epoch time"):
        times.parse(time, "at")


def test_an_ambiguous_date_is_called_so():
    with pytest.raises(Refused, match="ambiguous: write 01/02/2026 as"):
        times.parse("01/02/2026 10:00", "at")


def test_retyped_values_share_a_key():
    assert {normalize(42), normalize(42.0), normalize("42")} == {"42"}
    assert normalize(True) == normalize("true") != normalize(1)
    assert normalize(10**30 + 1) == "1" + "0" * 29 + "1"
    uuid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
    assert normalize(uuid) == normalize(uuid.upper().replace("-", "")) == uuid.replace("-", "")
    assert {normalize(1.5), normalize(None), normalize([1]), normalize({})} == {""}


def test_the_parts_of_a_fact_value_never_run_together():
    fact_key = FactKey(["a", "b"])
    assert len({fact_key.fact(v) for v in (["x", "yz"], ["xy", "z"], ["yz", "x"])}) == 3
    assert fact_key.fact(["x", None]) == fact_key.fact("x") == b""


@pytest.mark.parametrize(
    "setting", ["who,/about/slot", ' ["/who", "/about/slot"]', "who, /about/slot"]
)
def test_a_fact_key_of_several_parts_as_a_setting(setting):
    fact_key = FactKey.from_setting(setting)
    assert fact_key == FactKey(["who", "/about/slot"])
    metadata = fact_key.placed(["ida", "desk"], {"about": {"kept": 1}})
    assert metadata == {"who": "ida", "about": {"kept": 1, "slot": "desk"}}


def test_a_word_is_found_however_the_message_spells_it():
    event = {"specversion": "1.0", "id": "1", "source": "s", "type": "t"}
    encoded = event | {"data_base64": b64encode(b'{"op":"erase"}').decode()}
    for message in b'{"op":"erase"}', rb'{"op":"er\u0061\u0073e"}', json.dumps(encoded).encode():
        assert json.loads(raw_json.validate(message)) == {"op": "erase"}
        assert raw_json.may_hold(message, b"erase")
    assert not raw_json.may_hold(json.dumps({"op": "delete", "id": "é"}).encode(), b"erase")


def test_equal_means_equal_as_json():
    assert raw_json.canonical(b'{"a": 1.0, "b": "\\u00e9"}') == raw_json.canonical(
        '{"b":"é","a":1}'.encode()
    )
    assert (
        len(
            {
                raw_json.canonical(text)
                for text in (b"1", b"true", b'"1"', b"[1]", b"1e999", b"2e999")
            }
        )
        == 6
    )


def nested(rng, depth):
    noise = (
        [rng.choice(['[{"', "\\", '\\"]]', 7, [], {}]) for _ in range(3)] if depth > 1 else ["[[["]
    )
    inside = [*noise, nested(rng, depth - 1)] if depth > 1 else noise
    rng.shuffle(inside)
    return inside if rng.random() < 0.5 else {f'{n}"[': one for n, one in enumerate(inside)}


@pytest.mark.parametrize("seed", range(20))
def test_nesting_is_refused_from_level_65_whatever_strings_hold(seed):
    allowed = json.dumps(nested(random.Random(seed), 64)).encode()
    assert raw_json.validate(allowed) == allowed
    with pytest.raises(Refused, match="64 levels"):
        raw_json.validate(b"[%b]" % allowed)
