"""The column mapping: which record a row becomes, and whose."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from stilltrue_resolver import FactKey, Instant, Json, Refused, key_of, normalize, tenant_of, times

from ..client.adapters.fields import Fields, Parts, fact_value, find
from ..client.validation.dates import DEADLINES, PUT_DATES
from ..errors import BadSettings
from .encodings import PLACEHOLDER, as_time, placeholders
from .events import Event
from .soft_deletes import SoftDelete, soft_delete

Target = tuple[Any, Any]  # the tenant and id of the record that a row becomes


class Columns(Struct, kw_only=True, dict=True):
    """How a table's columns map to a record's tenant, id and fields."""

    fields: Fields
    tenant: str | None = None  # of every row, unless `fields` names a column
    id: list[str] = []  # the Kafka key's columns, if empty
    id_prefix: str = ""
    deleted: str | None = None  # the column that marks a row as deleted
    json: list[str] = []  # columns whose text is JSON
    placeholder: str = PLACEHOLDER  # what Debezium sends for an unchanged large value

    def __post_init__(self) -> None:
        if (self.tenant is None) == (self.fields.tenant is None):
            raise BadSettings("Give --tenant or --tenant-field, and only one.")
        fields = self.fields
        named = [fields.content, fields.metadata, fields.updated_at, fields.tenant, self.deleted]
        deadlines = [getattr(fields, name) for name in DEADLINES]
        self._named = [name for name in (*named, *deadlines, *fields.fact_names, *self.id) if name]
        self._dates = {fields.updated_at, *deadlines, *PUT_DATES, *DEADLINES} - {*self.id}
        pointed_into = [_column(name) for name in self._named if name.count("/") > 1]
        self._json = {*self.json, *pointed_into, *map(_column, filter(None, [fields.metadata]))}
        self._placeholders = placeholders(self.placeholder)

    def require_fit(self, fact_key: FactKey) -> None:
        """Raise if the mapping has a bad tenant or does not suit the fact key."""
        fact_value(self.fields.fact_names or [None], fact_key)
        tenant_of("any" if self.tenant is None else self.tenant)

    @property
    def key_gives_target(self) -> bool:
        """Whether a row's key is enough to tell its record's tenant and id."""
        return not (self.id or self.fields.tenant)

    def row_name(self, event: Event) -> str:
        """Return a name that is the same for all changes of one row."""
        values = [*event.key.values()] or [find(event.row, name) for name in self.id or ["id"]]
        if all(value is None for value in values):
            raise Refused("The event names no row: it has no Kafka key, and no id in its value.")
        return _joined(values)

    def target(self, event: Event, row: Json) -> Target:
        """Return the tenant and id of the row's record."""
        if event.op in ("delete", "tombstone"):  # Debezium fills what it does not know with 0 or ""
            row = {name: value for name, value in row.items() if value} | event.key
        tenant = self.tenant or find(row, self.fields.tenant)
        values = [find(row, name) for name in self.id] or [*event.key.values()] or [row.get("id")]
        tenant_of(key_of(tenant, self.fields.tenant or "tenant"))
        for name, value in zip(self.id or ["id"], values, strict=False):
            key_of(value, name)
        id = values[0] if len(values) == 1 else _joined(values)
        return tenant, f"{self.id_prefix}{id}" if self.id_prefix else id

    def unchanged(self, row: Json) -> list[str]:
        """Return the large columns that the database left out because they did not change."""
        return [name for name, value in row.items() if value in self._placeholders]

    def parse(self, row: Json) -> Json:
        """Decode the JSON and date columns, which without a schema come as text and as numbers."""
        row = row | {name: as_time(row[name]) for name in row if name in self._dates}
        for name in self._json & row.keys():
            with suppress(msgspec.DecodeError, RecursionError):
                if isinstance(row[name], str):  # not orjson, which would round long integers
                    row[name] = msgspec.json.decode(row[name])
        return row

    def record(self, row: Json, fact_key: FactKey) -> Json:
        """Return the record for a row, without its tenant, id and `updated_at`."""
        if missing := [name for name in self._named if _column(name) not in row]:
            raise Refused(f"The row has no column `{_column(missing[0])}`.")
        record = self.fields.record(Parts(None, row), fact_key)
        undated = {name: value for name, value in row.items() if name not in PUT_DATES}
        return record | self.fields.dates(Parts(None, undated))

    def soft_delete(self, row: Json, now: Instant) -> SoftDelete:
        """Return what the row says about its own deletion, as of `now`."""
        value = find(row, self.deleted)
        return soft_delete(value if value == 1 else as_time(value), self.deleted or "", now)

    def date_column(self, event: Event, row: Json) -> str | None:
        """Return the column that dates the row, or None if the event's own time does.

        Unless one is named, an update is dated by its event: the table may not maintain its dates.
        """
        named = self.fields.updated_at
        if named is None and event.op == "update":
            return None
        if named is not None and find(row, named) not in (None, ""):
            return named
        column = times.date_field(row)
        return None if row.get(column) in (None, "") else column

    def has_dates(self, row: Json) -> bool:
        """Return whether the table says when its rows were written."""
        return bool(self.fields.updated_at) or not row.keys().isdisjoint(PUT_DATES)

    def has_valid_from(self, row: Json) -> bool:
        """Return whether the table says when its rows become true."""
        return bool(self.fields.valid_from) or "valid_from" in row


def _column(name: str) -> str:
    """Return the column that a name or a JSON pointer lies in."""
    return name.split("/")[1].replace("~1", "/").replace("~0", "~") if name[:1] == "/" else name


def _joined(values: list[Any]) -> str:
    return msgspec.json.encode([normalize(value) or value for value in values]).decode()
