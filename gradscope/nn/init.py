"""Initialisers with PyTorch's names. Each fills a tensor in place and returns it."""

import math

import numpy as np

from gradscope.autograd.tensor import Tensor
from gradscope.errors import ArgumentError
from gradscope.nn.parameter import assign
from gradscope.nn.random import generator
from gradscope.settings import finite, non_negative, one_of


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    assign(tensor, np.full(tensor.shape, val))
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1.0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw uniformly from `a` to `b`."""
    assign(tensor, generator().uniform(0, non_negative("b - a", b - a), tensor.shape) + a)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from a normal distribution."""
    assign(tensor, generator().normal(finite("mean", mean), non_negative("std", std), tensor.shape))
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for a nonlinearity. `param` is a leaky ReLU's slope."""
    gains = {
        **dict.fromkeys(("linear", "conv1d", "conv2d", "sigmoid"), 1.0),
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2)),
    }
    return gains[one_of("nonlinearity", nonlinearity, list(gains))]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ArgumentError(f"This initialiser needs a weight with two or more axes, not shape {tensor.shape}.")
    outputs, inputs, *kernel = tensor.shape
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[one_of("mode", mode, list(fans))])


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draw uniformly, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """`xavier_uniform_`, but from a normal distribution."""
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Draw uniformly, with a deviation of `calculate_gain(nonlinearity, a)` over the root of the fan `mode`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """`kaiming_uniform_`, but from a normal distribution."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with all axes after the first taken as one."""
    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    q, r = np.linalg.qr(generator().normal(size=(max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diagonal(r))
    assign(tensor, np.ascontiguousarray(q.T if rows < columns else q).reshape(tensor.shape))
    return tensor
