"""Tells from a running function's bytecode whether it may call `use` again."""

import dis
import gc
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from inspect import isasyncgen, iscoroutine, isfunction, isgenerator, ismethod
from itertools import pairwise
from math import inf
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_VARIABLES = {*dis.haslocal, *dis.hasfree}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_IN_A_CALL = {*_CALLS, "PRECALL", "SEND", "YIELD_VALUE", "RESUME"}
_NO_FALL_THROUGH = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}
_DEPTH = 6  # of the references that are followed from a variable
_LARGEST_CONTAINER = 256  # entries; a larger one is a store


class Remainder(NamedTuple):
    """What a frame may still do, from one instruction on."""

    loops: bool  # back to where it is now
    calls: bool  # anything at all
    is_cleanup: bool  # it is in a `finally` block, or is leaving a `with` block
    loads: set[str]  # the variables that it may yet read
    premise_loads: set[str]  # those that it reads only to call their `premise`
    passed_on: set[str]  # those that it may yet read other than to call them
    operands: set[str]  # those that it has read for an expression that is still unfinished


def remainder(frame: FrameType) -> Remainder:
    """Return what the frame may still do."""
    return _remainder(frame.f_code, max(frame.f_lasti, 0))


def holds(frame: FrameType, names: set[str], uses: Collection[object]) -> bool:
    """Return whether one of the frame's variables of these names leads to one of the `uses`."""
    wanted, seen = set(map(id, uses)), set[int]()
    variables = frame.f_locals if names else {}
    values = [variables.get(name) for name in names]
    for _ in range(_DEPTH):
        unseen = {id(value): value for value in values if id(value) not in seen}
        if not wanted.isdisjoint(unseen):
            return True
        seen.update(unseen)
        values = [
            part for value in unseen.values() for part in filter(gc.is_tracked, _parts(value))
        ]
    return False


def suspended_frames(coroutine: Any) -> Iterator[FrameType]:
    """Yield the frames of a coroutine that is not running, and of those that it awaits."""
    while iscoroutine(coroutine) and coroutine.cr_frame and not coroutine.cr_running:
        yield coroutine.cr_frame
        coroutine = coroutine.cr_await


def _parts(value: Any) -> list[Any]:
    """Return what a closure, wrapper, container or object refers to."""
    if isinstance(value, type | ModuleType):
        return []
    if isfunction(value):
        return gc.get_referents(*value.__closure__ or (), value.__defaults__)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, list | tuple | dict):
        return gc.get_referents(value) if len(value) <= _LARGEST_CONTAINER else []
    is_lazy = iscoroutine(value) or isgenerator(value) or isasyncgen(value) or type(value) is map
    if is_lazy or ismethod(value):
        return gc.get_referents(value)
    return list(getattr(value, "__dict__", {}).values())


class _Flow:
    """A code object's instructions by offset, and which may follow which."""

    def __init__(self, code: CodeType) -> None:
        self.steps = {step.offset: step for step in dis.get_instructions(code)}
        self.following = dict(pairwise(self.steps))
        self._handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        # The compiler repeats cleanup code among the exception handlers, with the same positions.
        handling = self.steps.keys() - self.reached([0])
        self.cleanup = {self.steps[offset].positions for offset in handling}

    def successors(self, offset: int) -> Iterator[int]:
        """Yield what may run next if nothing is raised. The loop within an `await` is left out."""
        step = self.steps[offset]
        if step.opcode in _JUMPS and self.steps[step.argval].opname != "SEND":
            yield step.argval
        if step.opname not in _NO_FALL_THROUGH and offset in self.following:
            yield self.following[offset]

    def reached(self, starts: Iterable[int], *, raising: bool = False) -> set[int]:
        """Return these instructions and all that may follow; with `raising`, in handlers too."""
        pending, reached = list(starts), set()
        while pending:
            if (offset := pending.pop()) not in reached:
                reached.add(offset)
                pending += self.successors(offset)
                if raising:
                    pending += [h.target for h in self._handlers if h.start <= offset < h.end]
        return reached

    def loads(self) -> Iterator[tuple[str, dis.Instruction]]:
        """Yield the name of each variable that is read, with the instruction that reads it."""
        for step, after in pairwise(self.steps.values()):
            if step.opcode not in _VARIABLES or "LOAD" not in step.opname:
                continue
            if not isinstance(step.argval, tuple):
                yield step.argval, step
                continue
            # Python 3.13 joins two instructions into one, which has the position of the first.
            if step.opname.startswith("LOAD"):
                yield step.argval[0], step
            is_callee = after.opname in ("PUSH_NULL", "LOAD_ATTR")
            yield step.argval[1], step._replace(positions=after.positions) if is_callee else step


@lru_cache(maxsize=4096)
def _remainder(code: CodeType, offset: int) -> Remainder:
    flow = _Flow(code)
    current = flow.steps[max(start for start in flow.steps if start <= offset)]
    later = flow.reached(flow.successors(current.offset))
    calls = [step for step in flow.steps.values() if step.opname in _CALLS]
    expressions = [
        step
        for step in map(flow.steps.__getitem__, later | {current.offset})
        if step.positions not in flow.cleanup and step.opname != "NOP"
        if step.opcode not in _JUMPS or step.opname == "FOR_ITER"
    ]
    reached = flow.reached([current.offset], raising=True)
    result = Remainder(
        current.offset in later,
        any(step.opname in _CALLS for step in expressions),
        current.positions in flow.cleanup,
        *(set() for _ in range(4)),
    )
    mapped = {after.offset for step, after in pairwise(flow.steps.values()) if step.argval == "map"}
    for name, load in flow.loads():
        taker = next((c for c in calls if c.offset > load.offset and _encloses(c, load)), None)
        is_current = current.opname in _IN_A_CALL and _encloses(current, load)
        if load.offset < current.offset and any(_encloses(step, load) for step in expressions):
            result.operands.add(name)
            # `f(use, use(hits))` has yet to pass it on, and `map` loops where no bytecode shows it.
            if load.offset in mapped or (taker and taker.offset in later and not is_current):
                result.loads.add(name)
                result.passed_on.add(name)
        # To come back to this very call by way of an exception is a retry, not a further call.
        if load.offset in reached and (load.offset in later or not is_current):
            is_premise = flow.steps[flow.following[load.offset]].argval == "premise"
            (result.premise_loads if is_premise else result.loads).add(name)
            if not is_current and not (taker and _span(taker)[0] == _span(load)[0]):
                result.passed_on.add(name)
    return result


def _span(step: dis.Instruction) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the line and column at which an instruction's source starts, and where it ends."""
    line, end_line, column, end_column = step.positions or dis.Positions()
    return (line or 0, column or 0), (end_line or 0, inf if end_column is None else end_column)


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    (start, end), (inner_start, inner_end) = _span(outer), _span(inner)
    return start <= inner_start and inner_end <= end
