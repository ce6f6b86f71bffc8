"""Maps a store's fields to a record's, and back."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stilltrue_resolver import FactKey, Json, Refused, normalize, times

from ..encoding import as_json, encode, refusals, without_none
from ..types import When

# Stamps are the fields that stilltrue adds to a hit's metadata in the caller's own store.
# Their values are strings, since some stores take nothing else.
DATE, TENANT, SOURCE = "stilltrue_at", "stilltrue_tenant", "stilltrue_source"
VALIDITY = {field: f"stilltrue_{field}" for field in ("valid_from", "valid_until", "expires_at")}
STAMPS = DATE, TENANT, SOURCE, *VALIDITY.values()

# Fields of a record whose key your own store does not hold. The first says whether the client's
# hook chose that key, and the second when the record was moved to it.
CHOSEN, MOVED = "fact_chosen", "fact_moved_at"

_NAMEABLE = ("tenant", "content", "updated_at", *VALIDITY)
_USUAL_TEXT = ("content", "text", "page_content", "document", "data")

_pointer = lru_cache(maxsize=256)(FactKey)


class Parts(NamedTuple):
    """A hit's contents, independent of its library's type."""

    id: Any
    data: Mapping[str, Any]  # its metadata, payload or value; all of a plain dict
    text: Any = None  # if the library keeps it apart from the data
    date: When | None = None  # likewise
    extra: Mapping[str, Any] = {}  # further fields to store, from which to rebuild the hit
    namespace: tuple[str, ...] = ()  # hits in different namespaces are different facts


class Fields(Struct, frozen=True, kw_only=True):
    """Says which of your own fields hold a record's id, text, fact and dates.

    Pass it as `fields=` together with plain dicts, or with a library's hits, where it describes
    their metadata. For example: `Fields(id="pk", content="body", fact="topic")`. Each value is a
    field's name, or a JSON pointer such as `/doc/title`.

    `id` names the id and `score` the search's score. `content` names the text; in a dict, it is by
    default the first of `content`, `text`, `page_content`, `document` and `data`. `metadata` names
    a nested dict of metadata; without one, all other fields are the metadata. `fact` names the
    field, or lists the fields, that say which fact a row states. `updated_at`, `valid_from`,
    `valid_until` and `expires_at` name those dates, and `tenant` the row's tenant.

    Its methods are for stilltrue's own use.
    """

    id: str = "id"
    content: str | None = None
    metadata: str | None = None
    fact: str | list[str] | None = None
    updated_at: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    expires_at: str | None = None
    tenant: str | None = None
    score: str = "score"

    def guessed(self, data: Mapping[str, Any]) -> "Fields":
        """Return a copy with `content` and `metadata` guessed from a row, unless they are set."""
        text = next((name for name in _USUAL_TEXT if isinstance(data.get(name), str)), None)
        nested = "metadata" if isinstance(data.get("metadata"), dict) else None
        return replace(self, content=self.content or text, metadata=self.metadata or nested)

    @property
    def names(self) -> dict[str, str]:
        """The row's own name for each of the tenant, the text and the dates that is named here."""
        return {field: name for field in _NAMEABLE if (name := getattr(self, field))}

    def named(self, data: Mapping[str, Any]) -> Json:
        """Return the row's values for `names`, under the names that a record has for them."""
        return {field: find(data, name) for field, name in self.names.items()}

    def record(self, parts: Parts, fact_key: FactKey) -> Json:
        """Return the hit as a record, with only the dates that are named here; see `dates`."""
        data, stamped = parts.data, self._metadata(parts.data)
        metadata, source = unstamped(stamped), _source(stamped.get(SOURCE))
        fact = self._fact(data, metadata, fact_key)
        named = self.named(data)
        body = self._body(parts, named.pop("content", parts.text), metadata)
        if source:  # keep a chunk's metadata apart: moving to another page is not a change
            body["annotations"] = body.pop("metadata", None)
        if parts.namespace and fact_key.fact(_json_value(fact)):
            body["fact_in_namespace"], fact = fact, namespaced(fact, parts.namespace)
        body["metadata"] = with_fact(body.get("metadata", {}), fact, fact_key)
        return without_none(
            tenant=named.pop("tenant", stamped.get(TENANT)),
            id=parts.id,
            **body,
            source=source,
            **named | dict(parts.extra),
        )

    def dates(self, parts: Parts) -> Json:
        """Return when the hit was written, when it becomes true and when it ends."""
        written = self._date(parts.data, self.updated_at, DATE, "updated_at")
        dates = {
            "updated_at": written or parts.date or self._date(parts.data, "created_at"),
            **{field: self._validity(parts.data, field) for field in VALIDITY},
        }
        ends = filter(None, [dates["valid_until"], parts.extra.get("valid_until")])
        return without_none(**dates | {"valid_until": min(ends, key=instant, default=None)})

    def date_of_write(self, parts: Parts) -> str | None:
        """Return the date that the caller gave a new version, if any.

        A stamp does not count, since it dates the version that the item was read from. `created_at`
        counts only for an item with no id, since it may be that of a record now being rewritten.
        """
        if self.updated_at:
            return self._date(parts.data, self.updated_at)
        if DATE in self._metadata(parts.data):
            return None
        return self._date(parts.data, "updated_at", "created_at" if parts.id is None else None)

    def parts(self, record: Json, fact_key: FactKey, like: Parts) -> Parts:
        """Return a record as the parts of a hit that is laid out `like` this one."""
        text = record.get("content")
        metadata = _dict_field(record, "annotations") | _dict_field(record, "metadata")
        if "fact_in_namespace" in record:
            metadata = fact_key.put(record["fact_in_namespace"], metadata)
        if CHOSEN in record:
            metadata = _without_fact(metadata, fact_key)
        date = record.get(times.date_field(record))
        data = self._with_metadata(_dict_field(record, "columns"), metadata)
        if self.content:
            data, text = _put(data, self.content, text), None
        elif like.text is None and isinstance(text, dict):
            data, text = text, None
        for name, value in self._named_values(record, date, fact_key.value(metadata)):
            data = data if find(data, name) is not None else _put(data, name, value)
        tenant, source = self._metadata(like.data).get(TENANT), record.get("source")
        stamps = stamps_of(None if self.updated_at else date, tenant=tenant, source=source)
        stamps |= self.validity_stamps(data, record)
        return Parts(record["id"], self.stamped(data, stamps), text, date, record)

    def validity_stamps(self, data: Mapping[str, Any], record: Json) -> Json:
        """Return stamps for the record's dates that a reader without `Fields` would miss."""
        present = self.flattened(data)
        stamps = {}
        for field, stamp in VALIDITY.items():
            date = None if present.get(field) else _formatted(record.get(field), field)
            if date or stamp in present:  # mem0 merges metadata, so an old stamp is emptied
                stamps[stamp] = date or ""
        return stamps

    def stamped(self, data: Mapping[str, Any], stamps: Json) -> Json:
        """Return a copy of the data with the stamps in its metadata."""
        if self.metadata is None or not stamps:
            return {**data, **stamps}
        return self._with_metadata(data, self._metadata(data) | stamps)

    def flattened(self, data: Mapping[str, Any]) -> Json:
        """Return the data with its metadata's fields at the top level, as a filter names them."""
        return {**data, **self._metadata(data)}

    def _validity(self, data: Mapping[str, Any], field: str) -> str | None:
        """Return a validity date. A named field that is empty means none, whatever a stamp says."""
        name = getattr(self, field)
        if name is not None and has_field(data, name):
            return self._date(data, name)
        return self._date(data, field, VALIDITY[field])

    def _date(self, data: Mapping[str, Any], *names: str | None) -> str | None:
        """Return, in RFC 3339, the first of these fields that the data or its metadata has."""
        metadata = self._metadata(data) if self.metadata else data
        for name in filter(None, names):
            if date := _formatted(find(data, name), name) or _formatted(find(metadata, name), name):
                return date
        return None

    def _with_metadata(self, data: Mapping[str, Any], metadata: Json) -> Json:
        return _put(data, self.metadata, metadata) if self.metadata else metadata

    def _metadata(self, data: Mapping[str, Any]) -> Json:
        if self.metadata is None:
            return {name: value for name, value in data.items() if name != self.content}
        metadata = find(data, self.metadata) or {}
        if not isinstance(metadata, Mapping):
            raise Refused(f"`{self.metadata}` must be an object, to serve as the metadata.")
        return dict(metadata)

    def _body(self, parts: Parts, content: Any, metadata: Json) -> Json:
        data = parts.data
        if content is None and self.content is None:  # no text stands out, so all of it is the text
            return {"content": self._with_metadata(data, metadata) or None}
        rest = data.keys() - {self.content, self.metadata} if self.metadata else ()
        columns = {name: data[name] for name in data if name in rest}
        return {"content": content, "metadata": metadata, "columns": columns or None}

    def _fact(self, data: Mapping[str, Any], metadata: Json, fact_key: FactKey) -> Any:
        if self.fact is None:
            return fact_key.value(metadata)
        return fact_value([find(data, name) for name in self.fact_names], fact_key)

    @property
    def fact_names(self) -> list[str]:
        """The fields that `fact` names, as a list."""
        return [self.fact] if isinstance(self.fact, str) else self.fact or []

    def _named_values(self, record: Json, date: Any, fact: Any) -> list[tuple[str, Any]]:
        values = fact if isinstance(fact, list) else [fact]
        pairs = [(self.updated_at, date), (self.tenant, record.get("tenant"))]
        pairs += [(getattr(self, field), record.get(field)) for field in VALIDITY]
        pairs += zip(self.fact_names, values, strict=False)
        return [(name, value) for name, value in pairs if name and value is not None]


