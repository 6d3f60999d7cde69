"""Attention. The scores and the weights are nodes of their own, since that is where attention goes wrong."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradscope.backend import Array, device_of, module_of, to_device
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.nn import init
from gradscope.nn.activations import softmax
from gradscope.nn.arguments import array_or_tensor, broadcasts_to, floating, one_step, require_shape, size, value_of
from gradscope.nn.basic import Linear, dropout, linear
from gradscope.nn.module import Module
from gradscope.nn.parameter import Parameter, new_parameter
from gradscope.ops.masking import may_hold
from gradscope.ops.operands import is_tensor
from gradscope.ops.sources import cast
from gradscope.settings import finite, fraction


def _additive(mask: Any, like: Array, *, true_attends: bool) -> Array:
    """A mask as numbers to add to the scores."""
    mask = array_or_tensor(mask)
    if mask.dtype.kind == "b":
        attends = to_device(value_of(mask), device_of(like)) == true_attends
        return np.where(attends, like.dtype.type(0), like.dtype.type(-np.inf))
    if mask.dtype.kind != "f":
        raise ArgumentTypeError(f"A mask of {mask.dtype} is ambiguous. Pass booleans, or floats to add to the scores.")
    with np.errstate(over="ignore"):
        mask = cast(mask, like.dtype)
    return mask if is_tensor(mask) else to_device(mask, device_of(like))


def _causal(query: Array, key: Array) -> Array:
    return _additive(module_of(query).tri(query.shape[-2], key.shape[-2], dtype=bool), query, true_attends=True)


def _weights(query: Array, key: Array, masks: list[Array], scale: float | None, dropout_p: float) -> Array:
    scale = query.shape[-1] ** -0.5 if scale is None else finite("scale", scale)
    scores = (query * scale) @ key.swapaxes(-1, -2)
    if not masks:
        return dropout(softmax(scores), dropout_p)
    mask = functools.reduce(np.add, masks)
    if not broadcasts_to(mask.shape, scores.shape):
        raise ArgumentError(f"A mask of shape {mask.shape} does not broadcast to scores of shape {scores.shape}.")
    sees = (value_of(mask) != -np.inf).any(-1, keepdims=True)
    if not may_hold(~sees):
        return dropout(softmax(scores + mask), dropout_p)
    # A query that may look at nothing, as under left padding, gets weights of zero and not 0 / 0.
    return dropout(softmax(scores + np.where(sees, mask, 0)) * sees, dropout_p)


@one_step
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`, over `(..., positions, features)`.

    In a boolean mask True means "may attend", as in PyTorch. `MultiheadAttention` has it the other way round.
    """
    query, key, value = map(floating, (query, key, value))
    if min(query.ndim, key.ndim, value.ndim) < 2 or key.shape[-2:] != (value.shape[-2], query.shape[-1]):
        raise ArgumentError(
            f"Query {query.shape}, key {key.shape} and value {value.shape} do not fit (..., L, E), (..., S, E) and "
            "(..., S, V)."
        )
    masks = [_causal(query, key)] if is_causal else []
    if attn_mask is not None:
        masks.append(_additive(attn_mask, query, true_attends=True))
    return _weights(query, key, masks, scale, dropout_p) @ value


class MultiheadAttention(Module):
    """`output, weights = attention(query, key, value)`, over `(positions, batch, features)` unless `batch_first`.

    In a boolean mask True means "hidden", as in PyTorch. `is_causal=True` needs no mask beside it.
    """

    _shown = ("embed_dim", "num_heads", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        def xavier(rows: int, columns: int) -> Parameter:
            weight = new_parameter(np.zeros((rows, columns)), device, dtype)
            init.xavier_uniform_(weight)
            return weight

        width = self.embed_dim = size("embed_dim", embed_dim)
        self.num_heads, self.dropout = size("num_heads", num_heads), fraction("dropout", dropout)
        if width % num_heads:
            raise ArgumentError(f"embed_dim={width} does not divide into {num_heads} heads.")
        self.head_dim, self.batch_first = width // self.num_heads, batch_first
        self.kdim, self.vdim = (width if n is None else size("kdim and vdim", n) for n in (kdim, vdim))
        packed = self.kdim == self.vdim == width
        self.in_proj_weight = xavier(3 * width, width) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else xavier(width, columns) for columns in (width, self.kdim, self.vdim)
        )
        self.in_proj_bias = new_parameter(np.zeros(3 * width), device, dtype) if bias else None
        self.out_proj = Linear(width, width, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _thirds(self, packed: Array) -> list[Array]:
        return [packed[i * self.embed_dim : (i + 1) * self.embed_dim] for i in range(3)]

    def _heads(self, x: Array) -> Array:
        """From the caller's layout to `(batch, head, position, feature)`; one example has no batch axis."""
        x = x.reshape((*x.shape[:-1], self.num_heads, self.head_dim))
        if x.ndim == 3:
            return x.transpose((1, 0, 2))
        return x.transpose((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _joined(self, x: Array) -> Array:
        """The inverse of `_heads`."""
        batched = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        x = x.transpose((1, 0, 2) if x.ndim == 3 else batched)
        return x.reshape((*x.shape[:-2], self.embed_dim))

    def _project(self, inputs: list[Array]) -> list[Array]:
        query, key, value = inputs
        batch_axis = slice(0, query.ndim - 2) if self.batch_first else slice(1, query.ndim - 1)
        same_batch = query.ndim == key.ndim and query.shape[batch_axis] == key.shape[batch_axis]
        if query.ndim not in (2, 3) or not same_batch or key.shape[:-1] != value.shape[:-1]:
            layout = "(batch, positions, features)" if self.batch_first else "(positions, batch, features)"
            raise ArgumentError(
                f"Query {query.shape}, key {key.shape} and value {value.shape} do not fit together as {layout}, "
                f"the layout for batch_first={self.batch_first}."
            )
        separate = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        weights = separate if self.in_proj_weight is None else self._thirds(self.in_proj_weight)
        biases = [None] * 3 if self.in_proj_bias is None else self._thirds(self.in_proj_bias)
        return [self._heads(linear(*parts)) for parts in zip(inputs, weights, biases, strict=True)]

    def _masks(self, query: Array, key: Array, key_padding_mask: Any, attn_mask: Any) -> list[Array]:
        batch, pairs, masks = query.shape[:-3], (query.shape[-2], key.shape[-2]), []
        if attn_mask is not None:
            mask = _additive(attn_mask, query, true_attends=False)
            require_shape("attn_mask", mask, pairs, (math.prod(batch) * self.num_heads, *pairs))
            masks.append(mask if mask.ndim == 2 else mask.reshape((*batch, self.num_heads, *pairs)))
        if key_padding_mask is not None:
            mask = _additive(key_padding_mask, query, true_attends=False)
            require_shape("key_padding_mask", mask, (*batch, pairs[1]))
            masks.append(mask[..., None, None, :])
        return masks

    @one_step
    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        query, key, value = self._project([floating(x, self.out_proj.weight) for x in (query, key, value)])
        masks = self._masks(query, key, key_padding_mask, attn_mask) + ([_causal(query, key)] if is_causal else [])
        weights = _weights(query, key, masks, None, self.dropout if self.training else 0.0)
        output = self.out_proj(self._joined(weights @ value))
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights
