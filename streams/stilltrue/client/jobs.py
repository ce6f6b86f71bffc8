"""One reopened connection, as a handler sees it, and what the handler may decide."""

from typing import Any

from msgspec import Struct

from stilltrue_resolver.rules import times

from .answers import Checked, Json
from .tenant import AsyncTenant, date_of
from .use import AsyncUse


class Decision(Struct):
    fields: Json | None  # of the new edition; None closes the connection


class Reopened:
    def __init__(self, checked: Checked) -> None:
        self.id = checked.id
        self.connection = checked.connection or {}
        self.changed = checked.changed
        self.holding = checked.holding

    @property
    def question(self) -> Any:
        """The connection's `receiving_use`."""
        return self.connection.get("receiving_use")

    @property
    def contribution(self) -> Any:
        return self.connection.get("contribution")

    def keep(self) -> Decision:
        """It is still true. What was drawn from it needs no reassessment."""
        return Decision({})

    def revise(self, contribution: Any, **fields: Any) -> Decision:
        return Decision({"contribution": contribution, **fields})

    def close(self) -> Decision:
        """It is no longer needed."""
        return Decision(None)


class AsyncJob(Reopened):
    def __init__(self, tenant: AsyncTenant, checked: Checked, began: str) -> None:
        super().__init__(checked)
        self.tenant = tenant
        self.use = AsyncUse(tenant)
        self.checked = checked
        self._began = began

    async def carry_out(self, decision: Decision) -> None:
        """Dated from when the job began, so that it cannot undo a later erase or close."""
        if decision.fields is None:
            await self.tenant.close(self.id, at=self._began)
            return
        edition = self.connection | {"depends_on": self._premises(), "updated_at": self._began}
        edition |= decision.fields
        origins = edition.pop("drawn_from", None) or self._erasable_premises()
        if origins and edition.get("contribution") == self.contribution:
            edition["drawn_from"] = origins  # the text is the old one, and goes when they do
        await self.tenant.conclude_all([edition])

    def _erasable_premises(self) -> list[Json]:
        premises = self.connection.get("depends_on") or []
        return [premise for premise in premises if premise["kind"] in ("record", "connection")]

    def _premises(self) -> list[Json]:
        """What held stays. What changed gives way to what was used, or else moves up to date."""
        used_kinds = {premise["kind"] for premise in self.use.premises}
        moved = [
            old | {"kind": kind, "id": old.get("current_id", old["id"]), "version": old["current"]}
            for old in self.changed
            if (kind := old["kind"].replace("absence", "record")) not in used_kinds
            and old["current"] is not None
        ]
        self.use.premise(*self.holding, *self.checked.unproven, *moved)
        return self.use.premises


def start_of(began: str, checked: Checked) -> str:
    """`began`, unless the edition being replaced is dated later, as by a fast clock."""
    latest = date_of(checked.connection)
    return began if date_of({"updated_at": began}) > latest else times.spell(latest + 1) or began
