"""Norms of vectors and matrices, and condition numbers. A norm's gradient is 0 at 0, and ties split evenly."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradscope.backend import Array, module_of
from gradscope.ops.axes import kept_shape, reduced_axes, unreduce
from gradscope.ops.factorizations import singular_values_gradient
from gradscope.ops.masking import divide_or_zero
from gradscope.ops.matrices import conj, inverse_or_nan, over_nonzero
from gradscope.ops.operands import integers
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast

Axes = tuple[int, ...]


def _slope_of_abs(x: Array) -> Array:
    return over_nonzero(conj(x), np.abs(x)) if x.dtype.kind == "c" else np.sign(x)


def _to_extremes(g: Array, sizes: Array, axis: Axes | int, largest: bool) -> Array:
    hits = cast(sizes == (np.max if largest else np.min)(sizes, axis, keepdims=True), g.dtype)
    return hits * (g / hits.sum(axis, keepdims=True))


def _vector_gradient(g: Array, out: Array, x: Array, ord: Any, axes: Axes) -> Array:
    if ord == 0:
        return np.zeros_like(g)
    if ord == 1:
        return g * _slope_of_abs(x)
    if math.isinf(ord):
        return _to_extremes(g, np.abs(x), axes, ord > 0) * _slope_of_abs(x)
    if ord > 2:
        return g * _slope_of_abs(x) * over_nonzero(np.abs(x), out) ** (float(ord) - 1)
    kink = (x == 0) | (out == 0)
    ratios = np.where(kink, 1, np.abs(x)) / np.where(kink, 1, out)
    return np.where(kink, 0, g * _slope_of_abs(x) * ratios ** (float(ord) - 1))


def _matrix_gradient(g: Array, x: Array, ord: Any, axes: Axes) -> Array:
    if ord not in (2, -2, "nuc"):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        return _to_extremes(g, np.abs(x).sum(summed, keepdims=True), compared, ord > 0) * _slope_of_abs(x)
    g, matrices = np.moveaxis(g, axes, (-2, -1)), np.moveaxis(x, axes, (-2, -1))
    places = module_of(x).arange(min(matrices.shape[-2:]))
    counted = places >= 0 if ord == "nuc" else places == (0 if ord == 2 else len(places) - 1)
    return np.moveaxis(conj(singular_values_gradient(np.where(counted, g[..., 0], 0), matrices)), (-2, -1), axes)


def _norm_rule(g: Array, out: Array, x: Array, ord: Any, axis: Any, keepdims: bool, vectors: bool = False) -> Array:
    if not x.size:
        return np.zeros_like(x)
    if ord is None:
        return unreduce(divide_or_zero(g, out), x, axis, keepdims) * conj(x)
    axes, shape = reduced_axes(x, axis), kept_shape(x, axis)
    g, out, vectors = g.reshape(shape), out.reshape(shape), vectors or len(axes) == 1
    if ord in ("fro", "f") or (vectors and ord == 2):
        return over_nonzero(g, out) * conj(x)
    return _vector_gradient(g, out, x, ord, axes) if vectors else _matrix_gradient(g, x, ord, axes)


def _vector_norm_forward(x: Array, ord: Any, axis: Any, keepdims: bool) -> Array:
    # CuPy has only norm.
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    rest = [i for i in range(x.ndim) if i not in axes]
    vectors = x.transpose([*axes, *rest]).reshape([math.prod(x.shape[i] for i in axes), *(x.shape[i] for i in rest)])
    norms = np.linalg.norm(vectors, ord, 0)
    return norms.reshape(kept_shape(x, axis)) if keepdims else norms


def _norm_forward(x: Array, ord: Any, axis: Any, keepdims: bool) -> Array:
    is_plain = type(x) is np.ndarray and x.dtype.char in "fd" and x.ndim > 1 and x.flags.c_contiguous
    if is_plain and ord in (None, 2) and axis in (-1, x.ndim - 1):
        # The lengths of rows, with no array of squares.
        lengths = np.sqrt(np.vecdot(x, x))
        return lengths[..., None] if keepdims else lengths
    return np.linalg.norm(x, ord, axis, keepdims)


NORM = define("norm", _norm_forward, _norm_rule)
MATRIX_NORM = define("matrix_norm", np.linalg.norm, _norm_rule)
VECTOR_NORM = define("vector_norm", _vector_norm_forward, functools.partial(_norm_rule, vectors=True))


def _ratio_of_norms(x: Array, p: Any) -> Array:
    if p in (None, 2, -2):
        s = np.linalg.svd(x, compute_uv=False)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    inverse = inverse_or_nan(x, np.linalg.slogdet(x)[0] == 0)
    return np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1))


COND = define("cond", np.linalg.cond, expand=_ratio_of_norms)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    return NORM(x, ord=ord, axis=axis if axis is None or type(axis) is tuple else int(axis), keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return MATRIX_NORM(x, ord=ord, axis=(-2, -1), keepdims=keepdims)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    return VECTOR_NORM(x, ord=ord, axis=integers(axis), keepdims=keepdims)


implements(np.linalg.cond)(lambda x, p=None: COND(x, p=p))
