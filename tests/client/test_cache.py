"""`cached` returns what the function would return now, and calls the model only when it must."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial, wraps
from string import Template
from uuid import UUID

import pytest

from stilltrue import AsyncStillTrue, Fields, InvalidMessage, StillTrue
from tests.support.waiting import until


@pytest.fixture
def st():
    with StillTrue("memory://") as st:
        yield st


@pytest.fixture
def alice(st):
    return st.tenant("alice")


@pytest.fixture
async def bob():
    async with AsyncStillTrue("memory://") as st:
        yield st.tenant("bob")


def texts(memories):
    return [memory["content"] for memory in memories]


class Bot:
    """Answers with the texts that its store holds, and counts its model calls."""

    def __init__(self, *hits):
        self.store, self.calls = list(hits), 0

    def __call__(self, question, use):
        return self.model(use(self.store))

    async def answer(self, question, use):
        return self.model(await use(self.store))

    def model(self, memories):
        self.calls += 1
        return texts(memories)


def hits_of(tenant, answer, times=2, **options):
    return [tenant.cached_result("q", answer, **options).hit for _ in range(times)]


def test_a_new_fact_changes_the_answer_even_if_there_was_none(alice):
    bot = Bot()
    assert (hits_of(alice, bot), bot.calls) == ([False, True], 1)
    bot.store.append(alice.remember("vegetarian", fact="diet"))
    assert alice.cached("q", bot) == ["vegetarian"]
    bot.store.append(alice.remember("no peanuts", fact="allergy"))
    assert [alice.cached("q", bot) for _ in "ab"] == [["vegetarian", "no peanuts"]] * 2
    bot.store.reverse()
    assert (alice.cached("q", bot), bot.calls) == (["no peanuts", "vegetarian"], 4)


def test_an_answer_from_before_the_store_caught_up_is_not_kept(st, alice):
    bot = Bot(*st.source("faq").publish_chunks(["30 days"]).chunks)
    revised = st.source("faq").publish_chunks(["14 days"])
    assert alice.cached("q", bot) == []
    bot.store += revised.chunks
    assert alice.cached("q", bot) == ["14 days"]


def test_hits_that_were_resolved_before_use_saw_them(alice):
    old = alice.remember("Paris", fact="city")

    def answer(question, use):
        return texts(use(alice.current([old])))

    alice.delete(fact="city")
    assert alice.cached("q", answer) == []
    alice.remember("Rome", fact="city")
    assert alice.cached("q", answer) == ["Rome"]


def document(url, score):
    documents = pytest.importorskip("langchain_core.documents")
    return [(documents.Document("text", id="c", metadata={"url": url}), score)]


def node(url, score):
    schema = pytest.importorskip("llama_index.core.schema")
    text = schema.TextNode(id_="c", text="text", metadata={"url": url})
    return [schema.NodeWithScore(node=text, score=score)]


def point(url, score):
    models = pytest.importorskip("qdrant_client.models")
    return [models.ScoredPoint(id=1, version=0, score=score, payload={"text": "text", "url": url})]


SEARCHES = {
    "record": lambda url, s: [{"id": 1, "content": "text", "metadata": {"url": url}, "score": s}],
    "own field": lambda url, s: [{"id": 1, "content": "text", "url": url, "score": s}],
    "bare id": lambda url, s: [{"id": url, "score": s}],
    "row": lambda url, s: [{"pk": 1, "body": "text", "url": url, "rank": s}],
    "mem0": lambda url, s: {
        "results": [{"id": "1", "memory": "text", "hash": "", "metadata": {"u": url}, "score": s}]
    },
    "chroma": lambda url, s: {
        "ids": [["1"]],
        "documents": [["text"]],
        "metadatas": [[{"url": url}]],
        "distances": [[s]],
    },
    "chroma uri": lambda url, s: {"ids": ["1"], "documents": ["text"], "uris": [url]},
    "langchain": document,
    "llama_index": node,
    "qdrant": point,
}


@pytest.mark.parametrize("kind", SEARCHES)
def test_metadata_counts_and_scores_do_not(alice, kind):
    fields = Fields(id="pk", content="body", score="rank") if kind == "row" else None
    results = [SEARCHES[kind](*hit) for hit in [("/a", 0.9), ("/a", 0.5), ("/b", 0.5)]]

    def answer(question, use):
        use(results.pop(0), fields=fields)

    assert hits_of(alice, answer, 3) == [False, True, False]


def test_a_chunk_counts_by_its_text_and_metadata_and_not_by_its_edition(st, alice):
    store = []

    def cite(question, use):
        return use(store, fields=Fields(content="text"))[0]["url"]

    def ask_after_publishing(url, other_text):
        chunks = [{"text": "30 days", "url": url}, {"text": other_text}]
        store[:] = st.source("faq").publish_chunks(chunks, fields=Fields(content="text")).chunks[:1]
        result = alice.cached_result("q", cite)
        return result.value, result.hit

    assert ask_after_publishing("/a", "x") == ("/a", False)
    assert ask_after_publishing("/a", "y") == ("/a", True)
    assert ask_after_publishing("/b", "y") == ("/b", False)


def test_use_connection_gives_only_what_may_be_relied_on(alice):
    def answer(question, use):
        return [use.connection("c")]

    def ask():
        first, second = (alice.cached_result("q", answer) for _ in "ab")
        assert second.hit and first.connection["updated_at"] == second.connection["updated_at"]
        return first.value[0]

    source = alice.source("s")
    assert ask() is None
    alice.conclude("valid", id="c", depends_on=[source.publish("1").premise()])
    assert ask() == "valid"
    source.publish("2")
    assert ask() is None
    alice.conclude("unproven", id="c", depends_on=[])
    assert ask() == "unproven"
    alice.close("c")
    assert ask() is None


@pytest.mark.parametrize(
    "value",
    [
        {1: (2, 3)},
        None,
        ["tuple", [1.0, True, 10**30]],
        {"b": {1}, "a": frozenset("x"), "c": b"\xff", "d": float("inf")},
        (datetime(2026, 1, 1, tzinfo=UTC), date(2026, 1, 1), timedelta(1), Decimal("1.10")),
        UUID(int=1),
    ],
    ids=repr,
)
def test_a_hit_and_a_miss_return_the_value_with_its_types(alice, value):
    results = [alice.cached_result("q", lambda _, use: use([]) or value) for _ in "ab"]
    assert [(repr(r.value), r.hit) for r in results] == [(repr(value), False), (repr(value), True)]


def test_an_object_comes_back_as_json_both_times(alice):
    @dataclass
    class Reply:
        text: str

    replies = [alice.cached("q", lambda _, use: use([]) or Reply("x")) for _ in "ab"]
    assert replies == [{"text": "x"}] * 2


async def test_ttl(bob):
    async def ask(question, **options):
        return await bob.cached_result(question, Bot().answer, **options)

    assert [(await ask("q", ttl=ttl)).hit for ttl in (60, timedelta(hours=1), 0)] == [0, 1, 0]
    stored = (await ask("brief", ttl=0.05, valid_until="2100-01-01")).connection

    async def has_expired():
        return (await bob.check(stored["id"])).status == "expired"

    await until(has_expired)
    assert not (await ask("brief")).hit


@pytest.mark.parametrize(
    "keyword",
    [
        *({"ttl": ttl} for ttl in ("60", -1, True, float("nan"))),
        *({name: 1} for name in ("max_age", "ttl_seconds", "TTL", "condition", "expires", "id")),
    ],
    ids=repr,
)
def test_a_keyword_that_would_do_nothing_is_refused(alice, keyword):
    with pytest.raises(InvalidMessage, match=f"`{next(iter(keyword))}`"):
        alice.cached("q", Bot(), **keyword)


def test_other_keywords_are_fields_of_the_connection(alice):
    alice.cached("q", Bot(), cost=3, channel="chat", ttl=60, valid_until=timedelta(days=1))
    assert alice.find("q")[0].connection.items() >= {"cost": 3, "channel": "chat"}.items()


def say(word, question, use):
    return use([]) or word


def saying(word):
    return lambda question, use: say(word, question, use)


def logged(function):
    return wraps(function)(lambda *arguments: function(*arguments))


class Sayer:
    def __init__(self, word):
        self.word = word

    def __call__(self, question, use):
        return self.reply(question, use)

    def reply(self, question, use):
        return say(self.word, question, use)


def defined(source):
    exec(source, namespace := {"__name__": "app"})
    return namespace["answer"]


class SetSayer(Sayer):
    def __init__(self, word):
        self.set(word)

    def set(self, word):
        self.word = word


class LoggingSayer(SetSayer):
    class Log:
        def note(self, word):
            self.word = word

    log = Log()

    def __call__(self, question, use):
        self.log.note(question)
        return self.reply(question, use)


def reading(read, settings):
    return lambda question, use: use([]) or read(settings)


def chat_prompt(word):
    prompts = pytest.importorskip("langchain_core.prompts")
    return reading(lambda p: p.format_messages()[0].content, prompts.ChatPromptTemplate([word]))


def counting_in_its_settings(word):
    state = {"prompt": word, "calls": 0}

    def answer(question, use):
        use([])
        state["calls"] += 1
        return state["prompt"]

    return answer


FUNCTIONS = {
    "setter": SetSayer,
    "another class's attribute": LoggingSayer,
    "dict": lambda word: reading(lambda config: config["prompt"], {"prompt": word}),
    "dict with a counter": counting_in_its_settings,
    "messages": lambda word: reading(lambda chat: chat[0]["content"], [{"content": word}]),
    "template": lambda word: reading(lambda prompt: prompt.substitute(), Template(word)),
    "langchain prompt": chat_prompt,
    "code": lambda word: defined(f"answer = lambda q, use: use([]) or {word!r}"),
    "global": lambda word: defined(f"WORD = {word!r}\nanswer = lambda q, use: use([]) or WORD"),
    "helper": lambda word: defined(f"f = lambda: {word!r}\nanswer = lambda q, u: u([]) or f()"),
    "closure": saying,
    "default": lambda word: lambda q, use, word=word: say(word, q, use),
    "partial": lambda word: partial(say, word),
    "decorated": lambda word: logged(saying(word)),
    "object": Sayer,
    "method": lambda word: Sayer(word).reply,
    "another object": lambda word: partial(lambda sayer, *args: sayer.reply(*args), Sayer(word)),
    "constructor": lambda word: defined(
        f"class Model:\n def __init__(self): self.word = {word!r}\n"
        "answer = lambda q, use: use([]) or Model().word"
    ),
    "another object's code": lambda word: defined(
        f"class Model:\n def run(self): return {word!r}\n"
        "model = Model()\nanswer = lambda q, use: use([]) or model.run()"
    ),
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_an_answer_is_reused_only_for_the_same_function(alice, kind):
    results = [alice.cached_result("q", FUNCTIONS[kind](word)) for word in ("a", "a", "b")]
    assert [(r.value, r.hit) for r in results] == [("a", False), ("a", True), ("b", False)]


def test_a_function_that_keeps_count_is_still_the_same_function(alice):
    calls, log, box, counts = 0, [], [0], {"q": 0}

    def answer(question, use, seen=[]):  # noqa: B006
        nonlocal calls
        use([])
        calls += 1
        log.append(question)
        seen.append(question)
        box[0] += 1
        counts[question] += 1

    assert (hits_of(alice, answer), calls) == ([False, True], 1)


PROGRAM = """
import functools, json
from stilltrue.client.cache.code import fingerprint
STOP, client = frozenset("abcdef"), object()
class Bot:
    @functools.cache
    def answer(self, question, use):
        return [json.dumps(w) for w in use(client) if w in {"x", "y", "z"} or w in STOP]
