"""Running an op on tensors and recording its node: the path that every op takes."""

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.autograd.callstack import Call, is_library_file, user_frame
from gradscope.autograd.handle import Handle, node_of, wrap
from gradscope.autograd.mode import MODE
from gradscope.autograd.node import NO_PARAMS, CachedInputs, Inputs, Literal, Node
from gradscope.backend import (
    GPU_IN_USE,
    Array,
    copy_of,
    device_of,
    is_array,
    is_gpu_array,
    same_bits,
    to_device,
    to_host,
)
from gradscope.errors import ArgumentError, ArgumentTypeError, DeviceError, TraceError, UnsupportedError
from gradscope.ops.operands import as_array, has_tensor
from gradscope.ops.registry import Op, Params
from gradscope.ops.sources import CONSTANT_ARRAY

MAX_TRACED_OPS = 4_000_000
WHAT_GRAPHS_KEEP = (
    "gradscope keeps every value that a gradient depends on, and those of the last backward pass until the next. "
    "To keep less, use a smaller batch, evaluate under gs.no_grad(), and .detach() what you carry between steps."
)
_PYTHON_SCALARS = (float, int, bool, complex)
_IMMUTABLE_PARAMS = frozenset([*_PYTHON_SCALARS, str, type(None)])


class _ConstantNode(Node):
    __slots__ = ("__weakref__", "on_host")
    # The same contents, where comparing them waits for no device.
    on_host: Array


# The latest copy of each outside array, by the array's id, for as long as a graph uses it.
_copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def record(op: Op, inputs: Inputs, params: Params, value: Array, needs_grad: bool, kind: type[Node] = Node) -> Node:
    """Make the node of an op that has run, at the user's source position, and put it on the open tapes."""
    mode = MODE.get()
    # The user is at least three frames up, and each frame that is looked at has to be built.
    frame = sys._getframe(3)
    code = frame.f_code
    if is_library_file[code.co_filename]:
        frame = user_frame(frame)
        code = frame.f_code
    needs_grad = needs_grad and mode.grad_enabled
    node = kind(op, inputs if needs_grad else (), params, value, needs_grad, code, frame.f_lasti, mode.scope)
    if mode.stack is None:
        return node
    calls = mode.stack.calls
    node.call = calls[frame] if frame in calls else mode.stack.call_of(frame)
    for tape in mode.tapes:
        if len(tape.ops) == MAX_TRACED_OPS:
            raise TraceError(
                f"A trace holds at most {MAX_TRACED_OPS:,} ops, with all their values. Trace one step and not the "
                "whole loop, or use gs.GradientDebugger, which keeps only the last few."
            )
        tape.ops.append(node)
        tape.edges.append(inputs)
    return node


def source_node(op: Op, value: Array, needs_grad: bool = False, params: Params = NO_PARAMS) -> Node:
    """A node with no inputs. It stays off the tapes: a trace lists it where it is first used."""
    frame = user_frame(sys._getframe(1))
    kind = _ConstantNode if op is CONSTANT_ARRAY else Node
    return kind(op, (), params, value, needs_grad, frame.f_code, frame.f_lasti)


def numeric_array(data: Any) -> Array:
    """`data` as an array of numbers, not yet copied."""
    if type(data).__name__ in ("MaskedArray", "matrix"):
        raise UnsupportedError(
            f"A {type(data).__name__} changes what operators mean, so it cannot meet a tensor. "
            "Convert it first, with np.asarray(matrix) or masked.filled(value)."
        )
    try:
        array = data if is_array(data) else to_host(data)
    except ValueError as error:
        raise ArgumentError(
            f"This data does not form an array. Are its rows of one length? NumPy says: {error}"
        ) from error
    if array.dtype.kind not in "fciub":
        raise ArgumentTypeError(f"Tensors work with numbers, not with {type(data).__name__} of dtype {array.dtype}.")
    return array


