"""A refused message in a batch is set aside, and the others are parsed as if they were alone."""

import gc
import json

from stilltrue_resolver import FactKey, Parser, batched, requests, times
from tests.support.messages import recall, record

SENT = times.parse("2027-01-01", "sent")
PARSER = Parser("p", FactKey("fact_id"))
BAD = [None, b"{", b'{"content": "\xff"}', b'{"tenant": "*"}']


def mixed(good):
    """Bad messages come first, last, and two in a row."""
    one, two, three = (json.dumps(body | {"tenant": "t"}).encode() for body in good)
    return [BAD[0], one, BAD[1], BAD[2], two, three, BAD[3]]


def test_each_write_keeps_its_own_time_and_position():
    messages = mixed(record(f"m{n}", 1) for n in range(3))
    parsed = PARSER.read_all("writes", messages, range(SENT, SENT + 7), range(7))
    assert [
        (put.key, put.version.sent - SENT, put.version.position) for put in parsed.accepted
    ] == [
        ("m0", 1, 1),
        ("m1", 4, 4),
        ("m2", 5, 5),
    ]
    assert list(parsed.refused) == [0, 2, 3, 6]
    assert "not UTF-8" in str(parsed.refused[3])


def test_requests_are_parsed_around_the_refused_ones():
    parsed = requests.read_all(PARSER, mixed(recall({"id": n}, request_id=n) for n in range(3)))
    assert [request.address.request_id for request in parsed.accepted] == [0, 1, 2]
    assert list(parsed.refused) == [0, 2, 3, 6]


def test_the_last_batch_may_be_short():
    assert (batched([1, 2, 3], 2), batched([], 2)) == ([[1, 2], [3]], [])


def test_a_batch_leaves_nothing_for_the_collector_whose_pauses_delay_requests():
    messages = mixed(record(f"m{n}", 1, fact="f") for n in range(3))[1::3]
    gc.collect()
    gc.disable()
    try:
        assert len(PARSER.read_all("writes", messages, [SENT] * 2, range(2)).accepted) == 2
        assert gc.collect(0) == 0
    finally:
        gc.enable()
