"""Products of vectors, matrices and arrays."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.einsum import LABELS, contraction_gradient
from gradscope.ops.matrices import conj, resized
from gradscope.ops.operands import as_array, as_tuple
from gradscope.ops.registry import UFUNCS, Op, define, implements
from gradscope.ops.sources import cast


def _rows(x: Array) -> Array:
    width = x.shape[-1]
    return x.reshape(-1 if width else math.prod(x.shape[:-1]), width)


def _matmul(x: Array, y: Array) -> Array:
    # One large product is faster than a stack of small ones. A Python scalar is left for NumPy to refuse.
    if getattr(x, "ndim", 0) > 2 and getattr(y, "ndim", 0) == 2 and x.shape[-1] == y.shape[0]:
        return (_rows(x) @ y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(x, y)


def matmul_left(g: Array, out: Array, x: Array, y: Array) -> Array:
    """The gradient of `x` in `x @ y`. Where `x` was broadcast, the product itself sums over the batch."""
    if y.ndim == 2:
        return g @ y.T if g.ndim < 3 else MATMUL(g, y.T)
    if y.ndim == 1:
        return g[..., None] * y
    if x.ndim > 1 and x.shape[:-2] == g.shape[:-2]:
        return g @ y.swapaxes(-1, -2)
    return contraction_gradient(g, (x, y), 0, "...ij,...jk->...ik" if x.ndim > 1 else "j,...jk->...k")


def matmul_right(g: Array, out: Array, x: Array, y: Array) -> Array:
    """The gradient of `y` in `x @ y`."""
    if y.ndim == 1:
        return g * x if x.ndim == 1 else g @ x if x.ndim == 2 else g.reshape(-1) @ _rows(x)
    if x.ndim == 1:
        return x[:, None] * g[..., None, :]
    if y.ndim == 2:
        return x.T @ g if x.ndim == 2 else _rows(x).T @ _rows(g)
    if y.shape[:-2] == g.shape[:-2]:
        return x.swapaxes(-1, -2) @ g
    return contraction_gradient(g, (x, y), 1, "...ij,...jk->...ik")


MATMUL = UFUNCS[np.matmul] = define("matmul", _matmul, matmul_left, matmul_right)


def _bilinear(name: str, forward: Callable[..., Array], subscripts: Callable[..., str], conjugate: bool = False) -> Op:
    """A product that is the einsum `subscripts(a.ndim, b.ndim, **params)`, of the conjugate of `a` if `conjugate`."""

    def left(g: Array, out: Array, a: Array, b: Array, **params: Any) -> Array:
        share = contraction_gradient(g, (a, b), 0, subscripts(a.ndim, b.ndim, **params))
        return conj(share) if conjugate else share

    def right(g: Array, out: Array, a: Array, b: Array, **params: Any) -> Array:
        return contraction_gradient(g, (conj(a) if conjugate else a, b), 1, subscripts(a.ndim, b.ndim, **params))

    return define(name, forward, left, right)


@functools.lru_cache(maxsize=256)
def _paired(a_ndim: int, b_ndim: int, axes: tuple[tuple[int, ...], tuple[int, ...]]) -> str:
    """The subscripts of a tensordot. A scalar has no axes to pair, and just multiplies."""
    first, second = LABELS[:a_ndim], list(LABELS[a_ndim : a_ndim + b_ndim])
    if a_ndim and b_ndim:
        for a_axis, b_axis in zip(*axes, strict=True):
            second[b_axis] = first[a_axis]
    both = first + "".join(second)
    return f"{first},{''.join(second)}->{''.join(label for label in both if both.count(label) == 1)}"


def _dot_forward(a: Array, b: Array) -> Array:
    # NumPy's dot does not reach BLAS beyond two dimensions.
    if max(a.ndim, b.ndim) > 2 and a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]:
        return np.tensordot(a, b, (-1, -min(b.ndim, 2)))
    return np.dot(a, b)


def _dot_rule(position: int, g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim and b.ndim in (1, 2):
        return (matmul_right if position else matmul_left)(g, out, a, b)
    return contraction_gradient(g, (a, b), position, _paired(a.ndim, b.ndim, ((-1,), (-2,))))


DOT = define("dot", _dot_forward, functools.partial(_dot_rule, 0), functools.partial(_dot_rule, 1))
INNER = _bilinear("inner", np.inner, lambda a_ndim, b_ndim: _paired(a_ndim, b_ndim, ((-1,), (-1,))))
TENSORDOT = _bilinear("tensordot", np.tensordot, _paired)
OUTER = define(
    "outer",
    np.outer,
    lambda g, out, a, b: (g @ b.reshape(-1)).reshape(a.shape),
    lambda g, out, a, b: (a.reshape(-1) @ g).reshape(b.shape),
)
VDOT = define(
    "vdot",
    np.vdot,
    lambda g, out, a, b: conj(g * b).reshape(a.shape),
    lambda g, out, a, b: (g * conj(a)).reshape(b.shape),
)


def _check_summed_axes(name: str, a: Array, b: Array, a_ndim: int, b_ndim: int) -> None:
    if np.ndim(a) < a_ndim or np.ndim(b) < b_ndim or a.shape[-1] != b.shape[-b_ndim]:
        raise ArgumentError(
            f"{name} cannot multiply shapes {np.shape(a)} and {np.shape(b)}: the summed axes must match."
        )


# CuPy lacks these three, so they are spelled as matrix products.
def _vecdot_forward(a: Array, b: Array) -> Array:
    _check_summed_axes("vecdot", a, b, 1, 1)
    return (conj(a)[..., None, :] @ b[..., None])[..., 0, 0][()]


def _matvec_forward(a: Array, b: Array) -> Array:
    _check_summed_axes("matvec", a, b, 2, 1)
    return _matmul(b, a.T) if a.ndim == 2 else (a @ b[..., None])[..., 0]


def _vecmat_forward(a: Array, b: Array) -> Array:
    _check_summed_axes("vecmat", a, b, 1, 2)
    return _matmul(conj(a), b) if b.ndim == 2 else (conj(a)[..., None, :] @ b)[..., 0, :]


VECDOT = _bilinear("vecdot", _vecdot_forward, lambda *_: "...i,...i->...", conjugate=True)
MATVEC = _bilinear("matvec", _matvec_forward, lambda *_: "...ij,...j->...i")
VECMAT = _bilinear("vecmat", _vecmat_forward, lambda *_: "...i,...ij->...j", conjugate=True)
# The last two are new in NumPy 2.2.
UFUNCS.update({getattr(np, op.name): op for op in (VECDOT, MATVEC, VECMAT) if hasattr(np, op.name)})


def _kron_rule(position: int, g: Array, out: Array, a: Array, b: Array) -> Array:
    first, second = ((1,) * (out.ndim - x.ndim) + x.shape for x in (a, b))
    blocks = g.reshape([n for pair in zip(first, second, strict=True) for n in pair])
    labels = LABELS[: blocks.ndim]
    subscripts = f"{labels[::2]},{labels[1::2]}->{labels}"
    share = contraction_gradient(blocks, (a.reshape(first), b.reshape(second)), position, subscripts)
    return share.reshape((a, b)[position].shape)


KRON = define("kron", np.kron, functools.partial(_kron_rule, 0), functools.partial(_kron_rule, 1))


def _in_space(x: Array, axis: int) -> Array:
    """Vectors along the last axis, with a third component of zero if they lie in the plane."""
    return resized(np.moveaxis(x, axis, -1), x.ndim - 1, 3)


def _cross_rule(
    g: Array, out: Array, a: Array, b: Array, *, needs: Sequence[bool], axisa: int, axisb: int, axisc: int
) -> list[Array | None]:
    if a.shape[axisa] == b.shape[axisb] == 2:
        g = resized(g[..., None], g.ndim, 3, before=2)
    else:
        g = np.moveaxis(g, axisc, -1)

    def placed(share: Array, x: Array, axis: int) -> Array:
        # Counted from the end, so that broadcast axes stay in front.
        return np.moveaxis(share[..., : x.shape[axis]], -1, axis % x.ndim - x.ndim)

    return [
        placed(np.cross(_in_space(b, axisb), g), a, axisa) if needs[0] else None,
        placed(np.cross(g, _in_space(a, axisa)), b, axisb) if needs[1] else None,
    ]


CROSS = define("cross", np.cross, joint=_cross_rule)


def _trace_rule(g: Array, out: Array, a: Array, offset: int, axis1: int, axis2: int) -> Array:
    diagonal = module_of(g).eye(a.shape[axis1], a.shape[axis2], offset, dtype=bool)
    share = np.where(diagonal, g[..., None, None], 0)
    return share if (a.ndim, axis1) == (2, 0) else np.moveaxis(share, (-2, -1), (axis1, axis2))


TRACE = define("trace", np.trace, _trace_rule)


@implements(np.dot)
def _dot(a: Any, b: Any, out: None = None) -> Array:
    return DOT(as_array(a), as_array(b))


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Array:
    return VDOT(as_array(a), as_array(b))


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Array:
    return INNER(as_array(a), as_array(b))


@implements(np.outer)
def _outer(a: Any, b: Any, out: None = None) -> Array:
    return OUTER(as_array(a), as_array(b))


@implements(np.kron)
def _kron(a: Any, b: Any) -> Array:
    return KRON(as_array(a), as_array(b))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    return TENSORDOT(as_array(a), as_array(b), axes=tuple(map(as_tuple, axes)))


@implements(np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return VECDOT(*(x if axis == -1 else np.moveaxis(x, axis, -1) for x in map(as_array, (x1, x2))))


@implements(np.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    return CROSS(as_array(a), as_array(b), axisa=axisa, axisb=axisb, axisc=axisc)


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None) -> Array:
    result = TRACE(a if dtype is None else cast(a, dtype), offset=offset, axis1=axis1, axis2=axis2)
    return result if dtype is None else cast(result, dtype)


def _chain_product(*matrices: Array) -> Array:
    """The product of a chain, bracketed for the fewest multiplications."""
    sizes = [math.prod(matrices[0].shape[:-1]), *(x.shape[0] for x in matrices[1:]), math.prod(matrices[-1].shape[1:])]
    # For each stretch of the chain, its least cost and where to cut it.
    best = {(i, i + 1): (0, i) for i in range(len(matrices))}
    for length in range(2, len(sizes)):
        for i, j in enumerate(range(length, len(sizes))):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        return matrices[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(matrices))


MULTI_DOT = define("multi_dot", _chain_product, expand=_chain_product)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Any]) -> Array:
    matrices = [as_array(x) for x in arrays]
    if len(matrices) < 2:
        raise ArgumentError(f"multi_dot needs at least two arrays, and got {len(matrices)}.")
    if len(matrices) == 2:
        return DOT(*matrices)
    if any(x.ndim != 2 for x in matrices[1:-1]) or not {matrices[0].ndim, matrices[-1].ndim} <= {1, 2}:
        shapes = [x.shape for x in matrices]
        raise ArgumentError(f"multi_dot takes matrices, and a vector at either end. It got shapes {shapes}.")
    return MULTI_DOT(*matrices)


@implements(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Array:
    a, b = as_array(x1), as_array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ArgumentError(f"np.linalg.outer takes vectors, not shapes {a.shape} and {b.shape}. np.outer flattens.")
    return OUTER(a, b)


@implements(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    a, b = as_array(x1), as_array(x2)
    if any(x.shape[normalize_axis_index(axis, x.ndim)] != 3 for x in (a, b)):
        raise ArgumentError(f"np.linalg.cross needs length 3 along axis {axis}, not shapes {a.shape} and {b.shape}.")
    return _cross(a, b, axis=axis)


implements(np.linalg.matmul)(lambda x1, x2, /: MATMUL(x1, x2))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: _tensordot(x1, x2, axes))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))
