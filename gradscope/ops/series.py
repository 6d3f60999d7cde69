"""Functions whose derivatives have no safe closed form. An op gives the nth derivative, and its rule asks for n + 1."""

import functools
import math
from collections.abc import Callable

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.ops.registry import Op, define, implements

_TAYLOR_TERMS = 20
# Enough for double precision up to 713, where I0 overflows.
_QUADRATURE_POINTS = 64


def define_derivatives(name: str, derivative: Callable[[Array, int], Array]) -> Op:
    """An op with the parameter `order`, computed in double precision."""

    def forward(x: Array, order: int) -> Array:
        return derivative(x.astype(np.result_type(x.dtype, float)), order).astype(x.dtype, copy=False)[()]

    op: Op = define(name, forward, lambda g, out, x, order: g * op(x, order=order + 1))
    return op


@functools.cache
def _taylor_coefficients(numerator: Callable[[Array, int], Array], order: int) -> list[float]:
    return [float(numerator(0.0, order + k + 1)) / (math.factorial(k) * (order + k + 1)) for k in range(_TAYLOR_TERMS)]


def quotient_derivative(x: Array, order: int, numerator: Callable[[Array, int], Array]) -> Array:
    """A derivative of `h(x) / x`, where `h(0)` is 0 and `numerator(x, k)` is the kth derivative of `h`."""
    far = numerator(x, 0) / x
    for k in range(1, order + 1):
        far = (numerator(x, k) - k * far) / x
    # The recurrence cancels near 0, where the Taylor series is quick.
    is_near = abs(x) < 1
    small = x[is_near]
    near, result = np.zeros_like(small), module_of(x).asarray(far)
    for coefficient in reversed(_taylor_coefficients(numerator, order)):
        near *= small
        if coefficient:
            near += coefficient
    result[is_near] = near
    return result


def _sine_derivative(x: Array, order: int) -> Array:
    wave = np.cos(x) if order % 2 else np.sin(x)
    return -wave if order % 4 > 1 else wave


def _i0_derivative(x: Array, order: int) -> Array:
    """The mean of cos(t) ** order * exp(x * cos(t)) over a period, for which the midpoint rule converges quickly."""
    half = np.sinh if order % 2 else np.cosh
    cosines = [math.cos((k + 0.5) * math.pi / (2 * _QUADRATURE_POINTS)) for k in range(_QUADRATURE_POINTS)]
    return sum(half(x * cosine) * (cosine**order / _QUADRATURE_POINTS) for cosine in cosines)


SINC_DERIVATIVE = define_derivatives(
    "sinc_derivative", lambda x, order: math.pi**order * quotient_derivative(math.pi * x, order, _sine_derivative)
)
I0_DERIVATIVE = define_derivatives("i0_derivative", _i0_derivative)
SINC = define("sinc", np.sinc, lambda g, out, x: g * SINC_DERIVATIVE(x, order=1))
I0 = define("i0", lambda x: np.i0(x)[()], lambda g, out, x: g * I0_DERIVATIVE(x, order=1))

implements(np.sinc)(lambda x: SINC(x))
implements(np.i0)(lambda x: I0(x))
