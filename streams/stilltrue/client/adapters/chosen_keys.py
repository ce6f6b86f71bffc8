"""Keeps a text under the fact key that a hook chose or a move gave, which the caller's store lacks.

A text that was written again without its key would leave its fact, and be current again.
"""

from stilltrue_resolver import FactKey, Json

from ..encoding import as_json
from ..validation.dates import date_of
from .adapter import pick
from .fields import CHOSEN, MOVED


def with_chosen_keys(puts: list[Json], pages: list[Json], fact_key: FactKey) -> list[Json]:
    """Give each put without a key the one that was chosen for its text, as its history shows."""

    def keyed(put: Json, page: Json) -> Json:
        alike = with_same_text(put, page["versions"])
        if alike and CHOSEN in alike[0] and not fact_key.fact_in(as_json(put.get("metadata"))):
            return keyed_like(put, alike[0], fact_key)
        return put

    return list(map(keyed, puts, pages))


def with_same_text(put: Json, versions: list[Json]) -> list[Json]:
    """Return the versions that have a put's text, the one with its date first."""
    content = as_json(put.get("content"))
    alike = [old for old in versions if content is not None and old.get("content") == content]
    return sorted(alike, key=lambda old: not has_same_date(put, old))


def keyed_like(put: Json, old: Json, fact_key: FactKey) -> Json:
    """Return a put with a stored version's key, and with its marks of how it got that."""
    put = put | {CHOSEN: old.get(CHOSEN, False)} | pick(old, MOVED, "fact_in_namespace")
    if old.get(CHOSEN) and has_same_date(put, old):  # a `valid_from` may have broken a tie
        put = pick(old, "valid_from") | put
    if not fact_key.fact_in(old.get("metadata")):
        return put
    metadata = fact_key.put(fact_key.value(old["metadata"]), dict(put.get("metadata") or {}))
    return put | {"metadata": metadata}


def has_same_date(put: Json, old: Json) -> bool:
    """Return whether a put says that it was written when a stored version was."""
    return date_of("writes", put) == date_of("writes", old)
