"""The Cholesky, QR and singular value decompositions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array, Shape, is_gpu_array, linalg_checked, module_of
from gradscope.errors import ArgumentError, UnsupportedError
from gradscope.ops import bases
from gradscope.ops.bundles import Bundle
from gradscope.ops.matrices import (
    adjoint,
    conj,
    diagonal_matrices,
    from_triangle,
    halved_diagonal,
    identity_like,
    inverse_or_nan,
    onto_triangle,
    resized,
)
from gradscope.ops.registry import define, implements


def _cholesky_forward(a: Array, upper: bool) -> Array:
    # CuPy has no upper=.
    return adjoint(np.linalg.cholesky(adjoint(a))) if upper and a.ndim > 1 else np.linalg.cholesky(a)


def _cholesky_rule(g: Array, out: Array, a: Array, upper: bool) -> Array:
    lower, g = (adjoint(out), adjoint(conj(g))) if upper else (out, conj(g))
    inverse = np.linalg.inv(lower)
    return conj(onto_triangle(adjoint(inverse) @ halved_diagonal(np.tril(adjoint(lower) @ g)) @ inverse, upper))


CHOLESKY = define("cholesky", linalg_checked(_cholesky_forward), _cholesky_rule)
implements(np.linalg.cholesky)(lambda a, /, *, upper=False: CHOLESKY(a, upper=upper))


def _or_zeros(g: Array | None, like: Array) -> Array:
    return module_of(like).zeros(like.shape, like.dtype) if g is None else g


def _qr_shapes(size: int, a: Array, mode: str) -> list[Shape]:
    m, n = a.shape[-2:]
    inner = m if mode == "complete" else min(m, n)
    return [(m, inner), (inner, n)]


def _onto_leading_columns(g: Array, q: Array, k: int) -> tuple[Array, Array]:
    """The gradient of the first `k` columns of a complete Q, which determine the others, and those columns.

    Q is a product of `k` reflections, so Q = I + W (W W1^-1)^H, where W is Q - I cut to `k` columns and W1 is its top.
    """
    w = q[..., :k] - identity_like(q[..., :k])
    if (np.linalg.slogdet(w[..., :k, :])[0] == 0).any():
        # LAPACK skipped a reflection, as it does for a column that is already in place, and nearby it would not.
        return bases.without_complement(g, q, k, "qr", 'mode="reduced"')
    inverse = np.linalg.inv(w[..., :k, :])
    z, g_below = w[..., k:, :] @ inverse, adjoint(g[..., k:]) @ w @ adjoint(inverse)
    return g[..., :k] + g[..., k:] @ z + np.concatenate([-adjoint(z) @ g_below, g_below], -2), q[..., :k]


def _qr_rule(grads: Sequence[Array | None], results: Sequence[Array], a: Array, mode: str) -> list[Array]:
    (g_q, g_r), (q, r) = map(_or_zeros, grads, results), results
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    if q.shape[-1] > k:
        g_q, q = _onto_leading_columns(g_q, q, k)
    g_r, r = g_r[..., :k, :], r[..., :k, :]
    projected = adjoint(q) @ g_q
    turns = projected - g_r @ adjoint(r)
    inner = halved_diagonal(np.tril(turns - adjoint(turns)))
    leading = q @ (inner - projected) + g_q if m > n else q @ inner
    square = r[..., :k]
    leading = leading @ adjoint(inverse_or_nan(square, (np.diagonal(square, 0, -2, -1) == 0).any(-1)))
    return [resized(leading, a.ndim - 1, n) + q @ g_r]


QR = Bundle("qr", np.linalg.qr, {"Q": "same", "R": "same"}, _qr_shapes, _qr_rule)


@implements(np.linalg.qr)
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode in ("raw", "economic", "e"):
        raise UnsupportedError(f'gradscope cannot differentiate the reflectors of qr(mode={mode!r}). Use "reduced".')
    if mode not in ("reduced", "complete", "r", "full", "f"):
        raise ArgumentError(f'Unknown qr mode {mode!r}. Use "reduced", "complete" or "r".')
    factors = QR(a, mode="complete" if mode == "complete" else "reduced")
    return factors.R if mode == "r" else factors


def with_hermitian(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with NumPy's hermitian=, which reads only the lower triangle, and which CuPy lacks."""

    def call(a: Array, hermitian: bool, **params: Any) -> Any:
        if hermitian and is_gpu_array(a):
            return function(from_triangle(a), **params)
        return function(a, hermitian=True, **params) if hermitian else function(a, **params)

    return call


svd = with_hermitian(np.linalg.svd)


