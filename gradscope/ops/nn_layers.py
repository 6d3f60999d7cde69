"""The fused ops behind the linear, convolution and pooling layers of gs.nn."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.masking import MASK
from gradscope.ops.nn_normalization import widened
from gradscope.ops.nn_windows import FOLD, UNFOLD, Window, batch_first, batch_last, tapped
from gradscope.ops.registry import define
from gradscope.ops.sources import cast


def _product(a: Array, b: Array) -> Array:
    """`a @ b`, by way of single precision for float16, which BLAS lacks."""
    return cast(widened(a) @ widened(b), np.float16) if a.dtype == b.dtype == np.float16 else a @ b


def _biased(product: Array, bias: Array | None) -> Array:
    """`product + bias`, in the memory of `product` where the dtypes allow."""
    if bias is not None:
        product = cast(product, np.promote_types(product.dtype, bias.dtype))
        product += bias
    return product


def _matrix(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return _biased(_product(_matrix(x), weight.T), bias).reshape((*x.shape[:-1], len(weight)))


def _linear_rule(
    g: Array, out: Array, x: Array, weight: Array, bias: Array | None = None, *, needs: Sequence[bool]
) -> list[Array | None]:
    g = _matrix(g)
    to_x = _product(g, weight).reshape(x.shape) if needs[0] else None
    return [to_x, _product(g.T, _matrix(x)) if needs[1] else None, g][: len(needs)]


LINEAR = define("linear", _linear, joint=_linear_rule)


def _patches(x: Array, groups: int, geometry: dict[str, Any]) -> Array:
    """Each window of `x` as a column, in a matrix per group."""
    columns = UNFOLD(x, **geometry)
    return columns.reshape((groups, math.prod(columns.shape[:2]) // groups, math.prod(columns.shape[2:])))


def _filters(weight: Array, groups: int) -> Array:
    return weight.reshape((groups, len(weight) // groups, math.prod(weight.shape[1:])))


def _convolve(
    x: Array, weight: Array, bias: Array | None = None, *, groups: int, **geometry: Any
) -> tuple[Array, Array]:
    patches = _patches(x, groups, geometry)
    offsets = None if bias is None else bias.reshape((groups, -1, 1))
    out = _biased(_product(_filters(weight, groups), patches), offsets)
    return batch_first(out.reshape((len(weight), *Window(**geometry).positions(x.shape[2:]), len(x)))), patches


def _convolve_rule(
    g: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    needs: Sequence[bool],
    cache: Array | None,
    groups: int,
    **geometry: Any,
) -> list[Array | None]:
    g = batch_last(g)
    rows = g.reshape((groups, len(weight) // groups, math.prod(g.shape[1:])))
    shares: list[Array | None] = [None] * len(needs)
    if needs[0]:
        columns = _product(_filters(weight, groups).swapaxes(1, 2), rows)
        columns = columns.reshape((x.shape[1], math.prod(weight.shape[2:]), *g.shape[1:]))
        shares[0] = FOLD(columns, space=x.shape[2:], **geometry)
    if needs[1]:
        patches = _patches(x, groups, geometry) if cache is None else cache
        shares[1] = _product(rows, patches.swapaxes(1, 2)).reshape(weight.shape)
    if bias is not None and needs[2]:
        shares[2] = cast(widened(rows).sum(2), out.dtype).reshape(bias.shape)
    return shares


# By the number of spatial axes.
CONVOLUTIONS = {n: define(f"conv{n}d", _convolve, joint=_convolve_rule, caches=True) for n in (1, 2)}


def _combined(ufunc: np.ufunc, taps: Sequence[Array]) -> Array:
    total = taps[0].copy()
    for tap in taps[1:]:
        ufunc(total, tap, out=total)
    return batch_first(total)


def _max_pool(x: Array, **geometry: Any) -> Array:
    return _combined(np.maximum, tapped(x, Window(**geometry), -np.inf))


def _max_pool_rule(g: Array, out: Array, x: Array, **geometry: Any) -> Array:
    # Written so that a window with a NaN passes its gradient on.
    winners = ~(UNFOLD(x, fill=-np.inf, **geometry) < batch_last(out)[:, None])
    share = batch_last(g)[:, None] / winners.sum(1, dtype=out.dtype, keepdims=True)
    return FOLD(MASK(share, winners), space=x.shape[2:], **geometry)


def _average_pool(x: Array, divisor: Array, **geometry: Any) -> Array:
    return cast(_combined(np.add, tapped(widened(x), Window(**geometry), 0)) / divisor, x.dtype)


def _average_pool_rule(g: Array, out: Array, x: Array, divisor: Array, **geometry: Any) -> Array:
    share = batch_last(g / divisor).copy()[:, None]
    columns = np.broadcast_to(share, (x.shape[1], math.prod(geometry["kernel"]), *share.shape[2:]))
    return FOLD(columns, space=x.shape[2:], **geometry)


MAX_POOL = define("max_pool", _max_pool, _max_pool_rule)
# The divisor is a number, or one for each position.
AVERAGE_POOL = define("avg_pool", _average_pool, _average_pool_rule, None)
