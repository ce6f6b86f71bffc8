"""Seeded histories and requests. The same `random.Random` state gives the same ones."""

from copy import deepcopy

from tests.model import questions
from tests.model.histories import Builder
from tests.model.messages import parse, select


def history(rng, tenant, size, any_order=True):
    """About `size` messages, as `(topic, body, sent_ms)` in the order sent. None is refused.

    One history in four has some 75 more, piled on one record, fact, source and connection.
    Every date lies in 2025, and every deadline there or in 2125. Unless `any_order` is false,
    the messages may arrive in any order, whenever the background jobs run between them.
    """
    return deepcopy(Builder(rng, tenant, size, any_order).build())


def requests(rng, tenant, history, count=30):
    """A check of every connection, then varied recalls and checks: `count` requests in all."""
    messages = [parse(*message) for message in history]
    puts = [{"tenant": tenant, **put.body} for put in select(messages, "writes")]
    dates = [message.date for message in messages]
    changes = select(messages, "changes")
    sources = [c.body["id"] for c in changes if c.body["kind"] == "source"] + ["unannounced"]
    ids = sorted({put.id for put in select(messages, "connections")})

    asked = [{"op": "check", "connection_ids": [*ids, "ghost"]}]
    while len(asked) < count:
        if puts and rng.random() < 0.8:
            asked.append(questions.recall(rng, puts, dates, sources))
        else:
            asked.append(questions.check(rng, ids))
    batch = f"{rng.getrandbits(32):08x}"  # so that a second call does not reuse request ids
    return [
        {"request_id": f"r-{batch}-{number}", "tenant": tenant, **deepcopy(request)}
        for number, request in enumerate(asked)
    ]


def readings(rng, tenant, history, count=12):
    """Varied `get` and `facts` requests."""
    dates = [parse(*message).date for message in history]
    return [
        {"request_id": f"reading-{number}", "tenant": tenant, **questions.reading(rng, dates)}
        for number in range(count)
    ]
