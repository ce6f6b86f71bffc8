"""The Typer app, the options that commands share, and the decorator that adds a command."""

import inspect
import io
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
import typer

from stilltrue_resolver import Refused, Unavailable, Unusable

from .. import logs
from ..client.sync_client import StillTrue
from ..errors import InvalidMessage, StillTrueError
from ..settings import Settings, variable
from .output import print_error

app = typer.Typer(
    help="Current facts and still-valid conclusions for agent memory and RAG.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold stored text
)

TenantName = Annotated[str, typer.Option("--tenant", "-t", help="Whose memory this is.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
At = Annotated[str | None, typer.Option(help="When it happened.", show_default="now")]
OnlyTenant = Annotated[str | None, typer.Option("--tenant", "-t", help="Only this tenant's.")]
Limit = Annotated[int | None, typer.Option(min=1, help="At most this many.")]

_SETTING_HELP = {
    "address": "Where the data is: brokers, a worker's http:// URL, or sqlite:///FILE.",
    "kafka": "Brokers, as host:port with commas between.",
    "redis": "The URL of Redis.",
    "prefix": "Starts every topic, group and Redis key.",
    "fact_key": "Where a record's metadata names its fact.",
    "partitions": "For the topics that a worker creates.",
    "processes": "How many processes share the work. Each uses one core.",
    "http": "Where the HTTP API and the console listen, as host:port, or off.",
}
CLIENT_FLAGS = ("kafka", "prefix", "fact_key")
OPERATOR_FLAGS = ("kafka", "redis", "prefix", "fact_key")


@app.callback(invoke_without_command=True)
def _root(
    show: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # stored text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if show:
        print(version("stilltrue"))


def command(
    panel: str | None,
    flags: tuple[str, ...] = CLIENT_FLAGS,
    name: str | None = None,
    within: typer.Typer = app,
) -> Callable[[Callable[..., None]], None]:
    """Return a decorator that adds a command, with a flag for each setting in `flags`.

    The function's first parameter receives the `Settings`, or an open client if it is named `st`.
    A client may have any address, so such a command also has `--address`.
    An expected error is printed as one line, and the process exits with 1.
    """

    def add(function: Callable[..., None]) -> None:
        first, *declared = inspect.signature(function).parameters.values()
        all_flags = ("address", *flags) if first.name == "st" else flags

        @wraps(function)
        def run(**arguments: Any) -> None:
            try:
                logs.quiet_drivers()
                settings = {flag: arguments.pop(flag) for flag in all_flags}
                if first.name != "st":
                    return function(Settings.load(**settings), **arguments)
                with StillTrue(**settings) as st:
                    return function(st, **arguments)
            except (StillTrueError, Refused, Unavailable, Unusable) as error:
                print_error(f"error: {error}")
                sys.exit(1)

        parameters = [*declared, *map(_flag, all_flags)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        within.command(name or function.__name__, rich_help_panel=panel)(run)

    return add


@cache
def _flag(setting: str) -> inspect.Parameter:
    """Return the parameter from which Typer makes a setting's flag."""
    option = typer.Option(
        help=f"{_SETTING_HELP[setting]} Or {variable(setting)}.",
        show_default=str(getattr(Settings(), setting, "the brokers")),
        rich_help_panel="Settings",
    )
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(setting, kind, default=None, annotation=Annotated[str | None, option])


def json_flag(text: str | None, flag: str, shape: Any = Any) -> Any:
    """Decode the value of a flag that takes JSON."""
    try:
        return None if text is None else msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        raise InvalidMessage(f"{flag} takes JSON: {error}.") from None


def fact_value(st: StillTrue, parts: list[str] | None) -> Any:
    """Return the fact value from `--fact`, which is repeated for each part of the fact key."""
    if not parts:
        return None
    is_list = len(parts) > 1 or isinstance(st.session.parser.fact_key.spec, list)
    return parts if is_list else parts[0]
