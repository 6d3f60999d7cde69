"""New shapes and axis orders for the same elements. Each is a view exactly where NumPy's is."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradscope.backend import Array
from gradscope.errors import ArgumentError
from gradscope.ops.operands import as_array, as_tuple, integers, own_order
from gradscope.ops.registry import Op, Rule, define, implements
from gradscope.ops.sources import COPY


def _restore_shape(g: Array, out: Array, x: Array, order: str = "C", **_: Any) -> Array:
    return g.reshape(x.shape, order=order)


def _view(function: Callable[..., Array], rule: Rule = _restore_shape) -> Op:
    return define(function.__name__, function, rule, view="writable")


def _inverse(axes: tuple[int, ...]) -> list[int]:
    return sorted(range(len(axes)), key=lambda i: axes[i] % len(axes))


RESHAPE = define("reshape", lambda x, shape, order: x.reshape(shape, order=order), _restore_shape, view="writable")
RAVEL = define("ravel", lambda x, order: x.ravel(order), _restore_shape, view="writable")
FLATTEN = define("flatten", lambda x, order: x.flatten(order), _restore_shape)
SQUEEZE, EXPAND_DIMS = _view(np.squeeze), _view(np.expand_dims)
TRANSPOSE = define(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose(axes and _inverse(axes)),
    view="writable",
)
SWAPAXES = define(
    "swapaxes",
    lambda x, axis1, axis2: x.swapaxes(axis1, axis2),
    lambda g, out, x, axis1, axis2: g.swapaxes(axis1, axis2),
    view="writable",
)
MATRIX_TRANSPOSE = _view(np.matrix_transpose, lambda g, out, x: g.swapaxes(-1, -2))
MOVEAXIS = _view(np.moveaxis, lambda g, out, x, source, destination: np.moveaxis(g, destination, source))
ROLLAXIS = _view(np.rollaxis, lambda g, out, x, axis, start: np.moveaxis(g, start - (axis < start), axis))
FLIP = _view(np.flip, lambda g, out, x, axis: np.flip(g, axis))
FLIPLR = _view(np.fliplr, lambda g, out, x: g[:, ::-1])
FLIPUD = _view(np.flipud, lambda g, out, x: g[::-1])
ROT90 = _view(np.rot90, lambda g, out, x, k, axes: np.rot90(g, -k, axes))
BROADCAST_TO = define("broadcast_to", np.broadcast_to, lambda g, out, x, shape: g, view="read-only")


def memory_axes(x: Array, order: str | None) -> tuple[int, ...]:
    """The axes of `x` from the slowest to the fastest, as NumPy's `order=` walks them."""
    letter, axes = order_letter(order), tuple(range(x.ndim))
    if letter != "K" or x.flags.c_contiguous or x.flags.f_contiguous:
        return axes[::-1] if (own_order(x) if letter in "AK" else letter) == "F" else axes
    # NumPy's iterator lays its output out in that order. It never reads the stand-in, which has only strides.
    stand_in = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), np.minimum(x.shape, 2), x.strides)
    strides = np.nditer([stand_in, None]).operands[1].strides
    return tuple(sorted(axes, key=lambda axis: -strides[axis]))


def order_letter(order: str | None) -> str:
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ArgumentError(f'order must be "C", "F", "A" or "K", not {order!r}.')
    return letter


def flattened(op: Op, x: Array, order: str | None) -> Array:
    """`RAVEL` or `FLATTEN` in any order. Rules get "C" or "F" alone, since a gradient has a layout of its own."""
    if order == "C":
        return op(x, order="C")
    axes = memory_axes(x, order)
    if axes == tuple(range(x.ndim)):
        return op(x, order="C")
    if axes[::-1] == tuple(range(x.ndim)):
        return op(x, order="F")
    return op(x.transpose(axes), order="C")


@implements(np.ravel)
def _ravel(a: Array, order: str | None = "C") -> Array:
    return flattened(RAVEL, a, order)


@implements(np.reshape)
def _reshape(
    a: Array, shape: Any = None, order: str | None = "C", *, newshape: Any = None, copy: bool | None = None
) -> Array:
    if newshape is not None:  # The argument's name before NumPy 2.1.
        shape = newshape
    if order != "C":
        order = order_letter(order)
        if order == "A":
            order = own_order(a)
    reshaped = RESHAPE(COPY(a, order=order) if copy else a, shape=integers(shape), order=order)
    if copy is False and a.size > 1 and reshaped.base is None:
        raise ArgumentError("This shape needs a copy of the elements. Use t = t.reshape(shape), which may make one.")
    return reshaped


@implements(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    return SQUEEZE(a, axis=integers(axis))


@implements(np.expand_dims)
def _expand_dims(a: Array, axis: Any) -> Array:
    return EXPAND_DIMS(a, axis=integers(axis))


def _implement_at_least(function: Callable[..., Array], ndim: int) -> None:
    op = _view(function)

    @implements(function)
    def at_least(*arys: Any) -> Any:
        results = tuple(x if x.ndim >= ndim else op(x) for x in map(as_array, arys))
        return results[0] if len(results) == 1 else results


_implement_at_least(np.atleast_1d, 1)
_implement_at_least(np.atleast_2d, 2)
_implement_at_least(np.atleast_3d, 3)


@implements(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    if axes is not None:
        axes = as_tuple(axes)
        if len(axes) == 2 and a.ndim > 2:
            raise ArgumentError(
                f"transpose needs all {a.ndim} axes in their new order, as in NumPy. "
                f"To exchange two of them, as PyTorch's does, use t.swapaxes{axes}."
            )
    return TRANSPOSE(a, axes=axes)


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    return SWAPAXES(a, axis1=integers(axis1), axis2=integers(axis2))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Array, /) -> Array:
    return MATRIX_TRANSPOSE(x)


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return MOVEAXIS(a, source=integers(source), destination=integers(destination))


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    start = integers(start)
    return ROLLAXIS(a, axis=normalize_axis_index(axis, a.ndim), start=start + a.ndim if -a.ndim <= start < 0 else start)


@implements(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    # NumPy gives a scalar for a 0-d array, where CuPy gives a view.
    return FLIP(m, axis=integers(axis)) if m.ndim or axis is not None else m[()]


@implements(np.fliplr)
def _fliplr(m: Array) -> Array:
    return FLIPLR(m)


@implements(np.flipud)
def _flipud(m: Array) -> Array:
    return FLIPUD(m)


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    return ROT90(m, k=int(k), axes=integers(axes))


@implements(np.broadcast_to)
def _broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    return BROADCAST_TO(array, shape=as_tuple(shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else BROADCAST_TO(x, shape=shape) for x in arrays)


def _grid(x: Array, axis: int, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(x.reshape([-1 if i == axis else 1 for i in range(len(shape))]), shape)


MESHGRID = define("meshgrid", lambda x, axis, shape: _grid(x, axis, shape).copy(), expand=_grid)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing must be "xy" or "ij", not {indexing!r}.')
    arrays, axes = [as_array(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    full = tuple(arrays[axis].size for axis in axes)
    grids = []
    for x, axis in zip(arrays, axes, strict=True):
        line = tuple(n if i == axis else 1 for i, n in enumerate(full))
        shape = line if sparse else full
        grids.append(MESHGRID(x, axis=axis, shape=shape) if copy else x.reshape(line))
    return tuple(grids) if copy or sparse else _broadcast_arrays(*grids)
