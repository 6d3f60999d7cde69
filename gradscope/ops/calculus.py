"""Differences, derivatives and integrals of sampled values."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradscope.backend import Array
from gradscope.errors import ArgumentTypeError
from gradscope.ops.matrices import resized
from gradscope.ops.operands import along, as_array, cast_by_rule, integers, is_tensor
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast

_HEAD, _TAIL = slice(None, -1), slice(1, None)


def _diff_rule(g: Array, out: Array, a: Array, n: int, axis: int) -> Array:
    if not out.size:
        return np.zeros_like(a)
    g = resized(g, axis, a.shape[axis] + n, before=n)
    for _ in range(n):
        g = g[along(axis, _HEAD)] - g[along(axis, _TAIL)]
    return g


DIFF = define("diff", np.diff, _diff_rule)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = ..., append: Any = ...) -> Array:
    if n == 0:
        return a
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not ... or append is not ...:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, a, append) if part is not ...]
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    return DIFF(a, n=integers(n), axis=axis)


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = np.diff(as_array(ary).ravel())
    parts = [as_array(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate([cast_by_rule(x, steps.dtype, "same_kind").ravel() for x in parts]) if parts[1:] else steps


def _inexact(x: Array) -> Array:
    return x if x.dtype.kind in "fc" else cast(x, float)


def _slopes_of_parabolas(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """np.gradient along one axis. Inside, the slope of the parabola through three points weighs their two chords."""
    f = np.moveaxis(f, axis, -1)
    steps = np.diff(_inexact(spacing)) if np.ndim(spacing) else spacing
    chords = np.diff(f) / steps
    bends = np.diff(chords)
    # How far each inner point lies between the midpoints of its two chords.
    fractions = steps[:-1] / (steps[:-1] + steps[1:]) if np.ndim(spacing) else 0.5
    rises = fractions * bends
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order != 1:
        first, last = first - rises[..., :1], last + (bends - rises)[..., -1:]
    return np.moveaxis(np.concatenate([first, chords[..., :-1] + rises, last], -1), -1, axis)


def _central_differences_rule(g: Array, out: Array, f: Array, spacing: Array, axis: int) -> Array:
    first, last = 2 * g[along(axis, slice(1))], 2 * g[along(axis, slice(-1, None))]
    g = np.concatenate([-first, first, g[along(axis, slice(1, -1))], last, -last], axis)
    return (g[along(axis, slice(-2))] - g[along(axis, slice(2, None))]) * (0.5 / spacing)


# With even spacing and straight edges, which is most uses, and otherwise.
GRADIENT = define(
    "gradient", np.gradient, _central_differences_rule, lambda g, out, f, spacing, axis: -g * out / spacing
)
GENERAL_GRADIENT = define("gradient.general", np.gradient, expand=_slopes_of_parabolas)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = _inexact(as_array(f))
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [x if isinstance(x, float | int) else as_array(x) for x in varargs or [1.0]]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"np.gradient takes one scalar spacing, or one for each of its {len(axes)} axes.")
    slopes = [
        GENERAL_GRADIENT(f, spacing, axis=i, edge_order=edge_order)
        if edge_order != 1 or np.ndim(spacing)
        else GRADIENT(f, spacing, axis=i)
        for spacing, i in zip(spacings, axes, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _trapezoid_forward(y: Array, spacing: Array, axis: int, sampled: bool) -> Array:
    return np.trapezoid(y, spacing, axis=axis) if sampled else np.trapezoid(y, dx=spacing, axis=axis)


def _sum_of_trapezoids(y: Array, spacing: Array, axis: int, sampled: bool) -> Array:
    own = axis % y.ndim
    if sampled and spacing.ndim == 1:
        spacing = np.diff(spacing).reshape([-1 if i == own else 1 for i in range(y.ndim)])
    elif sampled:
        spacing = np.diff(spacing, axis=axis)
    return (spacing / 2 * (y[along(own, _TAIL)] + y[along(own, _HEAD)])).sum(axis)


TRAPEZOID = define("trapezoid", _trapezoid_forward, expand=_sum_of_trapezoids)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return TRAPEZOID(as_array(y), dx if x is None else as_array(x), axis=axis, sampled=x is not None)


UNWRAP = define(
    "unwrap",
    lambda p, period, discont, axis: np.unwrap(p, discont, axis, period=period),
    lambda g, out, p, period, **_: g,
    # The result is `p` plus whole periods.
    lambda g, out, p, period, **_: g * np.rint((out - p) / period),
)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    # The threshold only chooses where a jump is, so no gradient reaches it.
    return UNWRAP(p, period, discont=discont.item() if is_tensor(discont) else discont, axis=axis)
