"""The Cholesky, QR and singular value decompositions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradscope.backend import Array, Shape, is_gpu_array, linalg_checked, module_of
from gradscope.errors import ArgumentError
from gradscope.ops import bases
from gradscope.ops.bundles import Bundle, FindRates
from gradscope.ops.host import via_host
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
    transposed,
)
from gradscope.ops.registry import define, implements


def _cholesky_forward(a: Array, upper: bool) -> Array:
    # CuPy has no upper=.
    return adjoint(np.linalg.cholesky(adjoint(a))).copy() if upper and a.ndim > 1 else np.linalg.cholesky(a)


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


def _reflections(a: Array) -> tuple[Array, Array]:
    """LAPACK's Householder steps: R with each reflector below its diagonal element, and the reflectors' scales."""
    packed, scales = a.copy(), np.zeros_like(a, shape=(*a.shape[:-2], min(a.shape[-2:])))
    for j in range(scales.shape[-1]):
        column = packed[..., j:, j].copy()
        head, tail = column[..., :1], column[..., 1:]
        # A column that is already in place is left as it is.
        skipped = ~tail.any(-1, keepdims=True) & (head.imag == 0)
        length = np.linalg.norm(column, axis=-1, keepdims=True)
        diagonal = np.where(np.signbit(head.real), length, -length)
        scale = np.where(skipped, 0, 1 - head / np.where(skipped, 1, diagonal))
        tail = tail / np.where(skipped, 1, head - diagonal)
        reflector, rest = np.concatenate([np.ones_like(head), tail], -1)[..., None], packed[..., j:, j + 1 :]
        rest -= conj(scale)[..., None] * reflector * (adjoint(reflector) @ rest)
        packed[..., j:, j] = np.concatenate([np.where(skipped, head, diagonal), tail], -1)
        scales[..., j] = scale[..., 0]
    return transposed(packed), scales


REFLECTORS = define(
    "qr.raw",
    partial(via_host, lambda a, part: np.linalg.qr(a, "raw")[part]),
    expand=lambda a, part: _reflections(a)[part],
)


@implements(np.linalg.qr)
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode == "raw":
        return REFLECTORS(a, part=0), REFLECTORS(a, part=1)
    if mode not in ("reduced", "complete", "r", "full", "f"):
        raise ArgumentError(f'Unknown qr mode {mode!r}. Use "reduced", "complete", "r" or "raw".')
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


class _Sides(NamedTuple):
    """The gradients of U and V, with the vectors of both as columns."""

    g_u: Array
    g_v: Array
    u: Array
    v: Array

    def sizes(self) -> Array:
        return bases.column_sizes(self.g_u) + bases.column_sizes(self.g_v)

    def projected(self, sign: int) -> Array:
        return adjoint(self.u) @ self.g_u + sign * (adjoint(self.v) @ self.g_v)

    def numerators(self) -> list[Array]:
        """What turns U against V, and each out of its own span. These are divided by singular values."""
        opposed = self.projected(-1)
        outward = [
            g - x @ (adjoint(x) @ g) if x.shape[-2] > x.shape[-1] else g[..., :0, :]
            for g, x in ((self.g_u, self.u), (self.g_v, self.v))
        ]
        return [(opposed - adjoint(opposed)) / 2, *outward]


def _with_fixed_phase(sides: _Sides, left_real: bool) -> _Sides:
    """The reduction to a bidiagonal matrix leaves the first row of one factor real."""
    g_u, g_v, u, v = sides
    slopes = bases.phase_slopes(g_u, u) + bases.phase_slopes(g_v, v)
    g, vectors = (g_u, u) if left_real else (g_v, v)
    g = bases.with_fixed_phase(g, vectors, module_of(u).arange(g.shape[-2])[:, None] == 0, slopes, sides.sizes(), "svd")
    return sides._replace(g_u=g) if left_real else sides._replace(g_v=g)


def _over_values(x: Array, values: Array, limit: Array | None) -> Array:
    """`x / values`. Where both are 0 it is `limit`, or 0 if there is none."""
    idle = (values == 0) & (x == 0)
    quotient = x * (1 / np.where(idle, 1, values))
    return quotient if limit is None else np.where(idle, bases.known_limit(limit, x, idle & (limit != 0)), quotient)


def _through_vectors(sides: _Sides, g_s: Array | None, s: Array, find_rates: Callable[[], list[_Sides]]) -> Array:
    def mixing_rates() -> list[bases.Mixing]:
        return [bases.mixing_of(rate.projected(1), rate.sizes(), orthonormal=True) for rate in find_rates()]

    u, v, limits = sides.u, sides.v, [None] * 3
    inner = bases.hermitian_mixing(sides.projected(1), sides.sizes(), s, g_s, mixing_rates)
    if g_s is not None:
        # The vectors of a zero can turn freely into a null space, unless it is the only zero of a real, square matrix.
        free = (s == 0) & (u.dtype.kind == "c" or u.shape != v.shape or (s == 0).sum(-1, keepdims=True) > 1)
        if free.any() and (rates := find_rates()) and np.isfinite(sizes := rates[1].sizes()).all():
            against, out_of_u, out_of_v = rates[1].numerators()
            # A zero that counts without its vectors remains a kink.
            limits, free = [against / 2, out_of_u, out_of_v], free & (sizes == 0)
        inner = inner + diagonal_matrices(np.where(free & (g_s != 0), np.nan, g_s))
    divisors = bases.pair_sums(s), s[..., None, :], s[..., None, :]
    against, out_of_u, out_of_v = map(_over_values, sides.numerators(), divisors, limits)
    share = u @ (inner + against)
    share = (share + out_of_u if out_of_u.size else share) @ adjoint(v)
    return share + u @ adjoint(out_of_v) if out_of_v.size else share


def _svd_rule(
    grads: Sequence[Array | None],
    results: Sequence[Array],
    a: Array,
    full_matrices: bool,
    hermitian: bool,
    find_rates: FindRates,
) -> list[Array]:
    (g_u, g_s, g_vh), (full_u, s, vh), (m, n) = grads, results, a.shape[-2:]
    if g_u is None and g_vh is None:
        share = _through_values(g_s, full_u, s, vh)
        return [onto_triangle(share) if hermitian else share]
    k, full_v = s.shape[-1], adjoint(vh)
    g_u, u = bases.without_complement(_or_zeros(g_u, full_u), full_u, k, "svd", "full_matrices=False")
    g_v, v = bases.without_complement(adjoint(_or_zeros(g_vh, vh)), full_v, k, "svd", "full_matrices=False")

    def rates_of_sides() -> list[_Sides]:
        return [
            _Sides(bases.onto_first(of_u, full_u, k), bases.onto_first(adjoint(of_vh), full_v, k), u, v)
            for of_u, _, of_vh in find_rates() or ()
        ]

    sides = _Sides(g_u, g_v, u, v)
    if u.dtype.kind == "c":
        sides = _with_fixed_phase(sides, left_real=hermitian or m < n)
    share = _through_vectors(sides, g_s, s, rates_of_sides)
    return [onto_triangle(share) if hermitian else share]


SVD = Bundle("svd", svd, {"U": "same", "S": "real", "Vh": "same"}, _svd_shapes, _svd_rule, "S")
SVDVALS = define(
    "svdvals",
    linalg_checked(lambda a, hermitian: svd(a, hermitian, compute_uv=False)),
    lambda g, out, a, hermitian: conj(singular_values_gradient(g, a, hermitian)),
)


@implements(np.linalg.svd)
def _svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    return SVD(a, full_matrices=full_matrices, hermitian=hermitian) if compute_uv else SVDVALS(a, hermitian=hermitian)


implements(np.linalg.svdvals)(lambda x, /: SVDVALS(x, hermitian=False))
