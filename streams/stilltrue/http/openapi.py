"""The OpenAPI document."""

from importlib.metadata import version
from typing import Any

from ..client import wire
from ..client.answers import Json
from . import shapes
from .schemas import ANSWERS, INPUTS, Catalogue, without_null

_FAILURES = {
    400: "The message or the query is malformed. The error names the field.",
    401: "The worker has tokens, and this request has none of them.",
    403: "The token is not for this tenant, or the request came from another site.",
    413: "A message, a list or a result is past its limit.",
    503: "The workers are behind, or a server does not answer. Sending it again is safe.",
    504: "The erase is stored, but its receipt did not come in time.",
}
_PRIVATE = (401, 403, 503)
_SUMMARIES = {
    "writes": "Put, delete, retract or erase records",
    "connections": "Store, close or erase conclusions and their premises",
    "changes": "Announce an edition of a source, authority or model",
    "episodes": "Keep, correct, close or erase observations",
}
_DATE = "2026-06-01T09:00:00Z"
_PREMISE = {"kind": "source", "id": "manual", "version": "7"}
EXAMPLES: dict[str, Json] = {
    "writes": {
        "id": "m2",
        "content": "Berlin",
        "metadata": {"fact_id": "city"},
        "updated_at": _DATE,
    },
    "connections": {
        "id": "c1",
        "contribution": "Resend",
        "depends_on": [_PREMISE],
        "updated_at": _DATE,
    },
    "changes": _PREMISE | {"changed_at": _DATE},
    "episodes": {
        "id": "e1",
        "observation": "An analyst removes duplicates after each export",
        "purpose": "support follow-up",
        "expires_at": "2099-01-01",
        "updated_at": _DATE,
    },
    "recalls": {"candidates": [{"id": "m2", "score": 0.9}], "current_fact_resolver": {}},
}


def document(has_tokens: bool) -> Json:
    paths = _Paths()
    return {
        "openapi": "3.1.0",
        "info": info(),
        "security": [{"token": []}] if has_tokens else [],
        "paths": {f"/v1/{topic}": {"post": paths.post(topic)} for topic in INPUTS} | paths.gets(),
        "components": {
            "schemas": paths.catalogue.named,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def info() -> Json:
    about = "Current facts and still-valid conclusions for agent memory and RAG."
    return {"title": "stilltrue", "version": version("stilltrue"), "description": about}


class _Paths:
    def __init__(self) -> None:
        self.catalogue = Catalogue(over_http=True)

    def post(self, topic: str) -> Json:
        if topic == "recalls":
            most, one = wire.REQUESTS_IN_A_LIST, {"anyOf": list(map(self.catalogue.of, ANSWERS))}
            summary = "Resolve search hits, or ask about history and connections"
            answer = _json({"anyOf": [one, {"type": "array", "items": one}]})
            operation = self._operation(topic, summary, answer, (400, 413, *_PRIVATE))
        else:
            most, answer = wire.WRITES_IN_A_LIST, _json(self.catalogue.of(shapes.Accepted))
            failures = (400, 413, 504, *_PRIVATE)
            operation = self._operation(
                topic, _SUMMARIES[topic], answer, failures, shapes.WriteQuery
            )
        message = self.catalogue.of_topic(topic)
        either = {"anyOf": [message, {"type": "array", "items": message, "maxItems": most}]}
        content = _json(either, example={"tenant": "acme"} | EXAMPLES[topic])
        return operation | {"requestBody": {"required": True, "content": content}}

    def gets(self) -> Json:
        def get(name: str, summary: str, shape: Any, *rest: Any) -> Json:
            return {"get": self._operation(name, summary, _json(self.catalogue.of(shape)), *rest)}

        public: Json = {"security": []}
        found = {
            "/v1/notices": {"get": self._notices()},
            "/v1/dead-letters": get(
                "dead_letters",
                "Messages refused on the topics",
                shapes.Letters,
                (400, *_PRIVATE),
                shapes.LettersQuery,
            ),
            "/v1/overview": get("overview", "Lag and work owed", shapes.Overview, _PRIVATE),
            "/v1/caller": get("caller", "What this token reaches", shapes.Caller, _PRIVATE),
            "/healthz": get("health", "Whether the loops turn", shapes.Healthy, (403, 503)),
            "/readyz": get("readiness", "Whether both servers answer", shapes.Healthy, (403, 503)),
        }
        for path in ("/healthz", "/readyz"):
            found[path]["get"] |= public
        return found

    def _notices(self) -> Json:
        events = {"text/event-stream": {"x-data": self.catalogue.of_topic("reassessments")}}
        summary = "Follow notices, as server-sent events"
        operation = self._operation(
            "notices", summary, events, (400, *_PRIVATE), shapes.NoticesQuery
        )
        resume = {"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}}
        operation["parameters"].append(resume)
        return operation

    def _operation(
        self, name: str, summary: str, content: Json, failures: tuple[int, ...], query: Any = None
    ) -> Json:
        failure = _json(self.catalogue.of(shapes.Failure))
        fields = self.catalogue.inline(query)["properties"] if query else {}
        return {
            "operationId": name,
            "summary": summary,
            "parameters": [
                {"name": field, "in": "query", "schema": without_null(schema)}
                for field, schema in fields.items()
            ],
            "responses": {"200": {"description": "Done.", "content": content}}
            | {str(n): {"description": _FAILURES[n], "content": failure} for n in sorted(failures)},
        }


def _json(schema: Json, **more: Any) -> Json:
    return {"application/json": {"schema": schema, **more}}
