"""Linear layers, embeddings, dropout and the layers that only rearrange."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradscope.backend import Array, Shape, device_of, to_device
from gradscope.errors import ArgumentError
from gradscope.nn.arguments import (
    array_or_tensor,
    floating,
    indices,
    one_step,
    require_below,
    require_shape,
    size,
    value_of,
)
from gradscope.nn.module import Module
from gradscope.nn.parameter import Parameter, new_parameter
from gradscope.nn.random import generator
from gradscope.ops.nn_activations import DROPOUT
from gradscope.ops.nn_layers import LINEAR
from gradscope.settings import fraction


def uniform_parameter(shape: Shape, fan_in: int, device: str | None, dtype: DTypeLike | None) -> Parameter:
    """PyTorch's default for weights and biases: uniform within ±1 / sqrt(fan_in)."""
    return new_parameter(generator().uniform(-1, 1, shape) / math.sqrt(fan_in), device, dtype)


@one_step
def linear(input: Any, weight: Any, bias: Any = None) -> Array:
    """`input @ weight.T + bias`, as one node. `weight` has shape `(out_features, in_features)`."""
    weight = floating(weight)
    x = floating(input, weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ArgumentError(
            f"An input of shape {x.shape} does not fit a linear weight of shape {weight.shape}, which is "
            "(out_features, in_features). The input's last axis must have in_features entries."
        )
    if bias is None:
        return LINEAR(x, weight)
    bias = floating(bias, weight)
    require_shape("bias", bias, weight.shape[:1])
    return LINEAR(x, weight, bias)


class Linear(Module):
    """`x @ weight.T + bias` over the last axis of `x`."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = size("in_features", in_features), size("out_features", out_features)
        self.weight = uniform_parameter((self.out_features, self.in_features), in_features, device, dtype)
        self.bias = uniform_parameter((self.out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Any) -> Array:
        return linear(input, self.weight, self.bias)


def _padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentError(f"padding_idx={padding_idx} is not among the table's {rows:,} rows.")
    return None if padding_idx is None else padding_idx % rows


@one_step
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at the integers in `input`. The row at `padding_idx` gets no gradient."""
    weight = floating(weight)
    tokens = indices(input, "embedding index")
    require_below(tokens, len(weight), "embedding index")
    # An array index gives a copy even for a single token, where an integer would give a view of the table.
    rows, padding = weight[tokens], _padding_row(padding_idx, len(weight))
    if padding is None:
        return rows
    return np.where(to_device(tokens == padding, device_of(weight))[..., None], value_of(weight)[padding], rows)


class Embedding(Module):
    """A table of vectors that integers look up, drawn from the standard normal distribution."""

    _shown = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings = size("num_embeddings", num_embeddings)
        self.embedding_dim = size("embedding_dim", embedding_dim)
        self.padding_idx = _padding_row(padding_idx, self.num_embeddings)
        table = generator().standard_normal((self.num_embeddings, self.embedding_dim))
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight = new_parameter(table, device, dtype)

    def forward(self, input: Any) -> Array:
        return embedding(input, self.weight, self.padding_idx)


@one_step
def dropout(input: Any, p: float = 0.5, training: bool = True) -> Array:
    """Zero each element with probability `p`, and scale the others by `1 / (1 - p)`."""
    x, p = floating(input), fraction("A dropout probability", p)
    if not training or p == 0:
        return x
    keep = to_device(generator().random(x.shape, np.float32) >= p, device_of(x))
    return DROPOUT(x, keep, scale=1 / (1 - p) if p < 1 else 0.0)


class Dropout(Module):
    """`dropout` in training mode, and the identity after `.eval()`."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = fraction("A dropout probability", p)

    def forward(self, input: Any) -> Array:
        return dropout(input, self.p, self.training)


class Flatten(Module):
    """Join the axes from `start_dim` to `end_dim`, both included."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Array:
        x = array_or_tensor(input)
        first, last = (dim + x.ndim if dim < 0 else dim for dim in (self.start_dim, self.end_dim))
        if not 0 <= first <= last < x.ndim:
            raise ArgumentError(f"An input of shape {x.shape} has no axes from {self.start_dim} to {self.end_dim}.")
        return x.reshape((*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


class Identity(Module):
    """A stand-in for any layer: it ignores its settings and returns its input."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input
