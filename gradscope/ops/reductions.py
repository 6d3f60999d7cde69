"""Reductions along axes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradscope.backend import Array
from gradscope.ops.registry import define, implements


def _unreduce(reduced: Array, x: Array, axis: Any, keepdims: bool) -> Array:
    """`reduced` with its axes put back at length 1."""
    if keepdims or axis is None:
        return reduced
    axes = normalize_axis_tuple(axis, x.ndim)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


def _extremum(g: Array, out: Array, x: Array, axis: Any, keepdims: bool) -> Array:
    hits = x == _unreduce(out, x, axis, keepdims)
    return np.where(hits, _unreduce(g, x, axis, keepdims) / hits.sum(axis, keepdims=True).astype(g.dtype), 0)


SUM = define("sum", np.sum, lambda g, out, x, axis, keepdims: _unreduce(g, x, axis, keepdims))
MEAN = define("mean", np.mean, lambda g, out, x, axis, keepdims: _unreduce(g, x, axis, keepdims) * (out.size / x.size))
MAX = define("max", np.max, _extremum)
MIN = define("min", np.min, _extremum)
VAR = define(
    "var",
    np.var,
    expand=lambda x, axis, keepdims: np.mean((x - np.mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims),
)

for _function, _op in {np.sum: SUM, np.mean: MEAN, np.max: MAX, np.min: MIN, np.var: VAR}.items():
    implements(_function)(lambda a, axis=None, *, keepdims=False, op=_op: op(a, axis=axis, keepdims=keepdims))
