"""Commands on episodes and their matches."""

from functools import partial
from typing import Annotated

import typer

from stilltrue_resolver import CheckedEpisode, EpisodeStatus, Json, Match, Sample, Verdict

from ..client.sync_client import StillTrue
from ..client.validation import puts
from ..errors import InvalidMessage
from . import output
from .app import AsJson, At, Limit, TenantName, app, command
from .input import files
from .records import MissingOk, SourceKind, Wait, run_erase

PANEL = "Episodes"

episodes = typer.Typer(help="Keep observations, and see what matched them.", no_args_is_help=True)
app.add_typer(episodes, name="episodes", rich_help_panel=PANEL)

Episode = Annotated[str, typer.Argument(help="The episode.")]
Audience = Annotated[str | None, typer.Option(help="The audience that you read as.")]
Grounds = Annotated[str, typer.Option(help="Why you say so.")]
Source = Annotated[str, typer.Option(help="The source that changed.")]
Version = Annotated[str, typer.Option(help="The label of its edition.")]


@command(None, within=episodes)
def keep(
    st: StillTrue,
    tenant: TenantName,
    purpose: Annotated[str, typer.Option(help="Why it may be kept.")],
    expires: Annotated[str, typer.Option(help="When its text is removed.")],
    observation: Annotated[str | None, typer.Argument(help="What was seen.")] = None,
    id: Annotated[str | None, typer.Option(show_default="a new UUID", help="Its id.")] = None,
    question: Annotated[list[str] | None, typer.Option(help="One that is still open.")] = None,
    interpretation: Annotated[str | None, typer.Option(help="What it may mean.")] = None,
    rejected: Annotated[list[str] | None, typer.Option(help="What it does not mean.")] = None,
    grounds: Annotated[list[str] | None, typer.Option(help="Why not, for each --rejected.")] = None,
    use: Annotated[str | None, typer.Option(help="Its receiving use.")] = None,
    source_ref: Annotated[str | None, typer.Option(help="Where the private text is.")] = None,
    audience: Annotated[str | None, typer.Option(help="What readers must name.")] = None,
    notify: Annotated[bool, typer.Option("--notify", help="Send a notice of a match.")] = False,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Keep an observation whose meaning is not yet known."""
    if len(rejected or ()) != len(grounds or ()):
        raise InvalidMessage("Give --grounds once for each --rejected.")
    kept = st.tenant(tenant).episodes.keep(
        observation,
        purpose=purpose,
        expires_at=expires,
        id=id,
        open_questions=question,
        interpretation=interpretation,
        rejected=dict(zip(rejected or (), grounds or (), strict=True)),
        receiving_use=use,
        source_ref=source_ref,
        audience=audience,
        notify=notify,
        at=at,
    )
    output.print_result(kept, as_json, f"Kept {kept['id']}.")


@command(None, within=episodes, name="import")
def import_(
    st: StillTrue,
    tenant: TenantName,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="JSON Lines; - for standard input.")],
) -> None:
    """Keep many episodes, written as messages. None is sent unless all are valid."""

    def check(episode: Json) -> None:  # here, so that a refusal names its line
        st.session.encode_write(
            "episodes", {"tenant": tenant} | puts.dated(puts.with_dates(episode))
        )

    if not (episodes := list(files.objects(file, check))):
        raise InvalidMessage("The file has no rows.")
    output.say(f"Kept {len(st.tenant(tenant).episodes.keep_all(episodes)):,}.")


@command(None, within=episodes)
def correct(
    st: StillTrue,
    id: Episode,
    correction: Annotated[str, typer.Argument(help="What is now known.")],
    tenant: TenantName,
    grounds: Grounds,
    at: At = None,
) -> None:
    """Add a correction beside the observation."""
    st.tenant(tenant).episodes.correct(id, correction, grounds=grounds, at=at)
    output.say(f"Sent a correction of {id}.")


@command(None, within=episodes)
def verify(st: StillTrue, id: Episode, tenant: TenantName, at: At = None) -> None:
    """Say that its source_ref still leads to what was observed."""
    st.tenant(tenant).episodes.verify(id, at=at)
    output.say(f"Sent that {id} is verified.")


@command(None, within=episodes)
def close(st: StillTrue, id: Episode, tenant: TenantName, at: At = None) -> None:
    """Stop matching an episode. Its text stays."""
    st.tenant(tenant).episodes.close(id, at=at)
    output.say(f"Sent that {id} is closed.")


@command(None, within=episodes)
def forget(
    st: StillTrue,
    id: Episode,
    tenant: TenantName,
    wait: Wait = False,
    missing_ok: MissingOk = False,
    as_json: AsJson = False,
) -> None:
    """Erase an episode for good, with all that was made from it."""
    run_erase(partial(st.tenant(tenant).episodes.forget, id), wait, missing_ok, as_json)


@command(None, within=episodes)
def show(
    st: StillTrue,
    id: Episode,
    tenant: TenantName,
    audience: Audience = None,
    as_json: AsJson = False,
) -> None:
    """Show an episode, and the changes that matched it."""
    checked = st.tenant(tenant).episodes.check(id, audience=audience)
    if as_json:
        output.print_json(checked)
        return
    output.say(f"{id} is ", output.status(checked.status))
    episode = checked.episode or {}
    lines = [(name, episode.get(name)) for name in ("observation", "source_ref", "interpretation")]
    lines += [
        ("rejected", _with_grounds(entry, "interpretation"))
        for entry in episode.get("rejected") or ()
    ]
    lines += [("open question", entry) for entry in episode.get("open_questions") or ()]
    lines += [("correction", _with_grounds(entry, "correction")) for entry in checked.corrections]
    for name, text in (line for line in lines if line[1]):
        output.say(f"  {name}: {text}")
    _print_matches(checked.matches)
    warn_if_pending(checked.pending)


@command(None, within=episodes, name="list")
def list_(
    st: StillTrue,
    tenant: TenantName,
    status: Annotated[
        EpisodeStatus | None, typer.Option(help="Only those with this status.")
    ] = None,
    audience: Audience = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List a tenant's episodes."""
    checks = st.tenant(tenant).episodes.all(status=status, audience=audience, limit=limit)
    output.print_result(checks, as_json, _print_episodes)


@command(None, within=episodes)
def matches(
    st: StillTrue,
    connection: Annotated[str, typer.Argument(help="The connection.")],
    tenant: TenantName,
    as_json: AsJson = False,
) -> None:
    """Show the changes that matched a connection's conditions."""
    matched = st.tenant(tenant).episodes.connection_matches(connection)
    output.print_result(matched, as_json, _print_matches)


@command(None, within=episodes)
def sample(
    st: StillTrue,
    tenant: TenantName,
    source: Source,
    version: Version,
    kind: SourceKind = "source",
    size: Annotated[int, typer.Option(help="At most this many.")] = 20,
    seed: Annotated[int, typer.Option(help="Another seed draws others.")] = 0,
    audience: Audience = None,
    as_json: AsJson = False,
) -> None:
    """Show some of the episodes that a change did not match."""
    change = {"kind": kind, "id": source, "version": version}
    drawn = st.tenant(tenant).episodes.sample(change, size=size, seed=seed, audience=audience)
    output.print_result(drawn, as_json, _print_sample)


def _print_sample(drawn: Sample) -> None:
    output.say(f"{drawn.scope} unmatched episodes, {drawn.text_bytes:,} bytes to read.")
    _print_episodes(drawn.episodes)
    warn_if_pending(drawn.pending)


@command(None, within=episodes)
def feedback(
    st: StillTrue,
    id: Episode,
    verdict: Annotated[Verdict, typer.Argument(help="What the change was to it.")],
    tenant: TenantName,
    source: Source,
    version: Version,
    grounds: Grounds,
    kind: SourceKind = "source",
    connection: Annotated[bool, typer.Option("--connection", help="ID is a connection.")] = False,
    at: At = None,
) -> None:
    """Say that a match was useful or false, or that one was missed."""
    change = {"kind": kind, "id": source, "version": version}
    st.tenant(tenant).episodes.feedback(
        id, change, verdict, grounds=grounds, of="connection" if connection else "episode", at=at
    )
    output.say(f"Sent feedback on {id}.")


def warn_if_pending(pending: bool) -> None:
    """Say so if matching has not caught up with the changes."""
    if pending:
        output.say("Matching has not caught up, so this may change.")


def _with_grounds(entry: dict[str, str], field: str) -> str:
    return f"{entry[field]} ({entry['grounds']})"


def _print_episodes(checks: list[CheckedEpisode]) -> None:
    def row(checked: CheckedEpisode) -> tuple[object, ...]:
        episode = checked.episode or {}
        text = episode.get("observation") or episode.get("source_ref")
        return checked.id, output.status(checked.status), len(checked.matches), text

    output.print_table(("id", "status", "matches", "observation"), map(row, checks), "No episodes.")


def _print_matches(matched: list[Match]) -> None:
    output.say("Potentially relevant, present situation unknown:" if matched else "No matches.")
    for match in matched:
        output.say(f"  {output.premise_text(match.change)}: {match.summary}")
        shared = ", ".join(match.why["shared_words"]) or "none"
        output.say(f"    by {' and '.join(match.why['by'])}; shared words: {shared}")
