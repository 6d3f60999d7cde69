"""Taking values out of the graph, which is refused where it would silently lose a gradient."""

import sys
from typing import Any

from gradscope.autograd.callers import called_by_viewer, library_frames
from gradscope.autograd.callstack import user_frame
from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.mode import MODE
from gradscope.autograd.node import Node
from gradscope.autograd.tape import Exit
from gradscope.backend import Array, read_only
from gradscope.errors import GraphCutError
from gradscope.ops.sources import LEAF

_REMEDIES = {
    "array": "Use t itself for np.asarray(t), np.stack([a, b]) for a list as in np.array([a, b]) or np.sum([a, b]), "
    "a @ t for a.dot(t), and np.zeros(shape, like=t) for a buffer to write into; wrap a function that gradscope "
    "cannot see into with gs.custom_op",
    "number": "Use np.exp(t) for math.exp(t), and np.zeros(shape, like=t) for a buffer to write into",
    "buffer": "Make the buffer a tensor with np.zeros(shape, like=t) or np.zeros_like(t), or write buffer = buffer + t",
}
# For library functions that convert their arguments where no tensor can intercept them, by qualified name.
_REPLACEMENTS = {
    **{name: f"Use gs.nn.{name}(t) for SciPy's" for name in ("logsumexp", "softmax", "log_softmax")},
    **dict.fromkeys(["full", "full_like"], "Use np.full(shape, t, like=t) to fill a new array with it"),
    **dict.fromkeys(["DataFrame.dot", "Series.dot"], "Use frame.to_numpy() @ t for a product with pandas data"),
    "AxisConcatenator.__getitem__": "Use np.hstack([a, b]) for np.r_[a, b], and np.column_stack for np.c_",
    "apply_along_axis": "Pass gs.tensor(array) to apply_along_axis, whose result is otherwise a plain array",
    "_spbase._matmul_dispatch": "Use sparse @ t for a product with a sparse matrix",
}


def take_value(handle: Handle, how: str) -> Array:
    """A tensor's value, not to be changed. Open traces note the place, to explain a missing gradient."""
    node = node_of(handle)
    tapes = MODE.get().tapes
    if tapes and node.needs_grad and not is_spent(node):
        frame = user_frame(sys._getframe(1))
        for tape in tapes:
            tape.exits.append(Exit(node, how, frame.f_code, frame.f_lasti))
    return node.value


def plain_values(x: Any, how: str, *, protect: bool = False) -> Any:
    """`x` with every tensor in it, at any depth of lists and tuples, replaced by its value (read-only if `protect`)."""
    if isinstance(x, Handle):
        value = take_value(x, how)
        return read_only(value) if protect else value
    if type(x) is list or type(x) is tuple:
        return type(x)(plain_values(item, how, protect=protect) for item in x)
    return x


def is_spent(node: Node) -> bool:
    """Whether `node` is a computed value that backward has already passed."""
    return bool(node.passed) and node.op is not LEAF


def _at_stake(x: Any) -> Node | None:
    """The first tensor in `x` whose gradient would be lost if only its value were used."""
    if isinstance(x, list | tuple):
        return next(filter(None, map(_at_stake, x)), None)
    if isinstance(x, Handle) and MODE.get().grad_enabled:
        node = node_of(x)
        if node.needs_grad and not is_spent(node) and not called_by_viewer():
            return node
    return None


def would_cut(x: Any) -> bool:
    return _at_stake(x) is not None


def refuse_cut(x: Any, target: str) -> None:
    """Raise if turning the tensors in `x` into a plain `target` ("array", "number" or "buffer") loses a gradient."""
    if node := _at_stake(x):
        which = f"Tensor {node.label!r}" if node.label else "This tensor"
        callers = [frame.f_code.co_qualname for frame in library_frames()]
        remedy = next((_REPLACEMENTS[name] for name in reversed(callers) if name in _REPLACEMENTS), _REMEDIES[target])
        raise GraphCutError(
            f"{which} needs a gradient, which a plain {target} would lose. {remedy}. "
            "To drop the gradient on purpose, use t.item(), t.numpy() or t.detach()."
        )
