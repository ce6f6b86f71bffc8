"""What the console says while a part is down, and that it recovers with no reload."""

import os
import re
import signal

from playwright.async_api import expect

from stilltrue.local import RedisServer, free_port
from tests.http.api import Api, record
from tests.http.console.steps import card, loaded, visit


async def test_each_outage_is_named_and_recovered_from(page, own, tmp_path):
    redis, port = RedisServer(tmp_path / "redis", free_port()), free_port()
    own.redis = redis.url
    api = await Api.launch(own, probe="/healthz", port=port)
    alerts, freshness = page.locator("#alerts"), page.locator("#freshness")

    content = await visit(page, api, "")
    await expect(alerts).to_contain_text("No answer from Redis.")
    await expect(page.locator("main")).not_to_contain_text("token")
    with redis:
        await expect(card(page, "Workers").locator(".figure")).to_have_text("1")
        await api.reopen("t", "c")

        os.kill(api.worker.pid, signal.SIGSTOP)
        await expect(alerts).to_contain_text(re.compile("may be frozen.*This is late"))
        await expect(freshness).to_have_text(re.compile(r"Read ([89]|\d\d+) s ago"))
        await expect(content).to_have_class(re.compile("stale"))
        os.kill(api.worker.pid, signal.SIGCONT)
        await expect(alerts).to_be_empty()

        await visit(page, api, "queue", tenant="t")
        await expect(content).to_contain_text("1 connection")
        api.worker.terminate()
        await expect(alerts).to_contain_text(re.compile("may have stopped.*This is late"))
        await expect(content).to_contain_text("1 connection")
        await page.get_by_role("link", name="Home").click()
        await expect(freshness).to_have_text("Loading…")
        await expect(content).to_be_empty()
        api = await Api.launch(own, port=port)
        await loaded(page, "Home")
        await api.send("writes", record("t"))
        await page.get_by_role("button", name="Refresh").click()
        await expect(content).to_contain_text("Paris")

    await page.get_by_role("link", name="Ledger").click()
    await expect(alerts).to_have_text("No answer from Redis. The console keeps trying.")
    with RedisServer(tmp_path / "redis", redis.port):
        await expect(content).to_contain_text("of 1 connection")
        await expect(alerts).to_be_empty()


async def test_figures_that_the_worker_could_not_renew_are_marked_late(page, api):
    late = (await api.get("/v1/overview")).body | {"age_seconds": 180}
    await page.route("**/v1/overview*", lambda route: route.fulfill(json=late))
    await visit(page, api, "overview")
    await expect(page.locator("#alerts")).to_contain_text("This is late")
    await expect(page.locator("#freshness")).to_have_text("Read 3 min ago")
    await expect(card(page, "Workers").locator(".figure")).to_have_text("2")
