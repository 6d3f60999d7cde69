"""What is arbitrary in a factorization: a vector's phase, the basis of a null space, the basis at a repeated value.

Gradients here are true ones, not conjugates. Vectors are columns.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.errors import AutogradError
from gradscope.ops.matrices import adjoint, conj, identity_like
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import define
from gradscope.ops.sources import DETACH, cast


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


class Mixing(NamedTuple):
    """How the loss changes as each pair of vectors mixes, and the size below which that is rounding error."""

    turns: Array
    noise: Array


def mixing_of(projected: Array, sizes: Array, *, orthonormal: bool) -> Mixing:
    """From the vectors' gradient in their own basis, and the sizes of its columns."""
    turns = (projected - adjoint(projected)) / 2 if orthonormal else projected
    return Mixing(turns, negligible(projected) * pair_sums(sizes))


def known_limit(limit: Array, source: Array, where: Array) -> Array:
    """`limit`, which stands in for a quotient of `source`. How it changes is not known, so `where` that is NaN."""
    if not is_tensor(source):
        return limit
    return (DETACH(limit) if is_tensor(limit) else limit) + 0 * UNRESOLVED(source, where)


def over_gaps(
    mixing: Mixing, values: Array, coupled: Array | None, find_rates: Callable[[], list[Mixing] | None]
) -> Array:
    """`turns[i, j] / (values[j] - values[i])`.

    At a tie, a loss that changes depends on an arbitrary basis, and its gradient is infinite. If it does not change,
    the quotient is 0 / 0. That is 0 if the loss ignores the values, and `coupled` is then None. Otherwise, as for a
    function of a matrix, it is the rate at which the turn grows as the two values move apart. Where the engine cannot
    find that, the answer is NaN for the vectors that look `coupled` with their values.
    """
    turns, diagonal = mixing.turns, identity_like(mixing.turns)
    tied = ties(values) & ~diagonal
    idle = tied & (np.abs(turns) <= mixing.noise)
    limit: Array = 0
    if coupled is not None and tied.any():
        limit = cast(np.where(coupled, np.nan, 0), turns.dtype)
        if rates := find_rates():
            apart, together = rates
            places = module_of(values).arange(values.shape[-1]).astype(apart.turns.dtype)
            slopes = apart.turns / np.where(diagonal, 1, gaps(places))
            # A turn that grows even while the two values stay tied depends on their basis after all.
            smooth, found = np.abs(together.turns) <= together.noise, np.isfinite(slopes + together.turns)
            limit = np.where(found, np.where(smooth, slopes, np.nan), limit)
            idle = idle | (tied & (np.abs(turns) <= negligible(values) * np.abs(limit) * pair_sums(np.abs(values))))
        limit = np.where(idle, known_limit(limit, turns, idle & (coupled | (limit != 0))), 0)
    idle = idle | diagonal
    return np.where(idle, limit, turns * (1 / np.where(idle, 1, gaps(values))))


def hermitian_mixing(
    projected: Array, sizes: Array, values: Array, g_values: Array | None, find_rates: Callable[[], list[Mixing] | None]
) -> Array:
    """`over_gaps` for orthonormal vectors, given their gradient in their own basis and its columns' sizes."""
    mixing, coupled = mixing_of(projected, sizes, orthonormal=True), None
    if g_values is not None:
        uneven = np.abs(gaps(g_values)) > negligible(values) * pair_sums(np.abs(g_values))
        coupled = uneven | (np.abs(projected + adjoint(projected)) > mixing.noise)
    return over_gaps(mixing, values, coupled, find_rates)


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


def onto_first(g: Array, basis: Array, rank: int) -> Array:
    """The gradient of the first `rank` columns of a full basis, with that of the space of the others moved onto it."""
    return (
        g
        if basis.shape[-1] == rank
        else g[..., :rank] - basis[..., rank:] @ (adjoint(g[..., rank:]) @ basis[..., :rank])
    )


def without_complement(g: Array, basis: Array, rank: int, name: str, remedy: str) -> tuple[Array, Array]:
    """`onto_first`, and those columns, for a loss that does not depend on the basis of the others."""
    if basis.shape[-1] == rank:
        return g, basis
    rest, g_rest = basis[..., rank:], g[..., rank:]
    turns = adjoint(rest) @ g_rest
    if (np.abs(turns - adjoint(turns)) > negligible(basis) * column_sizes(g_rest).sum(-1)[..., None, None]).any():
        raise AutogradError(
            f"The loss depends on which basis {name} chose for a null space, and that choice is arbitrary. "
            f"Pass {remedy}, or use those vectors only through their projector, n @ n.T."
        )
    return onto_first(g, basis, rank), basis[..., :rank]