print(fingerprint(functools.partial(Bot().answer)))
"""


def test_a_function_is_the_same_in_another_process():
    def fingerprint(program, seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", program], env=env)

    first = fingerprint(PROGRAM, "1")
    assert (
        first
        == fingerprint("\n\n" + PROGRAM, "2")
        != fingerprint(PROGRAM.replace('"z"', '"q"'), "1")
    )


def test_a_function_that_uses_nothing_always_runs(alice):
    assert hits_of(alice, lambda question, use: "x", ttl=60) == [False, False]


@pytest.mark.parametrize("place", ["before", "after", "alone"])
def test_a_declared_premise_must_hold(alice, place):
    model, calls = alice.source("llm", "model"), []
    editions = [model.publish("1")]

    def answer(question, use):
        if place != "after":
            use.premise(editions[-1].premise())
        use([])
        calls.append(question)
        if place == "after":
            use.premise(editions[-1].premise())

    def alone(question, use):
        use.premise(editions[-1].premise())
        calls.append(question)

    answer = alone if place == "alone" else answer
    assert (hits_of(alice, answer), len(calls)) == ([False, True], 1)
    upgraded = model.publish("2")
    assert hits_of(alice, answer) == [False, False]
    editions.append(upgraded)
    assert hits_of(alice, answer) == [False, True]


def falls_back(bot, question, use):
    try:
        return bot(question, use)
    except BaseException:
        return "sorry"


def wraps_errors(bot, question, use):
    try:
        return bot(question, use)
    except BaseException as error:
        raise RuntimeError("failed") from error


def retries(bot, question, use):
    for _ in range(3):
        with suppress(BaseException):
            return bot(question, use)
    return None


def returns_finally(bot, question, use):
    reply = "unfinished"
    try:
        reply = bot(question, use)
    finally:
        return reply  # noqa: B012


@pytest.mark.parametrize("function", [falls_back, wraps_errors, retries, returns_finally])
def test_a_function_that_catches_everything_still_gets_its_hit(alice, function):
    bot = Bot(alice.remember("x"))
    assert ([alice.cached("q", partial(function, bot)) for _ in "ab"], bot.calls) == (
        [["x"]] * 2,
        1,
    )


def test_a_function_that_never_gives_up_ends(alice):
    def answer(question, use):
        while True:
            with suppress(BaseException):
                return use([]) or "x"

    assert [alice.cached("q", answer) for _ in "ab"] == ["x", "x"]


def test_an_answer_given_although_a_use_failed_is_not_reused(alice):
    searches = ["not a list", [alice.remember("x")]]

    def answer(question, use):
        use([])
        with suppress(InvalidMessage):
            return texts(use(searches.pop(0)))
        return "sorry"

    assert [alice.cached("q", answer) for _ in "ab"] == ["sorry", ["x"]]


def test_nested_answers_call_only_the_models_whose_input_changed(alice):
    hits, calls = [alice.remember("Paris", fact="city")], []

    def country(question, use):
        (city,) = texts(use(hits))
        calls.append("country")
        return "Italy" if city == "Rome" else "France"

    def greeting(question, use):
        where = use.cached("country?", country)
        calls.append("greeting")
        return f"Hello, {where}"

    assert [alice.cached("q", greeting) for _ in "ab"] == ["Hello, France"] * 2
    alice.remember("Lyon", fact="city")
    assert alice.cached("q", greeting) == "Hello, France"
    assert [checked.status for checked in alice.connections()] == ["valid", "valid"]
    alice.remember("Rome", fact="city")
    assert alice.cached("q", greeting) == "Hello, Italy"
    assert calls == ["country", "greeting", "country", "country", "greeting"]


def test_the_steps_of_an_answer_may_have_its_question(alice):
    first, second, last = Bot(alice.remember("a")), Bot(alice.remember("b")), Bot()

    def answer(question, use):
        return use.cached(question, first) + use.cached(question, second) + last(question, use)

    assert [alice.cached("q", answer) for _ in range(3)] == [["a", "b"]] * 3
    assert (first.calls, second.calls, last.calls) == (1, 1, 1)


@pytest.mark.parametrize("way", ["gather", "return_exceptions", "task group"])
async def test_concurrent_uses_in_one_answer(bob, way):
    stores, slow, calls = [[await bob.remember("x")], []], {0}, []

    async def search(use, index, other_is_done):
        if index in slow:
            await other_is_done.wait()
        memories = await use(stores[index])
        other_is_done.set()
        return texts(memories)

    async def answer(question, use):
        done = asyncio.Event()
        searches = [search(use, index, done) for index in (0, 1)]
        if way == "task group":
            async with asyncio.TaskGroup() as group:
                tasks = list(map(group.create_task, searches))
            results = [task.result() for task in tasks]
        else:
            results = await asyncio.gather(*searches, return_exceptions=way != "gather")
        calls.append(results)
        return results

    assert await bob.cached("q", answer) == [["x"], []]
    slow.symmetric_difference_update({0, 1})
    assert (await bob.cached("q", answer), len(calls)) == ([["x"], []], 1)
    stores.reverse()  # now the same results arrive in the first order, but from the other searches
    assert await bob.cached("q", answer) == [[], ["x"]]
    assert not asyncio.current_task().cancelling()


@pytest.mark.parametrize("erased", ["first", "second"])
def test_a_reused_answer_is_erased_with_its_old_and_its_new_records(alice, erased):
    bot = Bot(alice.remember("secret", id="first"))
    id = alice.cached_result("q", bot).connection["id"]
    bot.store[:] = [alice.remember("secret", id="second")]
    assert (hits_of(alice, bot), len(alice.history(connection=id))) == ([True, True], 2)
    assert alice.forget(erased).connections == [id]
    assert alice.check(id).connection is None
    assert not alice.cached_result("q", bot).hit


def test_an_erased_answer_leaves_no_digest_and_is_not_served(alice):
    bot = Bot({"id": "untracked", "content": "secret"})
    connection = alice.cached_result("q", bot).connection
    alice.forget(connection=connection["id"])
    (checkpoint,) = connection["cached"]["checkpoints"]
    assert checkpoint not in repr(alice.history(connection=connection["id"]))
    assert hits_of(alice, bot) == [False, True]


def test_an_answer_without_a_trace_or_edited_by_hand_is_computed_again(alice):
    bot = Bot(alice.remember("x"))
    premises = alice.recall(bot.store, premises=True).premises
    alice.conclude("stale", id="c", receiving_use="q", depends_on=premises, cached=True)
    result = alice.cached_result("q", bot)
    assert (result.value, result.connection["id"]) == (["x"], "c")
    alice.conclude_all([result.connection | {"contribution": "edited", "updated_at": None}])
    assert alice.cached("q", bot) == ["x"]


@pytest.mark.parametrize("decision", ["recompute", "revise", "keep"])
def test_what_a_handler_stores_is_reused_only_if_the_function_wrote_it(st, alice, decision):
    bot = Bot(alice.remember("Paris", fact="city"))
    alice.cached("q", bot)
    alice.remember("Rome", fact="city")

    @st.on_reopened(group="g")
    def reassess(job):
        job.use(bot.store)
        if decision == "recompute":
            return job.recompute(bot)
        return job.keep() if decision == "keep" else job.revise("other words")

    st.run(until=lambda: alice.find("q")[0].status == "valid")
    result = alice.cached_result("q", bot)
    assert (result.value, result.hit, bot.calls) == (["Rome"], decision == "recompute", 2)


async def test_tasks_that_miss_together_make_one_model_call(bob):
    hits, calls = [], []

    async def answer(question, use):
        memories = await use(hits)
        calls.append(question)
        for _ in range(100):  # every other task gets its turn meanwhile
            await asyncio.sleep(0)
        if len(calls) == 3:
            raise RuntimeError("the model is down")
        return texts(memories)

    def ask_together():
        return asyncio.gather(*(bob.cached("q", answer) for _ in range(8)), return_exceptions=True)

    assert (await ask_together(), len(calls)) == ([[]] * 8, 1)
    hits.append(await bob.remember("x"))
    assert (await ask_together(), len(calls)) == ([["x"]] * 8, 2)
    hits.append(await bob.remember("y"))
    assert ((await ask_together()).count(["x", "y"]), len(calls)) == (7, 4)


def test_threads_that_miss_together_make_one_model_call_and_hits_do_not_queue(alice):
    bot, gather_all, waited = Bot(), threading.Barrier(4), set()
    alice.cached("q", answer := partial(meet, bot, gather_all, waited, {threading.get_ident()}))
    bot.store.append(alice.remember("x"))
    with ThreadPoolExecutor(4) as threads:
        for _ in ("misses", "hits"):
            waited.clear()
            replies = threads.map(lambda _: alice.cached("q", answer), range(4))
            assert (list(replies), bot.calls) == ([["x"]] * 4, 2)


def meet(bot, gather_all, waited, exempt, question, use):
    """Each thread's first search ends only once all of them have begun theirs."""
    if threading.get_ident() not in waited | exempt:
        waited.add(threading.get_ident())
        gather_all.wait(30)
    return bot(question, use)


