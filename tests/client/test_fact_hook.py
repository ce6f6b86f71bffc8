"""`fact_of=`: which writes reach the hook, what it is shown, and how a wrong key is corrected."""

import asyncio
import threading
from datetime import timedelta

import pytest

from stilltrue import AsyncStillTrue, Erased, Fields, InvalidMessage, StillTrue
from stilltrue.client.fact_keys.known import MOST_KNOWN
from stilltrue.client.session import Session
from tests.support.hooks import ModelDown, ScriptedHook

PARIS, BERLIN, ROME, JOB = "Lives in Paris", "Lives in Berlin", "Lives in Rome", "Works in Bonn"


@pytest.fixture
def hook():
    return ScriptedHook()


@pytest.fixture
def alice(hook):
    with StillTrue("memory://", fact_of=hook) as st:
        yield st.tenant("alice")


def contents(records):
    return sorted(record["content"] for record in records)


def rows(*texts, **fields):
    return [{"id": text, "content": text, **fields} for text in texts]


def test_a_move_replaces_the_city_until_its_key_is_corrected(address, hook, tenant):
    with StillTrue(**address, fact_of=hook) as st:
        alice = st.tenant(tenant)
        paris, _, _ = alice.remember_all(rows(PARIS, "Allergic to eggs", "Allergic to nuts"))
        berlin = alice.remember(BERLIN)
        assert contents(alice.facts()) == ["Allergic to eggs", "Allergic to nuts", BERLIN]
        assert alice.current([paris])[0]["id"] == berlin["id"]
        assert [old["fact_chosen"] for old in alice.history(fact="key/1")] == [True, True]

        job = alice.remember(JOB)
        assert contents(alice.current([paris, berlin, job])) == [JOB]
        moved = alice.move(job["id"], fact="job")
        assert contents(alice.current([paris, berlin, job])) == [BERLIN, JOB]
        assert (moved["updated_at"], moved["fact_chosen"]) == (job["updated_at"], False)
        assert alice.history(fact="job")[0]["fact_moved_at"] == moved["fact_moved_at"]


def test_the_hook_sees_this_tenants_current_records_that_have_keys(hook):
    with StillTrue("memory://", fact_of=hook) as st:
        st.tenant("bob").remember("Bob's secret", fact="secret")
        alice = st.tenant("alice")
        for text, fact in (PARIS, "city"), (BERLIN, "city"), ("Gone", "gone"), ("Erased", "erased"):
            alice.remember(text, fact=fact)
        alice.delete(fact="gone")
        alice.forget(fact="erased")
        assert hook.calls == []
        assert "metadata" not in alice.remember("UNSURE")
        alice.remember_all([*rows("Tea", fact="drink"), {"id": "json", "content": {"a": 1}}])
    text, known = hook.calls[-1]
    assert (text, [old["fact"] for old in known]) == ('{"a":1}', ["city", "drink"])
    assert contents(known) == [BERLIN, "Tea"]


@pytest.mark.parametrize("dates", [{}, {"at": "2025-01-01"}, {"valid_from": "2025-01-01"}])
def test_the_later_text_of_one_call_replaces_the_earlier(alice, dates):
    hits = alice.track(rows(ROME, PARIS, BERLIN), fields=Fields(), **dates)
    assert contents(alice.current(hits, fields=Fields())) == [BERLIN]
    assert contents(alice.facts()) == [BERLIN]


@pytest.mark.parametrize("call", ["remember_all", "track", "backfill"])
def test_nothing_is_stored_if_the_hook_fails(alice, call):
    with pytest.raises(ModelDown):
        getattr(alice, call)(rows(PARIS, "FAILS"))
    assert alice.facts() == []


def test_the_model_is_not_asked_about_an_invalid_call_or_an_erased_text(alice, hook):
    with pytest.raises(InvalidMessage, match="valid_until"):
        alice.remember_all([*rows(PARIS), *rows(BERLIN, valid_until="soon")])
    with pytest.raises(InvalidMessage, match="updated_at"):
        alice.backfill(rows(PARIS, updated_at="soon"))
    alice.forget()
    with pytest.raises(Erased):
        alice.remember(PARIS, at="2025-01-01")
    assert (alice.backfill(rows(PARIS)), hook.calls) == (0, [])


