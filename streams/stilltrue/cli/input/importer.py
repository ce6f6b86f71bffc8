"""Sends a file's rows in batches, and reports what became of them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

from msgspec import Raw

from stilltrue_resolver import Json, Refused

from ...client.session import Session
from ...client.transport.base import Envelope
from ...client.transport.thread import finish
from ...client.validation.erased import check_puts, list_ids
from ...errors import InvalidMessage
from .. import output
from .mapping import RowMapper
from .rows import Row
from .suspects import Suspects

_BATCH_BYTES = 400_000  # the check of a larger batch would delay other tenants' requests


class Importer:
    """Stores rows, and counts them. A `dry_run` prints each write, and reaches no server."""

    def __init__(
        self, session: Session, mapper: RowMapper, *, as_json: bool, dry_run: bool = False
    ) -> None:
        self._session = session
        self._mapper = mapper
        self._as_json = as_json
        self._dry_run = dry_run
        self._suspects = Suspects(mapper.fact_key, bool(mapper.fact_columns))
        self._batch: list[Envelope] = []
        self._dated_puts: dict[int, tuple[int, Json]] = {}  # line and put, by index in the batch
        self._batch_erases = False
        self._rows = self._bytes = self._stored = self._undated = self._unchecked = 0
        self._erased: list[int] = []  # line numbers
        self._refusals: list[dict[str, Any]] = []  # kept only for a report in JSON
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self.refused = 0

    def store(self, rows: Iterable[Row]) -> None:
        """Send every valid row, name those that are refused, and report. Raise if there is none."""
        try:
            for row in rows:
                self._add(row)
        finally:
            self._finish()
        if not self._rows:
            raise InvalidMessage("The file has no rows.")

    def _finish(self) -> None:
        try:
            self._send()
            self._wait()
        finally:
            self._sender.shutdown(wait=False)
            if self._rows:
                self._report()
                for warning in self._warnings():
                    output.print_error(f"warning: {warning}")

    def _add(self, row: Row) -> None:
        self._rows += 1
        try:
            writes, is_dated = self._mapper.to_writes(row.read())
            envelopes = [self._session.encode_write("writes", write) for write in writes]
        except (Refused, InvalidMessage) as refusal:
            self._refuse(row, self._mapper.in_own_names(str(refusal)))
            return
        for write, envelope in zip(writes, envelopes, strict=True):
            self._suspects.add(row.line, write, is_dated)
            if is_dated and write.get("op") in (None, "put"):
                if self._batch_erases:  # the check must see the file's own erases
                    self._send()
                self._dated_puts[len(self._batch)] = row.line, write
            self._batch_erases |= write.get("op") == "erase"
            self._undated += not is_dated
            self._batch.append(envelope)
            self._bytes += len(envelope.value)
        if self._bytes > _BATCH_BYTES:
            self._send()

    def _refuse(self, row: Row, error: str) -> None:
        self.refused += 1
        output.print_error(f"{row.place}: {error}")
        if self._as_json:
            self._refusals.append({"line": row.line, "error": output.plain(error)})

    def _send(self) -> None:
        """Start sending the batch, once the last one is sent. The next is read meanwhile."""
        batch, dated = self._batch, self._dated_puts
        self._batch, self._dated_puts, self._bytes, self._batch_erases = [], {}, 0, False
        self._wait()
        if self._dry_run:
            for envelope in batch:
                output.print_json(Raw(envelope.value))
            self._stored += len(batch)
        elif batch:
            self._sending = self._sender.submit(self._check_and_send, batch, dated)

    def _wait(self) -> None:
        """Wait for the batch that is being sent, and raise its error."""
        sending, self._sending = self._sending, None
        if sending:
            sending.result()

    def _check_and_send(self, batch: list[Envelope], dated: dict[int, tuple[int, Json]]) -> None:
        puts = {index: put for index, (_, put) in dated.items()}
        checked = finish(check_puts(self._session, "writes", puts))
        finish(self._session.send(checked.safe_to_send(batch)))
        self._erased += [dated[index][0] for index in checked.erased]
        self._unchecked += checked.unchecked
        self._stored += len(batch) - len(checked.erased)

    def _report(self) -> None:
        if self._as_json:
            counts = {"stored": self._stored, "undated": self._undated}
            erasure = {"erased": self._erased, "unchecked": self._unchecked}
            columns = {"left_out": list(self._mapper.unmapped) if self._mapper.only_mapped else []}
            output.print_json(counts | {"refused": self._refusals} | erasure | columns)
            return
        for sentence in self._sentences():
            output.say(sentence)

    def _sentences(self) -> Iterator[str]:
        done = "Would store" if self._dry_run else "Stored"
        yield f"{done} {self._stored:,}, refused {self.refused:,}."
        if self._undated:
            yield f"{self._undated:,} had no date and were dated now; see --time-field."
        if self._mapper.only_mapped and (unmapped := list(self._mapper.unmapped)):
            yield f"Left out: {list_ids(unmapped)}. Keep a column with --data-field."
        if self._erased:
            yield (
                f"{len(self._erased):,} more are dated before an erase that covers them, and were "
                f"not stored. Their lines: {_ranges(self._erased)}."
            )
        if self._unchecked:
            yield (
                f"No worker said whether an erase covers {self._unchecked:,} of them. "
                "Any that one covers will not be stored."
            )

    def _warnings(self) -> Iterator[str]:
        mapper = self._mapper
        for name in sorted(mapper.unseen):
            yield f"No row has `{name}`, so it had no effect."
        if mapper.fields.content and mapper.unmapped and not mapper.only_mapped:
            names = list_ids(list(mapper.unmapped))
            yield f"These fields are stored too: {names}. Leave them out with --only-mapped."
        yield from self._suspects.warnings()


def _ranges(lines: list[int]) -> str:
    """Return line numbers as ranges, such as `2-5, 9`."""
    runs = groupby(enumerate(dict.fromkeys(lines)), lambda pair: pair[1] - pair[0])
    spans = ([line for _, line in run] for _, run in runs)
    return ", ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)
