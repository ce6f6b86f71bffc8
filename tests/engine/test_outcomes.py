"""`include_outcomes` says of each candidate why it won or lost."""

from tests.support.messages import change, date, ending, recall, record


async def outcomes(rig, *hits, **fields):
    request = recall(*hits, current_fact_resolver={"include_outcomes": True}, **fields)
    return [(o["id"], o["standing"], o["winner"]) for o in (await rig.ask(request))["outcomes"]]


async def test_each_candidate_gets_its_reason_in_the_order_asked(rig):
    old, wrong, new = (record(id, day, id, "city") for day, id in enumerate("own", 1))
    tied = [record(id, 1, id, "plan") for id in "ab"]
    gone = record("gone", 1, fact="pet")
    chunk = record("chunk", 1, source={"id": "manual", "version": 1})
    await rig.put("writes", old, wrong, new, *tied, gone, ending("delete", 2, id="gone"))
    await rig.put("writes", ending("retract", 9, id="w", grounds="A typo"))
    await rig.put("changes", change("manual", 2, 2))
    snippet = {"id": "n", "content": "part of it"}
    assert await outcomes(rig, wrong, chunk, *tied, gone, snippet, new, old) == [
        ("w", "retracted", "n"),
        ("chunk", "source_changed", None),
        ("a", "tied", "b"),
        ("b", "current", "b"),
        ("gone", "deleted", None),
        ("n", "outdated", "n"),
        ("n", "current", "n"),
        ("o", "superseded", "n"),
    ]


async def test_a_version_later_than_as_of_is_scheduled(rig):
    await rig.put("writes", later := record("m", 5, fact="city"))
    assert await outcomes(rig, later, as_of=date(2)) == [("m", "scheduled", None)]
