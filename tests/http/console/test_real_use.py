"""Long lists, many tabs, awkward text and small screens."""

from playwright.async_api import expect

from tests.http.api import record
from tests.http.console.steps import change, connection, loaded, premise_on, visit

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'
PHONE = {"width": 390, "height": 800}


async def test_a_long_list_keeps_its_rows_and_focus_through_a_change_and_back(page, api, tenant):
    await api.reopen(tenant, *range(100, 220))
    content = await visit(page, api, "queue", tenant=tenant)
    await expect(content).to_contain_text("120 connections")
    await content.get_by_role("button", name="Show more").press("Enter")
    await expect(content.locator("tbody tr")).to_have_count(100)
    await expect(content.get_by_role("button", name="Show more")).to_be_focused()
    link = content.get_by_role("link", name="190")
    await link.focus()
    await api.reopen(tenant, 1)
    await expect(content).to_contain_text("121 connections")
    await expect(link).to_be_focused()
    await page.keyboard.press("Enter")
    await loaded(page, "Connection")
    await expect(page.locator("h1")).to_be_focused()
    await page.go_back()
    await expect(content.locator("tbody tr")).to_have_count(100)
    await expect(link).to_be_in_viewport()


async def test_a_listing_that_is_not_ready_is_asked_again(page, api):
    """Only a very large listing makes a worker answer so."""
    pages = [{"tenants": [], "cursor": "scanning"}] * 3 + [{"tenants": ["ann"], "cursor": None}]
    await page.route("**/v1/recalls", lambda route: route.fulfill(json=pages.pop(0)))
    await expect(await visit(page, api, "tenants")).to_have_text("ann")


async def test_a_seventh_tab_works(page, api, tenant):
    await api.reopen(tenant, "c")
    for tab in [*[await page.context.new_page() for _ in range(6)], page]:
        await tab.bring_to_front()
        await expect(await visit(tab, api, "queue", tenant=tenant)).to_contain_text("1 connection")


async def test_awkward_text_stays_text_and_fits_a_phone_on_every_page(served, page, api, tenant):
    name = f"{MARKUP}https://example.com/{'x' * 200}"
    tenant += name
    long = f"{name}\n" * 200
    older = record(tenant, name, "older", "2020-01-01", name)
    await api.send("writes", [older, record(tenant, name, long, fact=name)])
    await api.send("changes", change(tenant, name, name, summary=long, parts={name: 1}))
    premise = premise_on("record", name, "2020-01-01") | {"part": name}
    await api.send(
        "connections", connection(tenant, name, premise, contribution=long, receiving_use=long)
    )
    await served.letter_for(*await served.send("writes", {"tenant": tenant, "content": long}))
    pages = {
        "tenants": ("Tenants", {"filter": tenant}),
        "home": ("Home", {}),
        "timeline": ("Timeline", {"name": name}),
        "recall": ("Recall", {"hits": name}),
        "connection": ("Connection", {"id": name}),
        "source": ("Source", {"id": name}),
        "queue": ("Reopened", {}),
        "ledger": ("Ledger", {}),
        "letters": ("Dead letters", {"only": tenant}),
    }
    await page.set_viewport_size(PHONE)
    for key, (title, query) in pages.items():
        content = await visit(page, api, key, tenant=tenant, **query)
        await loaded(page, title)
        await expect(content).to_contain_text("<b>bold</b>")
        await expect(page.locator("main img, b:text-is('bold')")).to_have_count(0)
        width, height = await page.evaluate(
            "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
        )
        assert width <= PHONE["width"], key
        assert height < 4_000, key
        assert (await page.locator("aside").bounding_box())["height"] < 100, key


async def test_a_redraw_keeps_a_scrolled_table_and_opened_text(page, api, tenant):
    await page.set_viewport_size(PHONE)
    content = await visit(page, api, "overview")
    await content.locator(".scrolls").evaluate("table => table.scrollLeft = 60")
    await expect(content.locator(".figure").first).not_to_have_text("…")  # the second reading
    assert await content.locator(".scrolls").evaluate("table => table.scrollLeft") == 60

    await api.send("connections", connection(tenant, "c", contribution="שלום עולם! " * 100))
    await visit(page, api, "queue", tenant=tenant, status="inspect")
    await content.locator("summary").click()
    await api.send("connections", connection(tenant, "a"))
    await expect(content).to_contain_text("2 connections")
    await expect(content.locator("details > p")).to_be_visible()
    await expect(content.locator("details > p")).to_have_css("direction", "rtl")
