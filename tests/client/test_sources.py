"""Withdrawing and erasing a source, and erasing one of its chunks."""

import pytest


def quoting(chunks):
    return lambda question, use: [chunk["content"] for chunk in use(chunks)]


@pytest.fixture(params=["own", "shared"])
def manual(request, st, alice, tenant):
    return (st if request.param == "shared" else alice).source(f"manual-{tenant}")


def test_a_deleted_source_is_withheld_until_it_is_published_again(alice, manual):
    answer = quoting(manual.publish_chunks(["30 days"]).chunks)
    id = alice.cached_result("q", answer).connection["id"]
    manual.delete()
    assert (alice.check(id).status, alice.check(id).contribution) == ("reopened", ["30 days"])
    assert alice.cached("q", answer) == []
    manual.publish_chunks(["30 days"])
    assert alice.cached("q", answer) == ["30 days"]


def test_a_forgotten_source_takes_its_answers_with_it(alice, manual):
    answer = quoting(manual.publish_chunks(["secret"]).chunks)
    id = alice.cached_result("q", answer).connection["id"]
    manual.forget()
    assert "secret" not in repr(alice.history(connection=id))
    assert (alice.check(id).status, alice.cached("q", answer)) == ("erased", [])


def test_forgetting_a_chunk_erases_what_was_drawn_from_it(alice, manual):
    edition = manual.publish_chunks(["secret", "public"])
    secret, public = edition.chunks
    ids = [
        alice.cached_result(chunk["content"], quoting([chunk])).connection["id"]
        for chunk in (secret, public)
    ]
    premise = edition.premise(secret["source"]["part"], chunk=secret["id"])
    alice.conclude("by hand", id="c", depends_on=[premise])
    assert set(alice.forget(secret["id"]).connections) == {ids[0], "c"}
    assert [checked.status for checked in alice.check_all(ids)] == ["erased", "valid"]
    assert alice.cached("secret", quoting([secret])) == []


def test_forgetting_a_source_erases_the_chunks_that_were_stored(alice):
    diary, notes = alice.source("diary"), alice.source("notes")
    chunks = alice.track(diary.publish_chunks(["A secret.", "Another secret."]).chunks)
    alice.track(notes.publish_chunks(["Milk."]).chunks)
    alice.forget(alice.remember("Erased before")["id"])
    assert sorted(diary.forget().records) == sorted(chunk["id"] for chunk in chunks)
    assert "secret" not in str(alice.export()) and "Milk." in str(alice.export())
    again = alice.track(diary.publish_chunks(["A secret."]).chunks)
    assert alice.current(again) == again


def test_a_stored_shared_chunk_is_served_after_its_tenant_is_erased(st, alice, tenant):
    source = st.source(tenant).publish("1", parts={"fees": "No fees."}).premise("fees")
    chunk = alice.remember("No fees.", fact="fees", source=source)
    alice.forget()
    assert alice.current([chunk]) == [chunk]
    assert alice.current([chunk["id"]]) == alice.facts() == []
    alice.forget(chunk["id"])
    assert alice.current([chunk]) == []
