"""Arithmetic and the smooth elementary functions."""

import math

import numpy as np

from gradscope.backend import Array, is_array
from gradscope.ops.masking import divide_or_zero, in_dtype_of, is_complex, may_hold, replace_where
from gradscope.ops.registry import UFUNCS, Op, define, define_ufunc, differentiable

# Python floats, since a NumPy scalar would widen float32.
LN2, LN10 = math.log(2), math.log(10)
RADIANS_PER_DEGREE = math.pi / 180

define_ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
define_ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g)
define_ufunc(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
define_ufunc(np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: out / -y * g)
define_ufunc(np.positive, lambda g, out, x: g)
define_ufunc(np.negative, lambda g, out, x: -g)
define_ufunc(np.reciprocal, lambda g, out, x: -g * out * out)
define_ufunc(np.square, lambda g, out, x: 2 * x * g)
define_ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
define_ufunc(np.cbrt, lambda g, out, x: g / (3 * out * out))
define_ufunc(np.ldexp, lambda g, out, x, exponent: np.ldexp(g, exponent), None)

define_ufunc(np.exp, lambda g, out, x: g * out)
define_ufunc(np.exp2, lambda g, out, x: g * out * LN2)
define_ufunc(np.expm1, lambda g, out, x: g * np.exp(x))
define_ufunc(np.log, lambda g, out, x: g / x)
define_ufunc(np.log2, lambda g, out, x: g / x / LN2)
define_ufunc(np.log10, lambda g, out, x: g / x / LN10)
define_ufunc(np.log1p, lambda g, out, x: g / (1 + x))

define_ufunc(np.sin, lambda g, out, x: g * np.cos(x))
define_ufunc(np.cos, lambda g, out, x: -g * np.sin(x))
define_ufunc(np.tan, lambda g, out, x: g * (1 + out * out))
define_ufunc(np.arcsin, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)))
define_ufunc(np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)))
define_ufunc(np.arctan, lambda g, out, x: g / (1 + x * x))
define_ufunc(np.sinh, lambda g, out, x: g * np.cosh(x))
define_ufunc(np.cosh, lambda g, out, x: g * np.sinh(x))
define_ufunc(np.arcsinh, lambda g, out, x: g / (np.sqrt(1 + x * x) if is_complex(x) else np.hypot(x, 1)))
define_ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
define_ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
define_ufunc(np.deg2rad, lambda g, out, x: g * RADIANS_PER_DEGREE)
define_ufunc(np.radians, lambda g, out, x: g * RADIANS_PER_DEGREE)
define_ufunc(np.rad2deg, lambda g, out, x: g / RADIANS_PER_DEGREE)
define_ufunc(np.degrees, lambda g, out, x: g / RADIANS_PER_DEGREE)
define_ufunc(np.hypot, lambda g, out, x, y: g * divide_or_zero(x, out), lambda g, out, x, y: g * divide_or_zero(y, out))


@differentiable(np.tanh)
def _tanh(g: Array, out: Array, x: Array) -> Array:
    return g * (1 - out * out)


def _over_squared_radius(x: Array, y: Array, out: Array) -> Array:
    x, y = in_dtype_of(out, x), in_dtype_of(out, y)
    squares, limits = x * x + y * y, np.finfo(out.dtype)
    if not may_hold((squares < limits.tiny) | (squares > limits.max)):
        return x / squares
    # Much slower, but the squares leave the range of the dtype long before the result does.
    radius = np.hypot(x, y)
    return x / radius / radius


define_ufunc(
    np.arctan2,
    lambda g, out, y, x: _over_squared_radius(x, y, out) * g,
    lambda g, out, y, x: -_over_squared_radius(y, x, out) * g,
)


def _power(x: Array, y: Array) -> Array:
    # Only the operator turns the exponents 2, 0.5 and -1 into the much faster square, sqrt and reciprocal.
    return x**y if type(y) in (int, float) and is_array(x) and x.dtype.kind == "f" else np.power(x, y)


def _power_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    x = in_dtype_of(out, x)
    if type(y) in (int, float):
        if y == 0:
            return np.zeros_like(g)
        return (x if y == 2 else x ** (y - 1)) * y * g
    y = in_dtype_of(out, y)
    return x ** (replace_where((x == 0) & (y == 0), 1, y) - 1) * y * g


def _power_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    x = in_dtype_of(out, x)
    return g * out * np.log(replace_where((x == 0) & (y.real >= 0), 1, x))


UFUNCS[np.power] = define("power", _power, _power_base, _power_exponent)
define_ufunc(np.float_power, _power_base, _power_exponent)

# `x / (1 + exp(lag))`. An op of its own, so that its derivatives stay finite where the exponential overflows.
LOGISTIC_SHARE: Op = define(
    "logistic_share",
    lambda x, lag: x / (np.exp(lag) + 1),
    lambda g, out, x, lag: LOGISTIC_SHARE(g, lag),
    lambda g, out, x, lag: -LOGISTIC_SHARE(g * out, -lag),
)


def gap(x: Array, y: Array) -> Array:
    """`x - y`, with equal infinities counted as a tie: two impossible events in log space share a gradient."""
    difference = x - y
    undefined = np.isnan(difference)
    return np.where(undefined & (x == y), 0, difference) if may_hold(undefined) else difference


define_ufunc(
    np.logaddexp, lambda g, out, x, y: LOGISTIC_SHARE(g, gap(y, x)), lambda g, out, x, y: LOGISTIC_SHARE(g, gap(x, y))
)
define_ufunc(
    np.logaddexp2,
    lambda g, out, x, y: LOGISTIC_SHARE(g, gap(y, x) * LN2),
    lambda g, out, x, y: LOGISTIC_SHARE(g, gap(x, y) * LN2),
)
