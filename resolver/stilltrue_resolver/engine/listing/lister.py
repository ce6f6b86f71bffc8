"""Fills a listing's page from the terms that a scan has found.

A page takes a bounded time, so that it holds up no other request for long. It may therefore be
short or empty, and still have a cursor. It lists all that was written before the first page was
asked for, each as it stands when its own page is read.
"""

from collections.abc import Sequence
from math import inf
from secrets import randbits
from time import monotonic

from ...clock import Clock
from ...concurrency import gather_all
from ...messages import results
from ...messages.parser import Parser
from ...messages.reading_schemas import Cursor
from ...messages.requests import Request
from ...rules.queries.listings import Entry
from ...store import budget
from ...store.protocol import Store
from ..fence import includes
from ..loader import Answer
from .listings import BY_MESSAGE, Listing
from .scans import Scans

_PAGE_SECONDS = 0.25
_FIRST_SLICE, _LARGEST_SLICE = 16, 1_000  # terms that are read at once


class Lister:
    """Answers one worker's listings."""

    def __init__(self, store: Store, parser: Parser, clock: Clock) -> None:
        self._store = store
        self._parser = parser
        self._clock = clock
        self._scans = Scans()
        self._worker = randbits(31)

    async def answer(self, requests: Sequence[Request]) -> dict[int, Answer]:
        """Answer those of the requests that are listings, by their positions in `requests`."""
        listings = {n: r for n, r in enumerate(requests) if type(r.body) in BY_MESSAGE}
        answers = await gather_all(map(self._answer, listings.values()))
        return dict(zip(listings, answers, strict=True))

    async def _answer(self, request: Request) -> Answer:
        kind = BY_MESSAGE[type(request.body)]
        listing = kind(self._store, self._clock, self._parser.fact_key, request)
        while True:
            offsets, page = await listing.offsets(), _Page(listing)
            number = page.cursor.scans.setdefault(self._worker, self._scans.next_number())
            await page.fill(self._scans, number)
            if includes(await listing.offsets(), offsets):  # else the store was rewound
                break
        cursor = None if page.is_last else str(page.cursor)
        result = results.ok(request.address, listing.result(page.entries, cursor))
        budget.spend(len(result.value))
        return result, offsets


class _Page:
    """The entries of a page so far, and the cursor after them."""

    def __init__(self, listing: Listing) -> None:
        self.entries: list[Entry] = []
        self.cursor = Cursor.parse(listing.message.cursor)
        self.is_last = False
        self._listing = listing
        self._limit: int = listing.message.limit
        self._bytes = self._terms = 0  # that it has taken, and dealt with
        self._slice = _FIRST_SLICE
        self._deadline = monotonic() + _PAGE_SECONDS

    async def fill(self, scans: Scans, number: int) -> None:
        """Add entries until the page is full, its time is up, or the listing ends."""
        for prefix in self._listing.prefixes:
            start, within = self.cursor.term, self.cursor.within
            while True:
                wait = max(self._deadline - monotonic(), _PAGE_SECONDS / 10)
                if not (scan := await scans.get(self._listing, max(start, prefix), number, wait)):
                    return
                inclusive = within is not None or start < prefix
                terms = scan.following(max(start, prefix), self._slice, inclusive=inclusive)
                if not (terms := [term for term in terms if term.startswith(prefix)]):
                    break
                if len(self.entries) == self._limit:
                    return
                terms, entries = await self._read(terms, within if terms[0] == start else None)
                if not all(map(self._add, entries)):
                    return
                within = entries[-1].within if entries else None
                start = terms[-1] if within is None else entries[-1].term
                if entries and monotonic() > self._deadline:
                    return
                self._resize_slice()
        self.is_last = True

    async def _read(
        self, terms: list[bytes], within: bytes | None
    ) -> tuple[list[bytes], list[Entry]]:
        """Return as many of the terms as a worker can read at once, and their entries."""
        while True:
            try:
                with budget.limit(budget.BATCH_BYTES if terms[1:] else inf):
                    return terms, await self._listing.entries(terms, within)
            except budget.OverBudget:
                terms = terms[: max(1, len(terms) // budget.PARTS)]

    def _add(self, entry: Entry) -> bool:
        """Move the cursor past an entry, unless the page has no room for it."""
        if entry.encoded:
            size = self._bytes + len(entry.encoded) + len(entry.premises) + 1
            if self.entries and (size > results.ROOM or len(self.entries) == self._limit):
                return False
            self.entries.append(entry)
            self._bytes = size
        self._terms += entry.within is None
        self.cursor.term, self.cursor.within = entry.term, entry.within
        return True

    def _resize_slice(self) -> None:
        """Read more at once each time, but not much more than the page has room for."""
        self._slice = min(8 * self._slice, _LARGEST_SLICE)
        if count := len(self.entries):
            room = min(results.ROOM * count // self._bytes, self._limit) - count
            self._slice = min(self._slice, max(room, 0) * self._terms // count + 1)
