"""Commands for the background jobs that the workers have set aside."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from stilltrue_resolver import times, wall_clock

from ..settings import Settings
from . import output
from .app import AsJson, app, command

if TYPE_CHECKING:
    from stilltrue_resolver.engine import Failure, Failures

_FLAGS = ("redis", "prefix")

jobs = typer.Typer(help="List the jobs that were set aside, or retry them.", no_args_is_help=True)
app.add_typer(jobs, name="jobs", rich_help_panel="Operating")


@command(None, _FLAGS, name="list", within=jobs)
def list_jobs(settings: Settings, as_json: AsJson = False) -> None:
    """List the background jobs that were set aside, each with its cause."""
    failures = asyncio.run(_on_redis(settings, lambda failures: failures.listed()))
    entries = [failure.describe() | {"at": times.format(failure.at)} for failure in failures]
    if as_json:
        output.print_json(entries)
        return
    rows = [tuple(entry.values()) for entry in entries]
    output.print_table(("job", "kind", "tenant", "cause", "at"), rows, "No job is set aside.")


@command(None, _FLAGS, within=jobs)
def retry(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Argument(help="Only these jobs.")] = None,
) -> None:
    """Have the workers try the jobs that were set aside again now."""
    retried = asyncio.run(_on_redis(settings, lambda failures: failures.retry(ids)))
    output.say(f"Jobs that are due again: {len(retried)}.")
    if unknown := set(ids or ()) - {failure.id for failure in retried}:
        output.print_error(f"error: No job is set aside as {', '.join(sorted(unknown))}.")
        sys.exit(1)


async def _on_redis(
    settings: Settings, call: Callable[["Failures"], Awaitable[list["Failure"]]]
) -> list["Failure"]:
    from stilltrue_resolver.engine import Failures  # these are slow to import
    from stilltrue_resolver.store.redis import RedisStore

    store = RedisStore(settings.redis, settings.prefix)
    try:
        return await call(Failures(store, wall_clock))
    finally:
        await store.close()
