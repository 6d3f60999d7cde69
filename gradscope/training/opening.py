"""Recognising a step that was opened and never closed.

An interrupt can land between the end of a `with` block and the first line of `__exit__`, where no code can catch it.
"""

import contextlib
import inspect
import threading
import traceback
from types import FrameType
from typing import Any


class Opening:
    """A step's context manager, and the place in the program that asked for it."""

    def __init__(self, manager: contextlib.AbstractContextManager[Any], caller: FrameType) -> None:
        self._manager, self._frame, self._lasti = manager, caller, caller.f_lasti
        self._thread = threading.current_thread()

    def _has_been_left(self, caller: FrameType) -> bool:
        if self._frame is caller:
            return caller.f_lasti == self._lasti
        # A suspended generator is on no stack, and may yet come back to close it.
        if self._thread is not threading.current_thread() or self._frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        return all(frame is not self._frame for frame, _ in traceback.walk_stack(caller))

    def close_if_left(self, caller: FrameType) -> None:
        """Deliver the lost interrupt if the block's function has ended, or has come round to the block again."""
        if self._has_been_left(caller):
            # Context variables that were set in an earlier cell's context cannot be reset, and need not be.
            with contextlib.suppress(ValueError):
                self._manager.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
