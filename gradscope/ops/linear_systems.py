"""Inverses, linear systems and least squares."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array, Shape, is_gpu_array, linalg_checked
from gradscope.errors import ArgumentError
from gradscope.ops import bases
from gradscope.ops.bundles import Bundle
from gradscope.ops.factorizations import singular_values_gradient, with_hermitian
from gradscope.ops.matrices import adjoint, conj, from_triangle, onto_triangle, over_nonzero, transposed
from gradscope.ops.operands import as_array, integers, on_host
from gradscope.ops.products import matmul_left
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import DETACH, cast

# Enough for a series whose ratio is the largest float below 1.
_MOST_DOUBLINGS = 64

INV = define("inv", linalg_checked(np.linalg.inv), lambda g, out, a: -(transposed(out) @ g @ transposed(out)))


def _solve_rule(g: Array, out: Array, a: Array, b: Array, *, needs: Sequence[bool]) -> list[Array | None]:
    if b.ndim == 1:
        g, out = g[..., None], out[..., None]
    g_b = SOLVE(transposed(a), g)
    return [-matmul_left(g_b, None, a, out) if needs[0] else None, g_b[..., 0] if b.ndim == 1 else g_b]


def _solve_forward(a: Array, b: Array) -> Array:
    if a.ndim == 2 and b.ndim > 2 and b.size and b.shape[-2] == len(a):
        # Factorize once, not once for each item of the batch.
        columns = np.moveaxis(b, -2, 0)
        return np.moveaxis(np.linalg.solve(a, columns.reshape(len(a), -1)).reshape(columns.shape), 0, -2).copy()
    if is_gpu_array(a) and a.ndim >= 2 and b.ndim >= 2:
        # CuPy does not broadcast the batch.
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return np.linalg.solve(a, b)


SOLVE = define("solve", linalg_checked(_solve_forward), joint=_solve_rule)


def _by_squaring(a: Array, n: int) -> Array:
    if n == 0:
        return a * 0
    square, factors = a if n > 0 else np.linalg.inv(a), []
    for place, digit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        if digit == "1":
            factors.append(square)
    return functools.reduce(np.matmul, factors)


MATRIX_POWER = define("matrix_power", linalg_checked(lambda a, n: np.linalg.matrix_power(a, n)), expand=_by_squaring)


def _tensorinv_as_matrix(a: Array, ind: int) -> Array:
    return np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


def _tensorsolve_as_matrix(a: Array, b: Array, axes: Sequence[int] | None) -> Array:
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    return np.linalg.solve(a.reshape(b.size, b.size), b.reshape(-1)).reshape(a.shape[b.ndim - a.ndim :])


TENSORINV = define("tensorinv", linalg_checked(np.linalg.tensorinv), expand=_tensorinv_as_matrix)
TENSORSOLVE = define("tensorsolve", linalg_checked(np.linalg.tensorsolve), expand=_tensorsolve_as_matrix)


def _towards_null_space(g: Array, inverse: Array, a: Array, truncated: bool) -> Array:
    """The part of a pseudo-inverse's gradient that turns the row space of `a` towards its complement."""
    gram, share = adjoint(inverse) @ inverse, adjoint(g) - (adjoint(g) @ inverse) @ a
    if not truncated:
        return gram @ share
    # The singular values that were cut off need not be 0. They add a geometric series, summed here by doubling.
    dropped = a - (a @ inverse) @ a
    dropped = dropped - a @ (inverse @ dropped)
    share, small = gram @ (share + adjoint(inverse) @ g @ dropped), adjoint(dropped) @ dropped
    for _ in range(_MOST_DOUBLINGS):
        scale = np.abs(gram).sum((-2, -1), keepdims=True)
        gram, small = over_nonzero(gram, scale), small * scale
        share = share + gram @ share @ small
        if not (np.abs(small).sum((-2, -1)) > bases.negligible(inverse)).any():
            break
        gram, small = gram @ gram, small @ small
    return share


