"""What each page says, against what was sent."""

import json
import re

from playwright.async_api import expect

from tests.http.api import DAY, record
from tests.http.console.steps import card, change, connection, premise_on, visit
from tests.support.waiting import until


def retract(tenant, id):
    return {"op": "retract", "tenant": tenant, "id": id, "at": "2026-04-01", "grounds": "A typo"}


async def test_the_overview_shows_throughput(page, api):
    content = await visit(page, api, "")
    await expect(content.get_by_role("row", name="served.writes")).to_be_visible()
    await expect(card(page, "Workers").locator(".figure")).to_have_text("2")
    rate = card(page, "Writes a second").locator(".figure")

    async def shows_a_rate():
        await api.send("writes", record("busy"))
        return re.search("[1-9]", await rate.inner_text())

    await until(shows_a_rate)


async def test_a_timeline_says_how_each_version_stands(page, api, tenant):
    moves = [record(tenant, "m2", "Berlin", "2026-02-01"), record(tenant, "m3", at="2026-03-01")]
    planned = record(tenant, "m4") | {"valid_from": "2125-01-01T00:00:00Z"}
    await api.send("writes", [record(tenant), *moves, retract(tenant, "m3"), planned])
    content = await visit(page, api, "timeline", tenant=tenant, name="city")
    standings = ["scheduled", "retracted", "current", "superseded"]
    await expect(content.locator("li .badge")).to_have_text(standings)
    texts = ["Takes effect 2125-01-01", "A typo", "Berlin", "Paris"]
    await expect(content.locator("li")).to_contain_text(texts)


async def test_a_recall_gives_the_engines_reasons_and_can_be_returned_to(page, api, tenant):
    long_id = 2**62 + 1
    delete = {"op": "delete", "tenant": tenant, "id": "pet", "at": DAY}
    moves = [record(tenant, long_id, "Berlin", "2026-02-01"), record(tenant, "m3", at="2026-03-01")]
    pet = record(tenant, "pet", fact="pet")
    await api.send("writes", [record(tenant), *moves, retract(tenant, "m3"), pet, delete])
    await visit(page, api, "recall", tenant=tenant)
    hits = card(page, "The search found").locator("li")
    now = [f"replaced it. The agent gets {long_id}", "It was retracted", "It was deleted"]

    async def recall(hits, as_of=""):
        await page.get_by_label("Hits").fill(hits)
        await page.get_by_label("As of").fill(as_of)
        await page.get_by_role("button", name="Recall").click()

    await recall("m1, m3, pet")
    await expect(hits).to_contain_text(now)
    await expect(card(page, "The agent gets")).to_contain_text("Berlin")
    await recall(f"[{long_id}]", as_of="2025-01-01")
    await expect(hits).to_have_text([re.compile(f"{long_id}withheld.*had not taken effect")])
    await page.go_back()
    await expect(hits).to_contain_text(now)
    await expect(page.get_by_label("Hits")).to_have_value("m1, m3, pet")
    await recall("m1", as_of="yesterday")
    await expect(page.get_by_role("alert")).to_contain_text("`as_of`")
    await expect(hits).to_have_count(0)


async def test_pasted_hits_are_read_in_each_usual_form(page, api):
    both = [{"id": "a"}, {"id": "b"}]
    forms = ["a, b", "a\r\nb\n", '["a", "b"]', "['a', 'b']", '"a", "b"', '"a"\n"b"', "[a, b,]"]
    forms += ['{"id": "a"}\n\n{"id": "b"}\n', json.dumps(both, indent=2), '["a", {"id": "b"}]']
    expected = dict.fromkeys(forms, both) | {
        "007, 1e5, it's": [{"id": "007"}, {"id": "1e5"}, {"id": "it's"}],
        '"a, b"': [{"id": "a, b"}],
        '[{"id": "a"},': "The hits start like JSON, but are neither JSON nor JSON Lines.",
    }
    await visit(page, api, "tenants")
    read = """async (pasted) => {
        const { candidatesIn } = await import(new URL("console/data/hits.js", location));
        try { return candidatesIn(pasted); } catch (error) { return error.message; }
    }"""
    assert {pasted: await page.evaluate(read, pasted) for pasted in expected} == expected


async def test_the_list_follows_changes_that_send_no_notice(page, api, tenant):
    await api.reopen(tenant, "c")
    content = await visit(page, api, "queue", tenant=tenant)
    await expect(content.locator("td").last).to_contain_text("1 → 2")
    await api.send("changes", change(tenant, "broken", 3, "2026-02-01"))
    await expect(content.locator("td").last).to_contain_text("1 → 3")
    await page.get_by_label("Status").select_option("valid")
    await expect(content).to_have_text("No connection has the status “valid”.")
    await api.send("connections", connection(tenant, "new", premise_on("source", "broken", 3)))
    await expect(content.locator("td")).to_have_text(["new", "", DAY, "valid"])


