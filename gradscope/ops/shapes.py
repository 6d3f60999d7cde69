"""Rearranging elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.registry import define, implements

RESHAPE = define(
    "reshape",
    lambda x, shape, order: x.reshape(shape, order=order),
    lambda g, out, x, shape, order: g.reshape(x.shape, order=order),
    view="writable",
)
TRANSPOSE = define(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose(axes and [[a % x.ndim for a in axes].index(i) for i in range(x.ndim)]),
    view="writable",
)
BROADCAST_TO = define("broadcast_to", np.broadcast_to, lambda g, out, x, shape: g, view="read-only")


def _split(g: Array, out: Array, *parts: Array, needs: Sequence[bool], axis: int) -> list[Array]:
    pieces, start, before = [], 0, (slice(None),) * (axis % out.ndim)
    for part, needed in zip(parts, needs, strict=True):
        pieces.append(g[(*before, slice(start, start + part.shape[axis]))] if needed else None)
        start += part.shape[axis]
    return pieces


CONCATENATE = define("concatenate", lambda *parts, axis: np.concatenate(parts, axis), joint=_split)
STACK = define(
    "stack",
    lambda *parts, axis: np.stack(parts, axis),
    joint=lambda g, out, *parts, needs, axis: [g[(slice(None),) * (axis % out.ndim) + (i,)] for i in range(len(parts))],
)


@implements(np.reshape)
def _reshape(a: Array, /, shape: Any, order: str = "C") -> Array:
    return RESHAPE(a, shape=shape, order=order)


@implements(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    return TRANSPOSE(a, axes=axes)


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return TRANSPOSE(a, axes=tuple(axes))


@implements(np.broadcast_to)
def _broadcast_to(array: Array, shape: Any) -> Array:
    return BROADCAST_TO(array, shape=shape)


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Array], /, axis: int = 0) -> Array:
    return CONCATENATE(*arrays, axis=axis)


@implements(np.stack)
def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return STACK(*arrays, axis=axis)
