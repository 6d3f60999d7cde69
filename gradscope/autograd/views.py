"""Views and indexing. A view remembers how it was made from its base, and is made again when the base changes."""

import operator
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradscope.autograd.callstack import user_frame
from gradscope.autograd.conversion import plain_values
from gradscope.autograd.handle import Handle, node_of, wrap
from gradscope.autograd.mode import MODE, changed_mode
from gradscope.autograd.node import Node, WrittenNode
from gradscope.autograd.record import apply, as_input, frozen, record, source_node
from gradscope.backend import GPU_IN_USE, Array, Shape, device_of, fetch, is_array, is_gpu_array, to_device, to_host
from gradscope.errors import IndexRangeError
from gradscope.ops.complex_parts import IMAG, REAL
from gradscope.ops.diagonals import DIAG, DIAGONAL
from gradscope.ops.operands import has_tensor
from gradscope.ops.regions import ADD_AT, GETITEM, SETITEM, Region, Step
from gradscope.ops.registry import CONSTANT, Op, Params, implements
from gradscope.ops.shapes import RESHAPE
from gradscope.ops.sources import COPY, LEAF

_NOT_READ = -1
# An index array up to this size is copied afresh, which is quicker than finding its earlier copy.
_SMALL_INDEX = 64
_KEEP_ARRAYS = (LEAF, COPY, SETITEM, ADD_AT)
_DIAGONALS, _PARTS = (DIAG, DIAGONAL), (REAL, IMAG)


def _is_addressable(op: Op) -> bool:
    """Whether a view holds whole elements of its source, each at most once, so that it can be a step of a Region."""
    return op.view == "writable" or op in _DIAGONALS


class View:
    __slots__ = ("addressable", "op", "params", "parent", "root", "root_shape", "seen", "tracked", "writable")

    def __init__(self, source: Handle, op: Op, params: Params, seen: int) -> None:
        parent = source._link if type(source._link) is View else None
        self.parent: View | None = parent
        self.root: Handle = parent.root if parent else source
        self.root_shape: Shape = parent.root_shape if parent else source._node.stored.shape
        self.op = op
        self.params = params
        # The serial of the root's node that the view's own node was made from.
        self.seen = seen
        self.writable: bool = (op.view == "writable" or op in _PARTS) and (parent is None or parent.writable)
        self.addressable: bool = _is_addressable(op) and (parent is None or parent.addressable)
        # A view that was taken under no_grad of something that needs a gradient stays without one.
        cut = self.root._node.needs_grad and not MODE.get().grad_enabled
        self.tracked: bool = not cut and (parent is None or parent.tracked)

    def steps(self) -> tuple[Step, ...]:
        steps = []
        view: View | None = self
        while view is not None:
            steps.append((view.op, view.params))
            view = view.parent
        if self.root._node.stored.shape != self.root_shape:  # It has been assigned another shape since.
            steps.append((RESHAPE, {"shape": self.root_shape, "order": "C"}))
        return tuple(reversed(steps))

    def sync(self, handle: Handle) -> Node:
        root, old = self.root, handle._node
        base = root._node if root._link is None else root._link.sync(root)
        if self.seen == base.serial and old.inputs is not None:
            return old
        with changed_mode(grad_enabled=self.tracked):
            node = handle._node = _remake(base, self.steps())
        node.tensor_id, node.label = old.tensor_id, old.label
        if self.seen == _NOT_READ:
            node.code, node.lasti, node.call = old.code, old.lasti, old.call
        self.seen = base.serial
        return node


def _remake(base: Node, steps: tuple[Step, ...]) -> Node:
    """The node of a view. Everything up to the last index is one read, so that it costs only what it selects."""
    node, read_steps = base, 0
    for position, (op, _) in enumerate(steps):
        if not _is_addressable(op):
            break
        if op is GETITEM or (op in _DIAGONALS and type(base) is WrittenNode):
            read_steps = position + 1
    if read_steps:
        op, params = steps[read_steps - 1]
        index, leading = (params["region"].index, read_steps - 1) if op is GETITEM else (..., read_steps)
        node = _read(base, Region(index, False, steps[:leading]))
    for op, params in steps[read_steps:]:
        if node is not base:
            node.label = ""
        node = apply(op, (wrap(node),), params)._node
    return node


def _read(base: Node, region: Region) -> Node:
    value = region.copy(base.stored) if type(base) is WrittenNode else region.get(base.value)
    return record(GETITEM, (base,), {"region": region}, value, base.needs_grad)


def base_of(handle: Handle) -> tuple[Handle, View | None]:
    """The tensor that owns a tensor's memory, and the view that leads from it."""
    link = handle._link
    return (link.root, link) if type(link) is View else (handle, None)


def as_laid_out(handle: Handle) -> Array:
    """An array with the strides that NumPy would give this tensor. Its contents are not to be relied on."""
    root, view = base_of(handle)
    stored = node_of(root).stored
    return Region(..., False, view.steps()).view(stored) if view else stored


def _sharing(function: Any, a: Any, b: Any, /, max_work: Any = None) -> bool:
    """`np.shares_memory` or its kin. Tensors may hold one array between them and still be independent."""
    if not isinstance(a, Handle) or not isinstance(b, Handle) or base_of(a)[0] is not base_of(b)[0]:
        return False
    return bool(function(as_laid_out(a), as_laid_out(b), max_work))


for _function in (np.shares_memory, np.may_share_memory):
    CONSTANT.add(_function)
    implements(_function)(partial(_sharing, _function))


