"""A token reads, exports and restores only its own tenants."""

from tests.http.api import record


async def test_a_token_lists_only_its_tenants(api, ann, tenant):
    await api.send("writes", [record("ann"), record(tenant)])
    request = {"op": "tenants", "tenant": "*"}
    assert (await api.send("recalls", request | {"among": [tenant]}))["tenants"] == [tenant]
    assert (await ann.send("recalls", request | {"among": ["ann", tenant]}))["tenants"] == ["ann"]
    assert set((await ann.send("recalls", request))["tenants"]) - {"42"} == {"ann"}


async def test_a_token_neither_exports_nor_restores_another_tenant(api, ann, tenant):
    await api.send("writes", record(tenant))
    (line,) = (await api.send("recalls", {"op": "export", "tenant": tenant}))["lines"]
    for other in (tenant, "*"):
        reply = await ann.post("recalls", {"op": "export", "tenant": other})
        assert reply.error == (403, "forbidden")
    assert (await ann.post("writes", line)).error == (403, "forbidden")
    assert (await ann.post("writes", line | {"tenant": "ann"})).error == (400, "invalid")
