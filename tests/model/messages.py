"""Messages that change state: which are refused, which are repeats, and which rival wins."""

from dataclasses import dataclass
from functools import cached_property

from tests.model.values import (
    DAY,
    Refused,
    canonical,
    date_of,
    fact_identity,
    instant,
    name,
    without,
)

OPS = {
    "writes": ("put", "delete", "retract", "erase"),
    "connections": ("put", "close", "erase"),
    "changes": ("put", "delete", "erase"),
}
SOURCE_KINDS = ("source", "authority", "model")
PREMISE_KINDS = (*SOURCE_KINDS, "record", "absence", "connection")
CONNECTION_KINDS = ("assessment", "recommendation", "application")


@dataclass(frozen=True, eq=False)
class Message:
    topic: str
    tenant: str
    op: str
    id: str | None  # None where it names a fact or everything
    at: int  # its instant: `valid_from`, or else its date
    date: int  # when it says that it was written
    sent: int  # its Kafka timestamp, in microseconds like every other instant
    body: dict  # without `op` and `tenant`
    number: int  # orders the messages of one millisecond

    @cached_property
    def everything(self):
        return self.op == "erase" and self.body.get("everything") is True

    @property
    def arrival(self):
        return self.sent, self.number

    @cached_property
    def fact_id(self):
        """The fact that a delete or an erase names, if any."""
        return fact_identity(self.body.get("fact_id"))

    @cached_property
    def substance(self):
        """What is the same in each copy. A delete or an erase is the same in any spelling."""
        if self.op not in ("delete", "erase"):
            return canonical(self.body)
        return self.body.get("kind"), self.id, self.fact_id, self.at, self.body.get("request_id")


def parse(topic, body, sent_ms, number=0):
    op, tenant = body.get("op", "put"), name(body.get("tenant"))
    _require(op in OPS[topic], "op")
    _require(tenant != "*" or topic == "changes", "tenant")
    _require(topic != "changes" or body.get("kind") in SOURCE_KINDS, "kind")
    valid_from = instant(body.get("valid_from")) if op == "put" else None
    _require(valid_from is None or topic == "writes", "valid_from")
    if op != "put":
        at = instant(body.get("at"))
    elif topic == "changes":
        at = instant(body.get("changed_at"))
        name(body.get("version"))
    else:
        at = date_of(body)
        instant(body.get("valid_until"))
        instant(body.get("expires_at"))
    _require(at is not None and at <= sent_ms * 1000 + DAY, "date")
    if (topic, op) == ("connections", "put"):
        _check_connection(body)
    names_more = "fact_id" in body or (op == "erase" and body.get("everything") is True)
    by_id = not (topic == "writes" and op in ("delete", "erase") and names_more)
    id_ = name(body.get("id")) if by_id else None
    body = without(body, "op", "tenant")
    return Message(topic, tenant, op, id_, valid_from or at, at, sent_ms * 1000, body, number)


def _check_connection(body):
    kind = body.get("kind", "assessment")
    _require(kind in CONNECTION_KINDS, "kind")
    _require((kind == "application") == (body.get("outcome") is not None), "outcome")
    for premise in body.get("depends_on") or []:
        _require(premise.get("kind") in PREMISE_KINDS, "depends_on")
        name(premise.get("id"))
        if premise["kind"] not in SOURCE_KINDS:
            instant(premise.get("version"))


def _require(condition, field):
    if not condition:
        raise Refused(field)


def distinct(messages):
    """Each distinct message once, as it was first sent, in the order of first sending."""
    first = {}
    for each in sorted(messages, key=lambda each: each.arrival):
        first.setdefault((each.topic, each.tenant, each.op, each.substance), each)
    return tuple(first.values())


def select(messages, topic, op="put"):
    return [each for each in messages if (each.topic, each.op) == (topic, op)]


def bodies_at(puts, id_, at):
    return [put for put in puts if (put.id, put.at) == (id_, at)]


def winners(puts):
    """For each id and instant, the body that was written last, and then first sent last."""
    ordered = sorted(puts, key=lambda put: (put.date, put.arrival))
    return list({(put.id, put.at): put for put in ordered}.values())


def latest(dated):
    return max(dated, key=lambda each: each.at, default=None)