def find(data: Mapping[str, Any], name: str | None) -> Any:
    """Return the value of a field, or None. `name` may be a JSON pointer."""
    if name is None:
        return None
    if name in data:
        return data[name]
    return _pointer(name).value(dict(data)) if name.startswith("/") else None


def has_field(data: Mapping[str, Any], name: str) -> bool:
    """Return whether the field is there, even if it is null. A pointer must lead to a value."""
    return name in data or find(data, name) is not None


def fact_value(parts: list[Any], fact_key: FactKey) -> Any:
    """Return the fact value that has these parts, or None if one is empty."""
    if None in parts or "" in parts:
        return None
    value = parts if isinstance(fact_key.spec, list) or len(parts) > 1 else parts[0]
    fact_key.placed(_json_value(value), {})  # refuses a value that does not fit the key
    return value


def with_fact(metadata: Json, fact: Any, fact_key: FactKey) -> Json:
    """Return metadata that names this fact, or the same metadata if the fact is not valid."""
    fact = _json_value(fact)
    fits = fact_key.fact(fact) and fact != fact_key.value(metadata)
    return fact_key.placed(fact, metadata) if fits else metadata


def namespaced(fact: Any, namespace: tuple[str, ...]) -> Any:
    """Return the fact value that stands for `fact` within one namespace."""
    if isinstance(fact, list):
        return [namespaced(fact[0], namespace), *fact[1:]]
    return encode([normalize(_json_value(fact)), *namespace]).decode()


