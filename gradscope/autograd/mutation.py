"""Writes. Each makes a new node and repoints the tensor, so that what was recorded stays as it was."""

from typing import Any

import numpy as np

from gradscope.autograd.buffer import Buffer
from gradscope.autograd.conversion import is_spent
from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.leaves import Exposed, new_leaf, renew_leaf
from gradscope.autograd.mode import MODE
from gradscope.autograd.node import Node, WrittenNode
from gradscope.autograd.record import as_input, mark_inner_steps, record, refuse_mixed_devices, tape_length
from gradscope.autograd.views import View, base_of, is_scalar, region_for
from gradscope.backend import GPU_IN_USE, copy_of, device_of
from gradscope.errors import ArgumentError, ArgumentTypeError, AutogradError, GraphCutError
from gradscope.ops.complex_parts import IMAG, REAL, with_part
from gradscope.ops.regions import ADD_AT, GETITEM, SETITEM, Region
from gradscope.ops.sources import LEAF, cast


def _writable_base(target: Handle) -> tuple[Handle, View | None, Node]:
    root, view = base_of(target)
    base = node_of(root)
    if view and not view.writable:
        raise ArgumentError(
            "This tensor is a read-only view (from broadcast_to, diagonal or a sliding window). "
            "Write to its base, or to a .copy() of it."
        )
    if base.needs_grad:
        grad_enabled = MODE.get().grad_enabled
        if base.op is LEAF and grad_enabled:
            raise AutogradError(
                "Cannot write to a leaf tensor that needs a gradient. To update a parameter, write it under "
                "`with gs.no_grad():` or through `.data`; to compute with it, use `x = x + y` or write to `x.copy()`."
            )
        if base.op is not LEAF and not grad_enabled and not is_spent(base):
            raise AutogradError(
                "Writing to a computed tensor under gs.no_grad() would cut its gradient. "
                "Write outside no_grad to keep the gradient, or to t.detach() to drop it."
            )
    return root, view, base


def _is_parameter(node: Node) -> bool:
    return node.op is LEAF and (node.needs_grad or ("owner" in node.params and not MODE.get().grad_enabled))


def _repoint(root: Handle, node: Node) -> None:
    node.tensor_id, node.label = root._node.tensor_id, root._node.label or None
    root._node = node


def _follow_write(root: Handle) -> None:
    """Keep an array from `.data` in step with the tensor, for as long as the tensor is a leaf."""
    if isinstance(root._link, Exposed):
        if root._node.needs_grad and root._node.op is not LEAF:
            root._link = None
        else:
            root._link.array[...] = root._node.stored


def write(target: Handle, index: Any, value: Any, *, add: bool = False) -> None:
    """`target[index] = value`, or `np.add.at(target, index, value)`."""
    root, view, base = _writable_base(target)
    if not add and _is_same_region(value, root, view, index):
        return
    if view and not view.addressable:
        _write_part(root, view, index, value, add)
        return
    region = region_for(index, target)
    if view:
        region = region._replace(steps=view.steps())
    source = as_input(value, device_of(target))
    if source.needs_grad and base.dtype.kind not in "fc" and MODE.get().grad_enabled:
        raise GraphCutError(
            f"Writing into a tensor of {base.dtype} would lose the gradient. Give the buffer a floating dtype."
        )
    if GPU_IN_USE:
        refuse_mixed_devices(ADD_AT if add else SETITEM, (base, source))
    written = source.value
    if is_spent(base) and not add and not view and _selects_all(region):
        # A buffer from an earlier step is refilled, so nothing depends on that step's graph any more.
        base = _forgetting(base)
    if type(base) is WrittenNode and base.snapshot.is_current and not base.snapshot.buffer.frozen:
        buffer = base.snapshot.buffer
    else:
        buffer = Buffer(copy_of(base.value))
    buffer.write(region, written, add=add)
    if _is_parameter(base):
        renew_leaf(root, buffer.snapshot(), WrittenNode)
    else:
        op, needs_grad = ADD_AT if add else SETITEM, base.needs_grad or source.needs_grad
        _repoint(root, record(op, (base, source), {"region": region}, buffer.snapshot(), needs_grad, WrittenNode))
    _follow_write(root)


def _selects_all(region: Region) -> bool:
    return not region.advanced and all(part is ... or part == slice(None) for part in region.parts)


def _forgetting(node: Node) -> Node:
    """A node with the value of `node` and no history."""
    fresh = new_leaf(node.value, needs_grad=False)
    fresh.label = ""
    return fresh


def _write_part(root: Handle, view: View, index: Any, value: Any, add: bool) -> None:
    """Write through `.real` or `.imag`, as whole complex numbers whose other part stays."""
    numbers: Any = root
    for op, params in view.steps():
        if op in (REAL, IMAG):
            part = op
        else:
            numbers = op(numbers, **params)
    present = np.zeros_like(numbers, shape=()) if add else numbers[index]
    write(numbers, index, with_part(present, part, value), add=add)


def _is_same_region(value: Any, root: Handle, view: View | None, index: Any) -> bool:
    """Whether this is the second half of `x[i] += y`, whose first half already wrote through the view `x[i]`."""
    link = value._link if isinstance(value, Handle) else None
    return (
        type(link) is View
        and link.op is GETITEM
        and link.root is root
        and link.parent is view
        and link.root_shape == root._node.shape
        and link.params["region"].index is index
        and (link.tracked or not MODE.get().grad_enabled)
    )


def write_result(target: Handle, result: Any, *, casting: Any = "same_kind") -> None:
    """Serve `out=target`."""
    _check_fits(target._node, result, casting)
    write(target, ..., result)


def _check_fits(node: Node, result: Any, casting: Any) -> None:
    if result.shape != node.shape and np.broadcast_shapes(result.shape, node.shape) != node.shape:
        raise ArgumentError(f"A result of shape {result.shape} does not fit in place in shape {node.shape}.")
    if result.dtype != node.dtype and not np.can_cast(result.dtype, node.dtype, casting):
        raise ArgumentTypeError(f"A result of {result.dtype} does not fit in place in {node.dtype}. Use x = x + y.")


def update(target: Any, operator: Any, other: Any) -> Any:
    """Serve `target += other` and its kin."""
    old = target._node
    if type(target._link) is not View and is_scalar(old):
        return operator(target, other)
    root, view, base = _writable_base(target)
    start = tape_length()
    result = operator(target, other)
    if result is NotImplemented:
        return result
    _check_fits(old, result, "same_kind")
    if view or not isinstance(result, Handle) or result.shape != old.shape:  # type: ignore[attr-defined]
        write(target, ..., result)
    else:
        node = node_of(cast(result, old.dtype))
        if node.value.strides != base.stored.strides or isinstance(node.value, np.generic):
            # The memory order decides which later reshapes are views. Nothing has seen this node yet.
            value, node.value = node.value, np.empty_like(base.stored)
            node.value[...] = value
        if _is_parameter(base):
            renew_leaf(root, node.value)
        else:
            _repoint(root, node)
        _follow_write(root)
    mark_inner_steps(start, root)
    return target


def set_shape(target: Any, shape: Any) -> None:
    """Serve `target.shape = shape`."""
    root, view = base_of(target)
    if not view and (_is_parameter(node_of(root)) or (root._node.needs_grad and not MODE.get().grad_enabled)):
        raise AutogradError("Changing this tensor's shape in place would lose its gradient. Use t.reshape(shape).")
    reshaped = target.reshape(shape, copy=False)
    if view:
        _repoint(target, reshaped._node)
        target._link = reshaped._link
    else:
        _repoint(root, node_of(reshaped))
        root._link = None
