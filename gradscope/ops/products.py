"""Matrix products."""

import numpy as np

from gradscope.backend import Array
from gradscope.ops.registry import define_ufunc


def _matmul_left(g: Array, out: Array, x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    return (y @ g[..., None])[..., 0] if x.ndim == 1 else g @ y.swapaxes(-1, -2)


def _matmul_right(g: Array, out: Array, x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    return (g[..., None, :] @ x)[..., 0, :] if y.ndim == 1 else x.swapaxes(-1, -2) @ g


MATMUL = define_ufunc(np.matmul, _matmul_left, _matmul_right)