@pytest.mark.parametrize("way", ["closure", "partial", "state", "question"])
def test_a_nested_answer_changes_and_is_erased_with_what_the_outer_one_read(alice, way):
    hits, state, calls = [alice.remember("Paris", fact="city")], [], []

    def echo(memories, question, use):
        use([])
        calls.append(question)
        return texts(memories) or [question]

    def from_state(question, use):
        return echo(state[-1], question, use)

    def answer(question, use):
        memories = use(hits)
        state.append(memories)
        if way == "question":
            return use.cached(memories[0]["content"], without_memories)
        inner = {"partial": partial(echo, memories), "state": from_state}
        return use.cached("inner", inner.get(way, lambda q, use: echo(memories, q, use)))

    without_memories = partial(echo, [])
    assert ([alice.cached("q", answer) for _ in "ab"], len(calls)) == ([["Paris"]] * 2, 1)
    alice.remember("Rome", fact="city")
    assert alice.cached("q", answer) == ["Rome"]
    alice.forget(fact="city")
    assert {checked.status for checked in alice.connections()} == {"erased"}


def test_a_nested_answer_that_takes_nothing_is_shared_and_outlives_the_outer_ones(alice):
    shared, hits = Bot(alice.remember("x")), [alice.remember(id, id=id) for id in "ab"]

    def answer(question, use):
        return texts(use([hits[question]])) + use.cached("shared", shared)

    assert [alice.cached(question, answer) for question in (0, 1)] == [["a", "x"], ["b", "x"]]
    alice.forget("a")
    assert (alice.cached("shared", shared), shared.calls) == (["x"], 1)


