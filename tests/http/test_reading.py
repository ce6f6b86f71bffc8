"""A token reads, exports and restores only its own tenants."""

from functools import partial
from types import SimpleNamespace

from tests.http.api import record
from tests.support import exports


def listed(api, field, **request):
    return exports.listed(SimpleNamespace(ask=partial(api.send, "recalls")), field, request)


async def test_a_token_lists_only_its_tenants(api, ann, tenant):
    await api.send("writes", [record("ann"), record(tenant)])
    request = {"op": "tenants", "tenant": "*"}
    assert await listed(api, "tenants", **request, among=[tenant]) == [tenant]
    assert await listed(ann, "tenants", **request, among=["ann", tenant]) == ["ann"]
    assert set(await listed(ann, "tenants", **request)) - {"42"} == {"ann"}


async def test_a_token_neither_exports_nor_restores_another_tenant(api, ann, tenant):
    await api.send("writes", record(tenant))
    (line,) = await listed(api, "lines", op="export", tenant=tenant)
    for other in (tenant, "*"):
        reply = await ann.post("recalls", {"op": "export", "tenant": other})
        assert reply.error == (403, "forbidden")
    assert (await ann.post("writes", line)).error == (403, "forbidden")
    assert (await ann.post("writes", line | {"tenant": "ann"})).error == (400, "invalid")
