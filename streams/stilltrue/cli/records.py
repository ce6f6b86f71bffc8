"""Commands on records."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from stilltrue_resolver import EVERY_TENANT, Json, Recall, Receipt, times

from ..client.encoding import without_none
from ..client.sources import Kind
from ..client.sync_client import Source, StillTrue
from ..errors import InvalidMessage
from . import output
from .app import AsJson, At, Limit, TenantName, command, fact_value, json_flag
from .input import files

_PANEL = "Facts"

Fact = Annotated[
    list[str] | None, typer.Option(help="The fact; repeat it if the fact key has several parts.")
]
RecordId = Annotated[str | None, typer.Option("--id", help="The record.")]
ConnectionId = Annotated[str | None, typer.Option(help="The connection.")]
SourceId = Annotated[str | None, typer.Option(help="The source; with -t '*', a shared one.")]
SourceKind = Annotated[Kind, typer.Option(help="What the source is.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the receipt.")]
MissingOk = Annotated[
    bool, typer.Option("--missing-ok", help="With --wait, succeed even if nothing was stored.")
]


@command(_PANEL)
def put(
    st: StillTrue,
    content: Annotated[str, typer.Argument(help="What to remember.")],
    tenant: TenantName,
    fact: Fact = None,
    id: Annotated[str | None, typer.Option(help="The record.", show_default="a new one")] = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object.")] = None,
    at: Annotated[str | None, typer.Option(help="When it was written.", show_default="now")] = None,
    valid_from: Annotated[str | None, typer.Option(help="When it becomes true.")] = None,
    valid_until: Annotated[str | None, typer.Option(help="When it stops being current.")] = None,
    expires_at: Annotated[str | None, typer.Option(help="When its text is removed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a version of a fact."""
    record = st.tenant(tenant).remember(
        content,
        fact=fact_value(st, fact),
        id=id,
        metadata=json_flag(metadata, "--metadata", dict[str, Any]),
        at=at,
        valid_from=valid_from,
        valid_until=valid_until,
        expires_at=expires_at,
    )
    dates = f"dated {record['updated_at']}" + (f", valid from {valid_from}" if valid_from else "")
    output.print_result(record, as_json, f"Stored {record['id']}, {dates}.")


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
    output.print_result(result, as_json, print_recall)


def print_recall(result: Recall) -> None:
    """Print a recall's memories and its withheld hits as a table."""

    def note(id: Any) -> str:
        older = [str(hit["id"]) for hit in result.superseded if hit["superseded_by"] == id]
        if older:
            return f"replaces {', '.join(older)}"
        return "never written" if id in result.untracked else "current"

    rows = [(m["id"], m.get("content"), date_of(m), note(m["id"])) for m in result.memories]
    rows += [(hit["id"], None, None, f"withheld: {hit['reason']}") for hit in result.withheld]
    output.print_table(("id", "content", "dated", "note"), rows, "No hits.")


@command(_PANEL)
def history(
    st: StillTrue,
    tenant: TenantName,
    fact: Fact = None,
    id: RecordId = None,
    connection: ConnectionId = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Show the versions of a fact, a record or a connection, newest first."""
    _require_one_of({"--fact": fact, "--id": id, "--connection": connection})
    versions = st.tenant(tenant).history(
        fact=fact_value(st, fact), id=id, connection=connection, limit=limit
    )
    if as_json:
        output.print_json(versions)
        return
    text = "contribution" if connection else "content"
    rows = ((date_of(v), v["id"], v.get(text), _standing(v)) for v in versions)
    output.print_table(("dated", "id", text, "standing"), rows, "Nothing was written there.")


@command(_PANEL)
def delete(
    st: StillTrue,
    tenant: TenantName,
    fact: Fact = None,
    id: RecordId = None,
    source: SourceId = None,
    kind: SourceKind = "source",
    at: At = None,
) -> None:
    """Say that a fact or record stopped being true, or withdraw a source. Its history stays."""
    _require_one_of({"--fact": fact, "--id": id, "--source": source})
    if source is None:
        st.tenant(tenant).delete(id, fact=fact_value(st, fact), at=at)
    else:
        source_of(st, tenant, source, kind).delete(at=at)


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
    source: SourceId = None,
    kind: SourceKind = "source",
    everything: Annotated[bool, typer.Option("--everything", help="The whole tenant.")] = False,
    wait: Wait = False,
    missing_ok: MissingOk = False,
    as_json: AsJson = False,
) -> None:
    """Erase text for good, with all that was drawn from it."""
    flags = {"--fact": fact, "--id": id, "--connection": connection, "--source": source}
    _require_one_of(flags | {"--everything": everything or None})
    if source is None:
        target = without_none(fact=fact_value(st, fact), id=id, connection=connection)
        run_erase(partial(st.tenant(tenant).forget, **target), wait, missing_ok, as_json)
    else:
        run_erase(source_of(st, tenant, source, kind).forget, wait, missing_ok, as_json)


def run_erase(forget: Callable[..., Receipt], wait: bool, missing_ok: bool, as_json: bool) -> None:
    """Send an erase. With `wait`, print its receipt, and fail if it found nothing to erase."""
    receipt = forget(wait=3_600 if wait else 0)
    if not wait:
        sent = "Sent. No reader sees it from now on; --wait gives a receipt."
        output.print_result({"sent": True}, as_json, sent)
        return
    kinds = ("record", "connection", "episode", "question")
    erased = [(kind, id) for kind in kinds for id in getattr(receipt, f"{kind}s")]
    if as_json:
        output.print_json(receipt)
    elif erased or missing_ok:
        output.print_table(("erased", "id"), erased, "Nothing was stored there.")
        copies = [(c["where"], c["name"], c["gone_by"] or "not known") for c in receipt.copies]
        output.say()
        output.print_table(("a copy is still in", "", "until"), copies)
    if not erased and not missing_ok:
        raise InvalidMessage(
            "The erase found nothing stored there, and nothing drawn from it. Check the tenant "
            "and the name; if they are right, the erase counts, and --missing-ok accepts this."
        )


def source_of(st: StillTrue, tenant: str, id: str, kind: Kind) -> Source:
    """Return a tenant's source, or a shared one if the tenant is `*`."""
    return (st if tenant == EVERY_TENANT else st.tenant(tenant)).source(id, kind)


def _require_one_of(flags: dict[str, Any]) -> None:
    if sum(value is not None for value in flags.values()) != 1:
        raise InvalidMessage(f"Give exactly one of {', '.join(flags)}.")


def date_of(record: Json) -> Any:
    """Return the date by which a record ranks, as it was written."""
    return record.get("valid_from") or record.get(times.date_field(record))


def _standing(version: Json) -> Any:
    if grounds := version.get("retraction", {}).get("grounds"):
        return f"retracted: {output.plain(grounds)}"
    return output.status(version["standing"])