def _pinv_gradient(g: Array, inverse: Array, a: Array) -> Array:
    """The true gradient of `a`, not its conjugate. It needs no singular vectors, so repeated values do no harm."""
    m, n = a.shape[-2:]
    if m > n:
        return adjoint(_pinv_gradient(adjoint(g), adjoint(inverse), adjoint(a)))
    # The trace of a projector is its rank.
    truncated = bool((np.real((a * transposed(inverse)).sum((-2, -1))) < m - 0.5).any())
    share = -(adjoint(inverse) @ g) @ adjoint(inverse)
    if truncated or m < n:
        share = share + _towards_null_space(g, inverse, a, truncated)
    if truncated:
        share = share + adjoint(_towards_null_space(adjoint(g), adjoint(inverse), adjoint(a), truncated))
    return share


def _pinv_rule(g: Array, out: Array, a: Array, rcond: Any, hermitian: bool) -> Array:
    share = conj(_pinv_gradient(conj(g), out, from_triangle(a) if hermitian else a))
    return onto_triangle(share) if hermitian else share


PINV = define("pinv", linalg_checked(with_hermitian(np.linalg.pinv)), _pinv_rule)


def _lstsq_shapes(size: int, a: Array, b: Array, rcond: Any) -> list[Shape]:
    solution, k = (a.shape[1], *b.shape[1:]), min(a.shape)
    return [solution, (size - math.prod(solution) - 1 - k,), (), (k,)]


def _cutoff_for(rank: int, s: Array) -> float:
    """An rcond that keeps `rank` of the singular values `s`, well clear of any."""
    return 0.0 if rank == len(s) else float((s[rank - 1] + s[rank]) / (2 * s[0])) if rank else 2.0


def _lstsq_rule(grads: Sequence[Array | None], results: Sequence[Array], a: Array, b: Array, rcond: Any) -> list[Any]:
    (g_x, g_residuals, _, g_s), (x, _, rank, s) = grads, results
    targets, x = (b[:, None], x[:, None]) if b.ndim == 1 else (b, x)
    a, to_a, to_b = cast(a, x.dtype), [], []
    if g_x is not None:
        g_x = g_x.reshape(x.shape)
        inverse = PINV(a, rcond=_cutoff_for(int(rank), on_host(DETACH(s))), hermitian=False)
        to_a.append(_pinv_gradient(g_x @ adjoint(targets), inverse, a))
        to_b.append(adjoint(inverse) @ g_x)
    if g_residuals is not None:
        to_b.append(2 * (targets - a @ x) * g_residuals)
        to_a.append(-to_b[-1] @ adjoint(x))
    if g_s is not None:
        to_a.append(singular_values_gradient(g_s, a))
    return [sum(to_a[1:], to_a[0]), sum(to_b[1:], to_b[0]).reshape(b.shape) if to_b else None]


LSTSQ = Bundle(
    "lstsq",
    np.linalg.lstsq,
    {"x": "same", "residuals": "real", "rank": "count", "s": "real"},
    _lstsq_shapes,
    _lstsq_rule,
)

implements(np.linalg.inv)(lambda a: INV(a))
implements(np.linalg.solve)(lambda a, b: SOLVE(as_array(a), as_array(b)))
implements(np.linalg.tensorinv)(lambda a, ind=2: TENSORINV(a, ind=ind))
implements(np.linalg.tensorsolve)(lambda a, b, axes=None: TENSORSOLVE(as_array(a), as_array(b), axes=integers(axes)))
implements(np.linalg.lstsq)(lambda a, b, rcond=None: tuple(LSTSQ(as_array(a), as_array(b), rcond=rcond)))


@implements(np.linalg.matrix_power)
def _matrix_power(a: Array, n: int) -> Array:
    # NumPy's first power is the array itself, and a write to either shows in both.
    if integers(n) == 1 and a.ndim > 1 and a.shape[-1] == a.shape[-2]:
        return a
    return MATRIX_POWER(a, n=integers(n))


@implements(np.linalg.pinv)
def _pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    if rcond is not None and rtol is not ...:
        raise ArgumentError("pinv takes rcond= or rtol=, not both.")
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return PINV(a, rcond=rcond, hermitian=hermitian)
