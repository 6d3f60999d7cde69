"""Means, variances and standard deviations, of all elements or of those that a mask selects."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentError, ArgumentTypeError, ZeroWeightsError
from gradscope.ops.axes import Axis, reduced_axes, reduced_count, unreduce
from gradscope.ops.masking import MASK, conjugate_if_complex, divide_or_zero, in_dtype_of, is_complex
from gradscope.ops.operands import as_array, integers
from gradscope.ops.reductions import SUM, divide_by_count, mask_for
from gradscope.ops.registry import Op, define, implements
from gradscope.ops.sources import cast


def _selection(x: Array, where: Array | None, skips_nan: bool) -> Array | None:
    """The elements that count, or None for all."""
    if not skips_nan:
        return where
    return ~np.isnan(x) if where is None else ~np.isnan(x) & where


def _count(x: Array, axis: Axis, keepdims: bool, selected: Array | None) -> Array:
    return reduced_count(x, axis) if selected is None else selected.sum(axis, keepdims=keepdims)


def _only(x: Array, selected: Array | None) -> Array:
    return x if selected is None else MASK(x, selected)


def _mean(x: Array, axis: Axis, keepdims: bool, selected: Array | None) -> Array:
    total = SUM(_only(x if x.dtype.kind in "fc" else cast(x, float), selected), axis=axis, keepdims=keepdims)
    return divide_by_count(total, _count(x, axis, keepdims, selected))


def _define_mean(name: str, skips_nan: bool) -> Op:
    def forward(x: Array, axis: Axis, keepdims: bool, where: Array | None = None) -> Array:
        if x.dtype == np.float16 and not skips_nan:
            # As in NumPy, this one sum alone is taken in single precision.
            return cast(forward(cast(x, np.float32), axis, keepdims, where), np.float16)
        return _mean(x, axis, keepdims, _selection(x, where, skips_nan))

    def rule(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool, where: Array | None = None) -> Array:
        selected = _selection(x, where, skips_nan)
        return _only(divide_by_count(unreduce(g, x, axis, keepdims), _count(x, axis, True, selected)), selected)

    return define(name, forward, rule)


def _deviation(x: Array, centre: Array | None, axis: Axis, selected: Array | None) -> Array:
    return _only(x - (_mean(x, axis, True, selected) if centre is None else centre), selected)


def _freedom(x: Array, axis: Axis, keepdims: bool, selected: Array | None, ddof: float, skips_nan: bool) -> Array:
    freedom = _count(x, axis, keepdims, selected) - ddof
    return max(freedom, 0) if selected is None else np.where(freedom > 0, freedom, np.nan if skips_nan else 0)


def _define_spread(name: str, skips_nan: bool, root: bool) -> Op:
    """A variance or its root. The second input, if there is one, is the mean."""

    def forward(
        x: Array, centre: Array | None = None, *, axis: Axis, keepdims: bool, ddof: float, where: Array | None = None
    ) -> Array:
        selected = _selection(x, where, skips_nan)
        deviation = _deviation(x, centre, axis, selected)
        squares = np.square(deviation.real) + np.square(deviation.imag) if is_complex(deviation) else deviation**2
        total = SUM(squares, axis=axis, keepdims=keepdims)
        variance = divide_by_count(total, _freedom(x, axis, keepdims, selected, ddof, skips_nan))
        return np.sqrt(variance) if root else variance

    def rule(
        g: Array,
        out: Array,
        x: Array,
        centre: Array | None = None,
        *,
        axis: Axis,
        keepdims: bool,
        ddof: float,
        where: Array | None = None,
    ) -> Array:
        selected = _selection(x, where, skips_nan)
        deviation = _deviation(x, centre, axis, selected)
        if root and centre is None:
            # Equal values all deviate by the mean's rounding error, which the division would blow up to order 1.
            deviation = _deviation(deviation, None, axis, selected)
        scale = unreduce(divide_or_zero(g, out) if root else 2 * g, x, axis, keepdims)
        freedom = _freedom(x, axis, True, selected, ddof, skips_nan)
        # Too few numbers are a gap in the data, like none at all, and a later nanmean will skip their NaN.
        scale = _only(divide_by_count(scale, freedom), freedom > 0 if skips_nan else None)
        return _only(conjugate_if_complex(deviation) * scale, selected)

    return define(name, forward, rule, lambda *arrays, **params: -rule(*arrays, **params))


MEAN = _define_mean("mean", skips_nan=False)
NANMEAN = _define_mean("nanmean", skips_nan=True)
VAR = _define_spread("var", skips_nan=False, root=False)
STD = _define_spread("std", skips_nan=False, root=True)
NANVAR = _define_spread("nanvar", skips_nan=True, root=False)
NANSTD = _define_spread("nanstd", skips_nan=True, root=True)


def _moment(op: Op, a: Array, *centre: Array, dtype: Any, where: Any, **params: Any) -> Array:
    a = as_array(a)
    if where is not True:
        params["where"] = mask_for(a, where)
    if dtype is None:
        return op(a, *centre, **params)
    return cast(op(cast(a, dtype), *centre, **params), dtype)


def _mean_front_end(op: Op) -> Callable[..., Array]:
    def front_end(
        a: Array, axis: Axis = None, dtype: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
    ) -> Array:
        return _moment(op, a, dtype=dtype, where=where, axis=axis, keepdims=bool(keepdims))

    return front_end


def _spread_front_end(op: Op) -> Callable[..., Array]:
    def front_end(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Array = None,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof != 0:
            raise ArgumentError("ddof= and correction= are two names for one number. Give one of them.")
        centre, ddof = () if mean is None else (mean,), ddof if correction is None else correction
        return _moment(op, a, *centre, dtype=dtype, where=where, axis=axis, keepdims=bool(keepdims), ddof=ddof)

    return front_end


for _op in (MEAN, NANMEAN):
    implements(getattr(np, _op.name))(_mean_front_end(_op))
for _op in (VAR, STD, NANVAR, NANSTD):
    implements(getattr(np, _op.name))(_spread_front_end(_op))


def aligned_weights(weights: Array, a: Array, axis: Axis) -> Array:
    """Weights given in the shape of `a` or of its reduced axes, in the shape of `a`."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise ArgumentTypeError(f"Weights of shape {weights.shape} for an array of shape {a.shape} need axis=.")
    axes = reduced_axes(a, axis)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ArgumentError(f"Weights of shape {weights.shape} fit neither shape {a.shape} nor its axis={axis}.")
    shape = [n if i in axes else 1 for i, n in enumerate(a.shape)]
    return np.broadcast_to(weights.transpose(np.argsort(axes).tolist()).reshape(shape), a.shape)


