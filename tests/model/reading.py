"""The answers to `get` and `facts`, under a fact key of one part."""

from tests.model.values import fact_identity, rank


def answer(table, request):
    facts = table.facts()
    by_id = sorted(table.current(facts), key=lambda version: rank(version.id))
    winners = {facts[version]: version.body for version in by_id}  # the highest id stays
    if request["op"] == "get":
        return {"record": winners.get(("fact", fact_identity(request["fact_id"])))}
    prefix = request.get("prefix")
    return {
        "records": [
            winners[kind, value]
            for kind, value in sorted(winners)  # "fact" sorts before "record"
            if not prefix or (kind == "fact" and value.startswith(prefix))
        ]
    }
