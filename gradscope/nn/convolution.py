"""Convolutions over `(batch, channel, *space)` or, for one example, `(channel, *space)`."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gradscope.backend import Array, Shape
from gradscope.errors import ArgumentError
from gradscope.nn.arguments import floating, one_step, per_axis, require_shape, size
from gradscope.nn.basic import uniform_parameter
from gradscope.nn.module import Module
from gradscope.ops.nn_layers import CONVOLUTIONS
from gradscope.ops.nn_windows import Window
from gradscope.ops.registry import Op
from gradscope.settings import one_of

# PyTorch's padding modes, and np.pad's.
_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_LAYOUTS = {1: "(batch, channels, length)", 2: "(batch, channels, height, width)"}


def images(input: Any, dims: int, like: Array | None = None) -> Array:
    x = floating(input, like)
    if x.ndim - dims not in (1, 2):
        raise ArgumentError(f"Expected {_LAYOUTS[dims]}, or that without the batch, and got shape {x.shape}.")
    return x


def slide(op: Op, window: Window, x: Array, *operands: Array, **params: Any) -> Array:
    """Apply an op on windows to images, with or without their batch axis."""
    dims = len(window.kernel)
    if min(window.positions(x.shape[-dims:])) < 1:
        raise ArgumentError(f"A kernel of {window.kernel} does not fit in an input of shape {x.shape}. Add padding.")
    if x.ndim == dims + 1:
        return op(x[None], *operands, **params, **window._asdict())[0]
    return op(x, *operands, **params, **window._asdict())


def _window(kernel: Shape, stride: Any, padding: Any, dilation: Any) -> Window:
    dims = len(kernel)
    stride, dilation = per_axis("stride", stride, dims), per_axis("dilation", dilation, dims)
    if not isinstance(padding, str):
        return Window(kernel, stride, dilation, tuple((n, n) for n in per_axis("padding", padding, dims, least=0)))
    same = one_of("padding", padding, ("same", "valid")) == "same"
    if same and max(stride) > 1:
        raise ArgumentError('padding="same" needs a stride of 1. Give the padding as a number.')
    totals = [d * (k - 1) * same for k, d in zip(kernel, dilation, strict=True)]
    return Window(kernel, stride, dilation, tuple((n // 2, n - n // 2) for n in totals))


@one_step
def _convolve(
    dims: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int, mode: str
) -> Array:
    weight, groups = floating(weight), size("groups", groups)
    x = images(input, dims, weight)
    if weight.ndim != dims + 2 or len(weight) % groups:
        raise ArgumentError(
            f"A weight of shape {weight.shape} is not (out_channels, in_channels / groups, *kernel) "
            f"for {dims} spatial axes and {groups} group(s)."
        )
    if x.shape[-dims - 1] != weight.shape[1] * groups:
        raise ArgumentError(
            f"This convolution takes {weight.shape[1] * groups} channel(s), and an input of shape {x.shape} has "
            f"{x.shape[-dims - 1]}. The layout is {_LAYOUTS[dims]}: for channels last, use np.moveaxis(x, -1, 1)."
        )
    window = _window(weight.shape[2:], stride, padding, dilation)
    if mode != "zeros":
        pad: Any = np.pad
        x = pad(x, ((0, 0),) * (x.ndim - dims) + window.padding, _PADDING_MODES[mode])
        window = window._replace(padding=((0, 0),) * dims)
    offsets = [] if bias is None else [floating(bias, weight)]
    for offset in offsets:
        require_shape("bias", offset, weight.shape[:1])
    return slide(CONVOLUTIONS[dims], window, x, weight, *offsets, groups=groups)


def conv1d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Array:
    """Cross-correlation with a `weight` of shape `(out_channels, in_channels / groups, length)`."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups, "zeros")


def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Array:
    """Cross-correlation with a `weight` of shape `(out_channels, in_channels / groups, height, width)`."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups, "zeros")


class _Conv(Module):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding")
    _dims: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_channels, self.out_channels = size("in_channels", in_channels), size("out_channels", out_channels)
        self.groups = size("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(f"groups={groups} must divide both {in_channels} and {out_channels} channels.")
        window = _window(per_axis("kernel_size", kernel_size, self._dims), stride, padding, dilation)
        self.kernel_size, self.stride, self.dilation = window.kernel, window.stride, window.dilation
        self.padding = padding if isinstance(padding, str) else tuple(before for before, _ in window.padding)
        self.padding_mode = one_of("padding_mode", padding_mode, list(_PADDING_MODES))
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = uniform_parameter(shape, math.prod(shape[1:]), device, dtype)
        self.bias = uniform_parameter(shape[:1], math.prod(shape[1:]), device, dtype) if bias else None

    def forward(self, input: Any) -> Array:
        geometry = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return _convolve(self._dims, input, self.weight, self.bias, *geometry)


class Conv1d(_Conv):
    """`conv1d` with its own weight and bias."""

    _dims = 1


class Conv2d(_Conv):
    """`conv2d` with its own weight and bias."""

    _dims = 2
