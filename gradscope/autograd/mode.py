"""The state that `with` blocks set: whether gradients are recorded, the open traces, and the current scope."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gradscope.autograd.blocks import Block
from gradscope.autograd.callstack import Call, CallStack, user_frame
from gradscope.autograd.tape import Tape
from gradscope.errors import ArgumentTypeError


@dataclass(slots=True)
class Mode:
    """Replaced, never changed. It is not frozen only because that would triple the cost of making one."""

    grad_enabled: bool = True
    tapes: tuple[Tape, ...] = ()
    # Function calls are followed only while a trace is open; scopes always are.
    stack: CallStack | None = None
    scope: Call | None = None


MODE: ContextVar[Mode] = ContextVar("gradscope_mode", default=Mode())  # noqa: B039 (a Mode is never changed)
# Set while a check calls a function over and over. Layers then leave their running statistics alone.
PROBING: ContextVar[bool] = ContextVar("gradscope_probing", default=False)


@contextlib.contextmanager
def changed_mode(*, grad_enabled: bool, traced: bool = True) -> Iterator[None]:
    mode = MODE.get()
    tapes, stack = (mode.tapes, mode.stack) if traced else ((), None)
    token = MODE.set(Mode(grad_enabled, tapes, stack, mode.scope))
    try:
        yield
    finally:
        MODE.reset(token)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context manager and decorator under which nothing needs a gradient and parameters may be written."""
    block = Block(lambda: changed_mode(grad_enabled=False))
    return block if function is None else block(function)


def untraced(*, grad_enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """Hide gradscope's own computations from the user's open traces."""
    return changed_mode(grad_enabled=grad_enabled, traced=False)


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """Hide a check's calls of the user's code from open traces and from running statistics."""
    token = PROBING.set(True)
    try:
        with untraced():
            yield
    finally:
        PROBING.reset(token)


def scope(name: str) -> Block:
    """Group the nodes recorded inside under `name`. Also a decorator."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f'A scope\'s name must be a string, not {type(name).__name__}: gs.scope("encoder").')
    return Block(lambda: entered_scope(name))


@contextlib.contextmanager
def entered_scope(name: str) -> Iterator[None]:
    mode, frame = MODE.get(), user_frame(sys._getframe())
    outer = mode.stack.call_of(frame) if mode.stack else mode.scope
    entry = Call(outer, name, True, frame.f_code, frame.f_lasti)
    token = MODE.set(Mode(mode.grad_enabled, mode.tapes, mode.stack, entry))
    if mode.stack:
        mode.stack.calls[frame] = entry
    try:
        yield
    finally:
        MODE.reset(token)
        if mode.stack and frame in mode.stack.calls:
            mode.stack.calls[frame] = outer
