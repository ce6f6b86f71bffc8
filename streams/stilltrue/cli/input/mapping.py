"""Turns a row with a file's own field names into writes."""

import re
from typing import Any
from uuid import uuid4

from msgspec import Struct, field

from stilltrue_resolver import FactKey, Json, Refused, digest, normalize, times, wall_clock

from ...client.adapters.fields import Fields, fact_value, find, has_field, instant
from ...client.adapters.libraries import Mem0Memory
from ...client.encoding import now, without_none
from ...client.validation import puts
from ...client.validation.dates import DEADLINES, PUT_DATES, first_present, metadata_deadlines
from ...errors import BadSettings
from ...ingest.soft_deletes import SoftDelete, soft_delete
from .dates import NULLS, DateReader
from .tables import Columns

_DATES = (*PUT_DATES, *DEADLINES, "at")
_WRITE_FIELDS = ("op", "tenant", "id", "content", "fact_id", "fact", "grounds", *_DATES)
_OBJECT_FIELDS = (
    "metadata",
    "source",
    "everything",
    "version",
    "up_to_now",
)  # which a cell cannot fill
_USUAL_DELETED = (
    "deleted",
    "is_deleted",
    "isDeleted",
    "_deleted",
    "__deleted",
    "deleted_at",
    "deletedAt",
)
_NOT_DELETED = SoftDelete(False)
_DATE_FLAGS = {
    "updated_at": "--time-field",
    "valid_from": "--valid-from-field",
    "valid_until": "--valid-until-field",
    "expires_at": "--expires-field",
}
_IS_CELL_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|#{3,})").fullmatch
_IS_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d").fullmatch
_NOT_TEXT = re.compile(r"[\udc80-\udcff]").search


