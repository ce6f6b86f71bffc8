"""mem0's conversations, its side stores, and vector stores that are late or down."""

from uuid import uuid4

import pytest

from stilltrue import InvalidMessage, Unreachable
from tests.integrations import stores
from tests.integrations.stores import QUERY, Down, embed, stored_texts, texts

PARIS, BERLIN, CITY = "Lives in Paris", "Lives in Berlin", {"fact_id": "city"}


@pytest.fixture
def rig(new):
    return new(stores.Mem0)


def hide_rows(patch, rig):
    """What mem0's OpenSearch store answers in an outage, or before it shows a write."""
    patch.setattr(rig.store.vector_store, "get", lambda vector_id: None)
    patch.setattr(rig.store.vector_store, "list", lambda **_: [[]])


def test_a_reply_does_not_supersede_the_fact_that_the_user_stated(rig):
    reply = {"role": "assistant", "content": "Noted, thanks"}
    for text in PARIS, BERLIN:
        turns = [{"role": "user", "content": text}, reply, {"role": "user", "content": "Truly"}]
        rig.wrapper.add(turns, user_id="alice", metadata=CITY)
    assert texts(rig) == [f"{BERLIN}\nTruly"]
    with pytest.raises(InvalidMessage, match="a user's text"):
        rig.wrapper.add([reply, reply], user_id="alice", metadata=CITY)


def test_add_tracks_a_write_that_the_store_shows_late(rig, alice, monkeypatch):
    rig.add(PARIS, "city")
    with monkeypatch.context() as patch:
        hide_rows(patch, rig)
        rig.wrapper.add(
            BERLIN, user_id="alice", run_id="r", metadata=CITY, expiration_date="9999-12-31"
        )
    assert texts(rig, k=1) == [BERLIN]
    tracked = alice.history(fact="city")
    rig.backfill()
    assert (alice.history(fact="city"), stored_texts(rig)) == (tracked, [BERLIN, PARIS])


def test_mem0_keeps_nothing_that_stilltrue_refuses(rig):
    rig.forget()
    for at, error in ("2020-01-01", "an erase covers"), ("2999-01-01", "valid_from"):
        with pytest.raises(InvalidMessage, match=error):
            rig.wrapper.add(PARIS, user_id="alice", metadata=CITY, at=at)
    assert stored_texts(rig) == []


def test_one_agents_search_does_not_return_anothers_memory(rig):
    rig.wrapper.add(PARIS, user_id="alice", agent_id="travel", metadata=CITY)
    rig.wrapper.add(BERLIN, user_id="alice", agent_id="doctor", metadata=CITY)
    filters = {"user_id": "alice", "agent_id": "travel"}
    assert rig.wrapper.search(QUERY, filters=filters) == {"results": []}
    assert rig.wrapper.get_all(filters=filters) == {"results": []}


@pytest.mark.parametrize("target", ["id", "fact", "tenant"])
def test_forget_reaches_raw_messages_and_entities_from_a_fresh_process(rig, target):
    id, other = rig.add(PARIS, "city"), rig.add("Likes tea")
    rig.store.db.save_messages([{"role": "user", "content": "I am in Paris"}], "user_id=alice")
    for name, user, ids in ("Paris", "alice", [id]), ("Me", "alice", [id, other]), ("B", "bob", []):
        payload = {"data": name, "user_id": user, "linked_memory_ids": ids}
        rig.store.entity_store.insert([embed(name)], [payload], [str(uuid4())])
    rig.store._entity_store = None

    rig.forget(**{"id": {"id": id}, "fact": {"fact": "city"}, "tenant": {}}[target])
    assert b"Paris" not in rig.history.read_bytes()
    entities = [row.payload for row in rig.store.entity_store.list()[0]]
    left = {entity["data"]: entity["linked_memory_ids"] for entity in entities}
    assert left == ({"B": []} if target == "tenant" else {"B": [], "Me": [other]})


def test_forgetting_a_fact_deletes_its_untracked_rows(rig):
    rig.add(PARIS, "city", raw=True)
    rig.add("Likes tea", {"valid_until": "unreadable"}, raw=True)
    rig.forget(fact="city")
    assert stored_texts(rig) == ["Likes tea"]


@pytest.mark.parametrize("target", [{}, {"fact": "city"}])
def test_forget_does_not_take_nothing_found_for_deleted(rig, monkeypatch, target):
    rig.add(PARIS, "city")
    with monkeypatch.context() as patch:
        hide_rows(patch, rig)
        for _ in range(2):
            with pytest.raises(Unreachable, match="call again"):
                rig.forget(**target)
    assert stored_texts(rig) == [PARIS]
    rig.forget(**target)
    rig.forget(**target)
    assert stored_texts(rig) == []


def test_an_outage_is_noticed_even_where_nothing_was_tracked(rig, monkeypatch):
    def down():
        raise Down

    rig.add(PARIS, raw=True)
    hide_rows(monkeypatch, rig)
    monkeypatch.setattr(rig.store.vector_store, "list_cols", down)
    for call in rig.forget, rig.backfill:
        with pytest.raises(Down):
            call()
