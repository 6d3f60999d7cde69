"""Sums and extremes that stay fast along short axes.

NumPy pays a fixed price for each run of elements, so it reduces a pooling window or three coordinates many times
slower than it combines whole slices.
"""

import numpy as np

from gradscope.backend import Array
from gradscope.ops.axes import Axis, kept_shape, reduced_axes, reduced_count

_MIN_RESULTS = 1000
_MIN_ROWS, _MAX_ROW = 100, 512
# Each slice reads through the whole array, so more of them pay only while it stays in the cache.
_MAX_SLICES, _MAX_CACHED_SLICES, _CACHE_BYTES = 4, 12, 4 << 20


def _suits_slices(x: Array, axis: Axis) -> bool:
    if x.size < 2 * _MIN_RESULTS or type(x) is not np.ndarray or x.dtype.char not in "fd":
        return False
    count = reduced_count(x, axis)
    most = _MAX_CACHED_SLICES if x.nbytes <= _CACHE_BYTES else _MAX_SLICES
    return 2 <= count <= most and x.size >= count * _MIN_RESULTS


def _by_slices(ufunc: np.ufunc, x: Array, axis: Axis, keepdims: bool) -> Array:
    axes = sorted(reduced_axes(x, axis))
    stacked = np.moveaxis(x, axes, range(len(axes)))
    first, second, *rest = (stacked[index] for index in np.ndindex(stacked.shape[: len(axes)]))
    result = ufunc(first, second)
    for piece in rest:
        ufunc(result, piece, out=result)
    return result.reshape(kept_shape(x, axis)) if keepdims else result


def sum_along(x: Array, axis: Axis, keepdims: bool) -> Array:
    if _suits_slices(x, axis):
        return _by_slices(np.add, x, axis, keepdims)
    return np.add.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


def _has_short_rows(x: Array, axis: Axis) -> bool:
    if type(x) is not np.ndarray or x.ndim < 2 or axis not in (-1, x.ndim - 1) or not x.flags.c_contiguous:
        return False
    return 0 < x.shape[-1] <= _MAX_ROW and x.size >= _MIN_ROWS * x.shape[-1] and x.dtype.char in "fd"


def _picked(x: Array, columns: Array, keepdims: bool) -> Array:
    """One element of each row of a contiguous array."""
    found = x.take(columns + np.arange(0, x.size, x.shape[-1]).reshape(columns.shape))
    return found[..., None] if keepdims else found


# These two call methods, because CuPy has no `maximum.reduce`. Finding where the extreme of a short row lies is three
# times faster than finding its value.
def max_along(x: Array, axis: Axis, keepdims: bool) -> Array:
    if _suits_slices(x, axis):
        return _by_slices(np.maximum, x, axis, keepdims)
    return _picked(x, x.argmax(-1), keepdims) if _has_short_rows(x, axis) else x.max(axis, keepdims=keepdims)


def min_along(x: Array, axis: Axis, keepdims: bool) -> Array:
    if _suits_slices(x, axis):
        return _by_slices(np.minimum, x, axis, keepdims)
    return _picked(x, x.argmin(-1), keepdims) if _has_short_rows(x, axis) else x.min(axis, keepdims=keepdims)
