"""Summarizes a code object: what it names, and what it changes."""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from .digests import digest

_MUTATORS = re.compile("(append|extend|pop)(left)?|insert|remove|clear|update|setdefault|popitem")


class Change(NamedTuple):
    """An assignment or a change in place. `stats["calls"] += 1` has the path `stats`, `calls`."""

    path: tuple[str, ...]  # a variable, and then attributes or keys
    kind: str  # `assign`, `increment`, or `mutate` for a change within what the path leads to


class Bytecode(NamedTuple):
    """What a code object does, together with the functions defined inside it."""

    digest: str
    globals: frozenset[str]
    attributes: frozenset[str]
    rebound: frozenset[str]  # the globals and nonlocals that it assigns to
    changes: frozenset[Change]


@lru_cache(maxsize=4096)
def analyze(code: CodeType) -> Bytecode:
    """Summarize bytecode without its name and line numbers, so that moving it keeps its answers."""
    inner = [analyze(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    instructions = list(dis.get_instructions(code))

    def operands(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in instructions if step.opname in operations)

    signature = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    constants = [_literal(constant) for constant in code.co_consts]
    rebound = operands("STORE_GLOBAL", "STORE_DEREF").union(*(part.rebound for part in inner))
    local = {*code.co_varnames, *code.co_cellvars}.difference(signature)
    changes = set(_changes(instructions))
    for nested in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        changes.update(c for c in analyze(nested).changes if c.path[0] not in nested.co_varnames)
    return Bytecode(
        digest([code.co_code, code.co_exceptiontable, code.co_names, signature, constants]),
        operands("LOAD_GLOBAL", "LOAD_NAME").union(*(part.globals for part in inner)),
        operands("LOAD_ATTR", "LOAD_METHOD").union(*(part.attributes for part in inner)),
        rebound.difference(code.co_cellvars),
        frozenset(change for change in changes if change.path[0] not in local),
    )


def _changes(steps: list[dis.Instruction]) -> Iterator[Change]:
    # The instructions of a target such as `self.stats["calls"]` all start at one column.
    paths: dict[Any, list[str]] = {}
    keyed = set()  # the targets that have a constant key
    for before, step in pairwise(steps):
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if before.opname.endswith(("_LOAD_FAST", "_LOAD_FAST_BORROW")):  # two variables at once
            paths[start] = [before.argval[-1]]
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
            paths[start] = [step.argval[0] if isinstance(step.argval, tuple) else step.argval]
        if (path := paths.get(start)) is None:
            continue
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
        is_subscript = step.opname in ("BINARY_SUBSCR", "STORE_SUBSCR", "COPY")
        is_subscript |= step.opname == "BINARY_OP" and step.argrepr == "[]"
        is_mutator = is_attribute and _MUTATORS.fullmatch(step.argval)
        is_key = is_subscript and before.opname == "LOAD_CONST" and isinstance(before.argval, str)
        if is_key:
            path.append(before.argval)
            keyed.add(start)
        elif is_attribute and not is_mutator and before.opname != "SWAP":
            path.append(step.argval)
        if is_mutator or step.opname == "DELETE_SUBSCR":
            yield Change(tuple(path), "mutate")
        elif step.opname in ("STORE_ATTR", "STORE_SUBSCR"):
            is_increment = before.opname == "SWAP"
            is_named = step.opname == "STORE_ATTR" or is_key or (is_increment and start in keyed)
            kind = "increment" if is_increment else "assign"
            yield Change(tuple(path), kind if is_named else "mutate")


def _literal(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return analyze(constant).digest
    return sorted(map(ascii, constant)) if isinstance(constant, frozenset) else ascii(constant)
