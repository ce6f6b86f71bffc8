"""What `facts`, `sources` and `tenants` list, and in which order.

The engine scans for names, and sorts them by their *terms*. A term is what a name is sorted by,
then a zero byte, then the name. A name's term never changes, so a worker may keep terms for a
while. What a name holds just now is always read from the rows.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.json import Decoder

from ...messages.reading_schemas import Json, SourceEntry
from ...messages.schemas import RecordMessage
from ...state import row_names, timelines
from ...state.transaction import Loading, Transaction
from ...values import limits, raw_json, times
from ...values.fact_key import NAMESPACES_FACT, FactKey
from ...values.ids import EVERY_TENANT, normalize
from ...values.times import Instant
from ..status import fact_index, facts, sources
from ..status.erased import text
from . import lookups

_BEFORE_NAME, _BETWEEN_PARTS = b"\x00", b"\x01"
_ABOVE_SEPARATORS = bytes(min(byte + 2, 255) for byte in range(256))  # UTF-8 ends at 0xf4
_NO_FACT_VALUE = row_names.END
_UUID_START = re.compile(r"[0-9a-f]{1,32}|[0-9a-f]{8}(-[0-9a-f]{0,12}){1,4}", re.I).fullmatch

_decode_record = Decoder(RecordMessage).decode


class Entry(NamedTuple):
    """What a page shows for a term, and where the listing goes on after it."""

    term: bytes
    encoded: bytes | None = None
    within: bytes | None = None  # where the term's entries go on, if it has more
    premises: bytes = b""  # encoded, each followed by a comma


def plain_term(name: bytes) -> bytes:
    """Return the term of a name that is sorted by itself."""
    return _BEFORE_NAME + name


def name_in(term: bytes) -> bytes:
    """Return the name in a term."""
    return term.partition(_BEFORE_NAME)[2]


def fact_terms(tx: Transaction, names: list[bytes], fact_key: FactKey) -> Loading[list[bytes]]:
    """Return the terms of these facts and records. A fact whose text is all gone has none."""
    records = [name for name in names if name.startswith(row_names.RECORD)]
    hashed = [name for name in names if name.startswith(row_names.FACT)]
    yield from _prefetch(tx, hashed)
    values = yield from tx.load_each(hashed, lambda name: _value(tx, name, fact_key))
    return [_NO_FACT_VALUE + plain_term(name) for name in records] + [
        _sortable(list(map(normalize, parts))) + plain_term(name)
        for name, parts in zip(hashed, values, strict=True)
        if parts and parts[0] != NAMESPACES_FACT
    ]


def term_prefixes(prefix: str | list[Any] | None) -> list[bytes]:
    """Return what the terms of the facts under a prefix may start with."""
    if not prefix:
        return [b""]
    *whole, last = _parts(prefix)
    return [_sortable([*map(normalize, whole), form]) for form in forms_of(last)]


def forms_of(prefix: str) -> list[str]:
    """Return a prefix as it is and, if it may start a UUID, as that would be normalized."""
    as_uuid = prefix.replace("-", "").lower() if _UUID_START(prefix) else prefix
    return sorted({prefix, as_uuid})


def starts_with(value: Any, prefix: str) -> bool:
    """Return whether a name starts with a prefix. For a UUID, neither case nor dashes count."""
    key = normalize(value)
    is_uuid = len(key) == 32 and bool(_UUID_START(key))
    return key.startswith(tuple(forms_of(prefix)) if is_uuid else prefix)


def fact_entries(
    tx: Transaction,
    terms: list[bytes],
    fact_key: FactKey,
    prefix: str | list[Any] | None,
    as_of: Instant,
    premises: bool,
) -> Loading[list[Entry]]:
    """Return each term's current record.

    A fact whose value was erased gets no entry at all, so that no cursor repeats its term.
    """

    def entry(term: bytes) -> Entry | None:
        name = name_in(term)
        if not (winner := next(facts.current(tx, name, as_of), None)):
            is_held = name.startswith(row_names.RECORD) or _value(tx, name, fact_key)
            return Entry(term) if is_held else None
        body = winner[1].body or b""
        if prefix and not _is_under(_value_in(body, fact_key), _parts(prefix)):
            return Entry(term)
        pinned: list[Json] = lookups.premises_of(*winner) if premises else []
        return Entry(term, body, premises=b"".join(raw_json.encode(p) + b"," for p in pinned))

    yield from _prefetch(tx, list(map(name_in, terms)))
    return list(filter(None, (yield from tx.load_each(terms, entry))))


def source_entries(tx: Transaction, terms: list[bytes]) -> Loading[list[Entry]]:
    """Return each term's source as this tenant sees it, unless all its editions are erased."""

    def entry(term: bytes) -> Entry:
        name = name_in(term)
        owner = lookups.owner_of(tx, name)
        current = sources.current(owner, name)
        if not (edition := current or sources.labelled(owner, name, None, times.FOREVER)):
            return Entry(term)
        sent: dict[str, Raw] = raw_json.fields(edition.body or b"")
        label, date = (sent["version"], times.format(edition.instant)) if current else (None, None)
        is_shared = owner.tenant == EVERY_TENANT
        source = SourceEntry(row_names.KINDS[name[:1]], sent["id"], is_shared, label, date)
        return Entry(term, raw_json.encode(source))

    return tx.load_each(terms, entry)


