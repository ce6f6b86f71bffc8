"""Listings, exports and restores on a `Rig`."""


async def listed(rig, field, request):
    """Follow a request's cursor to the end, and return the entries of all its pages."""
    entries, cursor = [], None
    while True:
        page = await rig.ask(request | {"cursor": cursor})
        entries += page[field]
        if (cursor := page["cursor"]) is None:
            return entries


async def export(rig, *tenants, limit=1_000):
    asked = ({"op": "export", "tenant": tenant, "limit": limit} for tenant in tenants)
    return [line for request in asked for line in await listed(rig, "lines", request)]


async def restore(rig, lines):
    await rig.engine.apply([rig.decode("writes", line) for line in lines])
