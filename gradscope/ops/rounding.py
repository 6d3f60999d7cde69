"""Step functions, and the remainders that they leave."""

import numpy as np

from gradscope.backend import Array
from gradscope.ops.masking import MASK, in_dtype_of, zero_gradient
from gradscope.ops.registry import define, define_ufunc, implements

for _ufunc in (np.floor, np.ceil, np.rint, np.trunc):
    define_ufunc(_ufunc, zero_gradient)
define_ufunc(np.floor_divide, zero_gradient, zero_gradient)
define_ufunc(np.heaviside, zero_gradient, lambda g, out, x, at_zero: MASK(g, np.equal(x, 0)))
define_ufunc(np.nextafter, lambda g, out, x, towards: g, zero_gradient)
define_ufunc(np.copysign, lambda g, out, x, sign: g * np.sign(x) * np.sign(out), zero_gradient)


def _remainder_divisor(g: Array, out: Array, x: Array, y: Array) -> Array:
    # The quotient that was really taken off: floor(x / y) is one too many when the division rounds up to an integer.
    return g * np.rint((out - x) / y)


define_ufunc(np.remainder, lambda g, out, x, y: g, _remainder_divisor)
define_ufunc(np.fmod, lambda g, out, x, y: g, _remainder_divisor)

ROUND = define("round", np.round, zero_gradient)
FIX = define("fix", np.trunc, zero_gradient)
FRACTION = define("modf", lambda x: np.modf(x)[0], lambda g, out, x: g)
EXPONENT = define("frexp_exponent", lambda x: np.frexp(x)[1])
MANTISSA = define("frexp", lambda x: np.frexp(x)[0], lambda g, out, x: np.ldexp(g, -EXPONENT(x)))


@implements(np.round, np.around)
def _round(a: Array, decimals: int = 0, out: None = None) -> Array:
    return ROUND(a, decimals=decimals)


@implements(np.fix)
def _fix(x: Array, out: None = None) -> Array:
    return FIX(x)


@implements(np.divmod)
def _divmod(x: Array, y: Array, /) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.modf)
def _modf(x: Array, /) -> tuple[Array, Array]:
    fraction = FRACTION(x)
    return fraction, np.trunc(in_dtype_of(fraction, x))


@implements(np.frexp)
def _frexp(x: Array, /) -> tuple[Array, Array]:
    return MANTISSA(x), EXPONENT(x)
