"""A browser for the console's tests: Chromium, or Firefox under `make test-firefox`."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.http.api import ANNS

BROWSER = os.environ.get("TEST_BROWSER", "chromium")
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox", "firefox-esr")}
OPTIONS = {
    "chromium": {
        "args": ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    },
    "firefox": {"channel": "moz-firefox"},  # an ordinary Firefox, not Playwright's own build
}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
async def browser():
    program = next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)
    if not program:
        pytest.skip(f"needs {BROWSER} on PATH")
    async with async_playwright() as playwright:
        browser = await playwright[BROWSER].launch(executable_path=program, **OPTIONS[BROWSER])
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """Every test also shows that no script fails, and that nothing is fetched from elsewhere."""
    context = await browser.new_context()
    context.set_default_timeout(60_000)
    page = await context.new_page()
    failures, fetched = [], []
    page.on("pageerror", lambda error: failures.append(error))
    page.on("console", lambda line: "Policy" in line.text and failures.append(line.text))
    page.on("request", lambda request: fetched.append(request.url))
    yield page
    origin = "/".join(page.url.split("/")[:3])
    await context.close()
    assert failures == []
    assert [url for url in fetched if not url.startswith(f"{origin}/") or ANNS in url] == []
