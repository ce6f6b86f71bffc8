"""JSON Schemas, made from the types that decode the messages."""

from typing import Any, Literal, NamedTuple

import msgspec

from stilltrue_resolver import Json, Notice, limits, requests, restores, schemas
from stilltrue_resolver import episode_schemas as episodes

from .. import shapes

COMPONENTS = "#/components/schemas/"


class Variant(NamedTuple):
    """One kind of message on a topic, with the rules that its struct does not show.

    The structs leave most fields optional, so that the parser can refuse a missing one with a clear
    message.
    """

    name: str
    type: Any
    ops: tuple[str | None, ...] = ("put", None)  # None means that `op` may be left out
    required: tuple[str, ...] = ("tenant", "id")
    kept: tuple[str, ...] = ()  # fields that are stored as they are, without being decoded
    refused: str = "valid_from"  # a field that the parser decodes only to refuse it


class _SourceTombstone(schemas.EndingMessage, kw_only=True, gc=False):
    kind: Literal["source", "authority", "model"]


_DATED = ("Record", "Connection", "EpisodePut")  # these need `updated_at` or `created_at`
_TOMBSTONE = ("tenant", "at")
_TOMBSTONE_BY_ID = (*_TOMBSTONE, "id")


def _episode_variant(op: str, type: Any) -> Variant:
    required = _TOMBSTONE if issubclass(type, schemas.EndingMessage) else ()
    return Variant(f"Episode{op.title()}", type, (op, None) if op == "put" else (op,), required)


def _request_variant(op: str, type: Any) -> Variant:
    name = f"{op.title().replace('_', '')}Request"
    return Variant(name, type, (op, None) if op == "recall" else (op,), ("tenant",))


INPUTS = {
    "writes": [
        Variant("Record", schemas.RecordMessage, kept=("content",), refused="fact_id"),
        Variant("RecordEnding", schemas.EndingMessage, ("delete", "retract", "erase"), _TOMBSTONE),
        Variant("Restore", restores.RestoreMessage, ("restore",), ("tenant",)),
    ],
    "connections": [
        Variant(
            "Connection", schemas.ConnectionMessage, kept=("contribution", "criterion", "support")
        ),
        Variant("ConnectionEnding", schemas.EndingMessage, ("close", "erase"), _TOMBSTONE_BY_ID),
    ],
    "changes": [
        Variant(
            "Change", schemas.ChangeMessage, required=("tenant", "id", "version", "changed_at")
        ),
        Variant("SourceEnding", _SourceTombstone, ("delete", "erase"), _TOMBSTONE_BY_ID),
    ],
    "episodes": [_episode_variant(op, type) for op, type in episodes.OPS.items()],
    "recalls": [_request_variant(op, type) for op, type in requests.message_types().items()],
}
_RESULTS = (result for op in requests.message_types() for result in shapes.RESULTS[op])
RESPONSES = [*_RESULTS, shapes.Failure]
OUTPUTS: dict[str, list[Any]] = {
    "results": [*RESPONSES, shapes.RECEIPT_PAGE],
    "reassessments": [Notice],
}
TOPICS = (*INPUTS, *OUTPUTS)


class SchemaSet:
    """Makes schemas, and gathers in `named` the definitions that they refer to."""

    def __init__(self, ref_prefix: str = COMPONENTS, over_http: bool = False) -> None:
        self.named: Json = {}
        self._ref_prefix = ref_prefix
        self._over_http = over_http

    def of(self, type: Any) -> Json:
        """Return the schema of a type, which for a struct is a reference."""
        (schema,), named = msgspec.json.schema_components(
            [type], ref_template=f"{self._ref_prefix}{{name}}"
        )
        self.named |= named
        return schema

    def of_topic(self, topic: str) -> Json:
        """Return the schema of any message on a topic."""
        if topic in OUTPUTS:
            return {"anyOf": list(map(self.of, OUTPUTS[topic]))}
        return {"anyOf": [self._variant(variant, topic == "recalls") for variant in INPUTS[topic]]}

    def of_request(self, op: str) -> Json:
        """Return the schema of the request with this `op`."""
        (variant,) = (variant for variant in INPUTS["recalls"] if op in variant.ops)
        return self._variant(variant, is_request=True)

    def inline(self, type: Any) -> Json:
        """Return the definition of a struct itself, rather than a reference to it."""
        schema: Json = self.named.pop(self.of(type)["$ref"].removeprefix(self._ref_prefix))
        return schema

    def _variant(self, variant: Variant, is_request: bool) -> Json:
        schema = self.inline(_describable(variant.type))
        schema["title"] = variant.name
        properties = schema["properties"]
        properties.pop(variant.refused, None)
        required = [*schema.get("required", ()), *variant.required]
        required += [] if None in variant.ops else ["op"]
        required += ["request_id"] if is_request and not self._over_http else []
        for name, field in properties.items():
            properties[name] = _without_null_default(field, name in required)
        properties |= {name: {} for name in variant.kept if name not in properties}
        properties["op"] = {"enum": list(variant.ops)}
        if "candidates" in properties:  # they are decoded a second time, by another type
            properties["candidates"] |= {"maxItems": limits.ITEMS, "items": self._candidate()}
        if variant.name in _DATED:
            schema["anyOf"] = [{"required": ["updated_at"]}, {"required": ["created_at"]}]
        self.named[variant.name] = schema | {"required": list(dict.fromkeys(required))}
        return {"$ref": self._ref_prefix + variant.name}

    def _candidate(self) -> Json:
        reference = self.of(_describable(schemas.CandidateMessage))
        properties = self.named["CandidateMessage"]["properties"]
        properties |= {
            name: _without_null_default(field, False) for name, field in properties.items()
        }
        return reference


def topic_schema(topic: str) -> Json:
    """Return the schema of one topic's messages, as a document of its own."""
    defs = SchemaSet("#/$defs/")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": topic,
        **defs.of_topic(topic),
        "$defs": defs.named,
    }


def without_null(field: Json) -> Json:
    """Return a field's schema without the choice of null."""
    if "anyOf" not in field:
        return field
    choices = [choice for choice in field["anyOf"] if choice != {"type": "null"}]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _describable(type: Any) -> Any:
    """Return the same struct with None for each raw default, which msgspec cannot describe."""
    fields = [
        (field.name, field.type, None if isinstance(field.default, msgspec.Raw) else field.default)
        for field in msgspec.structs.fields(type)
    ]
    return msgspec.defstruct(
        type.__name__,
        fields,
        kw_only=True,
        forbid_unknown_fields=type.__struct_config__.forbid_unknown_fields,
    )


def _without_null_default(field: Json, required: bool) -> Json:
    """Drop a null default, since null means absent, and forbid null in a required field."""
    if field.get("default") is None:
        field = {keyword: value for keyword, value in field.items() if keyword != "default"}
    return without_null(field) if required else field