class RowMapper(Struct, kw_only=True, dict=True):
    """Maps the rows of one file to writes, and refuses a row that would be misread.

    A JSON row is a message already, so its other fields stay, unless `only_mapped` is set.
    """

    fact_key: FactKey
    fields: Fields  # an empty `id` lets rows go without one
    tenant: str | None = None  # of every row
    deleted: str | None = None  # the field that marks a row as a deletion
    fact_columns: list[str] = []  # each is a fact of its own
    data_fields: list[str] = []  # kept as data, whatever their names suggest
    dates: DateReader = field(default_factory=DateReader)
    is_table: bool = False
    only_mapped: bool = False

    def __post_init__(self) -> None:
        if self.fact_columns and self.fields.content:
            raise BadSettings("Give --fact-columns or --content-field, not both.")
        self.only_mapped |= self.is_table or bool(self.fact_columns)
        self._names = self.fields.names | ({"id": self.fields.id} if self.fields.id else {})
        optional = [self.deleted, *map(self._names.get, DEADLINES)]
        self.unseen = set(filter(None, optional))  # the optional fields that no row has had so far
        self.unmapped: dict[str, None] = {}  # the fields that no option names, in order
        named = [*self._names.values(), *self.fields.fact_names, *self.fact_columns, self.deleted]
        self._mapped = dict.fromkeys(filter(None, named))
        own = [*_WRITE_FIELDS, *(() if self.is_table else _OBJECT_FIELDS)]
        if isinstance(spec := self.fact_key.spec, str):
            own.append(spec)
        # With fact columns, the row's own id and text belong to none of its facts.
        self._own = ["tenant", *_DATES] if self.fact_columns else own
        self._in_record = {*self._own, *self._names}
        self._used = dict.fromkeys([*self._mapped, *self.data_fields, *self._own])
        self._id_columns = self._names.get("id", "id"), self._names.get("tenant", "tenant")
        self._moved = {*self._names.values(), self.deleted, *self.fact_columns}
        if self.only_mapped:
            self._moved.update(self.data_fields)
        self._fact_names = self.fields.fact_names
        self._moved_to_fact = set(self._fact_names) - {"id", "content", "tenant"}

    def columns(self) -> Columns:
        """Return the columns to look for in a table's header."""
        return Columns([*self._mapped, *self.data_fields], [*_USUAL_DELETED, *self._own])

    def to_writes(self, row: Json) -> tuple[list[Json], bool]:
        """Return the row's writes, and whether the row had a date of its own."""
        if self.unseen:
            self.unseen -= {name for name in self.unseen if has_field(row, name)}
        if self.is_table:
            self._refuse_spoiled_cells(row)
        elif "content" not in row and row.keys() >= {"id", "memory", "created_at"}:
            row = self._from_mem0(row)
        deletion = self._soft_delete(row)
        write = self._renamed(row, deletion.is_deleted)
        self._set_tenant(write)
        if write.get("op") not in (None, "put"):
            tombstone, is_dated = self._tombstone(write, row)
            return [self._kept(tombstone, {})], is_dated
        write = self._with_dates(write)
        is_dated = puts.has_date(write)
        if deletion.at:
            write = deletion.scheduled(write)
        if not is_dated:
            write = puts.dated(write)
        records = (
            self._facts(write, row, deletion) if self.fact_columns else [self._put(write, row)]
        )
        if deletion.is_deleted:
            return [self._delete(record, deletion) for record in records], is_dated
        return list(map(self._with_id, records)), is_dated

    def in_own_names(self, error: str) -> str:
        """Return an error about a write's field with the name that the file has for that field."""
        return re.sub(r"^`(\w+)`", lambda name: f"`{self._names.get(name[1], name[1])}`", error)

    def _refuse_spoiled_cells(self, row: Json) -> None:
        """Refuse what a spreadsheet or a wrong encoding left in place of a value that is used."""
        for name in filter(row.get, self._used):
            cell = row[name]
            if not cell.isascii() and _NOT_TEXT(cell):
                raise Refused(f"`{name}` is not UTF-8. Give --encoding, such as cp1252.")
            if _IS_CELL_ERROR(cell):
                raise Refused(f"`{name}` holds the spreadsheet error {cell}.")
            if name in self._id_columns and _IS_ROUNDED(cell):
                raise Refused(f"`{name}` is {cell}: a spreadsheet has rounded it. Save it as text.")

    def _from_mem0(self, row: Json) -> Json:
        """Return a memory that mem0 saved as a row with a record's fields."""
        if self.tenant is None and "user_id" in row:
            row = {"tenant": row["user_id"]} | row
        if self._mapped or not isinstance(row.get("metadata") or {}, dict):
            return row | {"content": row["memory"]}  # the options say how to read the rest
        parts = Mem0Memory().parts(row)
        parts = parts._replace(date=row.get("updated_at") or parts.date)
        record = Fields().record(parts, self.fact_key) | Fields().dates(parts)
        return without_none(tenant=row.get("tenant")) | record

    def _soft_delete(self, row: Json) -> SoftDelete:
        if self.deleted:
            value = find(row, self.deleted)
            return soft_delete(value, self.deleted, wall_clock(), self.dates.instant)
        for name in _USUAL_DELETED:
            if name in row and name not in self.data_fields and _may_mean_deleted(row[name]):
                raise Refused(
                    f"`{name}` is set, yet the row would be stored as current. Name it with "
                    "--deleted-field, or with --data-field if it is only data."
                )
        return _NOT_DELETED

    def _renamed(self, row: Json, is_deleted: bool) -> Json:
        """Return the row with the named fields under the names that a record has for them."""
        moved = self._moved
        if self.is_table:
            write = {name: cell for name, cell in row.items() if cell and name not in moved}
        else:
            write = {name: value for name, value in row.items() if name not in moved}
        for name, column in self._names.items():
            is_optional = name in DEADLINES or (is_deleted and name == "content")
            write[name] = find(row, column) if is_optional else _require(row, column)
        self._read_dates(write)
        if "updated_at" in self._names and not puts.has_date(write) and not is_deleted:
            raise Refused(f"`{self._names['updated_at']}` is empty.")
        return write

    def _read_dates(self, write: Json) -> None:
        """Read the dates that count. One that another outranks is only data."""
        for name in _DATES:
            if name not in write:
                continue
            is_named = name in self._names
            if name in self.data_fields and not is_named:
                continue
            if write[name] in NULLS:
                if is_named or write[name]:
                    del write[name]
            elif name in DEADLINES or name == _dating_field(write):
                write[name] = self._date(write[name], self._names.get(name, name))

    def _date(self, value: Any, column: str) -> Any:
        """Return a date. A cell's is put in RFC 3339, which each later step parses fastest."""
        if self.is_table:
            return times.format(self.dates.instant(value, column))
        return self.dates.read(value, column)

    def _set_tenant(self, write: Json) -> None:
        if self.tenant is None:
            if write.get("tenant") is None:
                is_named = "tenant" in self._names
                advice = "is empty." if is_named else "is missing: give --tenant or --tenant-field."
                raise Refused(f"`tenant` {advice}")
        elif normalize(write.setdefault("tenant", self.tenant)) != normalize(self.tenant):
            raise Refused("`tenant` is not the one given with --tenant.")

    def _with_dates(self, write: Json) -> Json:
        """Return the put with the dates that stand in `at` or in its metadata."""
        dated = puts.with_dates(write, self.data_fields) if "at" in write else write
        dated = puts.with_metadata_date(dated, self.data_fields)
        for name, at in metadata_deadlines(dated).items():
            if f"/metadata/{name}" not in self.data_fields:
                dated = dated | {name: at}
        if dated is not write:
            for name in (dated.keys() - write.keys()).intersection(_DATES):
                dated[name] = self.dates.read(dated[name], name)
        self._refuse_misnamed_date(dated)
        return dated

    def _put(self, write: Json, row: Json) -> Json:
        if not self.fields.fact:
            return puts.with_fact(self._kept(write, row), self.fact_key, self.data_fields)
        return self._with_fact(self._kept(write, row), self._named_fact(row))

    def _facts(self, write: Json, row: Json, deletion: SoftDelete) -> list[Json]:
        """Return a put for each of a wide row's facts that has a value, or is to be deleted."""
        subject = [_require(row, name) for name in self._fact_names]
        for name, part in zip(self._fact_names, subject, strict=True):
            if not normalize(part):
                raise Refused(f"`{name}` must say whose facts these are.")
        shared, records = self._kept(write, row), []
        for column in self.fact_columns:
            if (content := find(row, column)) in (None, "") and not deletion.is_deleted:
                _require(row, column)
                continue
            parts = [*subject, column]
            if not isinstance(self.fact_key.spec, list):
                parts = [_joined(parts)]
            record = self._with_fact(
                shared | {"content": content}, fact_value(parts, self.fact_key)
            )
            if self.fields.id:
                record["id"] = normalize(write["id"]) and _joined([write["id"], column])
            records.append(record)
        return records

    def _kept(self, write: Json, row: Json) -> Json:
        """Return the write without the fields that nobody asked for, and note their names."""
        kept = write
        if not self._in_record.issuperset(write):
            others = [name for name in write if name not in self._in_record]
            self.unmapped |= dict.fromkeys(filter(self._is_unasked, others))
            if self.only_mapped:
                kept = {name: value for name, value in write.items() if name in self._in_record}
        if not (self.only_mapped and self.data_fields):
            return kept
        data = without_none(**{name: find(row, name) for name in self.data_fields})
        metadata = kept.get("metadata") or {}
        return kept | {"metadata": metadata | data} if data and isinstance(metadata, dict) else kept

    def _is_unasked(self, name: str) -> bool:
        return name not in self._mapped and name not in self.data_fields

    def _with_fact(self, write: Json, fact: Any) -> Json:
        metadata = write.get("metadata") or {}
        if fact is None or not isinstance(metadata, dict):
            return write
        record = dict(write)
        for name in self._moved_to_fact:
            record.pop(name, None)
        record["metadata"] = self.fact_key.put(fact, metadata)
        return record

    def _named_fact(self, row: Json) -> Any:
        return fact_value([_require(row, name) for name in self._fact_names], self.fact_key)

    def _refuse_misnamed_date(self, write: Json) -> None:
        for name, meant in puts.misnamed_dates(write):
            if meant not in self._names and self._is_unasked(name):
                raise Refused(
                    f"`{name}` looks like a date, and would have no effect. Name it with "
                    f"{_DATE_FLAGS[meant]}, or with --data-field if it is only data."
                )

    def _tombstone(self, write: Json, row: Json) -> tuple[Json, bool]:
        """Complete a row that is a delete, a retraction or an erase already."""
        if self.fields.fact and write.get("id") is None and not write.get("everything"):
            write["fact_id"] = self._named_fact(row)
        if name := first_present(write, ("at", *PUT_DATES)):
            return write | {"at": write[name]}, True
        self._refuse_misnamed_date(write)
        if write["op"] == "erase":
            return write | {"at": now(), "up_to_now": True}, False
        return write | {"at": now()}, False

    def _fact(self, write: Json) -> Any:
        metadata = write.get("metadata")
        return self.fact_key.value(metadata) if isinstance(metadata, dict) else None

    def _delete(self, put: Json, deletion: SoftDelete) -> Json:
        """Return a row's delete. It is dated no earlier than the row, so that it covers the row."""
        fact = self._fact(put)
        by_fact = put.get("id") is None and fact is not None
        target = {"fact_id": fact} if by_fact else {"id": put.get("id")}
        at = times.format(max(deletion.at, times.date_of(put)))
        return {"op": "delete", "tenant": put["tenant"], **target, "at": at}

    def _with_id(self, put: Json) -> Json:
        if self.is_table and put.get("content") is None:
            raise Refused("`content` is empty, or no column is named for it with --content-field.")
        return {"id": put["id"] if "id" in put else self._new_id(put), **put}

    def _new_id(self, write: Json) -> str:
        """Return an id for a row with none. A fact and its dates always give the same id."""
        fact = self.fact_key.fact(self._fact(write))
        if not fact:
            if "content" not in write:
                raise Refused(
                    "The row has no `id`, `content` or fact, so it is no record. "
                    "Name its fields, as with --content-field."
                )
            return str(uuid4())
        names = filter(None, (first_present(write, names) for names in (PUT_DATES, DEADLINES[:1])))
        return digest(fact + b"".join(instant(write[n], n).to_bytes(8) for n in names)).hex()


def _dating_field(write: Json) -> str | None:
    is_put = write.get("op") in (None, "put")
    return first_present(write, (*PUT_DATES, "at") if is_put else ("at", *PUT_DATES))


def _may_mean_deleted(value: Any) -> bool:
    try:
        return soft_delete(value, "", wall_clock(), lambda *_: times.FIRST).is_deleted
    except Refused:
        return False


def _joined(parts: list[Any]) -> str:
    return "/".join(map(normalize, parts))


def _require(row: Json, name: str) -> Any:
    if name in row:
        return row[name]
    if (value := find(row, name)) is None:
        raise Refused(f"`{name}` is missing.")
    return value
