"""What the console's tests do again and again."""

from urllib.parse import urlencode

from playwright.async_api import expect

from tests.http.api import DAY


async def visit(page, api, name, /, **query):
    """Open a page of the console, and return its content."""
    await page.goto(f"{api.url}/#{name}?{urlencode(query)}")
    return page.locator("#content")


async def loaded(page, title):
    """Wait until the page with this title has been read."""
    await expect(page.locator("h1")).to_contain_text(title)
    await expect(page.locator("#freshness")).to_contain_text("Read")


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def connection(tenant, id, *premises, **more):
    return {"tenant": tenant, "id": id, "updated_at": DAY, "depends_on": premises, **more}


def premise_on(kind, id, version=DAY):
    return {"kind": kind, "id": id, "version": version}


def change(tenant, id, version, at=DAY, **more):
    return {"tenant": tenant, "changed_at": at, **premise_on("source", id, version), **more}
