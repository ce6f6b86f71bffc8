"""Calls back before each line that some running frames go on to, as a debugger would."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_thread = threading.local()  # `watches` has those of this thread, which its tasks share


def _trace_no_new_frame(frame: FrameType, event: str, argument: Any) -> None:
    """Python calls a frame's own trace function only while the thread has one too."""


class LineWatch:
    """Watches frames of this thread. It does nothing under a debugger or another tracer."""

    def __init__(self, before_line: Callable[[FrameType], None]) -> None:
        self._before_line = before_line
        self._frames: list[FrameType] = []

    def start(self, frames: list[FrameType]) -> None:
        """Watch these frames. What the callback raises is raised in the frame."""
        if sys.gettrace() in (None, _trace_no_new_frame):
            vars(_thread).setdefault("watches", set()).add(self)
            sys.settrace(_trace_no_new_frame)
            self._frames += frames
            for frame in frames:
                frame.f_trace = self._on_event

    def stop(self) -> None:
        """Stop watching."""
        watches = vars(_thread).get("watches", ())
        if self in watches:
            watches.remove(self)
            for frame in self._frames:
                frame.f_trace = None
            self._frames.clear()
            if sys.gettrace() in (None, _trace_no_new_frame):  # raising has turned it off
                sys.settrace(_trace_no_new_frame if watches else None)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if event == "line":
                self._before_line(frame)
        finally:
            # Refresh `f_locals`. Before 3.13, Python now copies it back into the variables, which
            # would undo what another thread has assigned in the meantime.
            _ = frame.f_locals
