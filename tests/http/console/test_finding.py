"""Starting from a name, and the tenant that is shown being the one that is used."""

import re

from playwright.async_api import expect

from tests.http.api import ADMIN, ANNS, DAY, Api, record
from tests.http.console.steps import card, change, connection, loaded, premise_on, visit
from tests.support.deployment import STILLTRUE, Deployment


async def test_a_part_of_a_name_leads_to_a_fact_and_all_that_rests_on_it(page, api, tenant):
    old = record(tenant, "m1", "Rue Cler, Paris", fact="home_address")
    new = record(tenant, "m2", "Torstraße, Berlin", "2026-02-01", "home_address")
    others = [record(tenant, n, fact=f"a{n}") for n in range(120)]
    await api.send("writes", [old, new | {"fact_chosen": True}, *others])
    later = change(tenant, "rates", 2, "2026-02-01", summary="Postage went up")
    await api.send("changes", [change(tenant, "rates", 1), later])
    premises = premise_on("record", "m1"), premise_on("source", "rates", 1)
    await api.send("connections", connection(tenant, "ship", *premises, contribution="By van"))
    episode = {"observation": "Asked twice", "purpose": "support", "expires_at": "2125-01-01"}
    await api.send("episodes", episode | {"tenant": tenant, "id": "e", "updated_at": DAY})

    content = await visit(page, api, "tenants")
    await page.get_by_label("Name").fill(f" {tenant[3:].upper()} ")
    await expect(content.get_by_role("link")).to_have_text([tenant])
    await page.keyboard.press("Enter")
    for title, shown in {"Answers": "By van", "Sources": "rates", "Episodes": "Asked"}.items():
        await expect(card(page, title)).to_contain_text(shown)
    await page.get_by_label("Filter").press_sequentially("Address")
    await expect(content.locator("tbody tr")).to_have_text([re.compile("chosen.*Berlin")])

    await content.get_by_role("link", name="home_address").click()
    await expect(content.locator("li .badge")).to_have_text(["current", "chosen", "superseded"])
    await content.get_by_role("link", name="rates").click()
    await expect(content.locator("li")).to_contain_text(["Postage went up", "superseded"])
    await content.get_by_role("link", name="ship").click()
    await card(page, "What broke").get_by_role("link", name="m1").click()
    await expect(content.locator("li")).to_have_text([re.compile("superseded.*Paris")])
    await content.get_by_role("link", name="home_address").click()
    await expect(content.locator("li")).to_contain_text(["Berlin", "Paris"])

    await page.get_by_label("Named").fill("address")
    await page.keyboard.press("Enter")
    await expect(content).to_contain_text("No fact is named exactly")
    await expect(page.get_by_label("Named")).to_be_focused()
    await content.get_by_role("link", name="Search for it").click()
    await expect(content.locator("tbody tr")).to_have_text([re.compile("Berlin")])


async def test_on_a_file_the_console_starts_at_its_tenants(page, tmp_path):
    servers = Deployment("", "", "stilltrue", tmp_path)
    command = [*STILLTRUE, "dev", "--address", "sqlite:///memory.db"]
    try:
        api = await Api.launch(servers, command=command, STILLTRUE_FACT_KEY="/who/name,slot")
        metadata = {"who": {"name": "Ann"}, "slot": "city"}
        await api.send("writes", record("ann") | {"metadata": metadata})
        content = await visit(page, api, "")
        await content.get_by_role("link", name="ann").click()
        await content.get_by_role("link", name='["Ann","city"]').click()
        await expect(content.locator("li")).to_have_text([re.compile("current.*Paris")])
        await expect(page.locator("nav div").first).to_have_text("Tenants")
    finally:
        await servers.close()


async def test_a_mistyped_tenant_is_not_one_with_nothing_reopened(page, api, tenant):
    await api.reopen(tenant, "c")
    for mistyped, hint in {tenant[:-1]: "may be mistyped", f"{tenant} ": "with a space"}.items():
        content = await visit(page, api, "queue", tenant=mistyped)
        await expect(content.get_by_role("alert")).to_contain_text(hint)
        await expect(content).not_to_contain_text("No connection")
    await content.get_by_role("link", name="Search the tenants").click()
    await expect(content.get_by_role("link")).to_have_text([tenant])


async def test_a_name_that_was_only_typed_is_neither_shown_nor_used(page, api, tenant):
    other = f"other-{tenant}"
    await api.send("writes", [record(tenant, content="Mine"), record(other, content="Theirs")])
    content = await visit(page, api, "tenants", tenant=tenant)
    await page.get_by_label("Name").fill(other)
    await page.get_by_role("link", name="Home").click()
    await expect(content).to_contain_text("Mine")
    await expect(page.locator("#tenant, h1 bdi")).to_have_text([tenant, tenant])
    await expect(page.locator("body")).not_to_contain_text(other)


async def test_another_token_opens_only_its_own_tenants(page, ann, admin, tenant):
    mine = record("ann", "own", "Mine", fact="own")
    await admin.send("writes", [record(tenant, content="Secret"), mine])

    async def sign_in(token):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")

    content = await visit(page, ann, "home", tenant=tenant)
    await sign_in("wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not one of this worker's")
    await sign_in(ADMIN)
    await expect(content).to_contain_text("Secret")
    await page.get_by_role("button", name="Forget token").click()
    await sign_in(ANNS)
    await loaded(page, "Tenants")
    await expect(page.locator("nav a")).to_have_text(["Tenants", "Dead letters"])
    await expect(content).not_to_contain_text(tenant)

    await visit(page, ann, "home", tenant=tenant)
    await expect(page.get_by_role("alert")).to_contain_text("This token is not for the tenant")
    await page.get_by_role("link", name="Choose one of its tenants").click()
    await content.get_by_role("link", name="ann").click()
    await expect(content).to_contain_text("Mine")
    await expect(page.locator("#tenant")).to_have_text("ann")
    await expect(page.locator("nav a:not([href$='tenant=ann'])")).to_have_count(0)
