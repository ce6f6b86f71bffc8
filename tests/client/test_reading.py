"""`get`, `facts`, `tenants` and `source.current`, through the client."""

from datetime import timedelta

import pytest

from stilltrue import InvalidMessage, StillTrue

UUID = "550E8400-E29B-41D4-A716-446655440000"


@pytest.fixture
def local():
    with StillTrue("memory://") as st:
        yield st


def contents(records):
    return [record["content"] for record in records]


def test_get_and_facts_follow_what_is_current(alice):
    alice.remember("Paris", fact="city", at="2025-01-01")
    berlin = alice.remember("Berlin", fact="city", at="2026-01-01")
    alice.remember("Rome", fact="city", valid_from=timedelta(days=9))
    alice.remember("Likes tea")
    for value in ("allergy/peanut", "allergy/egg", "allergy/soy", "allergy", "allergz"):
        alice.remember(value, fact=value)
    alice.delete(fact="allergy/soy")

    assert alice.get("city") == berlin | {"tenant": alice.name}
    assert alice.get("city", as_of="2025-06-01")["content"] == "Paris"
    assert alice.get("allergy/soy") is alice.get("never written") is None
    assert contents(alice.facts("allergy/")) == ["allergy/egg", "allergy/peanut"]
    assert contents(alice.facts()) == [
        *("allergy", "allergy/egg", "allergy/peanut", "allergz", "Berlin", "Likes tea")
    ]
    assert contents(alice.facts(as_of="2025-06-01")) == ["Paris"]
    assert contents(alice.facts(limit=2)) == ["allergy", "allergy/egg"]
    alice.forget(fact="allergy/egg")
    alice.remember("allergy/fish", fact="allergy/fish")
    assert contents(alice.facts("allergy/")) == ["allergy/fish", "allergy/peanut"]


def test_tenants_are_those_that_hold_something(st, tenant):
    for name in "dcba":
        st.tenant(tenant + name).remember("A note", id="m")
    st.tenant(tenant + "e").conclude("Only a conclusion", depends_on=[])
    st.tenant(tenant + "b").forget()
    st.tenant(tenant + "c").forget("m")
    st.tenant(tenant + "f").delete("never written")
    assert st.tenants(tenant) == [tenant + name for name in "ade"]
    st.tenant(tenant + "b").remember("Back again")
    assert st.tenants(tenant, limit=2) == [tenant + name for name in "ab"]


def test_a_source_gives_its_current_edition(st, alice, tenant):
    shared, own = st.source(tenant), alice.source(tenant)
    assert shared.current() is own.current() is None
    shared.publish("1")
    second = shared.publish("2", parts={"a": "text"})
    assert shared.current() == own.current() == second
    assert own.publish("mine") == own.current() != shared.current()
    own.delete()
    assert (own.current(), shared.current()) == (None, second)


def test_the_largest_record_can_be_read(alice):
    for fact in "ab":
        alice.remember("x" * 999_700, fact=fact)
    assert [len(r["content"]) for r in [alice.get("a"), *alice.facts()]] == [999_700] * 3


def test_a_prefix_matches_fact_values_of_every_type(local):
    alice = local.tenant("alice")
    for value in (42, 421, True, UUID, "550e8400 is no UUID", "Émile", "x" * 600 + "a", "x" * 601):
        alice.remember(value, fact=value)
    assert contents(alice.facts("42")) == [42, 421]
    assert contents(alice.facts("tr")) == [True]
    assert contents(alice.facts("É")) == ["Émile"]
    assert contents(alice.facts(UUID[:12])) == contents(alice.facts(UUID)) == [UUID]
    assert len(alice.facts("xx")) == 2
    with pytest.raises(InvalidMessage, match="`prefix` is over 512"):
        alice.facts("x" * 513)


def test_under_a_fact_key_of_several_parts_a_prefix_may_be_a_list():
    with StillTrue("memory://", fact_key="who,what") as st:
        team = st.tenant("team")
        for fact in (["anna", "age"], ["ann", "plan"], ["ann", "city"]):
            team.remember(" ".join(fact), fact=fact)
        assert contents(team.facts("ann")) == ["ann city", "ann plan", "anna age"]
        assert contents(team.facts(["ann", ""])) == ["ann city", "ann plan"]
        assert contents(team.facts(["ann", "p"])) == [team.get(["ann", "plan"])["content"]]


def test_a_cached_answer_follows_get_and_facts(local):
    alice, calls = local.tenant("alice"), []

    def answer(question, use):
        plan, allergies = use.get("plan"), use.facts("allergy/")
        calls.append(question)
        return [plan and plan["content"], *contents(allergies)]

    def ask():
        return alice.cached("What should we cook?", answer), len(calls)

    assert ask() == ask() == ([None], 1)
    alice.remember("Berlin", fact="city")
    assert ask() == ([None], 1)
    alice.remember("Pro", fact="plan")
    assert ask() == ask() == (["Pro"], 2)
    alice.remember("Egg", fact="allergy/egg")
    assert ask() == ask() == (["Pro", "Egg"], 3)
    assert len(alice.forget(fact="allergy/egg").connections) == 1
    assert ask() == (["Pro"], 4)


def test_a_conclusion_from_a_missing_fact_reopens_when_it_appears(local):
    alice = local.tenant("alice")
    missing = alice.cached_result("Plan?", lambda _, use: use.get("plan")).connection["id"]
    listed = alice.cached_result("All?", lambda _, use: use.facts()).connection["id"]
    assert [alice.check(id).status for id in (missing, listed)] == ["valid", "inspect"]
    alice.remember("Pro", fact="plan")
    assert alice.check(missing).status == "reopened"
    assert next(local.notices(from_start=True)).connection_id == missing
