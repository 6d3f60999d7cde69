"""What is arbitrary in a factorization: a vector's phase, the basis of a null space, the basis at a repeated value.

Gradients here are true ones, not conjugates. Vectors are columns.
"""

import math

import numpy as np

from gradscope.backend import Array
from gradscope.errors import AutogradError
from gradscope.ops.matrices import adjoint, conj, identity_like
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import define
from gradscope.ops.sources import cast


def negligible(x: Array) -> float:
    """The relative size below which a difference in the dtype of `x` is taken for rounding error."""
    return math.sqrt(np.finfo(x.dtype).eps)


def column_sizes(x: Array) -> Array:
    return np.abs(x).sum(-2)


def pair_sums(values: Array) -> Array:
    return values[..., None, :] + values[..., :, None]


def gaps(values: Array) -> Array:
    """Element `i, j` is `values[j] - values[i]`."""
    return values[..., None, :] - values[..., :, None]


def ties(values: Array) -> Array:
    """Which pairs of eigenvalues or singular values differ by no more than the error of computing them."""
    sizes = np.abs(values)
    # NumPy factorizes in double precision whatever the dtype, and rounds the result.
    error = 16 * float(np.finfo(np.float64).eps) * sizes.sum(-1)[..., None, None]
    return np.abs(gaps(values)) <= error + 2 * float(np.finfo(values.dtype).eps) * pair_sums(sizes)


def _unresolved_rule(g: Array, out: Array, x: Array, where: Array) -> Array:
    return np.where(where, np.nan, g)


# The identity, with a derivative of NaN in places where a finite one would be wrong.
UNRESOLVED = define("unresolved", lambda x, where: x, _unresolved_rule, None)


def shared_among_ties(g: Array, values: Array, kinks: Array = None) -> Array:
    """The gradient of `values` for a loss that ignores the vectors: split evenly at ties, and 0 at `kinks`.

    How such a gradient itself changes there depends on directions that it cannot see, so its own derivative is NaN.
    """
    tied = ties(values)
    special = tied.sum(-1) > 1
    special = special if kinks is None else special | kinks
    if not special.any():
        return g
    if is_tensor(g):
        g = UNRESOLVED(g, special)
    equal = tied & (np.abs(gaps(values)) <= negligible(values) * pair_sums(np.abs(values)))
    shares = np.where(equal, g[..., None, :], 0).sum(-1) / cast(equal.sum(-1), g.dtype)
    return shares if kinks is None else np.where(kinks, 0, shares)


def over_gaps(turns: Array, values: Array, noise: Array, coupled: Array | None) -> Array:
    """`turns[i, j] / (values[j] - values[i])`, where `turns` says how the loss changes as two vectors mix.

    At a tie, a loss that changes depends on an arbitrary basis, and its gradient is infinite. If it does not change,
    the quotient is 0 / 0. That is 0 unless the loss has `coupled` the two vectors with their values, as a function of
    a matrix does. Then the limit needs that function's slope, which no backward pass can see, and the answer is NaN.
    """
    diagonal = identity_like(turns)
    idle = (ties(values) & (np.abs(turns) <= noise)) | diagonal
    quotient = np.where(idle, 0, turns * (1 / np.where(idle, 1, gaps(values))))
    return quotient if coupled is None else np.where(idle & coupled & ~diagonal, np.nan, quotient)


def hermitian_mixing(projected: Array, sizes: Array, values: Array, g_values: Array | None) -> Array:
    """`over_gaps` for orthonormal vectors, given their gradient in their own basis and its columns' sizes."""
    noise, coupled = negligible(values) * pair_sums(sizes), None
    if g_values is not None:
        uneven = np.abs(gaps(g_values)) > negligible(values) * pair_sums(np.abs(g_values))
        coupled = uneven | (np.abs(projected + adjoint(projected)) > noise)
    return over_gaps((projected - adjoint(projected)) / 2, values, noise, coupled)


def phase_slopes(g: Array, vectors: Array) -> Array:
    """How fast the loss changes as each vector is multiplied by a phase."""
    return np.imag((conj(vectors) * g).sum(-2))


def with_fixed_phase(g: Array, vectors: Array, pivots: Array, slopes: Array, sizes: Array, name: str) -> Array:
    """`g` with the effect of LAPACK's choice of phase, which keeps the element of each vector at `pivots` real."""
    pivot = np.where(pivots, vectors, 0).sum(-2)
    fixed = (np.abs(pivot.real) > negligible(vectors)) & (np.abs(pivot.imag) <= 8 * np.finfo(vectors.dtype).eps)
    if (~fixed & (np.abs(slopes) > negligible(vectors) * sizes)).any():
        raise AutogradError(
            f"The loss depends on the phase of a complex vector from {name}, which is arbitrary for this matrix. "
            "Use something that a phase leaves alone, such as np.abs(v) or np.outer(v, v.conj())."
        )
    turn = np.where(fixed, slopes, 0) / np.where(fixed, pivot.real, 1)
    return g - np.where(pivots, 1j * turn[..., None, :], 0)


def without_complement(g: Array, basis: Array, rank: int, name: str, remedy: str) -> tuple[Array, Array]:
    """The first `rank` columns of a full basis and their gradient, with that of the other columns moved onto them."""
    if basis.shape[-1] == rank:
        return g, basis
    first, rest, g_rest = basis[..., :rank], basis[..., rank:], g[..., rank:]
    turns = adjoint(rest) @ g_rest
    if (np.abs(turns - adjoint(turns)) > negligible(basis) * column_sizes(g_rest).sum(-1)[..., None, None]).any():
        raise AutogradError(
            f"The loss depends on which basis {name} chose for a null space, and that choice is arbitrary. "
            f"Pass {remedy}, or use those vectors only through their projector, n @ n.T."
        )
    return g[..., :rank] - rest @ (adjoint(g_rest) @ first), first
