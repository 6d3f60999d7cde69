"""Sums, products and extremes along axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.ops.axes import Axis, as_rows, from_rows, reduced_count, unreduce
from gradscope.ops.masking import MASK, in_dtype_of, may_hold, replace_where
from gradscope.ops.matrices import products_of_others
from gradscope.ops.operands import as_array, is_tensor
from gradscope.ops.registry import Op, define, implements
from gradscope.ops.scans import can_divide_out
from gradscope.ops.short_axes import max_along, min_along, sum_along
from gradscope.ops.sources import cast

# From this many elements per result, writing the one winner of each beats masking all.
_SPARSE = 64


def divide_by_count(total: Array, count: Array) -> Array:
    """`total / count` in the dtype of `total`. Half precision cannot hold a count above 2048 exactly."""
    if total.dtype == np.float16:
        return cast(divide_by_count(cast(total, np.float32), count), np.float16)
    return total / (count if type(count) is int else in_dtype_of(total, count))


def _prod(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    if not x.size or can_divide_out(out):
        return unreduce(out, x, axis, keepdims) / x * unreduce(g, x, axis, keepdims)
    return from_rows(products_of_others(as_rows(x, axis)), x, axis) * unreduce(g, x, axis, keepdims)


def _nanprod(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    missing = np.isnan(x)
    return MASK(_prod(g, out, replace_where(missing, 1, x), axis, keepdims), ~missing)


def _split_evenly(g: Array, hits: Array, axis: Axis) -> Array:
    ties = sum_along(hits.astype(np.result_type(np.finfo(g.dtype).dtype, np.float32)), axis, keepdims=True)
    return MASK(divide_by_count(g, np.maximum(ties, 1)), hits)


def _extremum(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    g, hits = unreduce(g, x, axis, keepdims), x == unreduce(out, x, axis, keepdims)
    if may_hold(np.isnan(out)):
        # The NaNs decided the result, so they get its gradient.
        return _split_evenly(g, hits | np.isnan(x), axis)
    if np.count_nonzero(hits) != out.size:
        return _split_evenly(g, hits, axis)
    if is_tensor(g) or x.size <= _SPARSE * out.size:
        return MASK(g, hits)
    share = np.zeros(x.shape, g.dtype)
    np.copyto(share, g, where=hits)
    return share


def _extremum_ignoring_nan(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return _split_evenly(unreduce(g, x, axis, keepdims), x == unreduce(out, x, axis, keepdims), axis)


SUM = define("sum", sum_along, lambda g, out, x, axis, keepdims: unreduce(g, x, axis, keepdims))
NANSUM = define(
    "nansum", np.nansum, lambda g, out, x, axis, keepdims: MASK(unreduce(g, x, axis, keepdims), ~np.isnan(x))
)
PROD = define("prod", lambda x, axis, keepdims: np.multiply.reduce(x, axis, keepdims=keepdims), _prod)
NANPROD = define("nanprod", np.nanprod, _nanprod)
MAX = define("max", max_along, _extremum)
MIN = define("min", min_along, _extremum)
NANMAX = define("nanmax", np.nanmax, _extremum_ignoring_nan)
NANMIN = define("nanmin", np.nanmin, _extremum_ignoring_nan)
PTP = define(
    "ptp",
    np.ptp,
    expand=lambda x, axis, keepdims: MAX(x, axis=axis, keepdims=keepdims) - MIN(x, axis=axis, keepdims=keepdims),
)


def mask_for(a: Array, where: Any) -> Array:
    """A reduction's `where=` as plain booleans beside `a`, in its shape."""
    if hasattr(where, "dtype") and where.dtype != bool:
        raise ArgumentTypeError(f"where= must be boolean, not {where.dtype}. Compare it first, as in mask != 0.")
    return np.broadcast_to(module_of(a).asarray(np.not_equal(where, False)), a.shape)


@dataclass(frozen=True, slots=True)
class Reduction:
    """An op along axes, with what it takes to serve `dtype=`, `initial=` and `where=`, which CuPy mostly lacks."""

    op: Op
    # The ufunc that joins `initial` to the result.
    join: Callable[..., Array]
    # An element that leaves the result as it is.
    neutral: float
    # NumPy refuses to reduce nothing, for want of an identity.
    needs_initial: bool = False

    def __call__(self, a: Array, axis: Axis, dtype: Any, keepdims: bool, initial: Array, where: Any) -> Array:
        a = as_array(a)
        if dtype is not None:
            return cast(self(cast(a, dtype), axis, None, keepdims, initial, where), dtype)
        if where is not True:
            if self.needs_initial and initial is None:
                raise ArgumentError(f"{self.op.name} has no identity, so where= needs initial= as well.")
            neutral = in_dtype_of(a, initial) if self.needs_initial and a.dtype.kind not in "fc" else self.neutral
            a = np.where(mask_for(a, where), a, neutral)
        if initial is None:
            return self.op(a, axis=axis, keepdims=bool(keepdims))
        if self.needs_initial and not reduced_count(a, axis):
            return _SUM(a, axis, a.dtype, keepdims, initial, True)
        result = self.op(a, axis=axis, keepdims=bool(keepdims))
        return self.join(result, in_dtype_of(result, initial))


_SUM = Reduction(SUM, np.add, 0)
# By the ufunc whose `reduce` each is.
REDUCTIONS = {
    reduction.join: reduction
    for reduction in (
        _SUM,
        Reduction(PROD, np.multiply, 1),
        Reduction(MAX, np.maximum, -np.inf, needs_initial=True),
        Reduction(MIN, np.minimum, np.inf, needs_initial=True),
        Reduction(NANMAX, np.fmax, -np.inf, needs_initial=True),
        Reduction(NANMIN, np.fmin, np.inf, needs_initial=True),
    )
}


def _total(reduction: Reduction) -> Callable[..., Array]:
    def front_end(
        a: Array,
        axis: Axis = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Any = True,
    ) -> Array:
        return reduction(a, axis, dtype, keepdims, initial, where)

    return front_end


def _extreme(reduction: Reduction) -> Callable[..., Array]:
    def front_end(
        a: Array, axis: Axis = None, out: None = None, keepdims: bool = False, initial: Array = None, where: Any = True
    ) -> Array:
        return reduction(a, axis, None, keepdims, initial, where)

    return front_end


implements(np.sum)(_total(_SUM))
implements(np.prod)(_total(REDUCTIONS[np.multiply]))
implements(np.nansum)(_total(Reduction(NANSUM, np.add, 0)))
implements(np.nanprod)(_total(Reduction(NANPROD, np.multiply, 1)))
implements(np.max, np.amax)(_extreme(REDUCTIONS[np.maximum]))
implements(np.min, np.amin)(_extreme(REDUCTIONS[np.minimum]))
implements(np.nanmax)(_extreme(REDUCTIONS[np.fmax]))
implements(np.nanmin)(_extreme(REDUCTIONS[np.fmin]))


@implements(np.ptp)
def _ptp(a: Array, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    return PTP(a, axis=axis, keepdims=bool(keepdims))
