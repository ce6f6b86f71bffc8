"""Commands on records."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from ..client.answers import Json, Recall, Receipt
from ..client.blocking import StillTrue
from ..errors import InvalidMessage
from . import files, output
from .app import AsJson, At, TenantName, command, fact_value, parsed

_PANEL = "Facts"

Fact = Annotated[
    list[str] | None, typer.Option(help="The fact; repeat it if the fact key has several parts.")
]
RecordId = Annotated[str | None, typer.Option("--id", help="The record.")]
ConnectionId = Annotated[str | None, typer.Option(help="The connection.")]


@command(_PANEL)
def put(
    st: StillTrue,
    content: Annotated[str, typer.Argument(help="What to remember.")],
    tenant: TenantName,
    fact: Fact = None,
    id: Annotated[str | None, typer.Option(help="The record.", show_default="a new one")] = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object.")] = None,
    at: At = None,
    valid_until: Annotated[str | None, typer.Option(help="When it stops being current.")] = None,
    expires_at: Annotated[str | None, typer.Option(help="When its text is removed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a version of a fact."""
    record = st.tenant(tenant).remember(
        content,
        fact=fact_value(st, fact),
        id=id,
        metadata=parsed(metadata, "--metadata", dict[str, Any]),
        at=at,
        valid_until=valid_until,
        expires_at=expires_at,
    )
    if as_json:
        output.print_json(record)
    else:
        output.say(f"Stored {record['id']}, dated {record['updated_at']}.")


@command(_PANEL)
def recall(
    st: StillTrue,
    tenant: TenantName,
    ids: Annotated[list[str] | None, typer.Argument(help="The ids of search hits.")] = None,
    hits: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(help="Search hits, as JSON Lines or a JSON array; - for standard input."),
    ] = None,
    as_of: Annotated[str | None, typer.Option(help="Answer as of this time.")] = None,
    promote: Annotated[
        bool, typer.Option(help="Put current versions in stale hits' place.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Replace stale search hits with the current versions of their facts."""
    if not ids and hits is None:
        raise InvalidMessage("Give the ids of some hits, or a file of them with --hits.")
    candidates: list[Json | str] = [*(ids or []), *(files.objects(hits) if hits else [])]
    result = st.tenant(tenant).recall(candidates, as_of=as_of, promote=promote, chain=True)
    if as_json:
        output.print_json(result)
    else:
        print_recall(result)


def print_recall(result: Recall) -> None:
    def note(id: Any) -> str:
        older = [str(one["id"]) for one in result.superseded if one["superseded_by"] == id]
        if older:
            return f"replaces {', '.join(older)}"
        return "never written" if id in result.untracked else "current"

    rows = [(m["id"], m.get("content"), _date(m), note(m["id"])) for m in result.memories]
    rows += [(one["id"], None, None, f"withheld: {one['reason']}") for one in result.withheld]
    output.print_table(("id", "content", "dated", "note"), rows, "No hits.")


@command(_PANEL)
def history(
    st: StillTrue,
    tenant: TenantName,
    fact: Fact = None,
    id: RecordId = None,
    connection: ConnectionId = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the versions of a fact, a record or a connection, newest first."""
    _one_of({"--fact": fact, "--id": id, "--connection": connection})
    versions = st.tenant(tenant).history(
        fact=fact_value(st, fact), id=id, connection=connection, limit=limit
    )
    if as_json:
        output.print_json(versions)
        return
    text = "contribution" if connection else "content"
    rows = ((_date(v), v["id"], v.get(text), _standing(v)) for v in versions)
    output.print_table(("dated", "id", text, "standing"), rows, "Nothing was written there.")


@command(_PANEL)
def delete(
    st: StillTrue, tenant: TenantName, fact: Fact = None, id: RecordId = None, at: At = None
) -> None:
    """Say that a fact or record stopped being true. Its history stays."""
    _one_of({"--fact": fact, "--id": id})
    st.tenant(tenant).delete(id, fact=fact_value(st, fact), at=at)


@command(_PANEL)
def retract(
    st: StillTrue,
    tenant: TenantName,
    id: Annotated[str, typer.Option(help="The record.")],
    grounds: Annotated[str, typer.Option(help="Why it was never true.")],
    version: Annotated[str | None, typer.Option(help="Only the version with this date.")] = None,
    at: At = None,
) -> None:
    """Say that a record was never true, so that what it superseded is current again."""
    st.tenant(tenant).retract(id, grounds=grounds, version=version, at=at)


@command(_PANEL)
def forget(
    st: StillTrue,
    tenant: TenantName,
    fact: Fact = None,
    id: RecordId = None,
    connection: ConnectionId = None,
    everything: Annotated[bool, typer.Option("--everything", help="The whole tenant.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the receipt.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase text for good, with all that was drawn from it."""
    _one_of(
        {"--fact": fact, "--id": id, "--connection": connection, "--everything": everything or None}
    )
    given = {"fact": fact_value(st, fact), "id": id, "connection": connection}
    target = {name: value for name, value in given.items() if value is not None}
    run_erase(partial(st.tenant(tenant).forget, **target), wait, as_json)


def run_erase(forget: Callable[..., Receipt], wait: bool, as_json: bool) -> None:
    receipt = forget(wait=3_600 if wait else 0)
    if as_json:
        output.print_json(receipt if wait else {"sent": True})
    elif wait:
        erased = [("record", id) for id in receipt.records]
        erased += [("connection", id) for id in receipt.connections]
        erased += [("episode", id) for id in receipt.episodes]
        erased += [("question", id) for id in receipt.questions]
        output.print_table(("erased", "id"), erased, "Nothing was stored there.")
        copies = [(c["where"], c["name"], c["gone_by"] or "not known") for c in receipt.copies]
        output.say()
        output.print_table(("a copy is still in", "", "until"), copies)
    else:
        output.say("Sent. No reader sees it from now on; --wait gives a receipt.")


def _one_of(flags: dict[str, Any]) -> None:
    if sum(value is not None for value in flags.values()) != 1:
        raise InvalidMessage(f"Give exactly one of {', '.join(flags)}.")


def _date(record: Json) -> Any:
    return record.get("updated_at") or record.get("created_at")


def _standing(version: Json) -> Any:
    if grounds := version.get("retraction", {}).get("grounds"):
        return f"retracted: {output.plain(grounds)}"
    return output.status(version["standing"])
