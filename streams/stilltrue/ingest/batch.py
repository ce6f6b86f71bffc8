"""Turns one partition's change events into writes.

Each event is dated by the database, or a microsecond after the event before it if that is later.
So events keep their order, and the same events from the same clock get the same dates.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from stilltrue_resolver.clock import from_ms
from stilltrue_resolver.rules import times
from stilltrue_resolver.rules.errors import Refused
from stilltrue_resolver.rules.identity import normal
from stilltrue_resolver.rules.times import NEVER, Instant

from ..client.adapters.fields import Parts
from ..client.answers import Json
from ..client.asynchronous import AsyncStillTrue
from ..client.link import Envelope
from ..errors import InvalidMessage
from ..kafka.consumer import Record
from . import events
from .columns import Columns, Place
from .events import Event
from .notes import Note, Notes


class Change(NamedTuple):
    record: Record
    event: Event
    row: str
    at: Instant


class Batch:
    def __init__(self, client: AsyncStillTrue, columns: Columns, notes: Notes, clock: Instant):
        self.clock = clock
        self.writes: list[Envelope] = []
        self.refused: list[tuple[Record, str]] = []
        self._client = client
        self._fact_key = client.courier.intake.fact_key
        self._columns = columns
        self._notes = notes
        self._rows: dict[str, Json] = {}  # as this batch last wrote them

    async def take(self, records: list[Record]) -> None:
        changes = [change for record in records if (change := self._dated(record))]
        if not changes:
            return
        notes = await self._notes.read((one.row for one in changes), before=changes[0].at)
        for change in changes:
            old = notes[change.row]
            new = notes[change.row] = await self._applied(change, old)
            if self._columns.follows_from_key:
                old, new = replace(old, place=None), replace(new, place=None)
            if new != old:
                self._send(self._notes.write(change.row, new, change.at))

    def _dated(self, record: Record) -> Change | None:
        try:
            event = events.read(record)
            at = max(event.at or self.clock or from_ms(record.timestamp), self.clock + 1)
            self.clock = at
            return Change(record, event, self._columns.row_name(event), at)
        except Refused as refusal:
            self.refused.append((record, str(refusal)))
            return None

    async def _applied(self, change: Change, note: Note) -> Note:
        is_put = change.event.op in ("insert", "update")
        try:
            return await self._put(change, note) if is_put else self._delete(change, note)
        except (Refused, InvalidMessage) as refusal:
            if change.event.op != "tombstone":  # it only repeats a delete
                self.refused.append((change.record, str(refusal)))
        if is_put:  # the stored version is no longer true, whatever the new one is
            self._rows.pop(change.row, None)
            with suppress(Refused, InvalidMessage):
                note = self._delete(change, note)
                return replace(note, refused=note.last or change.at)
        return note

    async def _put(self, change: Change, note: Note) -> Note:
        columns, event = self._columns, change.event
        row = columns.parsed(event.row)
        if unchanged := columns.unchanged(event.row):
            before = await self._before(change, note)
            if missing := [name for name in unchanged if name not in before]:
                raise Refused(f"`{missing[0]}` was left out as unchanged, and is not stored.")
            row |= {name: before[name] for name in unchanged}
        record, place = columns.record(row, self._fact_key), columns.place(event, row)
        at = max(columns.date(row) or change.at, note.last + 1)
        self._send(record | {"tenant": place[0], "id": place[1], "updated_at": times.spell(at)})
        self._rows[change.row] = row
        if note.place and list(map(normal, note.place)) != list(map(normal, place)):
            at = max(at, self._delete(change, note).last)  # the row has moved
        return self._noted(note, place, at)

    def _delete(self, change: Change, note: Note) -> Note:
        place = self._place(change, note)
        at = max(change.at, note.last + 1)
        self._send({"op": "delete", "tenant": place[0], "id": place[1], "at": times.spell(at)})
        return self._noted(note, place, at)

    def _place(self, change: Change, note: Note) -> Place:
        try:
            return note.place or self._columns.place(change.event, change.event.row)
        except Refused as refusal:
            raise Refused(f"The bridge has never stored this row, and {refusal}") from None

    def _noted(self, note: Note, place: Place, at: Instant) -> Note:
        return replace(note, place=place, last=at if self._columns.fields.updated_at else NEVER)

    async def _before(self, change: Change, note: Note) -> Json:
        """The row as it was before an update; empty if that is not known."""
        if change.event.op != "update":
            return {}
        if change.row in self._rows:
            return self._rows[change.row]
        tenant, id = self._place(change, note)
        version = await self._version(tenant, id, until=note.last or change.at - 1)
        if not version or _date(version) <= note.refused or "tenant" not in version:  # or erased
            return {}
        return dict(self._columns.fields.parts(version, self._fact_key, Parts(id, {})).data)

    async def _version(self, tenant: Any, id: Any, until: Instant) -> Json | None:
        """Later ones exist only where this batch is being done again."""
        limit = 1
        while True:
            versions = await self._client.tenant(tenant).history(id=id, limit=limit)
            found = next((one for one in versions if _date(one) <= until), None)
            if found or len(versions) < limit:
                return found
            limit *= 8

    def _send(self, write: Json) -> None:
        self.writes.append(self._client.courier.seal("writes", write))


def _date(version: Json) -> Instant:
    return times.parse(version.get("updated_at") or version["created_at"], "updated_at")
