"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gradscope.backend import Array, Shape, linalg_checked, module_of
from gradscope.ops import bases
from gradscope.ops.bundles import Bundle, FindRates
from gradscope.ops.matrices import adjoint, conj, diagonal_matrices, inverse_or_nan, onto_triangle
from gradscope.ops.registry import define, implements


def _shapes(size: int, a: Array, **params: str) -> list[Shape]:
    return [a.shape[-1:], a.shape[-2:]]


def _mixing_rates(find_rates: FindRates, vectors: Array, orthonormal: bool) -> list[bases.Mixing] | None:
    rates = find_rates()
    return rates and [
        bases.mixing_of(adjoint(vectors) @ g, bases.column_sizes(g), orthonormal=orthonormal) for _, g in rates
    ]


def _through_real_values(g_values: Array, values: Array, vectors: Array, UPLO: str) -> Array:
    shares = bases.shared_among_ties(g_values, values)
    return onto_triangle((vectors * shares[..., None, :]) @ adjoint(vectors), UPLO == "U")


def _eigh_rule(
    grads: Sequence[Array | None], results: Sequence[Array], a: Array, UPLO: str, find_rates: FindRates
) -> list[Array]:
    (g_values, g_vectors), (values, vectors), upper = grads, results, UPLO == "U"
    if g_vectors is None:
        return [_through_real_values(g_values, values, vectors, UPLO)]
    sizes = bases.column_sizes(g_vectors)
    if vectors.dtype.kind == "c":
        # The reduction to a tridiagonal matrix starts from one corner, and leaves that row real.
        pivots = module_of(a).arange(a.shape[-1])[:, None] == (a.shape[-1] - 1 if upper else 0)
        slopes = bases.phase_slopes(g_vectors, vectors)
        g_vectors = bases.with_fixed_phase(g_vectors, vectors, pivots, slopes, sizes, "eigh")
    inner = bases.hermitian_mixing(
        adjoint(vectors) @ g_vectors, sizes, values, g_values, partial(_mixing_rates, find_rates, vectors, True)
    )
    if g_values is not None:
        inner = inner + diagonal_matrices(g_values)
    return [onto_triangle(vectors @ inner @ adjoint(vectors), upper)]


EIGH = Bundle(
    "eigh", np.linalg.eigh, {"eigenvalues": "real", "eigenvectors": "same"}, _shapes, _eigh_rule, "eigenvalues"
)
EIGVALSH = define(
    "eigvalsh",
    linalg_checked(np.linalg.eigvalsh),
    lambda g, out, a, UPLO: conj(_through_real_values(g, *np.linalg.eigh(a, UPLO), UPLO)),
)


def _vector_mixing(
    g_vectors: Array, vectors: Array, values: Array, g_values: Array | None, find_rates: FindRates
) -> Array:
    sizes = bases.column_sizes(g_vectors)
    if vectors.dtype.kind == "c":
        # LAPACK makes the largest element of each vector real. Of several that are as large, only one need be.
        largest = np.argmax(np.where(vectors.imag == 0, np.abs(vectors), 0), -2)
        pivots = module_of(vectors).arange(vectors.shape[-1])[:, None] == largest[..., None, :]
        slopes = bases.phase_slopes(g_vectors, vectors)
        g_vectors = bases.with_fixed_phase(g_vectors, vectors, pivots, slopes, sizes, "eig")
    # Each vector keeps unit length.
    g_vectors = g_vectors - vectors * np.real((conj(vectors) * g_vectors).sum(-2, keepdims=True))
    coupled = None if g_values is None else bases.pair_sums(np.abs(g_values)) > 0
    mixing = bases.mixing_of(adjoint(vectors) @ g_vectors, sizes, orthonormal=False)
    return bases.over_gaps(mixing, conj(values), coupled, partial(_mixing_rates, find_rates, vectors, False))


def _out_of_basis(inner: Array, vectors: Array) -> Array:
    defective = np.linalg.slogdet(vectors)[0] == 0
    return adjoint(inverse_or_nan(vectors, defective)) @ inner @ adjoint(vectors)


def _through_values(g_values: Array, values: Array, vectors: Array) -> Array:
    return _out_of_basis(diagonal_matrices(bases.shared_among_ties(g_values, values)), vectors)


def _eig_rule(grads: Sequence[Array | None], results: Sequence[Array], a: Array, find_rates: FindRates) -> list[Array]:
    (g_values, g_vectors), (values, vectors) = grads, results
    if g_vectors is None:
        return [_through_values(g_values, values, vectors)]
    inner = _vector_mixing(g_vectors, vectors, values, g_values, find_rates)
    return [_out_of_basis(inner if g_values is None else inner + diagonal_matrices(g_values), vectors)]


def _eigvals_rule(g: Array, out: Array, a: Array) -> Array:
    values, vectors = np.linalg.eig(a)
    # LAPACK need not find the values in the same order when it also computes vectors.
    matches = bases.ties(np.concatenate([values, out], -1))[..., : a.shape[-1], a.shape[-1] :]
    if not np.diagonal(matches, 0, -2, -1).all():
        g = np.take_along_axis(g, np.argmin(np.abs(values[..., None] - out[..., None, :]), -1), -1)
    return conj(_through_values(conj(g), values, vectors))


EIG = Bundle("eig", np.linalg.eig, {"eigenvalues": "same", "eigenvectors": "same"}, _shapes, _eig_rule, "eigenvalues")
EIGVALS = define("eigvals", linalg_checked(np.linalg.eigvals), _eigvals_rule)

implements(np.linalg.eigh)(lambda a, UPLO="L": EIGH(a, UPLO=UPLO.upper()))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": EIGVALSH(a, UPLO=UPLO.upper()))
implements(np.linalg.eig)(lambda a: EIG(a))
implements(np.linalg.eigvals)(lambda a: EIGVALS(a))
