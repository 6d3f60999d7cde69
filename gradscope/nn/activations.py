"""Activations, as functions and as modules. On plain arrays they give plain arrays.

The modules accept `inplace`, so that PyTorch's models port as they are, and never change their input.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradscope.backend import Array
from gradscope.errors import ArgumentError
from gradscope.nn.arguments import floating
from gradscope.nn.module import Module
from gradscope.ops import nn_activations as ops
from gradscope.ops.nn_normalization import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from gradscope.settings import finite, one_of, positive

_GELUS = {"none": ops.GELU, "tanh": ops.GELU_TANH}


def relu(input: Any) -> Array:
    """`max(x, 0)`. Its slope at 0 is 0 as in PyTorch, where that of `np.maximum(x, 0)` is a half."""
    return ops.RELU(floating(input))


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return ops.LEAKY_RELU(floating(input), slope=finite("negative_slope", negative_slope))


def elu(input: Any, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return ops.ELU(floating(input), alpha=finite("alpha", alpha))


def gelu(input: Any, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`: exact, or with `approximate="tanh"` as in GPT-2."""
    return _GELUS[one_of("approximate", approximate, list(_GELUS))](floating(input))


def silu(input: Any) -> Array:
    """`x * sigmoid(x)`."""
    return ops.SILU(floating(input))


def sigmoid(input: Any) -> Array:
    """`1 / (1 + exp(-x))`, without overflow."""
    return ops.SIGMOID(floating(input))


def tanh(input: Any) -> Array:
    """`np.tanh`, under PyTorch's name."""
    return np.tanh(floating(input))


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`. It never overflows, so PyTorch's `threshold` is accepted and not needed."""
    return ops.SOFTPLUS(floating(input), beta=positive("beta", beta))


def _axes(x: Array, dim: Any, axis: Any, default: Any) -> tuple[int, ...]:
    if dim is not None and axis is not None:
        raise ArgumentError("dim= and axis= mean the same. Pass one of them.")
    chosen = next(value for value in (dim, axis, default) if value is not None)
    try:
        return normalize_axis_tuple(chosen, x.ndim)
    except (ValueError, TypeError):
        raise ArgumentError(f"{chosen!r} does not name distinct axes of an input of shape {x.shape}.") from None


def softmax(input: Any, dim: int | None = None, *, axis: int | None = None) -> Array:
    """Probabilities along the axis `dim` (or `axis`), by default the last."""
    x = floating(input)
    return SOFTMAX(x, axis=_axes(x, dim, axis, -1))


def log_softmax(input: Any, dim: int | None = None, *, axis: int | None = None) -> Array:
    """Log probabilities along the axis `dim` (or `axis`), by default the last."""
    x = floating(input)
    return LOG_SOFTMAX(x, axis=_axes(x, dim, axis, -1))


def logsumexp(input: Any, dim: Any = None, keepdim: bool = False, *, axis: Any = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` without overflow, over `dim` (or `axis`), by default over everything."""
    x = floating(input)
    return LOGSUMEXP(x, axis=_axes(x, dim, axis, range(x.ndim)), keepdims=bool(keepdim or keepdims))


class ReLU(Module):
    """`relu` as a module."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Any) -> Array:
        return relu(input)


class LeakyReLU(Module):
    """`leaky_relu` as a module."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, input: Any) -> Array:
        return leaky_relu(input, self.negative_slope)


class ELU(Module):
    """`elu` as a module."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, input: Any) -> Array:
        return elu(input, self.alpha)


class GELU(Module):
    """`gelu` as a module."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = one_of("approximate", approximate, list(_GELUS))

    def forward(self, input: Any) -> Array:
        return gelu(input, self.approximate)


class SiLU(Module):
    """`silu` as a module."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Any) -> Array:
        return silu(input)


class Sigmoid(Module):
    """`sigmoid` as a module."""

    def forward(self, input: Any) -> Array:
        return sigmoid(input)


class Tanh(Module):
    """`tanh` as a module."""

    def forward(self, input: Any) -> Array:
        return tanh(input)


class Softplus(Module):
    """`softplus` as a module."""

    _shown = ("beta",)

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta = beta

    def forward(self, input: Any) -> Array:
        return softplus(input, self.beta)


class Softmax(Module):
    """`softmax` as a module."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Array:
        return softmax(input, self.dim)


class LogSoftmax(Softmax):
    """`log_softmax` as a module."""

    def forward(self, input: Any) -> Array:
        return log_softmax(input, self.dim)
