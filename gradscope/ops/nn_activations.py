"""The activations of gs.nn. Each is finite, with a finite gradient, for every finite input."""

import math

import numpy as np

from gradscope.backend import Array
from gradscope.ops.masking import MASK
from gradscope.ops.nn_gaussian import NORMAL_CDF, normal_density
from gradscope.ops.registry import Op, Rule, define

# Against a scalar, `clip` is three times faster than `maximum`.
RELU = define("relu", lambda x: x.clip(0, math.inf), lambda g, out, x: MASK(g, out != 0))
DROPOUT = define(
    "dropout", lambda x, keep, scale: x * keep * scale, lambda g, out, x, keep, scale: g * keep * scale, None
)
LEAKY_RELU = define(
    "leaky_relu",
    lambda x, slope: np.maximum(x, 0) + np.minimum(x, 0) * slope,
    lambda g, out, x, slope: MASK(g, x > 0) + MASK(g * slope, x <= 0),
)
ELU = define(
    "elu",
    lambda x, alpha: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)) * alpha,
    lambda g, out, x, alpha: MASK(g, x > 0) + MASK(g * np.exp(MASK(x, x <= 0)) * alpha, x <= 0),
)


@np.errstate(over="ignore", under="ignore")
def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


SIGMOID = define("sigmoid", _sigmoid, lambda g, out, x: g * (out * (1 - out)))


@np.errstate(over="ignore", under="ignore")
def _softplus(x: Array, beta: float) -> Array:
    if beta == 1:
        return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
    return np.maximum(x, 0) + np.log1p(np.exp(abs(x) * -beta)) / beta


SOFTPLUS = define("softplus", _softplus, lambda g, out, x, beta: g * SIGMOID(x if beta == 1 else x * beta))


def _self_gated(name: str, opening: Rule, slope: Rule) -> Op:
    """The op `x * opening(x)`, where `slope(x, opened)` is the derivative of `opening`."""

    def forward(x: Array) -> tuple[Array, Array]:
        opened = opening(x)
        return x * opened, opened

    def rule(g: Array, out: Array, x: Array, cache: Array | None) -> Array:
        opened = opening(x) if cache is None else cache
        return g * (opened + x * slope(x, opened))

    return define(name, forward, rule, caches=True)


# 0.5 * (1 + tanh(u)) is sigmoid(2 * u), which does not cancel for negative x.
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715


def _tanh_opening(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return SIGMOID(x * (_LINEAR + _CUBIC * x * x))


def _tanh_slope(x: Array, opened: Array) -> Array:
    bell = opened * (1 - opened)
    return bell * _LINEAR + (bell * x) * x * (3 * _CUBIC)


SILU = _self_gated("silu", SIGMOID, lambda x, opened: opened * (1 - opened))
GELU = _self_gated("gelu", NORMAL_CDF, lambda x, opened: normal_density(x))
GELU_TANH = _self_gated("gelu_tanh", _tanh_opening, _tanh_slope)
