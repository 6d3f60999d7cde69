"""Choosing elements by position or by condition. These index, so that a lookup costs only what it selects."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradscope.backend import Array, Shape
from gradscope.errors import ArgumentError, ArgumentTypeError, IndexRangeError
from gradscope.ops.operands import along, as_array, on_host
from gradscope.ops.registry import implements
from gradscope.ops.sources import cast


def positions(indices: Any, length: int, mode: str | None) -> Array:
    """The indices of `take` or `put` as an integer array, wrapped or clipped to an axis of `length`."""
    array = as_array(indices)
    if array.dtype.kind not in "iu":
        if array.dtype.kind != "b" and array.size:
            raise ArgumentTypeError(f"Indices must be integers, not {array.dtype}. Convert them with .astype(int).")
        array = array.astype(np.intp)
    if mode in ("raise", None):
        return array
    if mode not in ("wrap", "clip"):
        raise ArgumentError(f'mode must be "raise", "wrap" or "clip", not {mode!r}.')
    array = cast(array, np.intp)
    return array % max(length, 1) if mode == "wrap" else np.clip(array, 0, max(length - 1, 0))


def unravelled(flat: Array, shape: Shape) -> Any:
    """The index of the elements at positions `flat` in C order, which needs no flattened copy of the array."""
    if len(shape) == 1:
        return flat
    flat, size = on_host(flat).astype(np.intp, copy=False), math.prod(shape)
    outside = flat[(flat < -size) | (flat >= size)]
    if outside.size:
        raise IndexRangeError(f"Index {outside[0]} is out of bounds for an array of size {size}.")
    if not flat.size:
        return (flat,) * len(shape)
    return tuple(map(np.asarray, np.unravel_index(flat % size, shape)))


def index_along_axis(shape: Shape, indices: Array, axis: int | None) -> Any:
    """The index behind `take_along_axis` and `put_along_axis`."""
    indices = as_array(indices)
    ndim = 1 if axis is None else len(shape)
    if indices.dtype.kind not in "iu":
        raise IndexRangeError(f"Indices must be integers, not {indices.dtype}. Convert them with .astype(int).")
    if indices.ndim != ndim:
        raise ArgumentError(f"The indices need {ndim} dimensions, and have {indices.ndim}. See np.expand_dims.")
    if axis is None:
        return unravelled(indices, shape)
    axis = normalize_axis_index(axis, ndim)
    return tuple(
        indices if i == axis else np.arange(n).reshape((n,) + (1,) * (ndim - 1 - i)) for i, n in enumerate(shape)
    )


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise") -> Array:
    a = as_array(a)
    a = a if a.ndim else a[None]
    if axis is None:
        flat = positions(indices, a.size, mode)
        taken = a.reshape(-1)[flat] if a.ndim > 1 and 8 * flat.size >= a.size else a[unravelled(flat, a.shape)]
    else:
        axis = normalize_axis_index(axis, a.ndim)
        taken = a[along(axis, positions(indices, a.shape[axis], mode))]
    # The memory order decides which later reshapes are views.
    return taken if taken.flags.c_contiguous else taken.copy()


@implements(np.take_along_axis)
def _take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    return arr[index_along_axis(arr.shape, indices, axis)]


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None, out: None = None) -> Array:
    condition = on_host(condition)
    if condition.ndim != 1:
        raise ArgumentError(f"The condition must have one dimension, and has {condition.ndim}. Use np.extract.")
    return _take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Array:
    return _take(arr, np.flatnonzero(on_host(condition)))


@implements(np.trim_zeros)
def _trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ArgumentError(f'trim must be "f", "b" or "fb", not {trim!r}.')
    nonzero, index = np.argwhere(on_host(filt != 0)), [slice(None)] * filt.ndim
    for i in range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim):
        if nonzero.size:
            start, stop = nonzero[:, i].min(), nonzero[:, i].max() + 1
            index[i] = slice(start if "f" in trim.lower() else None, stop if "b" in trim.lower() else None)
        else:
            index[i] = slice(0)
    return filt[(*index, ...)]


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    x, conditions = as_array(x), on_host(condlist).astype(bool)
    # A lone condition need not come in a list.
    conditions = conditions.reshape(-1, *conditions.shape[max(conditions.ndim - x.ndim, 0) :])
    if len(funclist) not in (len(conditions), len(conditions) + 1):
        raise ArgumentError(f"{len(conditions)} conditions need as many functions or one more, not {len(funclist)}.")
    result = np.zeros_like(x)
    for mask, piece in zip([*conditions, ~conditions.any(axis=0)], funclist, strict=False):
        if mask.any():
            result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    others = arr.shape[:axis] + arr.shape[axis + 1 :]
    if 0 in others:
        raise ArgumentError(f"An array of shape {arr.shape} has no line along axis {axis} to apply a function to.")
    results: list[Array] = []
    for index in np.ndindex(others):
        result = as_array(func1d(arr[(*index[:axis], slice(None), *index[axis:])], *args, **kwargs))
        # As in NumPy, the first result settles the dtype and the shape.
        first = results[0] if results else result
        results.append(
            cast(result if result.shape == first.shape else np.broadcast_to(result, first.shape), first.dtype)
        )
    stacked = np.stack(results).reshape(others + first.shape)
    return np.moveaxis(stacked, range(len(others), stacked.ndim), range(axis, axis + first.ndim))


@implements(np.apply_over_axes)
def _apply_over_axes(func: Callable[..., Any], a: Array, axes: Any) -> Array:
    for axis in normalize_axis_tuple(axes, a.ndim, allow_duplicate=True):
        result = func(a, axis)
        if a.ndim - result.ndim not in (0, 1):
            raise ArgumentError(
                f"The function must keep all axes or drop one, and turned {a.shape} into {result.shape}."
            )
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a
