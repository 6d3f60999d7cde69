"""The gamma and beta functions of `scipy.special`, complete and incomplete."""

import math
from functools import partial

import numpy as np
from scipy import special

from gradscope.backend import Array
from gradscope.ops.host import via_host
from gradscope.ops.masking import is_complex, may_hold
from gradscope.ops.series import define_derivatives
from gradscope.ops.special_support import by_shape_parameter, define_special, log_size

_RECURRENCE_STEPS, _SERIES_TERMS = 20, 16


def _polygamma_on_right(z: Array, order: int) -> Array:
    """By the recurrence out to where the asymptotic series is exact, for a real part that is not negative."""
    far = z + _RECURRENCE_STEPS
    total = math.factorial(order) * (
        sum((z + k) ** -(order + 1) for k in range(_RECURRENCE_STEPS)) + far ** -(order + 1)
    )
    for k, bernoulli in enumerate(special.bernoulli(_SERIES_TERMS)):
        total = total + bernoulli * math.factorial(k + order - 1) / math.factorial(k) * far ** -(k + order)
    return total if order % 2 else -total


def _complex_polygamma(z: Array, order: int) -> Array:
    """SciPy's takes real numbers only."""
    on_left = z.real < 0
    right = _polygamma_on_right(np.where(on_left, 1 - z, z), order)
    # The reflection formula has a derivative of the cotangent, which is a polynomial in the cotangent.
    slope = np.poly1d([1, 0])
    for _ in range(order):
        slope = slope.deriv() * np.poly1d([-math.pi, 0, -math.pi])
    return np.where(on_left, (-1) ** order * right - math.pi * slope(1 / np.tan(math.pi * z)), right)


def _polygamma(x: Array, order: int) -> Array:
    return via_host(partial(_complex_polygamma, order=order) if is_complex(x) else partial(special.polygamma, order), x)


def _rgamma(g: Array, out: Array, x: Array) -> Array:
    # At the poles of gamma, -out * digamma(x) is 0 * inf. The reflection formula has no pole there.
    reflected = x.real < 0.5
    direct, mirror = np.where(reflected, 1, x), np.where(reflected, 1 - x, 1)
    waves = np.cos(math.pi * x) - special.digamma(mirror) * np.sin(math.pi * x) / math.pi
    return g * np.where(reflected, special.gamma(mirror) * waves, -out * special.digamma(direct))


def _betaln_slope(a: Array, b: Array) -> Array:
    slope, far = special.digamma(a) - special.digamma(a + b), (a > 100) & (b > 0)
    if not may_hold(far):
        return slope
    # The two digammas cancel, so their asymptotic series are subtracted term by term.
    a, b = np.where(far, a, 1), np.where(far, b, 1)
    u, v = 1 / a, 1 / (a + b)
    return np.where(far, -np.log1p(b * u) - b * u * v * (1 / 2 + (u + v) * (1 / 12 - (u * u + v * v) / 120)), slope)


def _gamma_density(a: Array, x: Array) -> Array:
    return np.where(np.isposinf(x), 0, np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a)))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _shape_rate(a: Array, x: Array) -> Array:
    """How fast a distribution function varies with its shape `a`, at a point `x` on the scale where its mean is `a`."""
    return log_size(x / a) + 1 / a + 1 / np.sqrt(a)


POLYGAMMA = define_derivatives("polygamma", _polygamma)
define_special(special.digamma, lambda g, out, x: g * POLYGAMMA(x, order=1), name="digamma")
define_special(special.gamma, lambda g, out, x: g * out * special.digamma(x))
define_special(special.gammaln, lambda g, out, x: g * special.digamma(x))
define_special(special.loggamma, lambda g, out, x: g * special.digamma(x))
define_special(special.rgamma, _rgamma)
define_special(
    special.beta,
    lambda g, out, a, b: g * out * _betaln_slope(a, b),
    lambda g, out, a, b: g * out * _betaln_slope(b, a),
)
define_special(
    special.betaln, lambda g, out, a, b: g * _betaln_slope(a, b), lambda g, out, a, b: g * _betaln_slope(b, a)
)
define_special(
    special.gammainc,
    by_shape_parameter(special.gammainc, 0, _shape_rate),
    lambda g, out, a, x: g * _gamma_density(a, x),
)
define_special(
    special.gammaincc,
    by_shape_parameter(special.gammaincc, 0, _shape_rate),
    lambda g, out, a, x: -g * _gamma_density(a, x),
)
define_special(
    special.betainc,
    by_shape_parameter(special.betainc, 0, lambda a, b, x: _shape_rate(a, x * (a + b))),
    by_shape_parameter(special.betainc, 1, lambda a, b, x: _shape_rate(b, (1 - x) * (a + b))),
    lambda g, out, a, b, x: g * _beta_density(a, b, x),
)
