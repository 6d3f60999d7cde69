"""Running sums and products, and the one rule that serves any ufunc's `accumulate`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradscope.backend import Array, is_gpu_array, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.axes import span
from gradscope.ops.masking import MASK, replace_where
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import UFUNCS, Op, define, implements
from gradscope.ops.sources import cast


def _sum_of_later(g: Array, axis: int) -> Array:
    # Half precision would stall in the running sum.
    wide = cast(g, np.float32) if g.dtype == np.float16 else g
    return cast(span(span(wide, axis, None, None, -1).cumsum(axis), axis, None, None, -1), g.dtype)


def _carried_back(g: Array, links: Array, axis: int) -> Array:
    """Solve `s[i] = g[i] + links[i] * s[i + 1]` along `axis`, with no division, in doubling strides."""
    stride = 1
    while stride < g.shape[axis]:
        # A zero link cuts off what follows even if that is infinite.
        carried = links * span(g, axis, stride, None)
        carried = replace_where((links == 0) & np.isnan(carried), 0, carried)
        g = np.concatenate([span(g, axis, None, -stride) + carried, span(g, axis, -stride, None)], axis)
        links = span(links, axis, None, -stride) * span(links, axis, stride, None)
        stride *= 2
    return g


def through_accumulate(g: Array, out: Array, x: Array, axis: int, step: Op) -> Array:
    """The gradient of `x`, where `out[0] = x[0]` and `out[i] = step(out[i - 1], x[i])`."""
    if x.shape[axis] < 2:
        return g
    by_total, by_element = step.rules
    assert by_total is not None and by_element is not None
    steps = span(out, axis, 1, None), span(out, axis, None, -1), span(x, axis, 1, None)
    totals = _carried_back(g, by_total(module_of(g).ones(steps[0].shape, g.dtype), *steps), axis)
    return np.concatenate([span(totals, axis, None, 1), by_element(span(totals, axis, 1, None), *steps)], axis)


def can_divide_out(product: Array) -> bool:
    """Whether a factor can be divided out of `product` again: no zero, underflow or overflow has touched it.

    Never on a GPU, where looking would wait, or on tensors, whose higher derivatives would cancel.
    """
    if is_tensor(product) or is_gpu_array(product):
        return False
    size, limits = np.abs(product), np.finfo(product.dtype)
    return bool(((size > limits.tiny / limits.eps) & (size < limits.max * limits.eps)).all())


def _cumprod(g: Array, out: Array, x: Array, axis: int) -> Array:
    if can_divide_out(out):
        return _sum_of_later(g * out, axis) / x
    return through_accumulate(g, out, x, axis, UFUNCS[np.multiply])


def _nancumprod(g: Array, out: Array, x: Array, axis: int) -> Array:
    missing = np.isnan(x)
    return MASK(_cumprod(g, out, replace_where(missing, 1, x), axis), ~missing)


CUMSUM = define("cumsum", lambda x, axis: x.cumsum(axis), lambda g, out, x, axis: _sum_of_later(g, axis))
CUMPROD = define("cumprod", lambda x, axis: x.cumprod(axis), _cumprod)
NANCUMSUM = define("nancumsum", np.nancumsum, lambda g, out, x, axis: MASK(_sum_of_later(g, axis), ~np.isnan(x)))
NANCUMPROD = define("nancumprod", np.nancumprod, _nancumprod)


def scan(op: Op, a: Array, axis: int | None, dtype: Any) -> Array:
    if axis is None or not np.ndim(a):
        a, axis = a if np.ndim(a) == 1 else np.reshape(a, -1), axis or 0
    return op(a, axis=axis) if dtype is None else cast(op(cast(a, dtype), axis=axis), dtype)


def _classic(op: Op) -> Callable[..., Array]:
    def front_end(a: Array, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        return scan(op, a, axis, dtype)

    return front_end


def _array_api(op: Op, identity: int) -> Callable[..., Array]:
    def front_end(
        x: Array, /, *, axis: int | None = None, dtype: Any = None, out: None = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ArgumentError(f"An array of {np.ndim(x)} dimensions needs axis= here. np.{op.name} would flatten it.")
        result = scan(op, x, axis, dtype)
        if not include_initial:
            return result
        shape = list(result.shape)
        shape[axis or 0] = 1
        return np.concatenate([module_of(result).full(shape, identity, result.dtype), result], axis or 0)

    return front_end


for _op in (CUMSUM, CUMPROD, NANCUMSUM, NANCUMPROD):
    implements(getattr(np, _op.name))(_classic(_op))
if hasattr(np, "cumulative_sum"):
    implements(np.cumulative_sum)(_array_api(CUMSUM, 0))
    implements(np.cumulative_prod)(_array_api(CUMPROD, 1))
