"""Who is converting a tensor. Python and NumPy ask in the same way whether they mean to show it or compute with it."""

import dis
import sys
from collections.abc import Iterator
from types import FrameType

from gradscope.autograd.callstack import user_frame

# Code that only looks at values: it draws them, or asserts something of them.
_VIEWERS = ("matplotlib.", "mpl_toolkits.", "numpy.testing.")
_LIBRARIES = ("gradscope", "numpy", "scipy", "pandas", "matplotlib", "mpl_toolkits")
_PERCENT = [
    bytes([step.opcode, step.arg or 0])
    for source in ("text % x", "text %= x")
    for step in dis.get_instructions(compile(source, "", "exec"))
    if step.opname == "BINARY_OP"
]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def library_frames() -> Iterator[FrameType]:
    """The running calls between here and the user's line, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _module(frame).partition(".")[0] in _LIBRARIES:
        yield frame
        frame = frame.f_back


def called_by_viewer() -> bool:
    return any(_module(frame).startswith(_VIEWERS) for frame in library_frames())


def _is_assigning_item(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "STORE_SUBSCR"


def called_by_assignment() -> bool:
    """Whether the user's running statement is `buffer[index] = value`."""
    return _is_assigning_item(user_frame(sys._getframe(1)))


def is_shuffling(frame: FrameType) -> bool:
    """Whether `frame`, which is writing a row, is in a `shuffle`. NumPy's is compiled, and has no frame of its own."""
    code = frame.f_code
    if code.co_name == "shuffle" and _module(frame) == "random":
        return True
    return "shuffle" in code.co_names and not _is_assigning_item(frame)


def is_formatting(frame: FrameType) -> bool:
    """Whether `frame`, which asked for a float, is at `"%f" % t`. A number's `%` would go to the tensor's own."""
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] in _PERCENT


def is_sparse_product(frame: FrameType) -> bool:
    """Whether `frame`, which asked for an array, is serving SciPy's `sparse @ t`."""
    caller = frame.f_back
    return _module(frame).startswith("scipy.sparse.") and caller is not None and caller.f_code.co_name == "__matmul__"