def _total_weight(a: Array, weights: Array, axis: Axis, keepdims: bool) -> Array:
    dtype = np.result_type(a.dtype, weights.dtype, *([] if a.dtype.kind in "fc" else [float]))
    return cast(aligned_weights(weights, a, axis), dtype).sum(axis, keepdims=keepdims)


def _weighted_mean(a: Array, weights: Array, axis: Axis, keepdims: bool) -> Array:
    total = _total_weight(a, weights, axis, keepdims)
    if np.any(total == 0):
        raise ZeroWeightsError("The weights of np.average sum to zero, so they cannot be normalised.")
    return (in_dtype_of(total, a) * aligned_weights(weights, a, axis)).sum(axis, keepdims=keepdims) / total


AVERAGE = define("average", _weighted_mean, expand=_weighted_mean)
TOTAL_WEIGHT = define("total_weight", _total_weight, expand=_total_weight)


@implements(np.average)
def _average(
    a: Array, axis: Axis = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    params = {"axis": integers(axis), "keepdims": bool(keepdims)}
    if weights is None:
        mean = MEAN(a, **params)
        return (mean, module_of(mean).full(mean.shape, a.size / mean.size, mean.dtype)[()]) if returned else mean
    operands = as_array(a), as_array(weights)
    mean = AVERAGE(*operands, **params)
    return (mean, TOTAL_WEIGHT(*operands, **params)) if returned else mean
