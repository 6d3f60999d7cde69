"""What a clipping strategy is, and those with fixed limits. A strategy decides; it never writes to a gradient."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from gradscope.backend import Array
from gradscope.settings import checked_number, positive

# What to do to one gradient: nothing (None), multiply it by a factor (a float), or give it new values (an array).
Change: TypeAlias = Any


class Decision(NamedTuple):
    changes: Sequence[Change]
    # The limit on the global norm, for strategies that have one.
    threshold: float | None = None


class Strategy(abc.ABC):
    """A rule for clipping. Hand one to `gs.GradientClipper`, `gs.GradientDebugger`, `gs.replay` or `gs.watch`."""

    needs_weights: ClassVar[bool] = False

    @abc.abstractmethod
    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        """The change to each finite gradient, given their L2 norms. Running averages advance by one call."""

    def reset(self) -> None:  # noqa: B027 (only strategies that learn have anything to forget)
        """Forget earlier calls."""

    def as_applied(self, threshold: float | None) -> "Strategy | None":
        """A strategy that repeats the call which decided on `threshold`, or None if that call could not clip."""
        return self


def limit_global_norm(norms: Sequence[float], threshold: float) -> Decision:
    total = math.hypot(*norms)
    return Decision([threshold / total if total > threshold else None] * len(norms), threshold)


def scaled(g: Array, factor: Array) -> Array:
    """`g * factor` in the dtype of `g`, also where that dtype cannot hold the factor."""
    exact = g.astype(np.promote_types(g.dtype, np.float64)) * factor
    rounded = exact.astype(g.dtype)
    if g.dtype == np.float16:
        # Rounding up is coarse enough here to break the limit.
        return np.where(abs(rounded) > abs(exact), np.nextafter(rounded, np.float16(0)), rounded)
    return rounded


@dataclass(frozen=True)
class _NormLimit(Strategy):
    max_norm: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_norm", positive("max_norm", self.max_norm))


@dataclass(frozen=True)
class GlobalNorm(_NormLimit):
    """Scale all gradients alike, so that their joint L2 norm is at most `max_norm`."""

    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        return limit_global_norm(norms, self.max_norm)


@dataclass(frozen=True)
class PerTensorNorm(_NormLimit):
    """Scale each gradient so that its own L2 norm is at most `max_norm`."""

    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        return Decision([self.max_norm / norm if norm > self.max_norm else None for norm in norms])


@dataclass(frozen=True)
class ValueClip(Strategy):
    """Clamp every element to `[min, max]`. The real and imaginary parts of a complex one are clamped apart."""

    min: float
    max: float

    def __post_init__(self) -> None:
        low = checked_number("min", self.min, "a number", lambda x: x < math.inf)
        high = checked_number("max", self.max, f"a number from min ({low}) up", lambda x: x >= low and x > -math.inf)
        object.__setattr__(self, "min", low)
        object.__setattr__(self, "max", high)

    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        # No element is larger than the norm, so a small gradient needs no look.
        reach = min(-self.min, self.max)
        return Decision([None if norm < reach else self._clamped(g) for g, norm in zip(grads, norms, strict=True)])

    def _clamped(self, g: Array) -> Array:
        if g.dtype.kind == "c":
            return self._clamped(g.real) + 1j * self._clamped(g.imag)
        return g.clip(self.min, self.max)


@dataclass(frozen=True)
class UnitwiseClip(Strategy):
    """Limit each unit's gradient norm to `ratio * max(norm of its weights, eps)`: adaptive gradient clipping (AGC).

    Units lie along `axis`: the rows of a `gs.nn` weight by default, or with `axis=-1` the columns of `W` in `x @ W`.
    A vector or a scalar is one unit.
    """

    ratio: float
    eps: float = 1e-3
    axis: int = 0
    needs_weights: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "ratio", positive("ratio", self.ratio))
        object.__setattr__(self, "eps", positive("eps", self.eps))
        axis = checked_number("axis", self.axis, "0, 1 or -1", lambda x: x in (0, 1, -1))
        object.__setattr__(self, "axis", int(axis))

    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        return Decision([self._limited(g, w) if g.size else None for g, w in zip(grads, weights, strict=True)])

    def _limited(self, g: Array, weight: Array) -> Array | None:
        norms, limits = self._unit_norms(g), self.ratio * np.maximum(self._unit_norms(weight), self.eps)
        over = norms > limits
        return scaled(g, np.where(over, limits / norms, 1.0)) if over.any() else None

    def _unit_norms(self, x: Array) -> Array:
        within = tuple(i for i in range(x.ndim) if x.ndim == 1 or i != self.axis % x.ndim)
        sizes = abs(x).astype(np.float64)
        peaks = np.maximum(sizes.max(within, keepdims=True), np.finfo(np.float64).tiny)
        return peaks * np.sqrt(np.square(sizes / peaks).sum(within, keepdims=True))