def in_a_loop(searches, question, use):
    return [text for hits in searches for text in texts(use(hits))]


def through_map(searches, question, use):
    results = list(map(use, searches))
    return [text for memories in results for text in texts(memories)]


def returns_early(searches, question, use):
    def search(index):
        return texts(use(searches[index]))

    first = search(0)
    return first if len(searches) == 1 else first + search(1)


def in_a_thread(searches, question, use):
    with ThreadPoolExecutor(1) as thread:
        return [text for hits in searches for text in texts(thread.submit(use, hits).result())]


@pytest.mark.parametrize("function", [in_a_loop, through_map, returns_early, in_a_thread])
def test_one_more_use_than_last_time_is_reached(alice, function):
    searches = [[alice.remember("vegan")]]
    answer = partial(function, searches)
    assert alice.cached("q", answer) == ["vegan"]
    searches.append([alice.remember("no peanuts")])
    assert alice.cached("q", answer) == ["vegan", "no peanuts"]

    def closed(question, use):
        return answer(question, use) + use([])

    assert hits_of(alice, closed) == [False, True]


async def test_one_more_concurrent_use_than_last_time_is_reached(bob):
    hits = [await bob.remember("vegan")]

    async def answer(question, use):
        return list(map(texts, await asyncio.gather(*(use([hit]) for hit in hits))))

    assert [(await bob.cached_result("q", answer)).hit for _ in "ab"] == [False, True]
    hits.append(await bob.remember("no peanuts"))
    assert await bob.cached("q", answer) == [["vegan"], ["no peanuts"]]


