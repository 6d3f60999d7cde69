"""The ops of gs.nn that normalise along axes: the softmax family, and layer, batch and group normalisation."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from gradscope.backend import Array
from gradscope.ops.axes import kept_shape, reduced_count
from gradscope.ops.registry import Op, define
from gradscope.ops.short_axes import max_along
from gradscope.ops.sources import cast

Axes: TypeAlias = tuple[int, ...]
# Longer rows are better summed pairwise, as the ufuncs do.
_SHORT_ROW = 4096


def widened(x: Array) -> Array:
    """`x` in at least single precision: sums and squares overflow float16."""
    return cast(x, np.float32) if x.dtype == np.float16 else x


def _along_rows(x: Array, axes: Axes) -> bool:
    """Whether this is a plain reduction of the last axis, where NumPy's ufuncs take longer per row than per element."""
    return type(x) is np.ndarray and axes == (x.ndim - 1,) and x.flags.c_contiguous and x.shape[-1] <= _SHORT_ROW


def _peak(x: Array, axes: Axes) -> Array:
    if not x.size:
        return x.sum(axes, keepdims=True)
    return max_along(x, axes[0] if len(axes) == 1 else axes, keepdims=True)


def _total(x: Array, axes: Axes) -> Array:
    return np.einsum("...i->...", x)[..., None] if _along_rows(x, axes) else x.sum(axes, keepdims=True)


def _inner(x: Array, y: Array, axes: Axes) -> Array:
    if _along_rows(x, axes) and type(y) is np.ndarray:
        return np.einsum("...i,...i->...", x, y)[..., None]
    return (x * y).sum(axes, keepdims=True)


def _softmax(x: Array, axis: Axes) -> Array:
    weights = widened(x) - _peak(x, axis)
    np.exp(weights, out=weights)
    weights /= _total(weights, axis)
    return cast(weights, x.dtype)


def _softmax_rule(g: Array, out: Array, x: Array, axis: Axes) -> Array:
    return cast((g - _inner(widened(out), g, axis)) * out, x.dtype)


def _log_softmax(x: Array, axis: Axes) -> Array:
    shifted = widened(x) - _peak(x, axis)
    shifted -= np.log(_total(np.exp(shifted), axis))
    return cast(shifted, x.dtype)


def _log_softmax_rule(g: Array, out: Array, x: Array, axis: Axes) -> Array:
    return cast(g - np.exp(out) * _total(widened(g), axis), x.dtype)


@np.errstate(divide="ignore", over="ignore")
def _logsumexp(x: Array, axis: Axes, keepdims: bool) -> Array:
    peak = _peak(x, axis)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.exp(widened(x) - peak).sum(axis, keepdims=True)) + peak
    return cast(total if keepdims else total.squeeze(axis), x.dtype)[()]


def _logsumexp_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    kept = kept_shape(x, axis)
    out = out.reshape(kept)
    # A slice of nothing but -inf (an unreachable state of a lattice) takes no gradient, not NaN.
    empty = out == -np.inf
    weights = np.exp(widened(x) - np.where(empty, 0, out))
    # Large values round `out`, so that the weights need not sum to 1 by themselves.
    return g.reshape(kept) * cast(weights / (weights.sum(axis, keepdims=True) + empty), x.dtype)


SOFTMAX = define("softmax", _softmax, _softmax_rule)
LOG_SOFTMAX = define("log_softmax", _log_softmax, _log_softmax_rule)
LOGSUMEXP = define("logsumexp", _logsumexp, _logsumexp_rule)


def _standardized(x: Array, axes: Axes, eps: float) -> tuple[Array, Array]:
    """`x` with zero mean and unit variance over `axes`, and the factor that scaled it."""
    x, count = widened(x), reduced_count(x, axes)
    centred = x - _total(x, axes) / count
    factor = 1 / np.sqrt(_inner(centred, centred, axes) / count + eps)
    centred *= factor
    return centred, factor


def _normalize(x: Array, gain: Array, bias: Array, axes: Axes, eps: float) -> tuple[Array, tuple[Array, Array]]:
    unit, factor = _standardized(x, axes, eps)
    return cast(unit * gain + bias, np.result_type(x, gain, bias)), (unit, factor)


def _normalize_rule(
    g: Array,
    out: Array,
    x: Array,
    gain: Array,
    bias: Array,
    needs: Sequence[bool],
    axes: Axes,
    eps: float,
    cache: tuple[Array, Array] | None,
) -> list[Array | None]:
    unit, factor = cache or _standardized(x, axes, eps)
    to_x = None
    if needs[0]:
        pull, count = widened(g) * gain, reduced_count(x, axes)
        to_x = unit * (_inner(pull, unit, axes) / -count)
        to_x += pull
        to_x -= _total(pull, axes) / count
        to_x *= factor
        to_x = cast(to_x, x.dtype)
    return [to_x, cast(g * unit, out.dtype) if needs[1] else None, g]


def _normalization(name: str) -> Op:
    """The op `(x, gain, bias)`. The layers differ only in their axes, and in the name that a trace shows."""
    return define(name, _normalize, joint=_normalize_rule, caches=True)


LAYER_NORM, BATCH_NORM, GROUP_NORM = map(_normalization, ("layer_norm", "batch_norm", "group_norm"))
