"""Runs an answer function, and stops it once it has read the same inputs as last time."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

from stilltrue_resolver import Json

from ...errors import InvalidMessage
from ..encoding import id_text
from ..premises import Premises, origins_of, subject_of
from ..session import TenantSession
from ..use import AnswerFunction, AsyncUse, CacheLookup, Read
from .code import is_independent
from .digests import digest, digest_of_hits
from .frames import holds, remainder, suspended_frames
from .lines import LineWatch
from .values import typed

# A function that catches every exception and retries would never end, so stop it only so often.
_MAX_STOPS = 10
_CLIENT = f"{Path(__file__).parents[1]}/"
# The `use` of each answer function that is running, the outermost first.
_running: ContextVar[tuple["TracedUse", ...]] = ContextVar("running", default=())


class Stopped(BaseException):
    """Ends an answer function early. `except Exception` does not catch it."""


@dataclass
class _Call:
    task: str  # the name of the task that made it; empty for the function's own
    digest: str | None = None  # None until it has returned


class Inherited(NamedTuple):
    """What a nested answer may have taken from the answers around it."""

    digests: tuple[str, ...] = ()  # it is reused only while these are the same
    origins: tuple[Json, ...] = ()  # it is erased with these


class TracedUse(AsyncUse):
    """A `use` that takes a checkpoint after each call: a digest of all that it has returned.

    Reaching the stored answer's last checkpoint is a hit, as soon as no further call can follow.
    A checkpoint that the stored answer does not have is a miss, and then `claim` says whether to go
    on or to wait for another caller.
    """

    def __init__(
        self,
        session: TenantSession,
        lookup: CacheLookup,
        question: Any = None,
        conditions: Any = None,
        claim: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(session, lookup)
        self.declared = Premises()  # those passed to `use.premise`
        self.inherited = Inherited()
        self.state: Literal["hit", "wait", "computed"] | None = None
        self._question, self._conditions = question, conditions
        self._steps = count(1)
        self._expected: list[str] = []
        self.claim = claim
        self._calls: list[_Call] = []
        self._checkpoints: list[str] = []
        self._stops = 0
        self._lock = threading.Lock()
        self._task = _current_task()
        self._cancellation: asyncio.Timeout | None = None
        self._earlier_tasks = asyncio.all_tasks() if self._task else set()
        self._answer: AnswerFunction | None = None
        self._coroutine: Any = None  # the function's, if it is async
        self._frame: FrameType | None = None  # that of `run`
        self._watch = LineWatch(self._stop_if_past_last_call)

    @property
    def checkpoints(self) -> list[str]:
        """The checkpoints to store. A failed call leaves none, so the answer is not reused."""
        return self._checkpoints if self._all_returned() else []

    async def run(self, answer: AnswerFunction, expected: list[str]) -> Any:
        """Run the function against the stored answer's checkpoints, and set `state`.

        Whatever the function returns or raises after it was stopped is ignored.
        """
        self._expected, self._answer, self._frame = expected, answer, inspect.currentframe()
        token = _running.set((*_running.get(), self))
        try:
            value = self._coroutine = answer(self._question, self)
            if inspect.isawaitable(value):
                async with asyncio.timeout(None) as self._cancellation:
                    value = await value
            return value
        except (Stopped, Exception, BaseExceptionGroup):
            if self.state is None:
                raise
            return None
        finally:
            self._watch.stop()
            _running.reset(token)
            with self._lock:
                self.state, self._frame = self.state or "computed", None

    async def cached(self, question: Any, answer: AnswerFunction, **options: Any) -> Any:
        """Give a nested answer to the same question its own conditions, so that both are kept."""
        options["_inherited"] = self._inheritance([question, options.get("conditions")], answer)
        conditions = options.get("conditions") or self._conditions
        if digest([question, conditions]) == digest([self._question, self._conditions]):
            options["conditions"] = {"step": next(self._steps), "of": self._conditions}
        return await super().cached(question, answer, **options)

    def _inheritance(self, key: list[Any], answer: AnswerFunction) -> Inherited:
        """Return what a nested answer may take from here, by its function or its `key`."""
        origins = (*self.inherited.origins, *origins_of({"depends_on": self.premises}))
        digests = (*self.inherited.digests, *(call.digest for call in self._calls if call.digest))
        if digests and not (self._answer and is_independent(answer, self._answer)):
            return Inherited(tuple(sorted(digests)), origins)
        literals = [value for frame in self._stack() or () for value in frame.f_code.co_consts]
        is_literal = all(part is None or part in literals for part in key)
        return Inherited((), () if is_literal else origins)

    def premise(self, *premises: Json) -> None:
        for use in (self, *self._nested()):
            if use._session.tenant == self._session.tenant:
                use._declare(premises)

    def _declare(self, premises: tuple[Json, ...]) -> None:
        if self.state is None:
            super().premise(*premises)
            self.declared.add(*premises)
            if not self._calls:  # after a read, a premise may well follow the model call
                self._checkpoint()

    def is_unusable(self, premise: Json) -> bool:
        """Return whether the premise names a connection for which `connection` returned None."""
        unusable = self._unusable_connections
        return premise["kind"] == "connection" and id_text(premise["id"]) in unusable

    def _nested(self) -> list["TracedUse"]:
        """Return the `use` of each answer that is being computed inside this one's function."""
        running = _running.get()
        inside = running[running.index(self) + 1 :] if self in running else running
        return [use for use in inside if use.state is None]

    async def _use(self, read: Callable[[], Awaitable[Read]]) -> Any:
        """Trace a read. If a nested answer makes it, it is an input of that answer too."""
        for use in (self, *self._nested()):
            read = partial(use._trace, read, use._session.tenant == self._session.tenant)
        return (await read()).value

    async def _trace(self, read: Callable[[], Awaitable[Read]], is_own_tenant: bool) -> Read:
        if self.state is not None:
            self._stop()
            return await read()
        task = _current_task()
        call = _Call("" if task is None or task is self._task else task.get_name())
        self._calls.append(call)
        result = await read()
        if is_own_tenant:
            self._premises.add(*result.premises)
        if result.is_hits:
            call.digest = digest_of_hits(result.value, result.fields, self._session.fact_key)
        else:
            with suppress(InvalidMessage):  # it cannot be compared, so this answer is not reused
                call.digest = digest(repr(typed(result.value)))
        self._checkpoint()
        return result

    def _checkpoint(self) -> None:
        with self._lock:
            if self.state is not None or not self._all_returned():
                return
            # Sort by task name (`Task-9`, `Task-10`): unlike the calls' order, it is repeatable.
            calls = sorted(self._calls, key=lambda call: (len(call.task), call.task))
            declared = sorted(map(subject_of, self.declared))
            checkpoint = digest(
                [[call.digest for call in calls], declared, *self.inherited.digests]
            )
            self._checkpoints.append(checkpoint)
            if self._is_at_last_checkpoint():
                if self._is_last_call():
                    self.state = "hit"
                else:
                    self._watch_for_the_end()
            elif checkpoint not in self._expected and not self.claim():
                self.state = "wait"
        self._stop()

    def _is_at_last_checkpoint(self) -> bool:
        is_last = bool(self._expected) and self._checkpoints[-1:] == self._expected[-1:]
        return is_last and self._all_returned()

    def _is_last_call(self) -> bool:
        """Return whether neither the function nor a task that it started can read any more."""
        stack = self._stack()
        if stack is None or any(remainder(frame).loops for frame in stack):
            return False
        tasks = asyncio.all_tasks() - self._earlier_tasks if self._task else ()
        for coroutine in (self._coroutine, *(task.get_coro() for task in tasks)):
            stack += suspended_frames(coroutine)
        for frame in stack:
            rest = remainder(frame)
            if self._is_in(frame, rest.loads if self._calls else rest.loads | rest.premise_loads):
                return False
        return True

    def _is_in(self, frame: FrameType, names: set[str]) -> bool:
        """Return whether these variables lead to this `use`, or to that of an outer answer."""
        return holds(frame, names, (self, *_running.get()))

    def _watch_for_the_end(self) -> None:
        """Follow the function out of its loop or branch, unless it may hand `use` to other code."""
        stack = self._stack() if _current_task() is self._task else None
        if stack and not any(self._is_in(frame, remainder(frame).passed_on) for frame in stack):
            self._watch.start(stack)
        elif stack:
            self._watch.stop()

    def _stop_if_past_last_call(self, frame: FrameType) -> None:
        """Stop before a line from which no read can follow, if that still saves a call."""
        rest = remainder(frame)
        if self.state is not None or not self._is_at_last_checkpoint() or rest.is_cleanup:
            return
        saves_a_call = any(remainder(caller).calls for caller in self._stack() or ())
        if saves_a_call and not self._is_in(frame, rest.operands) and self._is_last_call():
            self.state = "hit"
            self._stop()

    def _stack(self) -> list[FrameType] | None:
        """Return the program's frames between the function or its task and here.

        Returns None in another thread, where nothing is known about the function.
        """
        task, frame, stack = _current_task(), inspect.currentframe(), []
        first = getattr(task.get_coro(), "cr_frame", None) if task else None
        while frame:
            if not frame.f_code.co_filename.startswith(_CLIENT):
                stack.append(frame)
            if frame in (self._frame, first):
                return stack
            frame = frame.f_back
        return None

    def _all_returned(self) -> bool:
        return all(call.digest for call in self._calls)

    def _stop(self) -> None:
        """Stop the answer function if its result is no longer needed."""
        if self.state not in ("hit", "wait") or self._stops >= _MAX_STOPS:
            return
        self._stops += 1
        if self._cancellation is None or _current_task() in (None, self._task):
            raise Stopped
        # The function may never see what one of its tasks raises, so cancel both.
        if self._cancellation.when() is None:
            with suppress(RuntimeError):  # it has ended already
                self._cancellation.reschedule(0)
        raise asyncio.CancelledError


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop
        return None
