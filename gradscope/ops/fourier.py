"""Discrete Fourier transforms. Each is a series of linear steps along single axes, which the rule takes in reverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array, Shape, module_of
from gradscope.ops.matrices import resized
from gradscope.ops.operands import integers
from gradscope.ops.registry import Op, define, implements

# A transform along one axis: its name, the axis, and its `n`.
Step = tuple[str, int, int | None]

_TRANSPOSES = {"fft": "fft", "ifft": "ifft", "rfft": "hfft", "hfft": "rfft", "irfft": "ihfft", "ihfft": "irfft"}
_TO_HALF_SPECTRUM = ("rfft", "ihfft")
_FROM_HALF_SPECTRUM = ("irfft", "hfft")


def _multiplicities(half: Array, axis: int, n: int) -> Array:
    """How often each bin of a half spectrum occurs in the whole one, of length `n`."""
    counts = module_of(half).ones(n // 2 + 1, np.finfo(half.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (half.ndim - axis - 1))


def _through_steps(g: Array, shape: Shape, steps: Sequence[Step], norm: str | None) -> Array:
    lengths, taken = list(shape), []
    for name, axis, n in steps:
        length = lengths[axis]
        if n is None:
            n = 2 * (length - 1) if name in _FROM_HALF_SPECTRUM else length
        taken.append((name, axis % len(shape), n, length))
        lengths[axis] = n // 2 + 1 if name in _TO_HALF_SPECTRUM else n
    for name, axis, n, length in reversed(taken):
        if name in _TO_HALF_SPECTRUM:
            g = g * (1 / _multiplicities(g, axis, n))
        g = _ALONG_ONE_AXIS[_TRANSPOSES[name]](g, n=n, axis=axis, norm=norm)
        if name in _FROM_HALF_SPECTRUM:
            g = g * _multiplicities(g, axis, n)
        g = resized(g, axis, length)
    return g


def _steps(name: str, shape: Shape, s: Sequence[int | None] | None, axes: Sequence[int] | None) -> list[Step]:
    """The steps of a transform over several axes, in NumPy's order, which matters if an axis is repeated."""
    if axes is None:
        axes = range(-len(shape if s is None else s), 0)
    sizes = [shape[axis] if s is None or s[i] == -1 else s[i] for i, axis in enumerate(axes)]
    plain = "ifft" if name.startswith("i") else "fft"
    steps = [(plain, axis, n) for axis, n in zip(axes, sizes, strict=True)]
    if name != plain:
        steps[-1] = name, axes[-1], 2 * (shape[axes[-1]] - 1) if name == "irfft" and s is None else sizes[-1]
    return steps if name == "irfft" else steps[::-1]


def _one_axis(name: str) -> Op:
    function = getattr(np.fft, name)
    op = define(name, function, lambda g, out, a, n, axis, norm: _through_steps(g, a.shape, [(name, axis, n)], norm))

    @implements(function)
    def front_end(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
        return op(a, n=integers(n), axis=axis, norm=norm)

    return op


def _several_axes(name: str, suffix: str, default_axes: tuple[int, int] | None) -> None:
    def rule(g: Array, out: Array, a: Array, s: Any, axes: Any, norm: str | None) -> Array:
        return _through_steps(g, a.shape, _steps(name, a.shape, s, axes), norm)

    function = getattr(np.fft, name + suffix)
    op = define(name + suffix, function, rule)

    @implements(function)
    def front_end(
        a: Array, s: Any = None, axes: Any = default_axes, norm: str | None = None, out: None = None
    ) -> Array:
        if axes is not None and not len(axes) and name in ("fft", "ifft"):
            return a
        return op(a, s=None if s is None else tuple(map(integers, s)), axes=integers(axes), norm=norm)


_ALONG_ONE_AXIS = {name: _one_axis(name) for name in _TRANSPOSES}
for _name in ("fft", "ifft", "rfft", "irfft"):
    _several_axes(_name, "2", (-2, -1))
    _several_axes(_name, "n", None)

FFTSHIFT = define("fftshift", np.fft.fftshift, lambda g, out, x, axes: np.fft.ifftshift(g, axes))
IFFTSHIFT = define("ifftshift", np.fft.ifftshift, lambda g, out, x, axes: np.fft.fftshift(g, axes))
implements(np.fft.fftshift)(lambda x, axes=None: FFTSHIFT(x, axes=integers(axes)))
implements(np.fft.ifftshift)(lambda x, axes=None: IFFTSHIFT(x, axes=integers(axes)))
