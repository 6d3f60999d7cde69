"""Repeating and rotating elements, and sliding windows over them."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from gradscope.backend import Array, Shape, is_array, is_gpu_array, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.operands import along, as_array, as_tuple, integers, on_host
from gradscope.ops.regions import SCATTER, Region
from gradscope.ops.registry import Op, define, implements
from gradscope.ops.sources import cast

# Up to this many copies, adding slices is several times faster than a sum over a short inner axis.
_FEW_COPIES = 8


def _sum_copies(g: Array, axis: int) -> Array:
    if not 0 < g.shape[axis] <= _FEW_COPIES or math.prod(g.shape[axis + 1 :]) > _FEW_COPIES:
        # Half precision would stall in the running sum.
        return cast(cast(g, np.promote_types(g.dtype, np.float32)).sum(axis), g.dtype)
    first, *others = (g[along(axis, i)] for i in range(g.shape[axis]))
    return sum(others, first)


def _tile_rule(g: Array, out: Array, x: Array, reps: Shape) -> Array:
    shape = (1,) * (g.ndim - x.ndim) + x.shape
    for axis, copies in enumerate(reps, g.ndim - len(reps)):
        if copies != 1:
            g = _sum_copies(g.reshape((*g.shape[:axis], copies, shape[axis], *g.shape[axis + 1 :])), axis)
    return g.reshape(x.shape)


def _repeat_rule(g: Array, out: Array, x: Array, repeats: Any, axis: int | None) -> Array:
    shape, axis = ((x.size,), 0) if axis is None or not x.ndim else (x.shape, axis % x.ndim)
    if isinstance(repeats, int):
        total = _sum_copies(g.reshape((*shape[: axis + 1], repeats, *shape[axis + 1 :])), axis + 1)
    else:
        sources = module_of(g).asarray(np.repeat(np.arange(shape[axis]), repeats))
        total = SCATTER(g, region=Region(along(axis, sources), True), shape=shape)
    return total.reshape(x.shape)


def _rolled(x: Array, shift: Shape, axis: Any) -> Array:
    if len(shift) != 1 or type(axis) is not int or not x.size:
        return np.roll(x, shift, axis)
    # The usual case, without the time that np.roll spends on its arguments.
    axis, rolled = normalize_axis_index(axis, x.ndim), np.empty_like(x)
    wrapped = shift[0] % x.shape[axis]
    kept = x.shape[axis] - wrapped
    rolled[along(axis, slice(wrapped, None))] = x[along(axis, slice(kept))]
    rolled[along(axis, slice(wrapped))] = x[along(axis, slice(kept, None))]
    return rolled


TILE = define("tile", np.tile, _tile_rule)
REPEAT = define("repeat", lambda x, repeats, axis: (x if x.ndim else x[None]).repeat(repeats, axis), _repeat_rule)
ROLL: Op = define("roll", _rolled, lambda g, out, x, shift, axis: ROLL(g, shift=tuple(-n for n in shift), axis=axis))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Array:
    return TILE(as_array(A), reps=as_tuple(reps))


@implements(np.repeat)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    if type(repeats) is not int:
        counts = on_host(repeats).astype(np.intp, casting="safe" if is_array(repeats) else "unsafe")
        repeats = counts.item() if counts.shape in ((), (1,)) else counts.tolist()
    return REPEAT(a, repeats=repeats, axis=integers(axis))


@implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    shifts = (shift,) if type(shift) is int else tuple(map(int, np.atleast_1d(on_host(shift))))
    return ROLL(a, shift=shifts, axis=integers(axis))


def _windows(x: Array, window: Shape, axes: Shape) -> Array:
    if not is_gpu_array(x):
        return sliding_window_view(x, window, axes)
    # CuPy's own sorts the axes, and waits for the device to check the lengths. Elements of no bytes give the shape.
    shape = sliding_window_view(np.empty(x.shape, []), window, axes).shape
    return module_of(x).lib.stride_tricks.as_strided(x, shape, x.strides + tuple(x.strides[axis] for axis in axes))


def _overlap_add(windows: Array, axes: Shape, shape: Shape) -> Array:
    """Sum windows back into place. Of the dimensions that step along one axis, the longest is added at once."""
    groups = [[axis] + [i for i, a in enumerate(axes, len(shape)) if a == axis] for axis in range(len(shape))]
    kept = [max(group, key=windows.shape.__getitem__) for group in groups]
    looped = [(i, axis) for axis, group in enumerate(groups) for i in group if i != kept[axis]]
    layers = windows.transpose([i for i, _ in looped] + kept)
    counts, lengths = layers.shape[: len(looped)], layers.shape[len(looped) :]
    if not math.prod(counts):
        return module_of(windows).zeros(shape, windows.dtype)
    total = np.zeros_like(layers[(0,) * len(looped)], np.promote_types(windows.dtype, np.float32), shape=shape)
    for steps in itertools.product(*map(range, counts)):
        starts = [0] * len(shape)
        for step, (_, axis) in zip(steps, looped, strict=True):
            starts[axis] += step
        total[tuple(slice(start, start + n) for start, n in zip(starts, lengths, strict=True))] += layers[steps]
    return total.astype(windows.dtype, copy=False)


WINDOWS: Op = define(
    "sliding_window_view",
    _windows,
    lambda g, out, x, window, axes: OVERLAP_ADD(g, axes=axes, shape=x.shape),
    view="read-only",
)
OVERLAP_ADD: Op = define(
    "overlap_add",
    _overlap_add,
    lambda g, out, windows, axes, shape: WINDOWS(g, window=windows.shape[len(shape) :], axes=axes),
)


@implements(sliding_window_view)
def _sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    # Windows overlap, so whatever `writeable` says, a write to them is refused when it comes.
    window = as_tuple(window_shape)
    axes = tuple(range(x.ndim)) if axis is None else tuple(normalize_axis_index(a, x.ndim) for a in as_tuple(axis))
    if len(window) != len(axes):
        raise ArgumentError(f"window_shape {window} needs one length for each of the axes {axes}.")
    return WINDOWS(x, window=window, axes=axes)
