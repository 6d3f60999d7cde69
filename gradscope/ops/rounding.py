"""Step functions, and the remainders that they leave."""

import numpy as np

from gradscope.backend import Array, is_gpu_array
from gradscope.ops.masking import MASK, in_dtype_of, zero_gradient
from gradscope.ops.registry import UFUNCS, define, define_ufunc, implements

for _ufunc in (np.floor, np.ceil, np.rint, np.trunc):
    define_ufunc(_ufunc, zero_gradient)
define_ufunc(np.heaviside, zero_gradient, lambda g, out, x, at_zero: MASK(g, np.equal(x, 0)))
define_ufunc(np.nextafter, lambda g, out, x, towards: g, zero_gradient)
define_ufunc(np.copysign, lambda g, out, x, sign: g * np.sign(x) * np.sign(out), zero_gradient)


def _remainder_divisor(g: Array, out: Array, x: Array, y: Array) -> Array:
    # The quotient that was really taken off: floor(x / y) is one too many when the division rounds up to an integer.
    return g * np.rint((out - x) / y)


def _floors_a_rounded_quotient(x: Array, y: Array) -> bool:
    """CuPy does, which makes 1 // 0.1 ten and 1 % 0.1 zero. Its `fmod` is exact, so both are built from that."""
    is_on_gpu = is_gpu_array(x) or is_gpu_array(y)
    return is_on_gpu and np.result_type(*(getattr(a, "dtype", a) for a in (x, y))).kind == "f"


def _truncated_remainder(x: Array, y: Array) -> tuple[Array, Array]:
    """`fmod`, and where it has the wrong sign for `remainder`."""
    left = np.fmod(x, y)
    return left, (left != 0) & ((left < 0) != (y < 0))


def _remainder(x: Array, y: Array) -> Array:
    if not _floors_a_rounded_quotient(x, y):
        return np.remainder(x, y)
    left, is_opposite = _truncated_remainder(x, y)
    return np.copysign(np.where(is_opposite, left + y, left), y)


def _floor_divide(x: Array, y: Array) -> Array:
    if not _floors_a_rounded_quotient(x, y):
        return np.floor_divide(x, y)
    left, is_opposite = _truncated_remainder(x, y)
    return np.where(np.isnan(left) & (y == 0), x / y, np.rint((x - left) / y) - is_opposite)


UFUNCS[np.floor_divide] = define("floor_divide", _floor_divide, zero_gradient, zero_gradient)
UFUNCS[np.remainder] = define("remainder", _remainder, lambda g, out, x, y: g, _remainder_divisor)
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