def as_input(operand: Any, device: str) -> Node | Literal:
    """The node for any operand. Outside arrays are copied, since users reuse their buffers."""
    if type(operand) is not np.ndarray:
        if type(operand) in _PYTHON_SCALARS or isinstance(operand, np.generic):
            return Literal(operand)
        if has_tensor(operand):
            return node_of(as_array(operand))
    array = numeric_array(operand)
    if type(array) is not np.ndarray and is_gpu_array(array):
        return _constant(copy_of(array), device)
    node: Any = _copies.get(id(operand))
    if node is None or (node.value is node.on_host) != (device == "cpu") or not same_bits(node.on_host, array):
        array = copy_of(array)
        node = _copies[id(operand)] = _constant(array, device)
        node.on_host = array
    return node  # type: ignore[no-any-return]


def _constant(private: Array, device: str) -> Node:
    node = source_node(CONSTANT_ARRAY, to_device(private, device))
    node.label = ""
    return node


def frozen(value: Any, op: Op, keyword: str) -> Any:
    """A parameter in a form that later changes by the user cannot reach."""
    if type(value) is list or type(value) is tuple:
        return type(value)([item if type(item) is int else frozen(item, op, keyword) for item in value])
    if isinstance(value, Handle):
        node = node_of(value)
        if node.needs_grad and MODE.get().grad_enabled:
            raise UnsupportedError(
                f"{op.name} is not differentiable with respect to {keyword}=, and that tensor needs a gradient. "
                "Pass it with .detach(), or as a positional argument of a gs.custom_op."
            )
        return node.value
    return copy_of(value) if is_array(value) else value


def apply(op: Op, operands: Sequence[Any], params: Params = NO_PARAMS) -> Any:
    """Run `op` on operands of which at least one is a tensor, and return the result as a new tensor."""
    inputs: list[Node | Literal] = []
    values = []
    needs_grad = False
    for operand in operands:
        node: Node | Literal
        if isinstance(operand, Handle):
            node = operand._node if operand._link is None else operand._link.sync(operand)
        elif type(operand) in _PYTHON_SCALARS:
            node = Literal(operand)
        else:
            node = as_input(operand, _device_among(operands) if GPU_IN_USE else "cpu")
        if node.needs_grad:
            needs_grad = op.differentiable
        inputs.append(node)
        values.append(node.value)
    if GPU_IN_USE:
        refuse_mixed_devices(op, inputs)
    try:
        if params:
            for keyword, param in params.items():
                if type(param) not in _IMMUTABLE_PARAMS:
                    params[keyword] = frozen(param, op, keyword)
            value = op.forward(*values, **params)
        else:
            value = op.forward(*values)
    except MemoryError as error:
        error.add_note(WHAT_GRAPHS_KEEP)
        raise
    edges = tuple(inputs)
    if op.caches:
        edges = CachedInputs(edges)
        value, edges.cache = value
    return wrap(record(op, edges, params, value, needs_grad))


def _device_among(operands: Sequence[Any]) -> str:
    return next(device_of(x) for x in operands if isinstance(x, Handle))


def refuse_mixed_devices(op: Op, inputs: Sequence[Node | Literal]) -> None:
    if len({is_gpu_array(node.stored) for node in inputs if isinstance(node, Node)}) > 1:
        raise DeviceError(f'{op.name} got tensors on both the CPU and the GPU. Move one with .to("gpu") or .to("cpu").')


def tape_length() -> int:
    tapes = MODE.get().tapes
    return len(tapes[0].ops) if tapes else 0


def mark_inner_steps(since: int, result: Any) -> None:
    """Keep the source line's variable name for `result`, of all that the current line recorded `since`."""
    tapes, stack = MODE.get().tapes, MODE.get().stack
    if stack is None or len(tapes[0].ops) <= since + 1:
        return
    results = result if isinstance(result, list | tuple) else [result]
    named = {handle._node for handle in results if isinstance(handle, Handle)}
    frame = user_frame(sys._getframe(1))
    here, steps = stack.call_of(frame), tapes[0].ops[since:]
    entered = {call: _first_function(call, here) for call in {node.call for node in steps}}
    returning = {entered.get(node.call) for node in named}
    for node in steps:
        function = entered[node.call]
        if function is not None:
            function.is_inner = function not in returning
        elif node.label is None and node not in named:
            node.label = ""


def _first_function(call: Call | None, start: Call | None) -> Call | None:
    """The outermost of the user's functions entered between `start` and `call`."""
    found = None
    while call is not None and call is not start:
        found, call = found if call.is_scope else call, call.parent
    return found
