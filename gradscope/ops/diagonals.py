"""Diagonals and triangles."""

import numpy as np

from gradscope.backend import Array, Shape, module_of
from gradscope.ops.operands import integers
from gradscope.ops.registry import Op, define, implements


def _embed(diagonal: Array, shape: Shape, offset: int, axis1: int, axis2: int) -> Array:
    xp = module_of(diagonal)
    whole, steps = xp.zeros(shape, diagonal.dtype), xp.arange(diagonal.shape[-1])
    np.moveaxis(whole, (axis1, axis2), (-2, -1))[..., steps + max(-offset, 0), steps + max(offset, 0)] = diagonal
    return whole


def _diagonal_view(x: Array, offset: int, axis1: int = 0, axis2: int = 1) -> Array:
    """Writable, so that backward can add to a diagonal in place. Users' writes are refused, as in NumPy."""
    diagonal = x.diagonal(offset, axis1, axis2)
    if type(x) is np.ndarray and x.flags.writeable:
        diagonal.flags.writeable = True
    return diagonal


DIAGONAL: Op = define(
    "diagonal", _diagonal_view, lambda g, out, x, **where: EMBED_DIAGONAL(g, shape=x.shape, **where), view="read-only"
)
EMBED_DIAGONAL: Op = define("embed_diagonal", _embed, lambda g, out, x, shape, **where: DIAGONAL(g, **where))
DIAG = define(
    "diag",
    # CuPy's diag copies a matrix's diagonal, where NumPy's is a view.
    lambda x, k: _diagonal_view(x, k) if x.ndim == 2 else np.diag(x, k),
    lambda g, out, x, k: g.diagonal(k) if x.ndim == 1 else EMBED_DIAGONAL(g, shape=x.shape, offset=k, axis1=0, axis2=1),
    view="read-only",
)
DIAGFLAT = define("diagflat", np.diagflat, lambda g, out, x, k: g.diagonal(k).reshape(x.shape))
TRIL = define("tril", np.tril, lambda g, out, x, k: np.tril(g, k))
TRIU = define("triu", np.triu, lambda g, out, x, k: np.triu(g, k))


@implements(np.diagonal)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return DIAGONAL(a, offset=integers(offset), axis1=integers(axis1), axis2=integers(axis2))


@implements(np.linalg.diagonal)
def _matrix_diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return _diagonal(x, offset, -2, -1)


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    return DIAG(v, k=integers(k))


@implements(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Array:
    return DIAGFLAT(v, k=integers(k))


@implements(np.tril)
def _tril(m: Array, k: int = 0) -> Array:
    return TRIL(m, k=integers(k))


@implements(np.triu)
def _triu(m: Array, k: int = 0) -> Array:
    return TRIU(m, k=integers(k))
