"""Medians, quantiles and percentiles."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gradscope.backend import Array, module_of, to_host
from gradscope.ops.axes import Axis, as_rows, kept_shape
from gradscope.ops.host import via_host
from gradscope.ops.masking import replace_where
from gradscope.ops.moments import aligned_weights
from gradscope.ops.operands import integers, on_host
from gradscope.ops.registry import Op, define, implements
from gradscope.ops.sorting import SORT
from gradscope.ops.sources import DETACH, cast

# The methods that interpolate put the quantile q at a position that grows as q * (n + this).
_POSITION_SLOPE = {
    "linear": -1,
    "interpolated_inverted_cdf": 0,
    "hazen": 0,
    "weibull": 1,
    "median_unbiased": 1 / 3,
    "normal_unbiased": 1 / 4,
}


def _positions(ordered: Array, q: Array, quantile: Callable[..., Array], method: str, weights: Array | None) -> Array:
    """Where the quantiles lie in each sorted row: NumPy's own quantiles of the ranks, so every method is served."""
    ranks, missing = np.arange(ordered.shape[-1], dtype=float), np.isnan(ordered)
    if weights is None and not missing.any():
        found = np.reshape(quantile(ranks, q, method=method), np.shape(q) + (1,) * (ordered.ndim - 1))
        return np.broadcast_to(found, np.shape(q) + ordered.shape[:-1])
    # A row of nothing but NaN is left whole, or NumPy would warn of it a second time.
    missing = to_host(missing & ~missing.all(-1, keepdims=True))
    found = quantile(np.where(missing, np.nan, ranks), q, axis=-1, method=method, weights=weights)
    # A NaN result comes from the NaN that sorts last.
    return np.nan_to_num(found, nan=ranks[-1])


def _interpolated(
    x: Array, q: Array, name: str, axis: Axis, keepdims: bool, method: str, weights: Array = None
) -> Array:
    """A quantile or percentile, spelled as a sort and an interpolation between two neighbours."""
    rows = as_rows(x, axis)
    shape = np.shape(q) + (kept_shape(x, axis) if keepdims else rows.shape[:-1])
    if not x.size:
        return np.zeros(shape, x.dtype)
    if name.startswith("nan"):
        # Constants in place of the NaNs, which get no gradient even where there is nothing else.
        rows = replace_where(np.isnan(rows), np.nan, rows)
    if weights is not None:
        weights = as_rows(aligned_weights(weights, x, axis), axis)
        weights = np.take_along_axis(to_host(weights), to_host(np.argsort(rows)), -1)
    ordered, length = SORT(rows, axis=-1), rows.shape[-1]
    position = module_of(x).asarray(_positions(ordered, on_host(q), getattr(np, name), method, weights))
    count = (~np.isnan(ordered)).sum(-1)
    # The last number is reached from the one before it, so that q = 1 has a slope too.
    below = np.where(position >= count, position, np.minimum(position, (count - 2).clip(0, None))).astype(np.intp)
    above = np.where(count > below + 1, below + 1, below)
    fraction = position - below
    if getattr(q, "requires_grad", False) and method in _POSITION_SLOPE:
        moves = (method == "linear") | ((position > 0) & (position < count - 1))
        slope = moves * (count + _POSITION_SLOPE[method]) / (100 if name.endswith("percentile") else 1)
        # Adds nothing to the value, and the position's slope to the derivative.
        fraction = fraction + slope * (q - DETACH(q)).reshape(q.shape + (1,) * (rows.ndim - 1))
    starts = module_of(x).arange(0, rows.size, length).reshape(rows.shape[:-1])
    fraction, flat = cast(fraction, x.dtype if x.dtype.kind in "fc" else float), ordered.ravel()
    return (flat[starts + below] * (1 - fraction) + flat[starts + above] * fraction).reshape(shape)


def _define_quantile(name: str) -> Op:
    # CuPy has few of the methods, no weights and nothing that skips NaN.
    forward = partial(via_host, getattr(np, name))
    return define(name, forward, expand=lambda x, q, **params: _interpolated(x, q, name, **params))


def _quantile_front_end(op: Op) -> Callable[..., Array]:
    def front_end(
        a: Array,
        q: Array,
        axis: Axis = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Array = None,
    ) -> Array:
        # Weights only choose among the elements, so no gradient reaches them.
        weights = None if weights is None else on_host(weights)
        return op(a, q, axis=integers(axis), keepdims=bool(keepdims), method=method, weights=weights)

    return front_end


def _define_median(name: str, quantile: str) -> Op:
    return define(
        name, getattr(np, name), expand=lambda x, **params: _interpolated(x, 0.5, quantile, **params, method="linear")
    )


def _median_front_end(op: Op) -> Callable[..., Array]:
    def front_end(
        a: Array, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return op(a, axis=integers(axis), keepdims=bool(keepdims))

    return front_end


for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    implements(getattr(np, _name))(_quantile_front_end(_define_quantile(_name)))
implements(np.median)(_median_front_end(_define_median("median", "quantile")))
implements(np.nanmedian)(_median_front_end(_define_median("nanmedian", "nanquantile")))
