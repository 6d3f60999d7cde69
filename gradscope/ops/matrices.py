"""Small pieces that the products, linear algebra and numerical functions share. Each works on arrays and on Tensors."""

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.ops.operands import along


def conj(x: Array) -> Array:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def transposed(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def adjoint(x: Array) -> Array:
    return conj(x).swapaxes(-1, -2)


def identity_like(x: Array) -> Array:
    """The identity for the matrices in `x`, as a plain mask on its device."""
    return module_of(x).eye(*x.shape[-2:], dtype=bool)


def halved_diagonal(x: Array) -> Array:
    return np.where(identity_like(x), x / 2, x)


def onto_triangle(g: Array, upper: bool = False) -> Array:
    """The gradient of a matrix of which only one triangle is read, from that of the Hermitian matrix it stands for."""
    return halved_diagonal((np.triu if upper else np.tril)(g + adjoint(g)))


def from_triangle(a: Array) -> Array:
    """The Hermitian matrix that the lower triangle of `a` stands for."""
    lower = halved_diagonal(np.tril(a))
    return lower + adjoint(lower)


def over_nonzero(numerator: Array, denominator: Array) -> Array:
    """The quotient, and 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def diagonal_matrices(x: Array) -> Array:
    """A matrix for each vector along the last axis."""
    return np.where(module_of(x).eye(x.shape[-1], dtype=bool), x[..., None], 0)


def inverse_or_nan(a: Array, singular: Array) -> Array:
    """The inverses, with NaN for the matrices marked `singular`: a gradient that does not exist is no exception."""
    if not np.count_nonzero(singular):
        return np.linalg.inv(a)
    singular = singular[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, identity_like(a), a)))


def resized(x: Array, axis: int, length: int, before: int = 0) -> Array:
    """`x` after `before` zeros, cut or padded with more zeros to `length` along an axis that is not negative."""
    if not before and x.shape[axis] >= length:
        return x if x.shape[axis] == length else x[along(axis, slice(length))]
    counts = before, length - before - x.shape[axis]
    head, tail = (module_of(x).zeros((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in counts)
    return np.concatenate([head, x, tail], axis)


def products_of_others(x: Array) -> Array:
    """For each element along the last axis, the product of the rest, with no division."""
    ones = module_of(x).ones((*x.shape[:-1], 1), x.dtype)
    before, after = (np.cumprod(np.concatenate([ones, y[..., :-1]], -1), -1) for y in (x, x[..., ::-1]))
    return before * after[..., ::-1]