def test_a_langgraph_item_counts_by_its_namespace_and_key(alice):
    item = pytest.importorskip("langgraph.store.base").Item
    dates = dict.fromkeys(("created_at", "updated_at"), datetime(2026, 1, 1, tzinfo=UTC))
    places = [("a", "nut"), ("a", "nut"), ("a", "egg"), ("b", "egg")]
    items = [item(value={"text": "x"}, namespace=(n,), key=key, **dates) for n, key in places]
    assert hits_of(alice, lambda _, use: len(use([items.pop(0)])), 4) == [0, 1, 0, 0]


@pytest.mark.parametrize("value", [{(1, 2): 3}, {None: 1}, Template("an object"), ["\ud800"]])
def test_an_answer_that_cannot_be_stored_is_returned(alice, value, caplog):
    def inner(question, use):
        return use([]) or value

    assert [alice.cached("q", lambda _, use: use.cached("r", inner)) for _ in "ab"] == [value] * 2
    assert "not cached" in caplog.text


def test_an_answer_with_too_many_premises_is_returned(alice):
    first, second = ([{"id": f"{side}{n}", "content": "x"} for n in range(501)] for side in "ab")
    assert alice.cached("q", lambda _, use: len(use(first) + use(second))) == 1002


@pytest.mark.parametrize("is_reassessed", [False, True])
def test_erasing_a_fact_erases_an_answer_from_its_untracked_hit(st, alice, is_reassessed):
    alice.remember("old", fact="f", at="2024-01-01")
    hit = {"id": "u", "content": "secret", "metadata": {"fact_id": "f"}, "updated_at": "2025-01-01"}
    alice.cached("q", Bot(hit, alice.remember("Paris", fact="city")))
    if is_reassessed:
        alice.remember("Rome", fact="city")
        st.on_reopened(group="g")(lambda job: job.keep())
        st.run(until=lambda: alice.find("q")[0].status != "reopened")
    alice.forget(fact="f")
    assert [checked.status for checked in alice.connections()] == ["erased"]


def test_the_blocking_client_refuses_an_async_function(alice):
    with pytest.raises(TypeError, match="AsyncStillTrue"):
        alice.cached("q", Bot().answer)
