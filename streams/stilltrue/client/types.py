"""The client's own argument and result types. Records and premises are plain dicts."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias
from uuid import UUID

from msgspec import Struct

from stilltrue_resolver import Checked, Json

from .encoding import without_none

Id: TypeAlias = str | int | UUID
When: TypeAlias = datetime | date | str | int | float
Deadline: TypeAlias = When | timedelta  # a timedelta counts from now
# Takes a text and the known records, and returns a fact value or None, or an awaitable of that.
FactHook: TypeAlias = Callable[[str, list[Json]], Any]


class CachedAnswer(Struct):
    """The result of `cached_result`.

    `value` is the answer. `hit` is true if the stored answer was reused, and false if it was
    computed. `connection` is the stored connection that holds it. If the answer could not be
    stored, `connection` has only `depends_on`.
    """

    value: Any
    hit: bool
    connection: Json


class Why(Struct):
    """The result of `why`.

    `checked` is the status of the connection that you asked about. `upstream` holds, by id, the
    status of each connection that keeps it from being valid, directly or through others.
    """

    checked: Checked
    upstream: dict[str, Checked]


class Edition(Struct):
    """A published edition of a source, authority or model.

    `kind` and `id` name what was published, and `version` is the edition's label. `parts` maps the
    name of each part to the hash of its text.
    """

    kind: str
    id: Id
    version: str | int
    parts: dict[str, str]

    def premise(self, part: str | None = None, *, chunk: Id | None = None) -> Json:
        """Return a reference to this edition, for `depends_on` or for a record's `source`.

        With `part`, it refers to that part only, and holds for as long as that part is unchanged.
        With the id of the `chunk` that was read, erasing that id also erases the connection.
        """
        whole = {"kind": self.kind, "id": self.id, "version": self.version}
        return whole | without_none(part=part, chunk=chunk)