def test_a_bad_hook_or_key_is_named():
    with pytest.raises(TypeError, match="fact_of"):
        StillTrue("memory://", fact_of="city")
    st = StillTrue("memory://", fact_of=lambda *_: {"a": 1})
    with st, pytest.raises(InvalidMessage, match=r"`fact_of` returned \{'a': 1\}"):
        st.tenant("alice").remember(PARIS)


def test_a_key_of_several_parts():
    with StillTrue("memory://", fact_key="who,what", fact_of=lambda *_: ["ann", "city"]) as st:
        alice = st.tenant("alice")
        hits = alice.track(rows(PARIS, BERLIN), fields=Fields())
        assert alice.current(hits[:1], fields=Fields()) == hits[1:]


def test_a_text_that_is_written_again_keeps_its_key_without_a_question(alice, hook):
    stored = alice.remember_all(rows(PARIS, "UNSURE", JOB))
    alice.move(JOB, fact="job")
    alice.track(rows(PARIS, "UNSURE", JOB))
    alice.remember_all(stored)  # these still state the wrong key
    assert alice.backfill(stored) == 3
    assert (len(hook.calls), contents(alice.facts())) == (3, [PARIS, "UNSURE", JOB])
    alice.remember(BERLIN, id=JOB)
    assert (len(hook.calls), contents(alice.facts())) == (4, [BERLIN, "UNSURE"])


def test_a_backfill_ranks_by_date_and_changes_nothing_when_run_again(alice, hook):
    items = [*rows(BERLIN, updated_at="2025-06-01"), *rows(PARIS, updated_at="2025-01-01")]
    assert alice.backfill(items) == 2
    history = alice.history(fact="key/1")
    assert (alice.backfill(items), alice.history(fact="key/1")) == (2, history)
    assert [text for text, _ in hook.calls] == [PARIS, BERLIN]
    assert contents(alice.current(items[1:])) == [BERLIN]

    alice.forget(fact="key/1")
    assert (alice.backfill(items), alice.current(items), len(hook.calls)) == (0, [], 2)
    with pytest.raises(Erased):
        alice.remember_all(items)


def test_a_backfill_hides_nothing_by_an_order_that_it_does_not_know(alice):
    assert alice.backfill(items := rows(BERLIN, PARIS)) == 2
    assert contents(alice.current(items)) == [BERLIN, PARIS]


def test_a_backfill_gives_keys_to_what_was_stored_without_the_hook(tmp_path, hook):
    with StillTrue(address := f"sqlite:///{tmp_path}/memory.db") as st:
        stored = st.tenant("alice").remember_all(rows(PARIS, BERLIN))
    with StillTrue(address, fact_of=hook) as st:
        st.tenant("alice").backfill(stored)
        assert contents(st.tenant("alice").current(stored)) == [BERLIN]
        assert contents(st.tenant("alice").facts()) == [BERLIN]


@pytest.mark.parametrize("date", ["2025-01-01", "2025-02-01"], ids=["same date", "later date"])
def test_a_backfill_without_the_hook_keeps_the_chosen_keys(tmp_path, hook, date):
    berlin = rows(BERLIN, updated_at="2025-06-01")
    with StillTrue(address := f"sqlite:///{tmp_path}/memory.db", fact_of=hook) as st:
        st.tenant("alice").backfill([*rows(PARIS, updated_at="2025-01-01"), *berlin])
    items = [*rows(PARIS, updated_at=date), *berlin, {"id": "new", "content": "Likes tea"}]
    with StillTrue(address) as st:
        alice = st.tenant("alice")
        assert alice.backfill(items) == 3
        assert contents(alice.current(items)) == ["Likes tea", BERLIN]
        assert contents(alice.facts("key/")) == [BERLIN]

        alice.forget(fact="key/1")
        assert alice.backfill(items) == 1
        assert contents(alice.current(items)) == contents(alice.facts()) == ["Likes tea"]