def _svd_shapes(size: int, a: Array, full_matrices: bool, hermitian: bool) -> list[Shape]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    return [(m, m), (k,), (n, n)] if full_matrices else [(m, k), (k,), (k, n)]


def _kinks(g: Array, s: Array) -> Array:
    """Which singular values are at 0, where they have a kink as an absolute value does.

    Rounding leaves a zero tiny instead. That counts too, unless the loss is smooth there (a square) or makes much
    of the tiny value (a logarithm).
    """
    tiny = s <= 8 * np.finfo(s.dtype).eps * s[..., :1]
    if not tiny.any():
        return tiny
    slopes, effects = np.abs(g), np.abs(g) * s
    sloped, matters = (x > bases.negligible(s) * x.sum(-1, keepdims=True) for x in (slopes, effects))
    return (s == 0) | (tiny & sloped & ~matters)


def _through_values(g_s: Array, u: Array, s: Array, vh: Array) -> Array:
    k = s.shape[-1]
    return (u[..., :k] * bases.shared_among_ties(g_s, s, _kinks(g_s, s))[..., None, :]) @ vh[..., :k, :]


def singular_values_gradient(g: Array, a: Array, hermitian: bool = False) -> Array:
    """The true gradient of `a`, not its conjugate, given that of its singular values."""
    share = _through_values(g, *svd(a, hermitian, full_matrices=False))
    return onto_triangle(share) if hermitian else share


def _over_values(x: Array, values: Array) -> Array:
    """`x / values`, and 0 where both are 0."""
    return x * (1 / np.where((values == 0) & (x == 0), 1, values))


def _through_vectors(g_u: Array, g_s: Array | None, g_v: Array, u: Array, s: Array, v: Array, left_real: bool) -> Array:
    sizes, is_complex = bases.column_sizes(g_u) + bases.column_sizes(g_v), u.dtype.kind == "c"
    if is_complex:
        # The reduction to a bidiagonal matrix leaves the first row of one factor real.
        slopes = bases.phase_slopes(g_u, u) + bases.phase_slopes(g_v, v)
        g, vectors = (g_u, u) if left_real else (g_v, v)
        g = bases.with_fixed_phase(g, vectors, module_of(u).arange(g.shape[-2])[:, None] == 0, slopes, sizes, "svd")
        g_u, g_v = (g, g_v) if left_real else (g_u, g)
    left, right = adjoint(u) @ g_u, adjoint(v) @ g_v
    opposed = left - right
    inner = bases.hermitian_mixing(left + right, sizes, s, g_s)
    inner = inner + _over_values((opposed - adjoint(opposed)) / 2, bases.pair_sums(s))
    if g_s is not None:
        # The vectors of a zero can turn freely into a null space, unless it is the only zero of a real, square matrix.
        free = is_complex or u.shape != v.shape or (s == 0).sum(-1, keepdims=True) > 1
        inner = inner + diagonal_matrices(np.where((s == 0) & (g_s != 0) & free, np.nan, g_s))
    share = u @ inner
    if u.shape[-2] > s.shape[-1]:
        share = share + _over_values(g_u - u @ left, s[..., None, :])
    share = share @ adjoint(v)
    if v.shape[-2] > s.shape[-1]:
        share = share + u @ adjoint(_over_values(g_v - v @ right, s[..., None, :]))
    return share


def _svd_rule(
    grads: Sequence[Array | None], results: Sequence[Array], a: Array, full_matrices: bool, hermitian: bool
) -> list[Array]:
    (g_u, g_s, g_vh), (u, s, vh), (m, n) = grads, results, a.shape[-2:]
    if g_u is None and g_vh is None:
        share = _through_values(g_s, u, s, vh)
    else:
        limits = (s.shape[-1], "svd", "full_matrices=False")
        g_u, u = bases.without_complement(_or_zeros(g_u, u), u, *limits)
        g_v, v = bases.without_complement(adjoint(_or_zeros(g_vh, vh)), adjoint(vh), *limits)
        share = _through_vectors(g_u, g_s, g_v, u, s, v, left_real=hermitian or m < n)
    return [onto_triangle(share) if hermitian else share]


SVD = Bundle("svd", svd, {"U": "same", "S": "real", "Vh": "same"}, _svd_shapes, _svd_rule)
SVDVALS = define(
    "svdvals",
    linalg_checked(lambda a, hermitian: svd(a, hermitian, compute_uv=False)),
    lambda g, out, a, hermitian: conj(singular_values_gradient(g, a, hermitian)),
)


@implements(np.linalg.svd)
def _svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    return SVD(a, full_matrices=full_matrices, hermitian=hermitian) if compute_uv else SVDVALS(a, hermitian=hermitian)


implements(np.linalg.svdvals)(lambda x, /: SVDVALS(x, hermitian=False))
