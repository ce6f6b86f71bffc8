"""Messages that change state: which are refused, which are repeats, and which rival wins."""

from dataclasses import dataclass

from .values import DAY, Refused, canonical, date_of, instant, name, without

OPS = {
    "writes": ("put", "delete", "retract", "erase"),
    "connections": ("put", "close", "erase"),
    "changes": ("put",),
}
SOURCE_KINDS = ("source", "authority", "model")
PREMISE_KINDS = (*SOURCE_KINDS, "record", "connection")
CONNECTION_KINDS = ("assessment", "recommendation", "application")


@dataclass(frozen=True, eq=False)
class Message:
    topic: str
    tenant: str
    op: str
    id: str | None  # None where it names a fact or everything
    at: int  # its own date
    sent: int  # its Kafka timestamp, in microseconds like every other instant
    body: dict  # without `op` and `tenant`

    @property
    def everything(self):
        return self.op == "erase" and self.body.get("everything") is True

    @property
    def earliest(self):
        """An erase covers what was dated, or first sent, up to its `at`."""
        return min(self.at, self.sent)


def parse(topic, body, sent_ms):
    op, tenant = body.get("op", "put"), name(body.get("tenant"))
    _require(op in OPS[topic], "op")
    _require(tenant != "*" or topic == "changes", "tenant")
    if op != "put":
        at = instant(body.get("at"))
    elif topic == "changes":
        at = instant(body.get("changed_at"))
        _require(body.get("kind") in SOURCE_KINDS, "kind")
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
    return Message(topic, tenant, op, id_, at, sent_ms * 1000, without(body, "op", "tenant"))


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
    for each in sorted(messages, key=lambda each: each.sent):
        first.setdefault((each.topic, each.tenant, each.op, canonical(each.body)), each)
    return list(first.values())


def select(messages, topic, op="put"):
    return [each for each in messages if (each.topic, each.op) == (topic, op)]


def bodies_at(puts, id_, at):
    return [put for put in puts if (put.id, put.at) == (id_, at)]


def winners(puts):
    """For each id and instant, the body that was first sent latest."""
    return list({(put.id, put.at): put for put in sorted(puts, key=lambda put: put.sent)}.values())


def latest(dated):
    return max(dated, key=lambda each: each.at, default=None)
