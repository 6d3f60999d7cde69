"""Sliding windows over images, as a pair of linear ops that are each other's transpose.

Images are `(batch, channel, *space)`. Inside these ops the batch axis comes last, and their results keep that order in
memory. Every copy and sum then runs over long stretches, which is several times faster in NumPy.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gradscope.backend import Array, Shape, module_of
from gradscope.ops.registry import Op, define


class Window(NamedTuple):
    """An entry per spatial axis in each field. Ops take the fields as separate parameters, which are plain data."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    # Before and after.
    padding: tuple[tuple[int, int], ...]

    def padded(self, space: Shape) -> Shape:
        return tuple(n + before + after for n, (before, after) in zip(space, self.padding, strict=True))

    def positions(self, space: Shape) -> Shape:
        """How many windows fit along each axis."""
        sizes = zip(self.padded(space), self.kernel, self.stride, self.dilation, strict=True)
        return tuple((n - dilation * (kernel - 1) - 1) // stride + 1 for n, kernel, stride, dilation in sizes)

    def interior(self, space: Shape) -> tuple[slice, ...]:
        """The index of the image inside its padding."""
        return (slice(None), *(slice(before, before + n) for n, (before, _) in zip(space, self.padding, strict=True)))

    def taps(self, space: Shape) -> Iterator[tuple[slice, ...]]:
        """For each place in the kernel, the index of the padded elements that it meets as the window slides."""
        sizes = zip(self.positions(space), self.kernel, self.stride, self.dilation, strict=True)
        per_axis = [
            [slice(k * dilation, k * dilation + (n - 1) * stride + 1, stride) for k in range(kernel)]
            for n, kernel, stride, dilation in sizes
        ]
        return itertools.product([slice(None)], *per_axis)

    @property
    def overlaps(self) -> bool:
        return any(s <= d * (k - 1) for k, s, d in zip(self.kernel, self.stride, self.dilation, strict=True))


def batch_last(images: Array) -> Array:
    return images.transpose((*range(1, images.ndim), 0))


def batch_first(images: Array) -> Array:
    return images.transpose((images.ndim - 1, *range(images.ndim - 1)))


def tapped(images: Array, window: Window, fill: float) -> list[Array]:
    """For each place in the kernel, the elements that it meets, as `(channel, *positions, batch)`."""
    xp, (batch, channels, *_), space = module_of(images), images.shape, images.shape[2:]
    if window.padded(space) == space:
        padded = xp.ascontiguousarray(batch_last(images))
    else:
        padded = xp.full((channels, *window.padded(space), batch), fill, images.dtype)
        padded[window.interior(space)] = batch_last(images)
    return [padded[tap] for tap in window.taps(space)]


def _unfold(images: Array, fill: float = 0, **geometry: Any) -> Array:
    return np.stack(tapped(images, Window(**geometry), fill), axis=1)


def _fold(columns: Array, space: Shape, **geometry: Any) -> Array:
    window = Window(**geometry)
    padded = module_of(columns).zeros((len(columns), *window.padded(space), columns.shape[-1]), columns.dtype)
    overlaps = window.overlaps
    for place, tap in enumerate(window.taps(space)):
        if overlaps and place:
            padded[tap] += columns[:, place]
        else:
            padded[tap] = columns[:, place]
    return batch_first(padded[window.interior(space)])


# From images to `(channel, place in the kernel, *positions, batch)`, and back by summing.
UNFOLD: Op = define("unfold", _unfold, lambda g, out, x, fill=0, **geometry: FOLD(g, space=x.shape[2:], **geometry))
FOLD: Op = define("fold", _fold, lambda g, out, x, space, **geometry: UNFOLD(g, **geometry))