def has_text(tx: Transaction, rows: list[bytes]) -> Loading[bool]:
    """Return whether any of these rows, which hold versions, has text that may be shown."""

    def shows(row: bytes) -> bool:
        name, instant = row_names.timeline_and_instant(row)
        timeline = tx.timeline(name)
        copies = timelines.copies_at(tx, name, timeline, instant) if instant else timeline.latest
        return any(text(tx, timeline, copy) for copy in copies)

    tx.prefetch([row_names.TENANT])
    return any((yield from tx.load_each(rows, shows)))


def _prefetch(tx: Transaction, names: list[bytes]) -> Loading[None]:
    """Load these facts and records, and each fact's newest record."""
    tx.prefetch([row_names.TENANT, *names])
    yield
    tx.prefetch(filter(None, (tx.fact(n).newest for n in names if n.startswith(row_names.FACT))))
    yield


def _value(tx: Transaction, fact: bytes, fact_key: FactKey) -> list[Any]:
    """Return the parts of a fact's value, from any version that has its text."""
    return next((_value_in(body, fact_key) for body in _texts(tx, fact)), [])


def _texts(tx: Transaction, fact: bytes) -> Iterator[bytes]:
    for instant, key in tx.read_ahead(fact_index.listed(tx, fact)):
        name = row_names.RECORD + key.encode()
        record = tx.timeline(name)
        for copy in timelines.copies_at(tx, name, record, instant):
            if copy.fact == fact and (body := text(tx, record, copy)):
                yield body


def _value_in(body: bytes, fact_key: FactKey) -> list[Any]:
    value = fact_key.value(_decode_record(body).metadata)
    return value if isinstance(value, list) else [value]


def _parts(prefix: str | list[Any]) -> list[str]:
    parts = prefix if isinstance(prefix, list) else [prefix]
    return [part if isinstance(part, str) else normalize(part) for part in parts]


def _is_under(value: list[Any], prefix: list[str]) -> bool:
    """Return whether a value has all the prefix's parts, of which the last need only begin."""
    *whole, last = prefix
    is_same = list(map(normalize, value[: len(whole)])) == list(map(normalize, whole))
    return is_same and len(value) > len(whole) and starts_with(value[len(whole)], last)


def _sortable(parts: list[str]) -> bytes:
    """Return the start of a value as bytes that sort as its parts do."""
    shifted = (part.encode()[: limits.ID_BYTES].translate(_ABOVE_SEPARATORS) for part in parts)
    return _BETWEEN_PARTS.join(shifted)
