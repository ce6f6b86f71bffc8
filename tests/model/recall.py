"""The answer to a recall."""

import math

from tests.model.messages import latest
from tests.model.records import OLDER, fact
from tests.model.sources import pin, source_premise
from tests.model.values import (
    Refused,
    date_of,
    equal_text,
    fact_hash,
    fact_of,
    instant,
    key_paths,
    name,
    rank,
    rfc3339,
)

OPTIONS = {"fact_key", "promote", "include_supersession_chain", "include_premises"}


def recall(table, candidates, options):
    if set(options) - OPTIONS:
        raise Refused("option")
    fact_key = options.get("fact_key", table.fact_key)
    own_key = key_paths(fact_key) == key_paths(table.fact_key)
    ids = dict.fromkeys(name(candidate["id"]) for candidate in candidates)
    untracked = [id_ for id_ in ids if id_ not in table.named]
    withheld = [
        {"id": c["id"], "reason": "source_changed"} for c in candidates if table.sources.breaks(c)
    ]
    candidates = [c for c in candidates if not table.sources.breaks(c)]

    versions, best = _stand_for(table, candidates)
    if own_key:
        facts = table.facts() | {v: fact(v.id, v.fact_id) for v in best}
    else:
        facts = {v: fact(v.id, fact_of(candidate, fact_key)) for v, candidate in best.items()}
    current = table.current(facts)

    memories, promoted, chain, premises, absences = [], [], [], [], []
    for one in dict.fromkeys(facts[version] for version in versions):
        group = [(c, v) for c, v in zip(candidates, versions, strict=True) if facts[v] == one]
        winner = max(
            (version for version in current if facts[version] == one),
            key=lambda version: (_score(best.get(version, {})), rank(version.id)),
            default=None,
        )
        if winner:
            stated = not own_key or fact_of(winner.body, fact_key)  # a snippet may lack the value
            chain += _chain(one if stated else ("record", None), winner, group)
        if winner in best:
            memories.append(best[winner])
        elif winner and options.get("promote", True):
            memories.append(_promoted(winner, first_candidate=group[0][0]))
            promoted.append(winner.id)
        else:
            withheld += [
                {"id": c["id"], "reason": table.ended(v) or "superseded"} for c, v in group
            ]
            if not winner:
                absences.append(_pin("absence", group[0][1]))
            continue
        premises += _premises(table, winner, memories[-1])

    result = {
        "basis": "table" if own_key else "candidates",
        "memories": memories,
        "promoted": promoted,
        "withheld": withheld,
        "untracked": untracked,
    }
    if options.get("include_supersession_chain"):
        result["superseded"] = chain
    if options.get("include_premises"):
        result["premises"], result["absences"] = premises, absences
    return result


def _stand_for(table, candidates):
    """The version that each candidate stands for, and each of those versions' best candidate."""
    stored = [_stored(table, candidate) for candidate in candidates]
    pairs = list(zip(candidates, stored, strict=True))
    places = [(name(candidate["id"]), _instant(table, candidate, v)) for candidate, v in pairs]
    places = [
        (id_, max(at, last.at + 1)) if (last := table.erased_copy(candidate)) else (id_, at)
        for candidate, (id_, at) in zip(candidates, places, strict=True)
    ]
    versions, best = {}, {}
    for place in dict.fromkeys(places):
        same = [pair for pair, its_place in zip(pairs, places, strict=True) if its_place == place]
        candidate, version = max(same, key=lambda pair: _score(pair[0]))  # the first of equals
        fact_id = fact_of(candidate, table.fact_key) or (version and version.fact_id)
        versions[place] = table.find(*place) or table.lacking(*place, fact_id, candidate)
        best[versions[place]] = candidate
    return [versions[place] for place in places], best


def _stored(table, candidate):
    """The stored version that a candidate is a copy of, perhaps an outdated one."""
    id_, date = name(candidate["id"]), date_of(candidate)
    versions = table.versions_of(id_)
    if valid_from := instant(candidate.get("valid_from")):
        return table.find(id_, valid_from)
    if date is not None:
        instants = {put.at for put in table.puts if (put.id, put.date) == (id_, date)}
        return table.find(id_, date) or latest(v for v in versions if v.at in instants)
    now = table if table.horizon == math.inf else table.without_as_of()
    counting = [version for version in versions if now.counts(version)]
    leading = [v for v in counting if not any(now.outranks(other, v) for other in counting)]
    return min(leading, key=lambda version: version.at, default=latest(versions))


def _instant(table, candidate, version):
    valid_from, date = instant(candidate.get("valid_from")), date_of(candidate)
    if version is None:
        return valid_from or date or OLDER
    if date is not None:
        return OLDER if version.has_valid_from and date < version.date else version.at
    content = candidate.get("content")
    if content is None or table.removed(version) or (valid_from and not version.has_valid_from):
        return version.at
    return version.at if equal_text(content, version.body.get("content")) else OLDER


def _score(candidate):
    score = candidate.get("score")
    return (False, 0) if score is None else (True, score)


def _promoted(winner, first_candidate):
    if first_candidate.get("score") is None:
        return winner.body
    field = "hit_score" if "score" in winner.body else "score"
    return winner.body | {field: first_candidate["score"]}


def _chain(its_fact, winner, group):
    kind, fact_id = its_fact
    if isinstance(fact_id, tuple):
        fact_id = list(fact_id)
    return [
        {
            "id": candidate["id"],
            "fact_id": fact_id if kind == "fact" else None,
            "superseded_by": winner.id,
            "superseded_at": _date(winner),
            "prior_updated_at": _date(version),
        }
        for candidate, version in sorted(group, key=lambda pair: -pair[1].at)
        if version is not winner
    ]


def _premises(table, winner, memory):
    source = source_premise(memory) or source_premise(winner.body)
    record = _pin("record", winner)
    if winner in table.versions:
        return [source, record] if source else [record]
    premise = source | {"chunk": winner.id} if source else record
    return [premise | {"fact_hash": fact_hash(winner.fact_id)} if winner.fact_id else premise]


def _pin(kind, version):
    return pin({"kind": kind, "id": version.id, "version": _date(version)})


def _date(version):
    return None if version.at == OLDER else rfc3339(version.at)
