"""Turns one partition's change events into writes.

Each event is dated by the database, or a microsecond after the event before it if that is later.
So events keep their order, and the same events from the same clock get the same dates.
"""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from stilltrue_resolver import NEVER, Instant, Json, Refused, from_ms, normalize, times

from ..client.adapters.fields import Parts, find, instant
from ..client.async_client import AsyncStillTrue
from ..client.session import TenantSession
from ..client.transport.base import Envelope
from ..client.validation import dates
from ..client.validation.erased import check_puts
from ..errors import InvalidMessage
from ..kafka.consumer import Record
from . import events
from .columns import Columns, Target
from .events import Event
from .row_log import LoggedRow
from .row_states import RowState, RowStates, row_id


class Change(NamedTuple):
    """One event, with the row that it changes and the date that the bridge gives it."""

    record: Record
    event: Event
    row: str  # see `row_id`
    at: Instant


class Batch:
    """Collects the writes and refusals for some events of one partition, but sends nothing."""

    def __init__(self, client: AsyncStillTrue, columns: Columns, states: RowStates, clock: Instant):
        self.clock = clock  # the date of the partition's latest event
        self.writes: list[Envelope] = []
        self.refused: list[tuple[Record, str]] = []
        self.erased = 0  # puts that an erase covers
        self.logged: dict[str, LoggedRow] = {}  # for the row log
        self._puts: dict[int, Json] = {}  # by their positions in `writes`
        self._client = client
        self._fact_key = client.session.parser.fact_key
        self._columns = columns
        self._row_states = states
        self._rows: dict[str, Json] = {}  # as this batch last wrote them

    async def convert(self, records: list[Record]) -> None:
        """Add the writes for these records, with those that store the rows' new states."""
        changes = [change for record in records if (change := self._read_change(record))]
        if not changes:
            return
        states = await self._row_states.read([c.row for c in changes], before=changes[0].at)
        await self._recover_dates(changes, states)
        for change in changes:
            old = states[change.row]
            states[change.row] = await self._apply(change, old)
            self._store_state(change.row, old, states[change.row], change.at)
        checked = await check_puts(self._client.session, "writes", self._puts)
        self.writes, self.erased = checked.safe_to_send(self.writes), len(checked.erased)

    async def delete_missed(self, rows: list[LoggedRow]) -> None:
        """Add the deletes of rows whose own delete events were lost."""
        self.clock = max(self.clock, *(logged.at for logged in rows)) + 1
        states = await self._row_states.read([logged.row for logged in rows], before=self.clock)
        for logged in rows:
            assert logged.target
            old = states[logged.row]
            new = self._end(logged.row, logged.target, self.clock, old, {})
            self._store_state(logged.row, old, new, self.clock)

    def _store_state(self, row: str, old: RowState, new: RowState, at: Instant) -> None:
        if self._columns.key_gives_target:
            old, new = replace(old, target=None), replace(new, target=None)
        if new != old:
            self._add_write(self._row_states.put(row, new, at))

    async def _recover_dates(self, changes: list[Change], states: dict[str, RowState]) -> None:
        """Recover from history the dates of rows that a bridge with another name stored."""
        columns = self._columns

        def lacks_dates(event: Event, state: RowState) -> bool:
            if event.op in ("snapshot", "update") and columns.has_valid_from(event.row):
                return not state.valid_from
            return event.op == "snapshot" and columns.has_dates(event.row) and not state.last_date

        async def recover(change: Change) -> None:
            with suppress(Refused, InvalidMessage):  # the put will be refused, and say why
                target = columns.target(change.event, columns.parse(change.event.row))
                if version := await self._last_version(*target, until=change.at - 1):
                    state, date = states[change.row], times.date_of(version)
                    last = change.at - 1 if version["standing"] == "deleted" else date
                    starts = times.optional(version.get("valid_from"), "valid_from") or date
                    last = max(state.last_date, last)
                    states[change.row] = replace(state, last_date=last, valid_from=starts)

        firsts = {change.row: change for change in reversed(changes)}.values()
        await asyncio.gather(*(recover(c) for c in firsts if lacks_dates(c.event, states[c.row])))

    def _read_change(self, record: Record) -> Change | None:
        """Parse and date a record, or refuse it and return None."""
        try:
            event = events.read(record)
            at = max(event.at or self.clock or from_ms(record.timestamp), self.clock + 1)
            self.clock = at
            return Change(record, event, row_id(self._columns.row_name(event)), at)
        except Refused as refusal:
            self.refused.append((record, str(refusal)))
            return None

    async def _apply(self, change: Change, state: RowState) -> RowState:
        """Add the writes for a change, or refuse it. Return the row's new state."""
        is_put = change.event.op in ("snapshot", "insert", "update")
        try:
            return await self._put(change, state) if is_put else self._delete(change, state)
        except (Refused, InvalidMessage) as refusal:
            if change.event.op != "tombstone":  # it only repeats a delete
                self.refused.append((change.record, str(refusal)))
        if is_put:  # the stored version is no longer true, whatever the new one is
            self._rows.pop(change.row, None)
            with suppress(Refused, InvalidMessage):
                state = self._delete(change, state)
                return replace(state, refused_at=state.last_date or change.at)
        return state

    async def _put(self, change: Change, state: RowState) -> RowState:
        columns, event = self._columns, change.event
        row = columns.parse(event.row)
        deletion = columns.soft_delete(row, from_ms(change.record.timestamp))
        if deletion.is_deleted:
            return self._delete(change, state)
        if unchanged := columns.unchanged(event.row):
            before = await self._previous_row(change, state)
            if missing := [name for name in unchanged if name not in before]:
                raise Refused(f"`{missing[0]}` was left out as unchanged, and is not stored.")
            row |= {name: before[name] for name in unchanged}
        record = deletion.scheduled(columns.record(row, self._fact_key))
        target = columns.target(event, row)
        at, ids = max(self._written_at(change, row), state.last_date + 1), _id_fields(target)
        starts = NEVER
        if columns.has_valid_from(row):
            starts = times.optional(record.get("valid_from"), "valid_from") or at
            # Versions rank by `valid_from`. An earlier one that starts later would outrank this,
            # and one that is still scheduled would come true though its row no longer says so.
            if starts != state.valid_from and state.valid_from > min(starts, max(at, change.at)):
                retraction = {"op": "retract", "grounds": "The row's `valid_from` was changed."}
                self._add_write(retraction | ids | {"at": times.format(at - 1)})
        self._add_write(put := record | ids | {"updated_at": times.format(at)})
        self._puts[len(self.writes) - 1] = put
        self._rows[change.row] = row
        if state.target and list(map(normalize, state.target)) != list(map(normalize, target)):
            at = max(at, self._delete(change, state).last_date)  # the row has moved
        self.logged[change.row] = LoggedRow(change.row, change.at, target)
        return replace(self._next_state(state, target, at, row), valid_from=starts)

    def _written_at(self, change: Change, row: Json) -> Instant:
        """Return the row's own date if it has one that counts, else the event's."""
        column = self._columns.date_column(change.event, row)
        if column is None:
            return change.at
        date = instant(find(row, column), column)
        if dates.is_ahead(date, from_ms(change.record.timestamp)):
            raise dates.dated_ahead(column, date)
        return date

    def _delete(self, change: Change, state: RowState) -> RowState:
        target = self._target_of(change, state)
        return self._end(change.row, target, change.at, state, change.event.row)

    def _end(
        self, row: str, target: Target, changed_at: Instant, state: RowState, values: Json
    ) -> RowState:
        """Add the delete of a row's record, and return the row's new state."""
        self.logged[row] = LoggedRow(row, changed_at, None)
        at = max(changed_at, state.last_date + 1)
        delete = {"op": "delete", **_id_fields(target), "at": times.format(at), "up_to_now": True}
        self._add_write(delete)
        return self._next_state(state, target, at, values)

    def _target_of(self, change: Change, state: RowState) -> Target:
        try:
            return state.target or self._columns.target(change.event, change.event.row)
        except Refused as refusal:
            raise Refused(f"The bridge has never stored this row, and {refusal}") from None

    def _next_state(self, state: RowState, target: Target, at: Instant, row: Json) -> RowState:
        has_dates = state.last_date or self._columns.has_dates(row)
        return replace(state, target=target, last_date=at if has_dates else NEVER)

    async def _previous_row(self, change: Change, state: RowState) -> Json:
        """Return the row as it was before an update; empty if that is not known."""
        if change.event.op != "update":
            return {}
        if change.row in self._rows:
            return self._rows[change.row]
        tenant, id = self._target_of(change, state)
        version = await self._last_version(tenant, id, until=state.last_date or change.at - 1)
        # An erased version has no `tenant`.
        if not version or "tenant" not in version or times.date_of(version) <= state.refused_at:
            return {}
        return dict(self._columns.fields.parts(version, self._fact_key, Parts(id, {})).data)

    async def _last_version(self, tenant: Any, id: Any, until: Instant) -> Json | None:
        """Return the last version written by `until`. A repeated batch finds later ones too."""
        owner = TenantSession(self._client.session, tenant)
        for limit in 1, None:
            versions = (await owner.ask_pages("versions", limit, op="history", id=id))["versions"]
            written = [version for version in versions if times.date_of(version) <= until]
            # History is in order of `valid_from`, which need not be the order of writing.
            if not versions or any(
                "valid_from" not in version and version["standing"] != "retracted"
                for version in written
            ):
                break
        return max(written, key=times.date_of, default=None)

    def _add_write(self, write: Json) -> None:
        """Encode a write. Its dates were checked against the event's time, and not the clock."""
        self.writes.append(self._client.session.encode_write("writes", write, allow_ahead=True))


def _id_fields(target: Target) -> Json:
    return {"tenant": target[0], "id": target[1]}
