"""The tools, through the SDK's own client."""

import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client

from stilltrue import AsyncStillTrue, BadSettings, InvalidMessage
from stilltrue.mcp import MemoryServer


class Agent:
    def __init__(self, st, client):
        self.st, self.client = st, client

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        assert len(result.content[0].text) < 50_000
        return json.loads(result.content[0].text)

    async def error(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def facts(self, **arguments):
        return {m.get("fact"): m["content"] for m in (await self("facts", **arguments))["memories"]}


@asynccontextmanager
async def connected():
    async with AsyncStillTrue("memory://") as st, Client(MemoryServer(st, "alice")) as client:
        yield Agent(st, client)


async def test_only_forget_is_destructive_and_no_tool_names_a_tenant():
    async with connected() as agent:
        tools = (await agent.client.list_tools()).tools
        reading = {tool.name for tool in tools if tool.annotations.read_only_hint}
        assert reading == {"facts", "get", "history", "current"}
        assert {tool.name for tool in tools} - reading == {
            "remember",
            "retract",
            "delete",
            "forget",
        }
        assert [tool.name for tool in tools if tool.annotations.destructive_hint] == ["forget"]

        bobs = await agent.st.tenant("bob").remember("Lives in Rome", fact="city")
        await agent("remember", content="Lives in Paris", fact="city")
        assert "no `tenant`" in await agent.error("forget", everything=True, tenant="bob")
        assert (await agent("current", ids=[bobs["id"]]))["unknown"] == [bobs["id"]]
        assert await agent.facts() == {"city": "Lives in Paris"}
        assert (await agent("forget", everything=True))["erased"] == 1
        assert await agent.facts() == {}
        assert await agent.st.tenant("bob").get("city")


async def test_remember_says_what_it_replaced_and_retract_brings_that_back():
    async with connected() as agent:
        peanut = await agent("remember", content="Allergic to peanuts", fact="allergy")
        assert peanut["replaced"] is None
        egg = await agent("remember", content="Allergic to eggs", fact="allergy")
        assert egg["replaced"]["content"] == "Allergic to peanuts"
        repeat = await agent("remember", content="Allergic to eggs", fact="allergy")
        assert repeat["stored"]["id"] == egg["stored"]["id"]
        stale = await agent("current", ids=[peanut["stored"]["id"]])
        assert [memory["content"] for memory in stale["memories"]] == ["Allergic to eggs"]

        undone = await agent("retract", id=egg["stored"]["id"], grounds="Wrong key")
        assert undone["current"]["content"] == "Allergic to peanuts"
        versions = (await agent("history", fact="allergy"))["versions"]
        assert [version["standing"] for version in versions] == ["retracted", "current"]
        await agent("delete", fact="allergy")
        assert await agent("get", fact="allergy") == {"memory": None}
        await agent("forget", fact="allergy")
        assert "Allergic" not in str(await agent("history", fact="allergy"))


async def test_a_dated_statement_does_not_claim_to_have_replaced_todays():
    async with connected() as agent:
        await agent("remember", content="Paris", fact="city", valid_from="2020-01-01")
        await agent("remember", content="Berlin", fact="city")
        past = await agent("remember", content="Rome", fact="city", valid_from="2021-01-01")
        assert (past["replaced"], past["current"]["content"]) == (None, "Berlin")
        future = await agent("remember", content="Oslo", fact="city", valid_from="2100-01-01")
        assert (future["replaced"], future["will_replace"]["content"]) == (None, "Berlin")
        assert await agent.facts() == {"city": "Berlin"}
        assert (await agent("get", fact="city", as_of="2022-01-01"))["memory"]["content"] == "Rome"


@pytest.mark.parametrize(
    ("fact", "content", "near"),
    [
        ("home_city", "Moved to Berlin", ["city"]),
        ("Employers", "Has joined Initech", ["employer"]),
        ("location", "Lives in Berlin", ["city"]),
        ("allergy/egg", "Cannot eat eggs", ["allergy/peanut"]),
        ("pet", "Has a dog", []),
    ],
)
async def test_a_new_key_is_shown_the_near_ones(fact, content, near):
    known = {"city": "Lives in Paris", "employer": "Works at Acme", "allergy/peanut": "No peanuts"}
    async with connected() as agent:
        for key, text in known.items():
            await agent("remember", content=text, fact=key)
        result = await agent("remember", content=content, fact=fact)
        assert [memory["fact"] for memory in result["near_keys"]] == near


async def test_results_stay_small_and_pages_miss_nothing():
    async with connected() as agent:
        alice, keys = agent.st.tenant("alice"), [f"k{n:03}" for n in range(120)]
        records = [
            {"id": k, "content": {"t": "x" * 2_000}, "metadata": {"fact_id": k}} for k in keys
        ]
        await alice.remember_all(records)
        pages = [await agent("facts")]
        while cursor := pages[-1].get("cursor"):
            pages.append(await agent("facts", cursor=cursor))
        assert [memory["fact"] for page in pages for memory in page["memories"]] == keys
        assert list(await agent.facts(prefix="k11")) == keys[110:]
        assert list(await agent.facts(prefix="")) == keys[:50]
        await alice.remember("x" * 900_000, fact="large")
        assert (await agent("get", fact="large"))["memory"]["truncated"]


@pytest.mark.parametrize(
    ("tool", "arguments", "complaint"),
    [
        ("forget", {}, "exactly one of `fact`, `id`, `everything`"),
        ("forget", {"fact": None}, "exactly one"),
        ("forget", {"fact": "city", "everything": True}, "exactly one"),
        ("forget", {"id": "city"}, "is a fact"),
        ("delete", {"fact": "town"}, "Nothing is stored as 'town'"),
        ("retract", {"id": "m9", "grounds": "No"}, "Nothing is stored as 'm9'"),
        ("remember", {"content": " ", "fact": "city"}, "content"),
        ("remember", {"content": "Rome", "key": "city"}, "no `key`"),
        ("remember", {"content": "Rome", "fact": "city", "valid_from": "May"}, "`valid_from`"),
        ("facts", {"cursor": "nonsense"}, "`cursor`"),
    ],
)
async def test_a_slip_is_explained_and_changes_nothing(tool, arguments, complaint):
    async with connected() as agent:
        await agent("remember", content="Paris", fact="city")
        assert complaint in await agent.error(tool, **arguments)
        assert await agent.facts() == {"city": "Paris"}


def test_settings_that_no_tool_could_work_with_are_refused_at_the_start():
    with pytest.raises(InvalidMessage, match="tenant"):
        MemoryServer(AsyncStillTrue("memory://"), "*")
    with pytest.raises(BadSettings, match="one part"):
        MemoryServer(AsyncStillTrue("memory://", fact_key="subject,predicate"), "alice")
