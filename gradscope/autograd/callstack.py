"""Where in the user's code an op ran, and inside which calls and scopes."""

import contextlib
import os
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

_LIBRARY_PATHS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)


class _LibraryFiles(dict[str, bool]):
    def __missing__(self, filename: str) -> bool:
        found = self[filename] = filename.startswith(_LIBRARY_PATHS)
        return found


is_library_file = _LibraryFiles()


def user_frame(frame: FrameType) -> FrameType:
    """`frame` or its nearest caller outside gradscope and NumPy."""
    while is_library_file[frame.f_code.co_filename] and (caller := frame.f_back) is not None:
        frame = caller
    return frame


@dataclass(eq=False, slots=True)
class Call:
    """One call of a user's function, or one entry into a scope or module."""

    parent: "Call | None"
    name: str
    is_scope: bool
    # Where it was entered, as on a node.
    code: Any
    lasti: int
    # Made by a library call on the way to its result, so what it returns is not what the line's variable gets.
    is_inner: bool = False


class CallStack:
    """Gives each running frame of user code its `Call`, at the cost of one lookup while the frame stays the same."""

    def __init__(self, outermost: FrameType) -> None:
        # Frames already running when the trace opens are the top level. Holding frames keeps their identity unique.
        self.calls: dict[FrameType, Call | None] = {}
        frame: FrameType | None = outermost
        while frame is not None:
            self.calls[frame] = None
            frame = frame.f_back
        self._entered: list[FrameType] = []

    def call_of(self, frame: FrameType) -> Call | None:
        if frame in self.calls:
            return self.calls[frame]
        new = []
        known: FrameType | None = frame
        while known is not None and known not in self.calls:
            if not is_library_file[known.f_code.co_filename]:
                new.append(known)
            known = known.f_back
        # Let go of frames that have returned, with their local variables.
        while self._entered and self._entered[-1] is not known:
            del self.calls[self._entered.pop()]
        call = self.calls[known] if known is not None else None
        for entered in reversed(new):
            caller = known or entered
            call = self.calls[entered] = Call(call, entered.f_code.co_name, False, caller.f_code, caller.f_lasti)
            self._entered.append(entered)
            known = entered
        return call
