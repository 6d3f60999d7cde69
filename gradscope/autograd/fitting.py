"""Bringing a rule's result to the shape and dtype of its input."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gradscope.backend import Array, Shape
from gradscope.ops.sources import cast

_ON_HOST = (np.ndarray, np.generic)


class _Broadcast(NamedTuple):
    """The axes along which an input was broadcast."""

    axes: tuple[int, ...]
    # The gradient's shape once they are summed and those that the input lacks are dropped.
    summed_shape: Shape
    # If they all come first or all come last, the gradient's shape as a matrix that is split there.
    matrix: tuple[int, int] | None
    leading: bool


@functools.lru_cache(maxsize=4096)
def _broadcast(g_shape: Shape, shape: Shape) -> _Broadcast:
    extra = len(g_shape) - len(shape)
    axes = tuple(i for i, n in enumerate(g_shape) if i < extra or (n != 1 and shape[i - extra] == 1))
    summed_shape = tuple(1 if i in axes else n for i, n in enumerate(g_shape) if i >= extra)
    kept = [i for i, n in enumerate(g_shape) if n != 1 and i not in axes]
    count, size = math.prod(g_shape[i] for i in axes), math.prod(summed_shape)
    if axes and kept and axes[-1] < kept[0]:
        return _Broadcast(axes, summed_shape, (count, size), True)
    return _Broadcast(axes, summed_shape, (size, count) if axes and kept and kept[-1] < axes[0] else None, False)


@functools.lru_cache(maxsize=64)
def _ones(count: int, dtype: np.dtype[np.generic]) -> Array:
    return np.ones(count, dtype)


def _summed(g: Array, broadcast: _Broadcast) -> Array:
    if type(g) is np.ndarray and broadcast.matrix and g.dtype.char in "fd" and g.flags.c_contiguous:
        # BLAS sums rows or columns several times faster than `sum`.
        rows, columns = broadcast.matrix
        matrix = g.reshape(rows, columns)
        return _ones(rows, g.dtype).dot(matrix) if broadcast.leading else matrix.dot(_ones(columns, g.dtype))
    # Half precision would stall or overflow in the running sum.
    return (cast(g, np.float32) if g.dtype == np.float16 else g).sum(broadcast.axes)


@functools.lru_cache(maxsize=4096)
def _spread_strides(g_shape: Shape, dtype: np.dtype[np.generic], shape: Shape) -> tuple[int, ...]:
    return np.broadcast_to(np.empty(g_shape, dtype), shape).strides


def _spread(g: Array, shape: Shape) -> Array:
    if not isinstance(g, _ON_HOST) or not g.flags.c_contiguous or not g.size:
        return np.broadcast_to(g, shape)
    # The same view as `broadcast_to` makes, without the iterator that it builds to find the strides.
    return np.ndarray(shape, g.dtype, np.asarray(g), 0, _spread_strides(g.shape, g.dtype, shape))


def fit(g: Array, like: Array) -> Array:
    """Sum, broadcast and cast a rule's result to the shape and dtype of its input."""
    shape = like.shape
    if g.shape != shape:
        broadcast = _broadcast(g.shape, shape)
        if broadcast.axes:
            g = _summed(g, broadcast)
            if g.shape != broadcast.summed_shape:
                g = g.reshape(broadcast.summed_shape)
    if g.dtype != like.dtype:
        g = cast(g.real if like.dtype.kind != "c" else g, like.dtype)
    return g if g.shape == shape else _spread(g, shape)