def test_a_backfill_keeps_a_key_that_a_move_gave():
    with StillTrue("memory://") as st:
        alice = st.tenant("alice")
        alice.remember_all(rows(PARIS, updated_at="2025-01-01"))
        alice.move(PARIS, fact="city")
        alice.remember(BERLIN, fact="city")
        items = rows(PARIS, updated_at="2025-01-01", metadata={"added by": "the store"})
        assert alice.backfill(items) == 1
        assert contents(alice.current(items)) == contents(alice.facts()) == [BERLIN]


@pytest.fixture(params=[False, True], ids=["no hook", "hook"])
def moved(request, hook):
    """A tenant whose Paris was moved to the key `city`, and then replaced there."""
    with StillTrue("memory://", fact_of=hook if request.param else None) as st:
        alice = st.tenant("alice")
        alice.remember(PARIS, id=PARIS, fact="wrong", at="2025-01-01")
        alice.move(PARIS, fact="city")
        alice.remember(BERLIN, id=BERLIN, fact="city", at="2025-06-01")
        yield alice


@pytest.mark.parametrize("date", ["2025-01-01", "2025-02-01", None])
def test_a_backfill_brings_no_text_of_an_erased_fact_back(moved, date):
    moved.forget(fact="city")
    assert moved.backfill(items := rows(PARIS, updated_at=date)) == 0
    assert moved.current(items) == moved.facts() == []
    assert PARIS not in [old.get("content") for old in moved.history(id=PARIS)]


def test_a_backfill_under_another_key_brings_no_erased_version_back(moved):
    moved.forget(fact="city")
    assert moved.backfill(rows(PARIS, updated_at="2025-01-01", fact_id="wrong")) == 0
    assert moved.facts() == []


def test_a_backfill_stores_what_has_changed_beside_the_text(moved):
    assert moved.backfill(rows(PARIS, updated_at="2025-01-01", metadata={"seen": 1})) == 1
    assert moved.history(id=PARIS)[0]["metadata"] == {"seen": 1, "fact_id": "city"}


def test_a_backfill_finds_the_key_below_a_retracted_version(moved):
    moved.remember("A slip", id=PARIS, at="2025-03-01")
    moved.retract(PARIS, grounds="A slip.", version="2025-03-01")
    moved.backfill(rows(PARIS, updated_at="2025-01-01", metadata={"seen": 1}))
    assert contents(moved.facts()) == [BERLIN]


def test_a_backfill_leaves_a_text_out_of_a_fact_that_it_was_taken_out_of():
    with StillTrue("memory://") as st:
        alice = st.tenant("alice")
        alice.remember_all(rows(PARIS, JOB, updated_at="2025-01-01"))
        alice.move(PARIS, fact="city")
        alice.move(JOB, fact="job")
        alice.remember(BERLIN, fact="city", at="2025-06-01")
        alice.backfill([alice.remember(PARIS, id=PARIS), *rows(JOB, updated_at="2025-01-01")])
        assert contents(alice.facts()) == [BERLIN, PARIS, JOB]


def test_a_backfill_keeps_the_order_of_two_texts_with_one_date(alice):
    alice.remember_all(items := rows(PARIS, BERLIN, updated_at="2025-01-01"))
    history = alice.history(fact="key/1")
    assert (alice.backfill(items), alice.history(fact="key/1")) == (2, history)


