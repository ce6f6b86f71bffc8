"""`GET /v1/caller`."""

from aiohttp import web

from ...settings import Settings
from .. import replies
from ..auth import Grant
from ..shapes import Caller


async def get(settings: Settings, is_embedded: bool, _: web.Request, grant: Grant) -> web.Response:
    """Answer with what the token may access."""
    tenants = None if grant.tenants is None else sorted(grant.tenants)
    fact_key = settings.parser().fact_key.spec
    return replies.json(Caller(tenants, settings.prefix, fact_key, is_embedded))
