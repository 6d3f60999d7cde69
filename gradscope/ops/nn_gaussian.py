"""The normal distribution function, to full precision and in NumPy alone, since SciPy is optional."""

import functools
import math

import numpy as np

from gradscope.backend import Array
from gradscope.ops.registry import define

# For a >= 0 and t = 1 / (1 + a / 4), the tail is exp(-a**2 / 2) * t * P(t), where P is smooth and nearly constant.
_SCALE = 0.25
# The tail beyond this is under 1e-300.
_FAR = 37.0
# P is a polynomial in t - _MIDDLE, which keeps Horner's rule well conditioned.
_MIDDLE = (1 + 1 / (1 + _SCALE * _FAR)) / 2


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """P's coefficients, highest first, interpolated from the standard library's erfc."""

    def exact(offsets: Array) -> Array:
        t = offsets + _MIDDLE
        return np.array([math.erfc(a / math.sqrt(2)) * math.exp(a * a / 2) / 2 for a in (1 / t - 1) / _SCALE]) / t

    series = np.polynomial.Chebyshev.interpolate(exact, degree, domain=[_MIDDLE - 1, 1 - _MIDDLE])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef[::-1]]


def normal_density(x: Array) -> Array:
    return np.exp(x * x * -0.5) * (2 * math.pi) ** -0.5


def _normal_cdf(x: Array) -> Array:
    wide = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    t = (1 / _SCALE) / (abs(wide) + 1 / _SCALE)
    offset = t - _MIDDLE
    highest, *others = _coefficients(9 if wide.itemsize == 4 else 21)
    tail = highest * offset
    for coefficient in others[:-1]:
        tail += coefficient
        tail *= offset
    tail += others[-1]
    tail *= t
    with np.errstate(over="ignore", under="ignore"):
        tail *= np.exp(wide * wide * -0.5)
    return abs((wide > 0) - tail).astype(x.dtype, copy=False)


NORMAL_CDF = define("normal_cdf", _normal_cdf, lambda g, out, x: g * normal_density(x))
