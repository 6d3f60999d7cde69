"""Layer, batch and group normalisation."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gradscope.autograd.mode import PROBING
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, Shape, device_of, to_device
from gradscope.errors import ArgumentError
from gradscope.nn.arguments import floating, one_step, per_axis, require_shape, size, value_of
from gradscope.nn.module import Module
from gradscope.nn.parameter import assign, new_parameter
from gradscope.ops.nn_normalization import BATCH_NORM, GROUP_NORM, LAYER_NORM, widened
from gradscope.settings import fraction, non_negative


def _shaped(name: str, values: Any, absent: float, shape: Shape, spread: Shape, like: Array) -> Array:
    """A gain, a bias or a statistic of `shape`, reshaped to `spread` so that it broadcasts."""
    if values is None:
        return absent
    values = floating(values, like)
    require_shape(name, values, shape)
    return values if shape == spread else values.reshape(spread)


def _affine(weight: Any, bias: Any, shape: Shape, spread: Shape, like: Array) -> tuple[Array, Array]:
    return _shaped("weight", weight, 1.0, shape, spread, like), _shaped("bias", bias, 0.0, shape, spread, like)


def _trailing(normalized_shape: Any) -> Shape:
    count = len(normalized_shape) if isinstance(normalized_shape, tuple | list) else 1
    return per_axis("normalized_shape", normalized_shape, count)


@one_step
def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """Zero mean and unit variance over the last axes, which have `normalized_shape`; then a gain and a bias."""
    x, shape = floating(input), _trailing(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ArgumentError(f"This layer norm needs an input whose shape ends in {shape}, and got {x.shape}.")
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return LAYER_NORM(x, *_affine(weight, bias, shape, shape, x), axes=axes, eps=non_negative("eps", eps))


@one_step
def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """Zero mean and unit variance within each group of an example's channels; then a gain and a bias per channel."""
    x, groups = floating(input), size("num_groups", num_groups)
    if x.ndim < 2 or x.shape[1] % groups:
        raise ArgumentError(f"The channels (axis 1) of shape {x.shape} do not divide into {groups} groups.")
    split = (groups, x.shape[1] // groups)
    grouped = x.reshape((len(x), *split, math.prod(x.shape[2:])))
    gain, offset = _affine(weight, bias, x.shape[1:2], (*split, 1), x)
    return GROUP_NORM(grouped, gain, offset, axes=(2, 3), eps=non_negative("eps", eps)).reshape(x.shape)


def _follow(running: Any, observed: Array, momentum: float) -> None:
    if running is not None:
        updated = (1 - momentum) * value_of(running) + momentum * to_device(observed, device_of(running))
        # A batch that is not finite would spoil the average for good, even if its step is skipped.
        updated = np.where(np.isfinite(updated), updated, value_of(running))
        if isinstance(running, Tensor):
            assign(running, updated)
        else:
            running[...] = updated


@one_step
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalise each channel (axis 1): by the batch if `training`, updating the running statistics, or else by them."""
    x, eps, momentum = floating(input), non_negative("eps", eps), fraction("momentum", momentum)
    channels, spread = x.shape[1:2], x.shape[1:2] + (1,) * (x.ndim - 2)
    if not channels or any(np.shape(v) != channels for v in (running_mean, running_var, weight) if v is not None):
        raise ArgumentError(f"Axis 1 of an input of shape {x.shape} does not have this batch norm's channels.")
    gain, offset = _affine(weight, bias, channels, spread, x)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("Batch norm needs running_mean and running_var, or training=True.")
        mean, variance = (floating(v).reshape(spread) for v in (running_mean, running_var))
        return (x - mean) * (gain / np.sqrt(variance + eps)) + offset
    if x.size <= x.shape[1]:
        raise ArgumentError(
            f"Batch norm needs more than one value per channel to train, and got shape {x.shape}. "
            "Use a larger batch, or call model.eval()."
        )
    axes = (0, *range(2, x.ndim))
    result = BATCH_NORM(x, gain, offset, axes=axes, eps=eps)
    if (running_mean is not None or running_var is not None) and not PROBING.get():
        values = widened(value_of(x))
        _follow(running_mean, values.mean(axes), momentum)
        _follow(running_var, values.var(axes, ddof=1), momentum)
    return result


class _Normalization(Module):
    def __init__(
        self, shape: Shape, eps: float, weight: bool, bias: bool, device: str | None, dtype: DTypeLike | None
    ) -> None:
        self.eps = non_negative("eps", eps)
        self.weight = new_parameter(np.ones(shape), device, dtype) if weight else None
        self.bias = new_parameter(np.zeros(shape), device, dtype) if weight and bias else None


class LayerNorm(_Normalization):
    """`layer_norm` with its own gain and bias."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.elementwise_affine = _trailing(normalized_shape), elementwise_affine
        super().__init__(self.normalized_shape, eps, elementwise_affine, bias, device, dtype)

    def forward(self, input: Any) -> Array:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(_Normalization):
    """`group_norm` with its own gain and bias."""

    _shown = ("num_groups", "num_channels", "eps")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups, self.num_channels = size("num_groups", num_groups), size("num_channels", num_channels)
        super().__init__((self.num_channels,), eps, affine, True, device, dtype)

    def forward(self, input: Any) -> Array:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Normalization):
    _shown = ("num_features", "eps", "momentum")
    _layouts: ClassVar[dict[int, str]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features = count = size("num_features", num_features)
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats
        super().__init__((count,), eps, affine, True, device, dtype)
        ones = np.ones(count, np.float32 if dtype is None else dtype)
        for name, start in {"running_mean": 0 * ones, "running_var": ones, "num_batches_tracked": 0}.items():
            self.register_buffer(name, Tensor(start, device=device) if track_running_stats else None)

    def forward(self, input: Any) -> Array:
        x, tracked = floating(input, self.weight), self.num_batches_tracked
        if x.ndim not in self._layouts:
            raise ArgumentError(f"{type(self).__name__} takes {' or '.join(self._layouts.values())}, not {x.shape}.")
        batches = 1 if tracked is None else value_of(tracked) + 1
        # With no momentum, the running statistics are the plain average of all batches.
        momentum = 1 / int(batches) if self.momentum is None else self.momentum
        statistics = self.running_mean, self.running_var
        result = batch_norm(
            x, *statistics, self.weight, self.bias, self.training or tracked is None, momentum, self.eps
        )
        if self.training and tracked is not None and not PROBING.get():
            assign(tracked, batches)
        return result


class BatchNorm1d(_BatchNorm):
    """`batch_norm` over `(batch, features)` or `(batch, channels, length)`."""

    _layouts: ClassVar = {2: "(batch, features)", 3: "(batch, channels, length)"}


class BatchNorm2d(_BatchNorm):
    """`batch_norm` over `(batch, channels, height, width)`."""

    _layouts: ClassVar = {4: "(batch, channels, height, width)"}
