"""The error functions, link functions, entropies and losses of `scipy.special`."""

import math

import numpy as np
from scipy import special

from gradscope.backend import Array
from gradscope.ops.elementwise import LN10
from gradscope.ops.masking import divide_or_zero, replace_where
from gradscope.ops.registry import UFUNCS
from gradscope.ops.series import define_derivatives, quotient_derivative
from gradscope.ops.special_support import define_special

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# The derivative of erfcx for large x, in powers of 1 / x², over -1 / (sqrt(pi) x²).
_ERFCX_TAIL = (1, -3 / 2, 15 / 4, -105 / 8, 945 / 16, -10395 / 32)
# On the left erfcx has a further term, 2 exp(x²), which underflows below this exponent.
_LOG_OF_NOTHING = -750


def _erfcx(g: Array, out: Array, x: Array) -> Array:
    # The closed form is a difference of two terms that approach each other.
    in_tail = ((x.real > 0) | ((x * x).real < _LOG_OF_NOTHING)) & (
        np.abs(x) > (8 if np.finfo(x.dtype).bits < 64 else 50)
    )
    inverse_square = np.where(in_tail, x, 1) ** -2
    tail = sum(coefficient * inverse_square ** (k + 1) for k, coefficient in enumerate(_ERFCX_TAIL))
    return g * np.where(in_tail, -_ERF_SLOPE / 2 * tail, 2 * x * out - _ERF_SLOPE)


def _log_ndtr(g: Array, out: Array, x: Array) -> Array:
    # On the left, both the density and the probability underflow, and erfcx is their ratio.
    on_left = x.real < 0
    left, right = np.where(on_left, x, 0), np.where(on_left, 0, -x * x / 2 - out)
    return g * _NORMAL_PEAK * np.where(on_left, 2 / UFUNCS[special.erfcx](-left / math.sqrt(2)), np.exp(right))


def _exponential_derivative(x: Array, order: int) -> Array:
    return np.exp(x) if order else np.expm1(x)


def _weight_over(x: Array, y: Array) -> Array:
    """`x / y`, the slope in `y` of `x * log(y)`. That is 0 for every `y` when `x` is 0."""
    return x / replace_where((x == 0) & (y == 0), np.inf, y)


def _pseudo_huber_delta(g: Array, out: Array, delta: Array, r: Array) -> Array:
    radius = np.hypot(delta, r)
    excess = r * divide_or_zero(r, radius + delta)
    return g * excess * divide_or_zero(excess, radius)


def _huber_delta(g: Array, out: Array, delta: Array, r: Array) -> Array:
    return g * np.maximum(np.abs(r) - delta, 0)


define_special(special.erf, lambda g, out, x: g * _ERF_SLOPE * np.exp(-x * x))
define_special(special.erfc, lambda g, out, x: g * -_ERF_SLOPE * np.exp(-x * x))
define_special(special.erfi, lambda g, out, x: g * _ERF_SLOPE * np.exp(x * x), on_gpu=False)
define_special(special.erfcx, _erfcx)
define_special(special.erfinv, lambda g, out, x: g / _ERF_SLOPE * np.exp(out * out))
define_special(special.erfcinv, lambda g, out, x: g / -_ERF_SLOPE * np.exp(out * out))
define_special(special.ndtr, lambda g, out, x: g * _NORMAL_PEAK * np.exp(-x * x / 2))
define_special(special.ndtri, lambda g, out, x: g / _NORMAL_PEAK * np.exp(out * out / 2))
define_special(special.log_ndtr, _log_ndtr)

define_special(special.expit, lambda g, out, x: g * out * (1 - out))
define_special(special.log_expit, lambda g, out, x: g * special.expit(-x))
define_special(special.logit, lambda g, out, x: g / (x * (1 - x)))

EXPREL_DERIVATIVE = define_derivatives(
    "exprel_derivative", lambda x, order: quotient_derivative(x, order, _exponential_derivative)
)
define_special(special.exprel, lambda g, out, x: g * EXPREL_DERIVATIVE(x, order=1))
define_special(special.exp10, lambda g, out, x: g * out * LN10)
define_special(special.exp1, lambda g, out, x: -g * np.exp(-x) / x)
define_special(special.expi, lambda g, out, x: g * np.exp(x) / x)
for _name in ("cbrt", "exp2", "expm1", "log1p"):
    define_special(getattr(special, _name), *filter(None, UFUNCS[getattr(np, _name)].rules))

define_special(special.xlogy, lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _weight_over(x, y))
define_special(special.xlog1py, lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _weight_over(x, 1 + y))
define_special(special.entr, lambda g, out, x: -g * (np.log(x) + 1))
define_special(
    special.rel_entr, lambda g, out, x, y: g * (np.log(x / y) + 1), lambda g, out, x, y: -g * _weight_over(x, y)
)
define_special(
    special.kl_div, lambda g, out, x, y: g * np.log(x / y), lambda g, out, x, y: g * (1 - _weight_over(x, y))
)
define_special(special.huber, _huber_delta, lambda g, out, delta, r: g * np.maximum(np.minimum(r, delta), -delta))
define_special(
    special.pseudo_huber,
    _pseudo_huber_delta,
    lambda g, out, delta, r: g * delta * divide_or_zero(r, np.hypot(delta, r)),
)
