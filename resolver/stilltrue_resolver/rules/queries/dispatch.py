"""Hands each request to the rule that answers it."""

from typing import Any, cast

from ...errors import Refused
from ...messages import reading_schemas, requests, results, schemas
from ...messages.parser import Parser
from ...messages.requests import RecallRequest, Request
from ...state import row_names
from ...state.jobs import Outgoing
from ...state.transaction import Loading, Transaction
from ...values import times
from ...values.ids import normalize
from ..episodes import hooks
from . import check, erased_messages, history, impact, lookups, recall


def first_rows(request: Request) -> set[bytes]:
    """Return the rows to load before `answer` starts, which saves it a step."""
    return recall.first_rows(request.body) if type(request.body) is RecallRequest else set()


def answer(parser: Parser, tx: Transaction, request: Request) -> Loading[Outgoing]:
    """Return the encoded result of a request, or its error."""
    body = request.body
    try:
        if isinstance(body, RecallRequest):
            return results.ok(request.address, (yield from recall.resolve(tx, body)))
        return results.ok(request.address, (yield from _result(parser, body, tx)))
    except Refused as refusal:
        return results.error(request.address, refusal.code, str(refusal))


def _result(parser: Parser, body: object, tx: Transaction) -> Loading[object]:
    match body:
        case schemas.RecallMessage():  # it has no resolver
            return {"memories": body.candidates}
        case schemas.CheckMessage(episode_ids=None):
            return (yield from check.check(tx, body))
        case schemas.ListMessage():
            return (yield from check.list_connections(tx, body))
        case schemas.HistoryMessage():
            name, start = requests.history_target(parser, body), requests.start_of(body.cursor)
            return (yield from history.history(tx, name, start, body.limit))
        case reading_schemas.GetMessage():
            fact, as_of = parser.fact(body.fact_id), times.optional(body.as_of, "as_of")
            return (yield from lookups.get(tx, fact, as_of or times.FOREVER, body.include_premises))
        case reading_schemas.EditionsMessage():
            name = row_names.timeline(body.kind, normalize(body.id))
            return (
                yield from lookups.editions(tx, name, requests.start_of(body.cursor), body.limit)
            )
        case requests.ErasedRequest():
            return (yield from erased_messages.erased(tx, body.messages))
        case schemas.ImpactMessage():
            write = requests.hypothesis(parser, body, tx.now + 1)
            return (yield from impact.impact(tx, write, body.as_heard))
    return (yield from hooks.answer(tx, cast(Any, body)))