def only_fact(record: Json, fact_key: FactKey) -> Json:
    """Return metadata that names the record's fact, and holds nothing else."""
    return with_fact({}, fact_key.value(record.get("metadata")), fact_key)


def stamps_of(date: When | None, *, tenant: Any = None, source: Any = None) -> Json:
    """Return the stamps for those of these values that are not None."""
    stamps = {
        DATE: _formatted(date, "updated_at"),
        TENANT: None if tenant is None else str(tenant),
        SOURCE: encode(source).decode() if isinstance(source, dict) else None,
    }
    return without_none(**stamps)


def stamped_source(record: Mapping[str, Any]) -> Json:
    """Return the `source` of a chunk that has it only as a stamp in its metadata; else nothing."""
    metadata = record.get("metadata")
    if not isinstance(metadata, dict) or SOURCE not in metadata or "source" in record:
        return {}
    with refusals():
        return without_none(source=_source(metadata[SOURCE]))


def unstamped(data: Mapping[str, Any]) -> Json:
    """Return a copy of the data without its stamps."""
    return {name: value for name, value in data.items() if name not in STAMPS}


def instant(date: Any, field: str = "updated_at") -> times.Instant:
    """Parse a date of any accepted type. A refusal names `field`."""
    date = _json_value(date)
    return times.parse(date if isinstance(date, (str, int, float)) else "?", field)


def _without_fact(metadata: Json, fact_key: FactKey) -> Json:
    nothing = [None] * len(fact_key.spec) if isinstance(fact_key.spec, list) else None
    emptied = fact_key.put(nothing, metadata)
    return {name: emptied[name] for name in metadata if emptied[name] is not None}


def _json_value(value: Any) -> Any:
    """Convert a UUID, a date or a NumPy number to its JSON form."""
    return value if value is None or isinstance(value, (str, int)) else as_json(value)


def _dict_field(record: Json, field: str) -> Json:
    value = record.get(field)
    return value if isinstance(value, dict) else {}


def _put(data: Mapping[str, Any], name: str, value: Any) -> Json:
    return FactKey(name).put(value, dict(data))


def _formatted(date: Any, field: str) -> str | None:
    return None if date is None or date == "" else times.format(instant(date, field))


def _source(stamp: Any) -> Json | None:
    try:
        return msgspec.json.decode(stamp, type=Json) if stamp else None
    except (msgspec.DecodeError, TypeError):
        raise Refused(f"`{SOURCE}` is not what `publish_chunks` wrote.") from None
