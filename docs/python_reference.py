"""Writes reference/python.md from the client's docstrings: `python docs/python_reference.py`."""

import ast
import inspect
import textwrap
from pathlib import Path

import stilltrue
from stilltrue.client.episodes import AsyncEpisodes, AsyncQuestions
from stilltrue.client.ledger import AsyncLedger

PAGE = Path(__file__).parent / "reference" / "python.md"

INTRODUCTION = """\
# Python API

<!-- Made from the docstrings by docs/python_reference.py. Edit those, not this page. -->

This page lists what you can import from `stilltrue`, and the objects that those give you.
[Keep facts current](../how-to/records.md) is the place to start, and the wrappers for other
libraries have [their own guide](../how-to/integrations.md#wrappers).

`AsyncStillTrue` has the same methods as `StillTrue`, and gives you `AsyncTenant`, `AsyncSource`,
`AsyncUse` and `AsyncJob`. With those, await each method that is marked *async*. On
`AsyncStillTrue` itself, await `run` and `close`, and iterate over `notices` with `async for`. Its
`run` takes no `until`, and runs until it is cancelled.

`Json` means a plain dict. A date may be a `datetime`, a `date`, a string or an epoch number."""

# The blocking classes only forward their calls, so the async ones have the full signatures.
CLIENT_CLASSES = {
    "StillTrue": stilltrue.StillTrue,
    "Tenant": stilltrue.AsyncTenant,
    "Use": stilltrue.AsyncUse,
    "Source": stilltrue.AsyncSource,
    "Job": stilltrue.AsyncJob,
    "tenant.episodes": AsyncEpisodes,
    "tenant.questions": AsyncQuestions,
    "tenant.ledger": AsyncLedger,
}


def render():
    """Return the text of the page."""
    others = [
        getattr(stilltrue, name)
        for name in stilltrue.__all__
        if name.removeprefix("Async") not in CLIENT_CLASSES
    ]
    functions = list(filter(inspect.isfunction, others))
    others = list(filter(inspect.isclass, others))
    errors = [cls for cls in others if issubclass(cls, Exception)]
    blocks = [INTRODUCTION]
    for title, cls in CLIENT_CLASSES.items():
        blocks += [f"## {title}", *constructor(cls), docstring(cls), *members(cls)]
    blocks.append("## Functions")
    for function in functions:
        names = ", ".join(inspect.signature(function).parameters)
        blocks += [
            f"### {function.__name__}",
            f"`{function.__name__}({names})`",
            docstring(function),
        ]
    blocks.append("## Results and arguments")
    for cls in others:
        if cls not in errors:
            blocks += [f"### {cls.__name__}", docstring(cls), fields(cls), *members(cls)]
    blocks += ["## Errors", error_table(errors)]
    return "\n\n".join(blocks) + "\n"


def docstring(item):
    """Return the item's own docstring. One that it inherits would describe something else."""
    if not item.__doc__:
        raise ValueError(f"{item} is public, so it needs a docstring.")
    return inspect.cleandoc(item.__doc__)


def constructor(cls):
    """Return the constructor's signature, for the one class that users construct."""
    return [f"`StillTrue{parameters(cls.__init__)}`"] if cls is stilltrue.StillTrue else []


def fields(struct):
    return f"Fields: {', '.join(f'`{name}`' for name in struct.__struct_fields__)}."


def members(cls):
    """Return a list item for each public method and property, in the order of the source."""
    if cls is stilltrue.Fields:  # its methods are for the adapters
        return []
    public = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            is_public = name == "__call__" or not name.startswith("_")
            if is_public and (inspect.isfunction(member) or isinstance(member, property)):
                public.setdefault(name, member)
    return [
        f"- {heading(name, member)}\n\n{textwrap.indent(docstring(member), '  ')}"
        for name, member in public.items()
    ]


def heading(name, member):
    if isinstance(member, property):
        return f"**`{name}`**"
    # The source has the return type's short name, and is the same in every version of Python.
    returns = ast.parse(textwrap.dedent(inspect.getsource(member))).body[0].returns
    result = ast.unparse(returns).strip("'").removeprefix("Async")
    mark = " *async*" if inspect.iscoroutinefunction(member) else ""
    name = "use" if name == "__call__" else name
    return f"**`{name}`**`{parameters(member)} -> {result}`{mark}"


def parameters(method):
    """Return the parameter list, without `self` and without annotations."""
    _, *declared = inspect.signature(method).parameters.values()
    plain = [
        parameter.replace(
            annotation=parameter.empty,
            default=... if inspect.isfunction(parameter.default) else parameter.default,
        )
        for parameter in declared
    ]
    return str(inspect.Signature(plain)).replace("Ellipsis", "...")


def error_table(errors):
    rows = [
        f"| `{cls.__name__}` | {', '.join(f'`{base.__name__}`' for base in cls.__bases__)} "
        f"| {' '.join(docstring(cls).split())} |"
        for cls in errors
    ]
    return "\n".join(["| error | is a kind of | meaning |", "|---|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(render())
