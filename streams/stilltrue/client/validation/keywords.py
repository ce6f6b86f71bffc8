"""Finds a name that was given under the wrong keyword, such as a fact as `id`."""

from itertools import compress
from typing import Any

from stilltrue_resolver import limits, normalize

from ...errors import InvalidMessage
from ..encoding import as_json
from ..types import Id
from .erased import Checker

# For each keyword that names what a call is about: its description, and its field in `history`.
_TARGETS = {
    "id": ("a record's id", "id"),
    "fact": ("a fact", "fact_id"),
    "connection": ("a connection", "connection_id"),
}


async def refuse_wrong_names(session: Checker, tenant: Id, keyword: str, names: list[Any]) -> None:
    """Raise if a name is unknown under its keyword but known under another.

    Call this after sending. An unknown id may also be a chunk's, or that of a put which is
    still on its way, and for those the message must take effect.
    """
    names = as_json(names)
    # Most are long known, which needs no waiting.
    answers = await are_known(session, tenant, keyword, names, "eventual")
    doubtful = [name for name, known in zip(names, answers, strict=True) if not known]
    answers = await are_known(session, tenant, keyword, doubtful)
    unknown = [name for name, known in zip(doubtful, answers, strict=True) if known is False]
    for other in filter(keyword.__ne__, _TARGETS):
        for name in compress(unknown, await are_known(session, tenant, other, unknown)):
            raise InvalidMessage(
                f"{name!r} is {_TARGETS[other][0]}, not {_TARGETS[keyword][0]}, so this did "
                f"nothing to it. Give it as `{other}`."
            )


async def are_known(
    session: Checker, tenant: Id, keyword: str, names: list[Any], consistency: str = "strong"
) -> list[bool | None]:
    """Return whether each name has any history, or None if no worker answers."""
    names, field = as_json(names), _TARGETS[keyword][1]
    valid = list(map(session.parser.fact_key.fact if keyword == "fact" else _is_id, names))
    request = {"op": "history", "limit": 1, "consistency": consistency}
    checks = (request | {field: name} for name in compress(names, valid))
    pages = await session.try_asking((tenant, check) for check in checks)
    answers = (None if page is None else bool(page["versions"]) for page in pages)
    return [next(answers) if is_valid else False for is_valid in valid]


def _is_id(name: Any) -> bool:
    return not isinstance(name, bool) and 0 < len(normalize(name).encode()) <= limits.ID_BYTES
