"""The answer to a recall."""

from .messages import latest
from .records import OLDER, fact
from .sources import source_premise
from .values import Refused, date_of, equal_text, fact_of, key_paths, name, rank, rfc3339, without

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

    memories, promoted, chain, premises = [], [], [], []
    for one in dict.fromkeys(facts[version] for version in versions):
        group = [(c, v) for c, v in zip(candidates, versions, strict=True) if facts[v] == one]
        winner = max(
            (version for version in current if facts[version] == one),
            key=lambda version: (_score(best.get(version, {})), rank(version.id)),
            default=None,
        )
        if winner:
            chain += _chain(one, winner, group)
        if winner in best:
            memories.append(best[winner])
        elif winner and options.get("promote", True):
            memories.append(_promoted(winner, first_candidate=group[0][0]))
            promoted.append(winner.id)
        else:
            withheld += [
                {"id": c["id"], "reason": table.ended(v) or "superseded"} for c, v in group
            ]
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
        result["premises"] = premises
    return result


def _stand_for(table, candidates):
    """The version that each candidate stands for, and each of those versions' best candidate."""
    places = [(name(candidate["id"]), _instant(table, candidate)) for candidate in candidates]
    versions, best = {}, {}
    for place in dict.fromkeys(places):
        same = [c for c, its_place in zip(candidates, places, strict=True) if its_place == place]
        candidate = max(same, key=_score)  # of equals, max keeps the first
        versions[place] = table.find(*place) or table.lacking(*place, candidate)
        best[versions[place]] = candidate
    return [versions[place] for place in places], best


def _instant(table, candidate):
    if date_of(candidate) is not None:
        return date_of(candidate)
    versions = table.versions_of(name(candidate["id"]))
    version = latest(v for v in versions if not table.retracted(v)) or latest(versions)
    if version is None:
        return OLDER
    content = candidate.get("content")
    if content is None or table.removed(version):
        return version.at
    return version.at if equal_text(content, version.body.get("content")) else OLDER


def _score(candidate):
    score = candidate.get("score")
    return (False, 0) if score is None else (True, score)


def _promoted(winner, first_candidate):
    record = without(winner.body, "score")
    if first_candidate.get("score") is not None:
        record["score"] = first_candidate["score"]
    return record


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
    record = {"kind": "record", "id": winner.id}
    if winner.at != OLDER:
        record["version"] = _date(winner)
    source = source_premise(memory) or source_premise(winner.body)
    if source is None:
        return [record]
    return [source, record] if winner in table.versions else [source]


def _date(version):
    return None if version.at == OLDER else rfc3339(version.at)