async def test_the_graph_shows_the_broken_path_through_a_circle(page, api, tenant):
    await api.send("writes", record(tenant))
    await api.reopen(tenant, "c")
    circle = connection(tenant, "circle", premise_on("connection", "top"))
    premises = [premise_on("connection", "c"), premise_on("connection", "circle")]
    top = connection(tenant, "top", premise_on("record", "m1"), *premises)
    await api.send("connections", [top, circle])
    content = await visit(page, api, "connection", tenant=tenant, id="top")
    await expect(content.locator(".node.bad b")).to_have_text(["top", "c", "broken", "circle"])
    await expect(content.locator(".node.good b")).to_have_text(["m1"])
    await expect(content.locator(".edge.bad")).to_have_count(4)
    await expect(content.get_by_role("row", name="source changed")).to_contain_text("1 → 2")


async def test_a_fact_that_was_missing_is_described_and_not_linked(page, api, tenant):
    get = {"op": "get", "tenant": tenant, "fact_id": "city", "include_premises": True}
    premises = (await api.send("recalls", get))["premises"]
    await api.send("connections", connection(tenant, "c", *premises))
    await api.send("writes", record(tenant))
    content = await visit(page, api, "connection", tenant=tenant, id="c")
    broke = card(page, "What broke")
    await expect(broke.locator("td")).to_contain_text(["a missing fact", "no longer empty"])
    await expect(content.get_by_role("link", name="a missing fact")).to_have_count(0)


async def test_many_and_large_premises_do_not_hide_the_broken_one(page, api, tenant):
    await api.send("writes", record(tenant))
    await api.reopen(tenant, "c")
    holds = premise_on("record", "m1")
    sound = [connection(tenant, n, holds, contribution="x" * 50_000 * (n < 25)) for n in range(130)]
    premises = [premise_on("connection", id) for id in (*range(130), "c")]
    await api.send("connections", [*sound, connection(tenant, "top", *premises)])
    content = await visit(page, api, "connection", tenant=tenant, id="top")
    await expect(content.locator(".node.bad b")).to_have_text(["top", "c", "broken"])
    await expect(card(page, "What broke").locator("td")).to_contain_text(["broken", "1 → 2", "c"])
    await expect(content.locator(".node.good").first).to_contain_text("xxx")


async def test_the_ledger_adds_up_every_page_and_puts_losses_first(page, api, tenant):
    many = [connection(tenant, n, receiving_use="exports", cost=0.004) for n in range(1_000)]
    await api.send("connections", many)
    last = connection(tenant, "the last one", receiving_use="refunds", cost=0.009)
    await api.send("connections", [last, last | {"updated_at": "2026-02-01"}])
    await api.send("episodes", {"op": "reused", "tenant": tenant, "connection_id": 5, "at": DAY})
    content = await visit(page, api, "ledger", tenant=tenant)
    await expect(card(page, "Net loss")).to_contain_text("-0.0050.004 saved, against 0.009 spent")
    refunds = ["refunds", "-0.009", "0", "0.009", "1", "0", "1", "0"]
    exports = ["exports", "0.004", "0.004", "0", "1,000", "1", "0", "0"]
    await expect(content.locator("td")).to_have_text(refunds + exports)
    await content.get_by_role("button", name="Reuses").press("Enter")
    await expect(content.locator("td")).to_have_text(exports + refunds)
    await expect(content.get_by_role("button", name="Reuses")).to_be_focused()


async def test_dead_letters_come_newest_first_with_a_command_that_works(served, page, api, tenant):
    undated = [{"tenant": tenant, "id": n} for n in range(110)]
    await served.letter_for((await served.send("writes", *undated, key=b"one partition"))[-1])
    content = await visit(page, api, "letters", tenant="some-other-tenant")
    await expect(content.locator(".card").first).to_contain_text(tenant)
    await page.get_by_label("Only of the tenant").fill(tenant)
    await page.keyboard.press("Enter")
    for shown in (50, 100):
        await expect(content.locator(".card")).to_have_count(shown)
        await content.get_by_role("button", name="Show more").click()
    await expect(content.locator(".raw")).to_have_text(list(map(json.dumps, undated[::-1])))
    _, *arguments = (await content.locator(".command").first.inner_text()).split()
    code, output, _ = await served.run(*arguments, "--json", STILLTRUE_PREFIX="another")
    assert (code, [outcome["tenant"] for outcome in json.loads(output)]) == (0, [tenant])
