"""Answers `impact`: which connections a message would reopen or erase, without storing it."""

from collections.abc import Iterable
from itertools import islice

from ...errors import Refused
from ...messages.result_schemas import Impact, Impacts
from ...messages.writes import Write
from ...state import row_names
from ...state.transaction import Loading, Transaction
from ...values import limits
from ...values.ids import EVERY_TENANT, Key
from ..status import fact_index, sources
from ..status.connections import Evaluator
from ..updates import notices, writes


def impact(tx: Transaction, write: Write, as_heard: bool) -> Loading[Impacts]:
    """Apply a write to a fork of the rows, and report the dependants whose status changes."""
    fork = tx.fork()
    is_shared = write.tenant == EVERY_TENANT
    if as_heard and write.name[:1] in row_names.SOURCES:
        is_shared = not (yield from tx.load(lambda: sources.has_changes(tx, write.name)))
    target = fork.shared if is_shared else fork
    target.prefetch(writes.first_rows([write]))
    yield
    if write.name.startswith(row_names.RECORD):  # whole, since statuses compare its text
        yield from tx.load(lambda: target.timeline(write.name))
    yield from writes.apply(target, [write])

    before, after = Evaluator(tx), Evaluator(fork)
    changed_rows, impacts = target.saved_rows(), []
    seen: set[Key] = set()
    while changed_rows:
        dependants = yield from tx.load_each(changed_rows, lambda name: _dependants(tx, name))
        keys = sorted(set[Key]().union(*dependants) - seen, key=row_names.ranked)
        seen.update(keys)
        if len(seen) > limits.CHECK_VISITS:
            raise Refused(f"It reaches over {limits.CHECK_VISITS:,} connections.", "too_large")
        yield from before.evaluate(keys)
        yield from after.evaluate(keys)
        for key in keys:
            old, new = before.evaluations[key], after.evaluations[key]
            if notices.fingerprint(old) != notices.fingerprint(new):
                broken = new.support.sorted_premises()["changed"]
                impacts.append(Impact(new.id, old.status, new.status, broken))
        changed_rows = [row_names.timeline("connection", key) for key in keys]
    return Impacts(impacts)


def _dependants(tx: Transaction, name: bytes) -> list[Key]:
    """Return the connections that a change to a row may affect.

    Those are its watchers, and those that pin it: a new connection does not watch anything yet.
    """
    if name == row_names.TENANT:
        return [row_names.unranked(member) for member in _members(tx, row_names.CONNECTIONS)]
    keys = [member.decode() for member in _members(tx, row_names.watchers(name))]
    pinned = [name]
    if name.startswith(row_names.FACT):
        listed = islice(fact_index.listed(tx, name), limits.CHECK_VISITS)
        pinned += [row_names.timeline("record", key) for _, key in listed]
    elif name.startswith(row_names.RECORD):
        facts = [copy.fact for copy in tx.timeline(name).latest if copy.fact]
        keys += [key for fact in facts for key in _dependants(tx, fact)]
    elif name.startswith(row_names.CONNECTION):
        keys.append(row_names.key_in(name))
    for row in pinned:
        keys += [row_names.split_edition(pin)[0] for pin in _members(tx, row_names.pins(row))]
    return keys


def _members(tx: Transaction, prefix: bytes) -> Iterable[bytes]:
    return islice(tx.walk(prefix, b""), limits.CHECK_VISITS + 1)