def _unread_view(source: Handle, op: Op, params: Params, probe: Array) -> Any:
    """A view of an array that is being written. It is read only if it is used whole, not if it is just indexed."""
    node, mode = source_node(op, probe), MODE.get()
    node.call = mode.stack.call_of(user_frame(sys._getframe(1))) if mode.stack else mode.scope
    result = wrap(node)
    result._link = View(source, op, params, _NOT_READ)
    return result


def apply_view(op: Op, operands: Sequence[Any], params: Params) -> Any:
    """Apply an op whose result is a view where NumPy's would be."""
    if op is GETITEM:
        return read_region(operands[0], params["region"])
    source = operands[0]
    root, view = base_of(source)
    base = node_of(root)
    if type(base) is WrittenNode and (_is_addressable(op) or op in _PARTS) and (view is None or view.addressable):
        params = {keyword: frozen(param, op, keyword) for keyword, param in params.items()}
        probe = op.forward(as_laid_out(source), **params)
        if np.may_share_memory(probe, base.stored):
            return _unread_view(source, op, params, probe)
        return apply(op, operands, params)
    result = apply(op, operands, params)
    if np.may_share_memory(result._node.value, source._node.stored):
        result._link = View(source, op, params, base.serial)
    return result


def read_region(source: Handle, region: Region) -> Any:
    root, view = base_of(source)
    base = node_of(root)
    if type(base) is WrittenNode and (view is None or view.addressable):
        whole_path = region._replace(steps=view.steps() + region.steps) if view else region
        if not region.advanced and _is_view(probe := whole_path.get(base.stored), region):
            return _unread_view(source, GETITEM, {"region": region}, probe)
        if view is None or view.tracked:
            return wrap(_read(base, whole_path))
    node = node_of(source) if view else base
    result = wrap(_read(node, region))
    # Indexing a NumPy scalar, as in s[None], copies it.
    if not region.advanced and _is_view(result._node.value, region) and not is_scalar(node):
        result._link = View(source, GETITEM, result._node.params, base.serial)
    return result


def is_scalar(node: Node) -> bool:
    """Whether NumPy would hold an immutable scalar here, which has no views. CuPy gives 0-d arrays in their place."""
    value = node.stored
    if type(value) is np.ndarray:
        return False
    return isinstance(value, np.generic) or (not value.ndim and node.op not in _KEEP_ARRAYS)


def _is_view(selected: Array, region: Region) -> bool:
    """Whether a basic index gave a view: all integers give a scalar, which CuPy returns as a 0-d view."""
    if region.steps:
        return False
    return bool(selected.ndim) or ... in region.parts


def region_for(index: Any, indexed: Handle) -> Region:
    """A user's index, with its arrays copied. A basic index that needs no conversion is kept as the same object."""
    if type(index) is np.ndarray and not GPU_IN_USE and _is_small_index(index):
        return Region(index.copy(), True)
    if type(index) is not tuple:
        return Region(index) if _is_basic(index) else _converted((index,), indexed)
    return Region(index) if all(map(_is_basic, index)) else _converted(index, indexed)


def _is_small_index(part: Array) -> bool:
    return bool(part.size <= _SMALL_INDEX and part.dtype.kind in "iub")


def _is_basic(part: Any) -> bool:
    if type(part) is slice:
        return all(bound is None or type(bound) is int for bound in (part.start, part.stop, part.step))
    return type(part) is int or part is None or part is ...


def _converted(index: tuple[Any, ...], indexed: Handle) -> Region:
    parts: list[Any] = []
    advanced, device = False, device_of(indexed._node.stored)
    for part in index:
        if isinstance(part, slice):
            parts.append(slice(*(b if b is None else operator.index(b) for b in (part.start, part.stop, part.step))))
        elif type(part) is np.ndarray and _is_small_index(part):
            parts.append(to_device(part.copy(), device))
            advanced = True
        elif isinstance(part, int | np.integer) and not isinstance(part, bool):
            parts.append(int(part))
        elif part is None or part is ...:
            parts.append(part)
        else:
            parts.append(_index_array(part, indexed))
            advanced = True
    if advanced and device == "gpu":
        _refuse_out_of_range(index, parts, indexed._node.shape)
    return Region(parts[0] if len(parts) == 1 else tuple(parts), advanced)


def _refuse_out_of_range(given: Sequence[Any], parts: Sequence[Any], shape: Shape) -> None:
    """CuPy wraps such indices around. Those that came from the host are checked there, with no wait."""
    widths = [
        0 if part is None or part is ... else part.ndim if is_array(part) and part.dtype == bool else 1
        for part in parts
    ]
    axis, axes, extremes = 0, [], []
    for original, part, width in zip(given, parts, widths, strict=True):
        if is_array(part) and part.dtype != bool and part.size and axis < len(shape):
            values = part if is_gpu_array(original) or has_tensor(original) else to_host(original)
            axes += [axis, axis]
            extremes += [values.min(), values.max()]
        axis += max(len(shape) - sum(widths), 0) if part is ... else width
    for axis, extreme in zip(axes, map(int, fetch(extremes)), strict=True):
        if not -shape[axis] <= extreme < shape[axis]:
            raise IndexRangeError(f"index {extreme} is out of bounds for axis {axis} with size {shape[axis]}")


def _index_array(part: Any, indexed: Handle) -> Array:
    part = plain_values(part, "index")
    if not hasattr(part, "dtype") or isinstance(part, np.generic):
        part = to_host(part)
        part = part if part.size else part.astype(np.intp)
    if part.dtype.kind not in "iub":
        raise IndexRangeError(f"An index must hold integers or booleans, not {part.dtype}. Use .astype(int) or int().")
    return as_input(part, device_of(indexed)).value