def test_a_scheduled_text_gets_the_key_now_and_replaces_later(alice):
    alice.remember(PARIS)
    alice.remember(BERLIN, valid_from=timedelta(days=1))
    assert [old["standing"] for old in alice.history(fact="key/1")] == ["scheduled", "current"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_either_client_takes_either_kind_of_hook(hook, is_async):
    threads = []

    def plain(text, known):
        threads.append(threading.current_thread())
        return hook(text, known)

    async def awaited(text, known):
        await asyncio.sleep(0)
        return hook(text, known)

    async with AsyncStillTrue("memory://", fact_of=awaited if is_async else plain) as st:
        await st.tenant("alice").remember_all(rows(PARIS, BERLIN))
        assert contents(await st.tenant("alice").facts()) == [BERLIN]
    with StillTrue("memory://", fact_of=awaited if is_async else plain) as st:
        st.tenant("alice").remember_all(rows(PARIS, BERLIN))
        assert contents(st.tenant("alice").facts()) == [BERLIN]
    on_caller = [thread is threading.current_thread() for thread in threads]
    assert on_caller == ([] if is_async else [False, False, True, True])


def test_a_large_tenant_is_read_once_and_shows_only_near_current_records(alice, hook, monkeypatch):
    monkeypatch.setattr("stilltrue.client.fact_keys.known.monotonic", lambda: clock)
    clock = 0
    alice.remember(PARIS, fact="city")
    alice.remember("Lives for music", fact="passion")
    alice.remember_all({"id": n, "content": f"Saw film {n}", "fact": n} for n in range(2_000))
    alice.remember("Tea")
    alice.remember(ROME, fact="city")
    alice.forget(fact="passion")

    requests, ask = [], Session.ask
    monkeypatch.setattr(Session, "ask", lambda *args: requests.append(args[2]) or ask(*args))
    alice.remember(BERLIN)
    known = contents(hook.calls[-1][1])
    assert len(known) == MOST_KNOWN - 1  # one of the nearest was erased
    assert [text for text in known if not text.startswith("Saw")] == [ROME, "Tea"]
    assert [request.get("op") for request in requests] == ["history", None]
    assert alice.get("city")["content"] == BERLIN

    alice.remember("Keeps bees", fact="hobby")
    alice.remember("Sold the bees")
    assert "hobby" in [old["fact"] for old in hook.calls[-1][1]]
    alice.move(alice.get("hobby")["id"], fact="pets")
    alice.remember("Misses the bees")
    assert "pets" in [old["fact"] for old in hook.calls[-1][1]]

    clock, requests[:] = 60, []
    alice.remember("Likes honey")
    assert "facts" in [request.get("op") for request in requests]


def test_many_versions_of_one_fact_crowd_out_no_other(alice, hook):
    alice.remember_all(rows("Tea", *(f"Lives at number {n}" for n in range(250))))
    assert contents(hook.calls[-1][1]) == ["Lives at number 248", "Tea"]


def test_a_move_takes_every_version_along_and_can_be_undone(alice):
    alice.remember(PARIS)
    for text in JOB, "Works in Ulm":
        alice.remember(text, id="job", standing="mine")
    for _ in range(2):
        assert alice.move("job", fact="work")["standing"] == "mine"
        assert contents(alice.facts()) == [PARIS, "Works in Ulm"]
        alice.move("job", fact="key/1")
        assert contents(alice.facts()) == ["Works in Ulm"]


def test_a_move_reopens_what_it_changes_and_is_erased_with_its_new_key(alice):
    paris, job = alice.remember_all(rows(PARIS, JOB))
    alice.move(JOB, fact="job")
    alice.conclude("Metro", id="c", depends_on=alice.recall([paris], premises=True).premises)
    assert alice.check("c").status == "valid"
    alice.move(JOB, fact="key/1")
    assert alice.check("c").status == "reopened"
    alice.move(JOB, fact="job")
    alice.forget(fact="job")
    assert contents(alice.current([paris, job])) == [PARIS]
    assert JOB not in [old.get("content") for old in alice.history(id=JOB)]
    assert JOB not in [line.get("message", {}).get("content") for line in alice.export()]
    StillTrue("memory://").restore(alice.export())


def test_erasing_the_old_key_spares_a_record_that_was_moved_away(alice):
    alice.remember_all(rows(PARIS, JOB))
    alice.move(JOB, fact="job")
    assert alice.forget(fact="key/1").rewritten == [JOB]  # so a wrapper keeps its row
    assert contents(alice.facts()) == [JOB]


def test_a_move_revives_nothing_and_names_its_mistakes(alice):
    alice.remember_all(rows(PARIS, "Tea"))
    alice.delete(fact="key/1")
    alice.move(PARIS, fact="city")
    assert contents(alice.facts()) == ["Tea"]
    alice.forget(fact="drink")
    with pytest.raises(Erased):
        alice.move("Tea", fact="drink")
    for id, fact, error in ("x", "a", "no record"), ("city", "a", "a fact"), ("Tea", None, "needs"):
        with pytest.raises(InvalidMessage, match=error):
            alice.move(id, fact=fact)
