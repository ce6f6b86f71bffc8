"""Answers `check` and `list`. Statuses are computed from premises, never read from a notice."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw
from msgspec.structs import asdict

from ...errors import Refused
from ...messages import results
from ...messages.fields import use_of
from ...messages.requests import start_of
from ...messages.result_schemas import Checked, Checks, ConnectionPage
from ...messages.schemas import CheckMessage, ListMessage
from ...state import row_names
from ...state.transaction import IndexRange, Loading, Transaction
from ...values import limits, raw_json
from ...values.ids import Key, key_of, normalize
from ..status.connections import Evaluation, Evaluator
from ..updates import notices

_LIST_BYTES = 8_000_000  # of connections, after which a page of a list ends


def check(tx: Transaction, request: CheckMessage) -> Loading[Checks]:
    """Return the status of the connections that a request names, by their ids or by their use."""
    if (ids := request.connection_ids) is not None:
        evaluations = yield from _evaluate(tx, list(map(normalize, ids)))
        return _all_that_fit(_checked(tx, *pair) for pair in zip(evaluations, ids, strict=True))
    prefix = row_names.used_for(use_of(request.receiving_use, request.conditions))
    members = yield from tx.load(lambda: tx.page(IndexRange(prefix, b"", limits.ITEMS + 1)))
    if len(members) > limits.ITEMS:
        raise Refused(f"Over {limits.ITEMS:,} connections have this `receiving_use`.", "too_large")
    keys = list(map(row_names.unranked, members))
    evaluations = yield from _evaluate(tx, keys)
    return _all_that_fit(_checked(tx, e, e.id) for e in evaluations if e.status != "erased")


def list_connections(tx: Transaction, request: ListMessage) -> Loading[ConnectionPage]:
    """Return a page of connections. With a filter it may be short or empty, yet have a cursor."""
    target = request.kind and row_names.timeline(request.kind, key_of(request.id, "id"))
    prefix = row_names.pins(target) if target else row_names.CONNECTIONS
    size = limits.ITEMS if target or request.status else request.limit + 1
    members = yield from tx.load(
        lambda: tx.page(IndexRange(prefix, start_of(request.cursor), size))
    )
    keys = [row_names.split_edition(m)[0] if target else row_names.unranked(m) for m in members]
    evaluations = yield from _evaluate_some(tx, list(dict.fromkeys(keys)))
    matching = [
        evaluation
        for evaluation in evaluations
        if request.status in (None, evaluation.status)
        and (not target or any(p.premise.target == target for p in evaluation.support.states))
    ]
    starts = [row_names.ranked(evaluation.key) for evaluation in matching]
    if evaluations and (len(members) == size or evaluations[-1].key != keys[-1]):  # more may follow
        starts.append(row_names.ranked(evaluations[-1].key) + row_names.END)
    entries = [results.trimmed(asdict(_checked(tx, e, e.id))) for e in matching[: request.limit]]
    return ConnectionPage(*results.page(starts, entries))


def _evaluate(tx: Transaction, keys: list[Key]) -> Loading[list[Evaluation]]:
    tx.prefetch(map(row_names.last_notice, keys))
    evaluator = Evaluator(tx, limits.CHECK_VISITS)
    yield from evaluator.evaluate(keys)
    return [evaluator.evaluations[key] for key in keys]


def _evaluate_some(tx: Transaction, keys: list[Key]) -> Loading[list[Evaluation]]:
    """Evaluate the first of these connections, and stop early if they are large."""
    evaluator, evaluations, size = Evaluator(tx), list[Evaluation](), 0
    for some in results.slices(keys):
        tx.prefetch(map(row_names.last_notice, some))
        new = yield from evaluator.evaluate(some)
        evaluations += [evaluator.evaluations[key] for key in some]
        if (size := size + sum(len(e.edition.body or b"") for e in new if e.edition)) > _LIST_BYTES:
            break
    return evaluations


def _checked(tx: Transaction, evaluation: Evaluation, id: object) -> Checked:
    edition, status = evaluation.edition, evaluation.status
    is_hidden = status == "erased" or evaluation.unsure
    body: Any = Raw(edition.body) if edition and edition.body and not is_hidden else None
    is_due = notices.last_notice(tx, evaluation.key).fingerprint != notices.fingerprint(evaluation)
    premises = evaluation.support.sorted_premises()
    return Checked(id, status, **premises, connection=body, notice_due=is_due)


def _all_that_fit(connections: Iterable[Checked]) -> Checks:
    """Encode the entries one by one, to give up as soon as the result is too large."""
    entries: list[Any] = []
    size = 0
    for connection in connections:
        entries.append(Raw(raw_json.encode(connection)))
        if (size := size + len(entries[-1])) > limits.MESSAGE_BYTES:
            raise results.too_large()
    return Checks(entries)
