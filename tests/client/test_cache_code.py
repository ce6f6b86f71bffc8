"""What `cached` must read from a function's code: whether a `use` can follow, and what changes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from stilltrue import AsyncStillTrue, StillTrue


@pytest.fixture
def alice():
    with StillTrue("memory://") as st:
        yield st.tenant("alice")


class World:
    """A search that finds more once `changed` is set, and a model that counts its calls."""

    def __init__(self, first, second):
        self.first, self.second, self.changed, self.calls = [first], [second], set(), 0

    def searches(self):
        return [self.first, self.second][: 1 + len(self.changed)]

    def check(self):
        if self.changed:
            raise LookupError

    def model(self, memories):
        self.calls += 1
        return [memory["content"] for memory in memories]


def further(world, use, memories):
    return memories + (use(world.second) if world.changed else [])


def in_an_except_branch(world, question, use):
    memories = use(world.first)
    try:
        world.check()
    except LookupError:
        memories += use(world.second)
    return world.model(memories)


def in_a_loop(world, question, use):
    memories = []
    for hits in world.searches():
        memories += use(hits)
    return world.model(memories)


def in_a_comprehension(world, question, use):
    results = [use(hits) for hits in world.searches()]
    return world.model([memory for memories in results for memory in memories])


def in_a_branch(world, question, use):
    memories = use(world.first)
    if world.changed:
        memories += use(world.second)
    return world.model(memories)


def through_a_list_of_tools(world, question, use):
    tools = [lambda: use(world.second)]
    memories = use(world.first)
    for tool in tools[: len(world.changed)]:
        memories += tool()
    return world.model(memories)


def as_an_earlier_argument(world, question, use):
    return world.model(further(world, use, use(world.first)))


def in_a_later_thread(world, question, use):
    memories = use(world.first)
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(further, world, use, memories)
        return world.model(future.result())


def from_a_nested_answer(world, question, use):
    def inner(question, own_use):
        own_use([])
        return world.model(use(world.searches()[-1]))

    return ["a"] * len(world.changed) + use.cached("inner", inner)


REUSED = [in_an_except_branch, in_a_loop, in_a_comprehension, in_a_branch, from_a_nested_answer]


@pytest.mark.parametrize(
    "function", [*REUSED, through_a_list_of_tools, as_an_earlier_argument, in_a_later_thread]
)
def test_a_further_use_is_reached_and_the_last_one_saves_the_model_call(alice, function):
    world = World(alice.remember("a"), alice.remember("b"))
    answer = partial(function, world)
    assert [alice.cached("q", answer) for _ in "12"] == [["a"]] * 2
    world.changed.add(True)
    assert [alice.cached("q", answer) for _ in "12"] == [["a", "b"]] * 2
    if function in REUSED:
        assert world.calls == 2


def test_a_nested_answer_is_erased_with_what_it_read_through_the_outer_use(alice):
    world = World(alice.remember("a", id="a"), None)
    alice.cached("q", partial(from_a_nested_answer, world))
    alice.forget("a")
    assert [checked.status for checked in alice.connections()] == ["erased"] * 2


def test_stopping_after_a_loop_skips_no_cleanup(alice):
    world, lock, closed = World(alice.remember("a"), None), threading.Lock(), []

    def answer(question, use):
        with lock:
            try:
                for hits in world.searches():
                    memories = use(hits)
            finally:
                closed.append(question)
        return world.model(memories)

    assert [alice.cached_result("q", answer).hit for _ in "12"] == [False, True]
    assert (world.calls, closed, lock.locked()) == (1, ["q", "q"], False)


async def test_an_async_function_is_stopped_after_its_loop():
    async with AsyncStillTrue("memory://") as st:
        bob = st.tenant("bob")
        world = World(await bob.remember("a"), await bob.remember("b"))

        async def answer(question, use):
            memories = []
            for hits in world.searches():
                memories += await use(hits)
            return world.model(memories)

        assert [await bob.cached("q", answer) for _ in "12"] == [["a"]] * 2
        world.changed.add(True)
        assert ([await bob.cached("q", answer) for _ in "12"], world.calls) == ([["a", "b"]] * 2, 2)


class Settings:
    def __init__(self, prompt):
        self.prompt = prompt

    def set(self, prompt):
        self.prompt = prompt


def on_another_object(prompt):
    settings, last = Settings(prompt), SimpleNamespace()

    def answer(question, use):
        use([])
        last.prompt = question
        return settings.prompt

    return answer


def on_a_parameter(prompt):
    settings = {"prompt": prompt}

    def note(settings, question):
        settings["prompt"] = question

    return lambda question, use: use([]) or note({}, question) or settings["prompt"]


def on_another_instance(prompt):
    settings = Settings(prompt)
    return lambda question, use: use([]) or Settings("").set(question) or settings.prompt


def in_another_list(prompt):
    messages = [prompt]

    def add(messages, question):
        messages.append(question)

    return lambda question, use: use([]) or add([], question) or messages[0]


@pytest.mark.parametrize(
    "make", [on_another_object, on_a_parameter, on_another_instance, in_another_list]
)
def test_a_prompt_counts_although_its_name_is_assigned_elsewhere(alice, make):
    results = [alice.cached_result("q", make(prompt)) for prompt in "aab"]
    assert [(r.value, r.hit) for r in results] == [("a", False), ("a", True), ("b", False)]
