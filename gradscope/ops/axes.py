"""The axes that a reduction runs along."""

import math
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradscope.backend import Array, Shape
from gradscope.ops.operands import along

Axis: TypeAlias = int | tuple[int, ...] | None


def reduced_axes(x: Array, axis: Axis) -> tuple[int, ...]:
    # NumPy lets a 0-d array be reduced along axis 0 or -1.
    return tuple(range(x.ndim)) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)


def reduced_count(x: Array, axis: Axis) -> int:
    """How many elements go into each result."""
    if axis is None:
        return int(x.size)
    shape: Shape = x.shape
    if type(axis) is int and shape:
        return shape[normalize_axis_index(axis, len(shape))]
    return math.prod(shape[i] for i in reduced_axes(x, axis))


def kept_shape(x: Array, axis: Axis) -> Shape:
    """The shape of a reduction with `keepdims`."""
    axes = reduced_axes(x, axis)
    return tuple(1 if i in axes else n for i, n in enumerate(x.shape))


def unreduce(reduced: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    """`reduced` in a shape that broadcasts against `x`."""
    if keepdims or not reduced.ndim:
        return reduced
    if type(axis) is int:
        return reduced[along(axis % x.ndim, None)]
    return reduced.reshape(kept_shape(x, axis))


def _reduced_last(x: Array, axis: Axis) -> list[int]:
    axes = reduced_axes(x, axis)
    return sorted(range(x.ndim), key=axes.__contains__)


def as_rows(x: Array, axis: Axis) -> Array:
    """`x` with the reduced axes merged into one, which comes last."""
    axes = reduced_axes(x, axis)
    shape = [n for i, n in enumerate(x.shape) if i not in axes]
    return x.transpose(_reduced_last(x, axis)).reshape((*shape, reduced_count(x, axis)))


def from_rows(rows: Array, x: Array, axis: Axis) -> Array:
    """The inverse of `as_rows(x, axis)`."""
    order = _reduced_last(x, axis)
    return rows.reshape([x.shape[i] for i in order]).transpose(np.argsort(order).tolist())


def span(x: Array, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Array:
    """`x[start:stop:step]` along `axis`."""
    return x[along(axis % x.ndim, slice(start, stop, step))]
