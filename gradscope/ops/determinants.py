"""Determinants, whose derivatives are polynomials and so are finite at singular matrices too."""

from collections.abc import Sequence

import numpy as np

from gradscope.backend import Array, is_array
from gradscope.ops.bundles import Bundle
from gradscope.ops.matrices import (
    adjoint,
    conj,
    diagonal_matrices,
    identity_like,
    inverse_or_nan,
    products_of_others,
    transposed,
)
from gradscope.ops.registry import define, implements


def _factors(a: Array) -> tuple[Array, Array, Array, Array]:
    """The singular value decomposition and the determinant of its two rotations. NaN and infinity give NaN."""
    finite = np.isfinite(a).all((-2, -1))[..., None, None]
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    return u, s, vh, np.where(finite, np.linalg.det(u @ vh)[..., None, None], np.nan)


def _cofactors(a: Array, determinant: Array = None) -> Array:
    determinant = np.linalg.det(a) if determinant is None else determinant
    # An inverse scaled by the determinant is accurate however ill-conditioned, short of leaving the range of floats.
    singular = np.abs(determinant) < np.finfo(determinant.dtype).tiny ** 0.5
    regular = determinant[..., None, None] * transposed(inverse_or_nan(a, singular))
    if not singular.any():
        return regular
    u, s, vh, phase = _factors(a)
    return np.where(singular[..., None, None], phase * conj((u * products_of_others(s)[..., None, :]) @ vh), regular)


def _cofactors_rule(g: Array, out: Array, a: Array) -> Array:
    u, s, vh, phase = _factors(a)
    diagonal = identity_like(a)
    # Element i, j is the product of the singular values other than those two.
    minors = np.where(diagonal, 0, products_of_others(np.where(diagonal, 1, s[..., None, :])))
    turned = adjoint(u) @ g @ adjoint(vh)
    inner = diagonal_matrices((minors * np.diagonal(turned, 0, -2, -1)[..., None, :]).sum(-1)) - minors * transposed(
        turned
    )
    return phase * (conj(u) @ inner @ conj(vh))


COFACTORS = define("cofactors", _cofactors, _cofactors_rule)
DET = define(
    "det", np.linalg.det, lambda g, out, a: g[..., None, None] * (_cofactors(a, out) if is_array(a) else COFACTORS(a))
)


def _slogdet_rule(grads: Sequence[Array | None], results: Sequence[Array], a: Array) -> list[Array | None]:
    (g_sign, g), (sign, _) = grads, results
    if g_sign is not None and sign.dtype.kind == "c":
        turn = np.imag(g_sign * conj(sign)) * 1j
        g = turn if g is None else g + turn
    return [None if g is None else g[..., None, None] * adjoint(inverse_or_nan(a, sign == 0))]


SLOGDET = Bundle(
    "slogdet", np.linalg.slogdet, {"sign": "same", "logabsdet": "real"}, lambda *_: [(), ()], _slogdet_rule
)

implements(np.linalg.det)(lambda a: DET(a))
implements(np.linalg.slogdet)(lambda a: SLOGDET(a))
