"""Hands each request about episodes to the rule that answers it."""

from collections.abc import Callable
from typing import Any

from ..requests import CheckMessage
from ..table import Reading, Table
from . import inquiries, ledger, questions, queues
from .messages import Inquiry

_RULES: dict[str | None, Callable[[Table, Any], Reading[dict[str, Any]]]] = {
    "check": inquiries.check,
    "episodes": inquiries.listing,
    "matches": inquiries.connection_matches,
    "sample": inquiries.sample,
    "questions": questions.listing,
    "test_question": questions.trial,
    "stats": ledger.stats,
    "review": ledger.review,
}


def answer(table: Table, asked: Inquiry | CheckMessage) -> Reading[dict[str, Any]]:
    """Every result says whether matching had caught up."""
    pending = yield from table.settle(lambda: queues.is_pending(table))
    return (yield from _RULES[asked.op](table, asked)) | {"pending": pending}
