"""Max and average pooling over `(batch, channel, *space)` or, for one example, `(channel, *space)`."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from gradscope.backend import Array, Shape, device_of, to_device
from gradscope.errors import ArgumentError, UnsupportedError
from gradscope.nn.arguments import one_step, per_axis, size
from gradscope.nn.convolution import images, slide
from gradscope.nn.module import Module
from gradscope.ops.nn_layers import AVERAGE_POOL, MAX_POOL
from gradscope.ops.nn_windows import Window


def _window(space: Shape, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Window:
    dims = len(space)
    kernel, dilation = per_axis("kernel_size", kernel, dims), per_axis("dilation", dilation, dims)
    stride = kernel if stride is None else per_axis("stride", stride, dims)
    sides = []
    for n, k, s, d, pad in zip(space, kernel, stride, dilation, per_axis("padding", padding, dims, 0), strict=True):
        if 2 * pad > k:
            raise ArgumentError(f"A pooling's padding can be at most half its kernel: {padding} for {kernel}.")
        # With ceil_mode a last window may hang over the end, if it starts before the padding there.
        room = n + 2 * pad - d * (k - 1) - 1
        overhang = -room % s if ceil_mode and room + -room % s < n + pad else 0
        sides.append((pad, pad + overhang))
    return Window(kernel, stride, dilation, tuple(sides))


@one_step
def _max_pool(dims: int, input: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Array:
    x = images(input, dims)
    return slide(MAX_POOL, _window(x.shape[-dims:], kernel, stride, padding, dilation, ceil_mode), x)


def _counts(x: Array, window: Window, count_include_pad: bool) -> Array:
    """How many elements each window averages."""
    if not any(after > before * count_include_pad for before, after in window.padding):
        return math.prod(window.kernel)
    space = x.shape[-len(window.kernel) :]
    counts = []
    for n, positions, k, s, (pad, _) in zip(
        space, window.positions(space), window.kernel, window.stride, window.padding, strict=True
    ):
        starts, margin = np.arange(positions) * s - pad, pad * count_include_pad
        counts.append(np.minimum(starts + k, n + margin) - np.maximum(starts, -margin))
    return to_device(functools.reduce(np.multiply.outer, counts).astype(x.dtype), device_of(x))


@one_step
def _avg_pool(
    dims: int, input: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, padded: bool, divisor: int | None
) -> Array:
    x = images(input, dims)
    window = _window(x.shape[-dims:], kernel, stride, padding, 1, ceil_mode)
    counts = _counts(x, window, padded) if divisor is None else size("divisor_override", divisor)
    return slide(AVERAGE_POOL, window, x, counts)


def max_pool1d(
    input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Array:
    """The largest element of each window. Equal largest elements share its gradient evenly."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Array:
    """The largest element of each window. Equal largest elements share its gradient evenly."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window."""
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _bins(x: Array, length: int, count: int) -> Array:
    """The matrix that averages `length` elements into `count` bins."""
    edges, positions = np.arange(count + 1)[:, None] * length, np.arange(length)
    inside = (edges[:-1] // count <= positions) & (positions < -(-edges[1:] // count))
    return to_device((inside / inside.sum(1, keepdims=True)).astype(x.dtype), device_of(x))


@one_step
def adaptive_avg_pool2d(input: Any, output_size: Any) -> Array:
    """Means over the windows that give images of `output_size`."""
    x = images(input, 2)
    height, width = per_axis("output_size", output_size, 2)
    if height == width == 1:
        return x.mean((-2, -1), keepdims=True)
    return _bins(x, x.shape[-2], height) @ x @ _bins(x, x.shape[-1], width).T


class _Pool(Module):
    _shown = ("kernel_size", "stride", "padding")
    _dims: ClassVar[int]

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> None:
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        if return_indices:
            raise UnsupportedError("Max pooling has no return_indices. Use np.argmax on the windows.")
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation

    def forward(self, input: Any) -> Array:
        return _max_pool(self._dims, input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Any) -> Array:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return _avg_pool(self._dims, input, *geometry, self.count_include_pad, self.divisor_override)


class MaxPool1d(_MaxPool):
    """`max_pool1d` over `(batch, channels, length)`."""

    _dims = 1


class MaxPool2d(_MaxPool):
    """`max_pool2d` over `(batch, channels, height, width)`."""

    _dims = 2


class AvgPool1d(_AvgPool):
    """`avg_pool1d` over `(batch, channels, length)`."""

    _dims = 1


class AvgPool2d(_AvgPool):
    """`avg_pool2d` over `(batch, channels, height, width)`."""

    _dims = 2


class AdaptiveAvgPool2d(Module):
    """`adaptive_avg_pool2d`: images of any size become `output_size`."""

    _shown = ("output_size",)

    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, input: Any) -> Array:
        return adaptive_avg_pool2d(input, self.output_size)
