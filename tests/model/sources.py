"""Premises on sources, authorities and models, as one tenant sees their changes."""

import math

from .messages import latest, select, winners
from .values import equal_text, name


def source_premise(body):
    """The premise that a chunk carries, or None if this is no chunk."""
    source = body.get("source")
    if not isinstance(source, dict) or "id" not in source:
        return None
    return pin({**source, "kind": "source"})


def pin(premise):
    """The fields that say what a premise pins."""
    fields = ("kind", "id", "version", "part")
    return {field: premise[field] for field in fields if premise.get(field) is not None}


class Sources:
    def __init__(self, own, broadcast, as_of=math.inf):
        erases = [erase for erase in select(own, "writes", "erase") if erase.everything]
        changes = select(own, "changes")
        self.erased = [c for c in changes if any(c.earliest <= erase.at for erase in erases)]
        self.own = [c for c in changes if c not in self.erased and c.at <= as_of]
        self.broadcast = [c for c in broadcast if c.at <= as_of]

    def editions(self, kind, id_):
        def about(changes):
            return [c for c in changes if (c.body["kind"], c.id) == (kind, id_)]

        return winners(about(self.own) or about(self.broadcast))

    def judge(self, premise):
        """`holding`, `unproven`, or the reason why the premise is broken."""
        editions = self.editions(premise["kind"], name(premise["id"]))
        if premise.get("version") is None or not editions:
            return "unproven"
        current = latest(editions)
        pinned = latest(e for e in editions if name(e.body["version"]) == name(premise["version"]))
        if pinned is current:
            return "holding"
        if pinned and premise.get("part") is not None:
            then, now = (
                (edition.body.get("parts") or {}).get(str(premise["part"]))
                for edition in (pinned, current)
            )
            if equal_text(then, now):
                return "holding"
        return f"{premise['kind']}_changed"

    def breaks(self, body):
        """Whether this is a chunk whose source premise is broken."""
        premise = source_premise(body)
        return premise is not None and self.judge(premise) == "source_changed"
