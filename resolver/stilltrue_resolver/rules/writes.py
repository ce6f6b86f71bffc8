"""Applies writes to the table. Any order and any repeats leave the same truth."""

from collections.abc import Sequence
from operator import attrgetter

from . import erasure, facts, names, scrub, timelines
from .episodes import filing
from .erased import is_erased
from .identity import Key
from .intake import Ending, Put, Write
from .rows import Retraction, Timeline, Version
from .table import Reading, Table
from .times import Instant
from .work import Expire

_BY_INSTANT = attrgetter("instant")


def apply(table: Table, writes: Sequence[Write]) -> Reading[None]:
    wanted = [names.TENANT]
    for write in writes:
        wanted.append(write.name)
        if type(write) is Put and write.version.fact:
            wanted.append(write.version.fact)
    table.want(wanted)
    yield
    if late := [names.version(w.name, w.instant) for w in writes if _is_late(table, w)]:
        table.want(late)
        yield

    to_scrub: set[bytes] = set()
    to_look_at: list[tuple[Key, Instant]] = []
    for write in sorted(writes, key=_BY_INSTANT):  # so that none is late within the batch
        if isinstance(write, Put):
            changed = _put(table, write, to_scrub)
        elif isinstance(write, Ending):
            changed = _end(table, write, to_scrub)
        else:
            filing.note(table, write)
            continue
        if changed and write.name.startswith(names.CONNECTION):
            to_look_at.append((names.key_in(write.name), write.instant))
    if to_scrub:
        erasure.begin(table, to_scrub)
    if to_look_at:
        table.owe_looks(to_look_at)


def _is_late(table: Table, write: Write) -> bool:
    if table.snapshot.rows[write.name] is None or not isinstance(write, Put):
        return False
    latest = table.timeline(write.name).latest
    return bool(latest) and write.instant < latest[0].instant


def _put(table: Table, put: Put, to_scrub: set[bytes]) -> bool:
    name, version = put.name, put.version
    timeline = table.timeline(name)
    before = timeline.latest
    held = timelines.bodies_at(table, name, timeline, put.instant) if before else ()
    bodies = timelines.merged(held, version) if held else (version,)
    if bodies is held:
        return False
    if held or version.expires_at or is_erased(table, timeline, version):
        bodies = scrub.scrubbed(table, timeline, bodies)  # such text never reaches the store
        if any(body.erased for body in bodies):
            to_scrub.add(name)
        if version.expires_at > table.now:
            table.owe(
                Expire(table.tenant, name, put.instant, table.snapshot.nonce()), version.expires_at
            )
    timelines.keep(table, name, timeline, bodies)

    if name.startswith(names.RECORD):
        _list_record(table, put.key, bodies)
    elif name.startswith(names.CONNECTION):
        _index_edition(table, put.key, version, timeline, before)
        filing.written(table, name, (version, *before))
    else:
        if name[:1] not in filing.SUBJECTS:
            table.index(names.labelled(name, version.label), names.pack(put.instant))
        filing.written(table, name, bodies)
    return True


def _list_record(table: Table, key: Key, bodies: timelines.Bodies) -> None:
    for body in bodies:
        if body.fact:
            facts.enlist(table, body.fact, body.instant, key)
            if len(bodies) > 1:
                table.fact(body.fact).disputed = True


def _index_edition(
    table: Table, key: Key, edition: Version, timeline: Timeline, before: timelines.Bodies
) -> None:
    if not before:
        table.index(names.CONNECTIONS, names.ranked(key))
    for premise in edition.premises + edition.drawn_from:
        table.index(names.pins(premise.target), names.edition(key, edition.instant))
    scrub.refile_use(table, key, before, timeline.latest)


def _end(table: Table, ending: Ending, to_scrub: set[bytes]) -> bool:
    name, at = ending.name, ending.instant
    if ending.op == "retract":
        return _retract(table, ending, to_scrub)
    row = table.fact(name) if name.startswith(names.FACT) else table.timeline(name)
    if ending.op == "erase":
        changed = at > row.erased
        row.erased = max(row.erased, at)
        if ending.receipt:
            erasure.begin(table, [name], ending.receipt)
        elif changed:
            to_scrub.add(name)
    else:
        changed = at != row.deleted
        if changed and row.deleted:  # `as_of` needs the earlier ones too
            table.index(names.deletes(name), names.pack(min(row.deleted, at)))
        row.deleted = max(row.deleted, at)
        if changed and name[:1] in filing.SUBJECTS and (latest := table.timeline(name).latest):
            filing.written(table, name, latest)
    if changed:
        table.save(name, row)
    return changed


def _retract(table: Table, ending: Ending, to_scrub: set[bytes]) -> bool:
    record = table.timeline(ending.name)
    retraction = Retraction(ending.instant, ending.only, ending.grounds)
    if retraction in record.retractions:
        return False
    record.retractions = tuple(sorted((*record.retractions, retraction), key=Retraction.place))
    if record.scrubbed or record.erased or table.timeline(names.TENANT).erased:
        scrub.grounds(table, record)
        to_scrub.add(ending.name)
    table.save(ending.name, record)
    return True
