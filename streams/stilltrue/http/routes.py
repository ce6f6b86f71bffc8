"""Every route, and who may use it."""

from collections.abc import Awaitable, Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from aiohttp import web

from stilltrue_resolver import Unavailable, raw_json

from ..settings import Settings
from . import middleware, replies
from .address import host_in, is_ip_address, is_loopback
from .auth import Grant, Tokens
from .backends.base import Backend
from .handlers import caller, recalls
from .handlers.notices import NoticesHandler
from .handlers.writes import WritesHandler
from .host import Host
from .spec import asyncapi, openapi
from .spec.schemas import TOPICS, topic_schema
from .transfers import TRANSFERS, Transfers

AuthorizedHandler = Callable[[web.Request, Grant], Awaitable[web.StreamResponse]]

_CONTENT_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


def application(
    settings: Settings, host: Host, backend: Backend, tokens: Tokens
) -> web.Application:
    """Return the aiohttp application, with every route."""
    parser = settings.parser()
    writes, notices = WritesHandler(parser, backend), NoticesHandler(backend)
    operations, answer = backend.operations, partial(recalls.post, host, parser)

    def grant_of(request: web.Request) -> Grant:
        return tokens.grant(request.headers.get("Authorization", ""))

    def authorized(handler: AuthorizedHandler) -> middleware.Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            grant = grant_of(request)
            if not host.serving:
                raise Unavailable("The worker is starting, or waiting for Kafka or Redis.")
            return await handler(request, grant)

        return handle

    async def metrics(request: web.Request) -> web.Response:
        """Serve metrics openly by IP address, as a scraper asks, but need a token by name.

        A request by name may come from another site's page, or through a public ingress.
        """
        name = host_in(request.headers.get("Host", ""))
        if not is_ip_address(name) and not is_loopback(name):
            grant_of(request).require_all()
        return await operations.metrics()

    async def end_streams(_: web.Application) -> None:
        notices.closing = True

    app = web.Application(middlewares=[middleware.error_middleware(tokens)])
    app[TRANSFERS] = Transfers()
    app.add_routes(
        [
            *(web.post(f"/v1/{t}", authorized(partial(writes.post, t))) for t in parser.readers),
            web.post("/v1/current", authorized(partial(answer, recalls.with_resolver))),
            web.post("/v1/recalls", authorized(partial(answer, recalls.with_request_id))),
            web.get("/v1/notices", authorized(notices.get), allow_head=False),
            web.get("/v1/dead-letters", authorized(operations.dead_letters)),
            web.get("/v1/overview", authorized(operations.overview)),
            web.get("/v1/caller", authorized(partial(caller.get, settings, backend.is_embedded))),
            web.get("/healthz", operations.health),
            web.get("/readyz", operations.readiness),
            web.get("/metrics", metrics),
            _document("/openapi.json", partial(openapi.document, bool(tokens))),
            _document("/asyncapi.json", asyncapi.document),
            *(_document(f"/schemas/{t}.json", partial(topic_schema, t)) for t in TOPICS),
            *_console(),
        ]
    )
    app.on_response_prepare.append(middleware.on_response)
    app.on_shutdown.append(end_streams)
    return app


def _document(path: str, make: Callable[[], Any]) -> web.RouteDef:
    """Return a route that serves a JSON document, which is built on first use."""
    body = cache(lambda: raw_json.encode(make()))

    async def handle(_: web.Request) -> web.Response:
        return replies.encoded(body())

    return web.get(path, handle)


def _console() -> list[web.RouteDef]:
    """Return a route for each file of the console, so that no request's path reaches the disk."""

    def route(name: str, body: bytes) -> web.RouteDef:
        async def handle(_: web.Request) -> web.Response:
            kind = _CONTENT_TYPES[name.rpartition(".")[2]]
            return web.Response(body=body, content_type=kind, charset="utf-8")

        return web.get("/" if name == "index.html" else f"/console/{name}", handle)

    def routes(folder: Traversable, path: str) -> Iterator[web.RouteDef]:
        for file in folder.iterdir():
            if file.is_dir():
                yield from routes(file, f"{path}{file.name}/")
            else:
                yield route(path + file.name, file.read_bytes())

    return list(routes(files(__package__) / "console", ""))
