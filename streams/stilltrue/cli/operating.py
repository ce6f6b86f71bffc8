"""Commands for whoever runs the workers.

Each imports `admin` when it runs, since the Kafka and Redis libraries would slow the start of every
other command.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from rich.text import Text

from ..settings import Settings
from . import output
from .app import OPERATOR_FLAGS, AsJson, OnlyTenant, app, command

if TYPE_CHECKING:
    from ..admin import Servers, Status

T = TypeVar("T")

_PANEL = "Operating"
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}

dead_letters = typer.Typer(help="List refused messages, or send them again.", no_args_is_help=True)
app.add_typer(dead_letters, name="dead-letters", rich_help_panel=_PANEL)

Ids = Annotated[list[str] | None, typer.Argument(help="Only these letters.")]
Topic = Annotated[str | None, typer.Option(help="Only those sent to this topic, such as writes.")]
Error = Annotated[str | None, typer.Option(help="Only those whose error holds this text.")]
Since = Annotated[str | None, typer.Option(help="Only those refused since this time.")]


@command(_PANEL, OPERATOR_FLAGS)
def status(settings: Settings, as_json: AsJson = False) -> None:
    """Show the workers, how far behind they are, and the background jobs."""
    from .. import admin

    output.print_result(_run(settings, admin.status), as_json, _print_status)


def _print_status(report: "Status") -> None:
    rows = [(lag.topic, lag.messages, lag.seconds) for lag in report.lag]
    output.print_table(("topic", "messages behind", "seconds behind"), rows)
    output.say(f"Workers: {len(report.workers)}  {' '.join(report.workers)}".rstrip())
    output.say(
        f"Background jobs: {report.work_due} due, {report.work_later} under way or for later"
    )
    for sentence in report.lost:
        output.say(Text("Data was lost: ", "red"), sentence)


@command(_PANEL, OPERATOR_FLAGS)
def doctor(settings: Settings, as_json: AsJson = False) -> None:
    """Check how Kafka and Redis are set up, and try a write and a recall. Exits 1 on an error."""
    from .. import admin

    findings = _run(settings, admin.examine)
    if as_json:
        output.print_json(findings)
    else:
        for finding in findings:
            output.say(Text(f"{finding.level:9}", _COLOURS[finding.level]), finding.text)
    if any(finding.level == "error" for finding in findings):
        sys.exit(1)


@command(_PANEL, OPERATOR_FLAGS, name="accept-loss")
def accept_loss(
    settings: Settings,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Otherwise, only show it.")] = False,
) -> None:
    """Let the workers go on without messages that neither Redis nor Kafka has any more."""
    from .. import admin

    lost = _run(settings, admin.accept_loss if yes else admin.find_loss)
    for sentence in lost:
        output.say(sentence)
    if lost and not yes:
        output.print_error(
            "Nothing was changed. Going on without those messages may bring back facts that they "
            "replaced, deleted or erased. Add --yes to accept that."
        )
        sys.exit(1)
    output.say("The loss is accepted. Start the workers." if lost else "Nothing was lost.")


@command(None, OPERATOR_FLAGS, name="list", within=dead_letters)
def list_letters(
    settings: Settings,
    ids: Ids = None,
    topic: Topic = None,
    tenant: OnlyTenant = None,
    error: Error = None,
    since: Since = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List refused messages, newest first. With --json, each comes with its text."""
    from .. import admin

    selection = admin.Selection(
        ids=ids or [], topic=topic, tenant=tenant, error=error, since=since, limit=limit
    )
    letters = _run(settings, lambda servers: admin.letters(servers, selection))
    if as_json:
        output.print_json(letters)
        return
    rows = [(dead.id, dead.topic, dead.sent_at, dead.tenant, dead.error) for dead in letters]
    output.print_table(("letter", "topic", "sent", "tenant", "error"), rows, "No dead letters.")
    if len(letters) == limit:
        output.say(f"There may be older ones than these {limit}: raise --limit.")


@command(None, OPERATOR_FLAGS, within=dead_letters)
def replay(
    settings: Settings,
    ids: Ids = None,
    topic: Topic = None,
    tenant: OnlyTenant = None,
    error: Error = None,
    since: Since = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Send nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send refused messages again, if they would now be accepted."""
    from .. import admin

    selection = admin.Selection(ids=ids or [], topic=topic, tenant=tenant, error=error, since=since)
    replays = _run(settings, lambda servers: admin.replay(servers, selection, dry_run))
    if as_json:
        output.print_json(replays)
        return
    sent = "would be sent" if dry_run else "sent"
    rows = [
        (outcome.id, outcome.topic, outcome.tenant, outcome.obstacle or sent) for outcome in replays
    ]
    output.print_table(("letter", "topic", "tenant", "outcome"), rows)
    refused = sum(outcome.obstacle is not None for outcome in replays)
    output.say(f"{len(replays) - refused} {sent}; {refused} would be refused again.")


def _run(settings: Settings, call: Callable[["Servers"], Awaitable[T]]) -> T:
    """Connect to the servers, and return what `call` returns for them."""
    from .. import admin

    async def connected() -> T:
        async with admin.connect(settings) as servers:
            return await call(servers)

    return asyncio.run(connected())
