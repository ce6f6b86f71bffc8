"""Random recalls and checks about a history."""

from tests.model.histories import CONDITIONS, CONTENTS, FACTS, FAR, LABELS, PARTS, USES
from tests.model.spelling import spell_fact, spell_instant, spell_name
from tests.model.values import DAY, date_of, name, without

OTHER_KEYS = ["who", "/about/slot", ["who", "/about/slot"], ["fact_id", "who"], "absent"]


def recall(rng, puts, dates, sources):
    candidates = [
        _candidate(rng, puts, dates, sources) for _ in range(rng.choice([1, 2, 4, 6, 12]))
    ]
    request = {"candidates": candidates}
    if rng.random() < 0.03:
        return request
    options = request["current_fact_resolver"] = {}
    for option in ("include_supersession_chain", "include_premises"):
        if rng.random() < 0.7:
            options[option] = rng.random() < 0.9
    if rng.random() < 0.25:
        options["promote"] = rng.random() < 0.2
    if rng.random() < 0.3:
        options["fact_key"] = rng.choice(["fact_id", "/fact_id", *OTHER_KEYS])
    if rng.random() < 0.3:
        request["as_of"] = spell_instant(rng, rng.choice(dates) + rng.choice([0, 0, -1, DAY]))
    return request


def _candidate(rng, puts, dates, sources):
    """A search hit: a stored record, often stale, stripped or altered."""
    put = rng.choice(puts)
    candidate = without(put, "op", "score", *(["tenant"] if rng.random() < 0.9 else []))
    candidate["id"] = spell_name(rng, name(put["id"]))
    if rng.random() < 0.1:
        candidate["id"] = rng.choice(["u1", "u2", "ghost"])
    if rng.random() < 0.15:
        candidate["content"] = rng.choice([*CONTENTS, None])
    if rng.random() < 0.1:
        candidate["metadata"] = {"fact_id": spell_fact(rng, rng.choice(FACTS)), "who": "ida"}
    if rng.random() < 0.15:
        candidate = without(candidate, rng.choice(["metadata", "source", "valid_until", "content"]))
    if rng.random() < 0.04:
        deadline = rng.choice(["valid_until", "expires_at"])
        candidate[deadline] = spell_instant(rng, rng.choice([rng.choice(dates), FAR]))
    if rng.random() < 0.08:
        source = {"id": rng.choice(sources), "version": spell_name(rng, rng.choice(LABELS))}
        source["part"] = rng.choice(PARTS)
        candidate["source"] = without(source, rng.choice(["", "", "part", "version"]))

    if rng.random() < 0.3:
        candidate = without(candidate, "valid_from")
    elif rng.random() < 0.05:
        candidate["valid_from"] = spell_instant(rng, rng.choice([*dates, FAR]))

    shape = rng.random()
    if shape < 0.1:
        candidate = {"id": candidate["id"]}
    elif shape < 0.3:
        candidate = without(candidate, "updated_at", "created_at")
    elif shape < 0.45:
        candidate["updated_at"] = spell_instant(rng, rng.choice(dates) + rng.choice([0, 1, DAY]))
    elif shape < 0.6:
        candidate["updated_at"] = spell_instant(rng, date_of(put))
    if rng.random() < 0.75:
        candidate["score"] = rng.choice([-1, 0, 0.5, 0.5, 0.9, 2])
    return candidate


def reading(rng, dates):
    """A lookup of one fact, or a list of those under a prefix."""
    fact = rng.choice(FACTS)
    request = rng.choice(
        [
            {"op": "get", "fact_id": spell_fact(rng, fact)},
            {"op": "facts", "prefix": str(fact)[: rng.choice([0, 0, 1, 3])], "limit": 3},
        ]
    )
    if rng.random() < 0.4:
        request["as_of"] = spell_instant(rng, rng.choice(dates) + rng.choice([0, 0, -1, DAY]))
    return request


def check(rng, ids):
    if rng.random() < 0.6:
        asked = rng.choices([*ids, "ghost"], k=rng.randint(1, 5))
        return {"op": "check", "connection_ids": [spell_name(rng, id_) for id_ in asked]}
    request = {"op": "check", "receiving_use": rng.choice(USES)}
    if rng.random() < 0.7:
        request["conditions"] = rng.choice(CONDITIONS)
    return request
