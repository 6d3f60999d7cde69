"""Clipping strategies: from gradients to clipped gradients, with no side effect on either."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradscope.backend import Array
from gradscope.errors import ArgumentError


class Strategy(abc.ABC):
    @abc.abstractmethod
    def apply(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> list[Array]:
        """The clipped form of finite gradients, given their L2 norms. One that needs no change is returned itself."""


def _require_threshold(name: str, value: float) -> None:
    if not value > 0:
        raise ArgumentError(f"{name} must be a positive number, not {value!r}.")


@dataclass(frozen=True)
class GlobalNorm(Strategy):
    """Scale all gradients alike, so that their joint L2 norm is at most `max_norm`."""

    max_norm: float

    def __post_init__(self) -> None:
        _require_threshold("max_norm", self.max_norm)

    def apply(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> list[Array]:
        total = math.hypot(*norms)
        return [g * (self.max_norm / total) if total > self.max_norm else g for g in grads]


@dataclass(frozen=True)
class PerTensorNorm(Strategy):
    """Scale each gradient so that its own L2 norm is at most `max_norm`."""

    max_norm: float

    def __post_init__(self) -> None:
        _require_threshold("max_norm", self.max_norm)

    def apply(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> list[Array]:
        return [g * (self.max_norm / n) if n > self.max_norm else g for g, n in zip(grads, norms, strict=True)]


@dataclass(frozen=True)
class ValueClip(Strategy):
    """Clamp every element to `[min, max]`."""

    min: float
    max: float

    def apply(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> list[Array]:
        return [np.clip(g, self.min, self.max) if ((g < self.min) | (g > self.max)).any() else g for g in grads]
