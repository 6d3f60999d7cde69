"""Seeded random weights and directions, cut from one pool: drawing them afresh would cost more than a check."""

import functools
import math
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.backend import Shape

# A prime, so that the repetition in a long array lines up with none of its axes.
_PERIOD = 65521
_GOLDEN = 0x9E3779B97F4A7C15

# The streams, which are independent of each other. Shifts count down from theirs, and directions up.
SHIFT, UPSTREAM, DIRECTION = -1, 0, 1


@functools.cache
def _pool() -> NDArray[np.float64]:
    """Magnitudes stay between 0.5 and 1.5, so that no element is left out by chance."""
    draws = np.random.default_rng(0).uniform(-1, 1, _PERIOD)
    pool: NDArray[np.float64] = np.tile(draws + np.copysign(0.5, draws), 2)
    pool.flags.writeable = False
    return pool


class Draws:
    """The same seed, stream and shape always give the same numbers, so a node's verdict does not depend on others."""

    def __init__(self, seed: int | None) -> None:
        self.seed = secrets.randbits(63) if seed is None else seed
        self._pool = _pool()
        self._arrays: dict[tuple[int, Shape, bool], NDArray[Any]] = {}

    def array(self, stream: int, shape: Shape, is_complex: bool = False) -> NDArray[Any]:
        """A read-only array of float64 or complex128."""
        found = self._arrays.get((stream, shape, is_complex))
        if found is None:
            size = math.prod(shape) * (2 if is_complex else 1)
            start = (((self.seed + 1 << 20) + stream) * _GOLDEN >> 40) % _PERIOD
            if start + size > len(self._pool):
                self._arrays.clear()
                self._pool = np.tile(_pool()[:_PERIOD], size // _PERIOD + 2)
                self._pool.flags.writeable = False
            flat = self._pool[start : start + size]
            found = self._arrays[stream, shape, is_complex] = (flat.view(complex) if is_complex else flat).reshape(
                shape
            )
        return found

    def sample(self, population: int, size: int) -> NDArray[np.intp]:
        """Up to `size` distinct numbers below `population`."""
        if size >= population:
            return np.arange(population)
        return np.random.default_rng(self.seed).choice(population, size, replace=False)
