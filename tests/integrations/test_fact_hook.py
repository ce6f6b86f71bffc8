"""Keys that a hook chose, through each wrapper, whose store never holds them."""

import json
from collections import Counter

import pytest

from stilltrue import Fields, StillTrue
from stilltrue.integrations.dual_writer import DualWriter
from tests.integrations import stores
from tests.integrations.stores import stored_texts, texts
from tests.support.hooks import ModelDown, ScriptedHook

PARIS, BERLIN, JOB = "Lives in Paris", "Lives in Berlin", "Works in Bonn"


@pytest.fixture
def hook():
    return ScriptedHook()


@pytest.fixture
def st(hook):
    with StillTrue("memory://", fact_of=hook) as client:
        yield client


@pytest.fixture(params=[stores.LangChain, stores.LangGraph, stores.LlamaIndex, stores.Mem0])
def kind(request):
    return request.param


def test_a_hit_without_its_key_resolves_to_the_right_fact(rig, alice, hook):
    rig.add(PARIS, raw=True)
    rig.backfill()
    berlin = rig.add(BERLIN)
    assert texts(rig, k=1) == texts(rig) == [BERLIN]
    assert "key/1" not in str(rig.search(k=1))

    rig.add(JOB)
    assert texts(rig) == [JOB]
    alice.move(alice.get("key/1")["id"], fact="job")
    rig.backfill()
    rig.update(berlin, BERLIN)
    assert (sorted(texts(rig)), len(hook.calls)) == ([BERLIN, JOB], 3)

    with pytest.raises(ModelDown):
        rig.add("FAILS")
    rig.forget(fact="key/1")
    assert stored_texts(rig) == texts(rig) == [JOB]


def test_a_client_without_the_hook_keeps_the_key_of_a_text_that_it_writes_again(rig, st):
    paris = rig.add(PARIS)
    st.session.fact_of = None
    rig.update(paris, PARIS)
    rig.backfill()
    rig.add(BERLIN, "key/1")
    assert texts(rig) == [BERLIN]


def test_new_metadata_makes_no_replaced_memory_current_without_the_hook(new, st):
    rig = new(stores.Mem0)
    paris, _ = rig.add(PARIS), rig.add(BERLIN)
    st.session.fact_of = None
    rig.wrapper.update(paris, metadata={"seen": 1})
    assert texts(rig) == [BERLIN]


def test_one_namespace_is_not_shown_anothers_items(new, hook):
    from langgraph.store.base import PutOp

    rig = new(stores.LangGraph)
    rig.wrapper.put(("alice", "ann"), "a", {"text": PARIS})
    puts = [PutOp(("alice", "ben"), text, {"text": text}) for text in (BERLIN, "FAILS")]
    with pytest.raises(ModelDown):
        rig.wrapper.batch(puts)
    assert [len(known) for _, known in hook.calls] == [0, 0, 1]
    assert sorted(texts(rig)) == [BERLIN, PARIS]


def test_many_hits_give_each_fact_once(alice):
    others = [{"id": n, "content": "Tea", "fact_id": n} for n in range(300)]
    rows = [{"id": "p", "content": PARIS}, *others, {"id": "b", "content": BERLIN}]
    hits = alice.track(rows, fields=Fields())
    alice.move(299, fact="elsewhere")
    hits[-2]["fact_id"] = 0  # its old key, as far as the store knows
    current = DualWriter(alice, Fields()).current(hits)
    assert Counter(hit["id"] for hit in current) == Counter(["b", *range(300)])


class ScriptedExtraction:
    """Stands in for mem0's model: each sentence of the newest message is one memory."""

    def __init__(self, rig):
        self.rig, rig.store.llm = rig, self

    def say(self, *sentences):
        self.sentences = sentences
        return self.rig.wrapper.add(". ".join(sentences), user_id="alice")["results"]

    def generate_response(self, messages, **options):
        return json.dumps({"memory": [{"text": sentence} for sentence in self.sentences]})


def test_mem0_keeps_none_of_a_conversation_on_which_the_hook_fails(new, alice):
    user = ScriptedExtraction(rig := new(stores.Mem0))
    with pytest.raises(ModelDown):
        user.say(PARIS, "FAILS")
    assert stored_texts(rig) == alice.facts() == []
    user.say(PARIS, "Likes tea", BERLIN)
    assert sorted(texts(rig)) == ["Likes tea", BERLIN]


def test_mem0_extracts_a_return_to_an_earlier_value_but_no_repeat(new):
    user = ScriptedExtraction(rig := new(stores.Mem0))
    assert [len(user.say(text)) for text in (PARIS, BERLIN, PARIS, PARIS)] == [1, 1, 1, 0]
    assert texts(rig) == [PARIS]
