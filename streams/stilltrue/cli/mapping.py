"""Turns a row with a file's own field names into a write."""

from typing import Any
from uuid import uuid4

from msgspec import Struct

from stilltrue_resolver.rules import times
from stilltrue_resolver.rules.errors import Refused
from stilltrue_resolver.rules.identity import FactKey, digest, normal

from ..client.adapters.fields import fact_value, find
from ..client.answers import Json
from ..client.courier import now, now_for_erase
from ..client.memories import dated_now

_YES, _NO = ("true", "yes", "1"), ("", "false", "no", "0")


class Mapping(Struct):
    fact_key: FactKey
    tenant: str | None
    fields: dict[str, str]  # the file's name, by stilltrue's: tenant, id, content, updated_at
    fact: list[str]
    deleted: str | None

    def write(self, row: Json) -> Json:
        deleted = self._is_deleted(row)
        mapped = {
            ours: _field(row, theirs)
            for ours, theirs in self.fields.items()
            if not (deleted and ours == "content")
        }
        if "updated_at" in mapped and mapped["updated_at"] in (None, ""):
            raise Refused(f"`{self.fields['updated_at']}` is empty.")
        used = {*self.fields.values(), self.deleted}
        write = {name: value for name, value in row.items() if name not in used} | mapped
        self._name_tenant(write)
        if self.fact:
            self._name_fact(write, row)
        if write.get("op") not in (None, "put"):
            return {"at": now_for_erase() if write["op"] == "erase" else now()} | write
        write = dated_now(write)
        return self._deletion(write) if deleted else {"id": self._id(write)} | write

    def is_dated(self, row: Json) -> bool:
        return "updated_at" in self.fields or any(map(row.get, ("updated_at", "created_at", "at")))

    def _is_deleted(self, row: Json) -> bool:
        flag = normal(_field(row, self.deleted, None)).strip().lower() if self.deleted else ""
        if flag not in _YES + _NO:
            raise Refused(f"`{self.deleted}` must be true or false.")
        return flag in _YES

    def _name_tenant(self, write: Json) -> None:
        if self.tenant is None:
            if write.get("tenant") is None:
                raise Refused("`tenant` is missing: give --tenant or --tenant-field.")
        elif normal(write.setdefault("tenant", self.tenant)) != normal(self.tenant):
            raise Refused("`tenant` is not the one given with --tenant.")

    def _name_fact(self, write: Json, row: Json) -> None:
        parts = [_field(row, name) for name in self.fact]
        value = fact_value(parts, self.fact_key)
        metadata = write.get("metadata") or {}
        if isinstance(metadata, dict) and value is not None:
            write["metadata"] = self.fact_key.placed(value, metadata)
            for name in self.fact:  # the fact value now stands in the metadata
                if name not in ("id", "content", "tenant"):
                    write.pop(name, None)

    def _fact(self, write: Json) -> Any:
        metadata = write.get("metadata")
        return self.fact_key.value(metadata) if isinstance(metadata, dict) else None

    def _deletion(self, write: Json) -> Json:
        fact = self._fact(write)
        by_fact = write.get("id") is None and fact is not None
        target = {"fact_id": fact} if by_fact else {"id": write.get("id")}
        at = write.get("updated_at") or write["created_at"]
        return {"op": "delete", "tenant": write["tenant"], **target, "at": at}

    def _id(self, write: Json) -> str:
        """For a row with none. It follows from fact and date, so a second import adds nothing."""
        if "id" in write:
            return ""
        fact = self.fact_key.fact(self._fact(write))
        date = write.get("updated_at") or write.get("created_at")
        if not fact or not isinstance(date, str | int | float):
            return str(uuid4())
        return digest(fact + times.parse(date, "updated_at").to_bytes(8)).hex()


def _field(row: Json, name: str, *default: Any) -> Any:
    value = find(row, name)
    if value is None and name not in row and not default:
        raise Refused(f"`{name}` is missing.")
    return value
