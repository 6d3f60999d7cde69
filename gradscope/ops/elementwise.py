"""Arithmetic and the elementary functions."""

import numpy as np

from gradscope.backend import Array
from gradscope.ops.registry import define, define_ufunc, differentiable, implements

ADD = define_ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
SUBTRACT = define_ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g)
MULTIPLY = define_ufunc(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
DIVIDE = define_ufunc(np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * (out / y))
define_ufunc(np.power, lambda g, out, x, y: g * y * x ** (y - 1), lambda g, out, x, y: g * out * np.log(x))
define_ufunc(np.logaddexp, lambda g, out, x, y: g * np.exp(x - out), lambda g, out, x, y: g * np.exp(y - out))
define_ufunc(np.negative, lambda g, out, x: -g)
define_ufunc(np.conjugate, lambda g, out, x: np.conjugate(g))
define_ufunc(np.exp, lambda g, out, x: g * out)
define_ufunc(np.log, lambda g, out, x: g / x)
define_ufunc(np.log1p, lambda g, out, x: g / (1 + x))
define_ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
define_ufunc(np.sin, lambda g, out, x: g * np.cos(x))
define_ufunc(np.cos, lambda g, out, x: -g * np.sin(x))
define_ufunc(np.arccos, lambda g, out, x: -g / np.sqrt(1 - x * x))
define_ufunc(np.absolute, lambda g, out, x: g * np.conjugate(np.sign(x)))
define_ufunc(np.sign, lambda g, out, x: np.zeros_like(g))


@differentiable(np.tanh)
def _tanh(g: Array, out: Array, x: Array) -> Array:
    return g * (1 - out * out)


def _share(g: Array, wins: Array, ties: Array) -> Array:
    share = g * wins
    return np.where(ties, g / 2, share) if ties.any() else share


define_ufunc(np.maximum, lambda g, out, x, y: _share(g, x > y, x == y), lambda g, out, x, y: _share(g, y > x, x == y))
define_ufunc(np.minimum, lambda g, out, x, y: _share(g, x < y, x == y), lambda g, out, x, y: _share(g, y < x, x == y))

WHERE = define(
    "where",
    np.where,
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0),
    lambda g, out, condition, x, y: np.where(condition, 0, g),
)
REAL = define("real", np.real, lambda g, out, x: g, view="read-only")


@implements(np.where)
def _where(condition: Array, x: Array, y: Array, /) -> Array:
    return WHERE(condition, x, y)


@implements(np.real)
def _real(val: Array) -> Array:
    return REAL(val) if val.dtype.kind == "c" else val
