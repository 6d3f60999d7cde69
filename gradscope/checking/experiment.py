"""A subject at one point, reduced to a scalar by weights on its output: the claimed gradient and measured slopes."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import same_bits
from gradscope.checking.config import GradCheckConfig
from gradscope.checking.draws import SHIFT, UPSTREAM, Draws
from gradscope.checking.subject import Subject, Values, attempt, filled, pulled_back
from gradscope.checking.vectors import Vector, components, finite_part, least_scale, peak, typical_magnitudes

# Outputs beyond this multiple of the small ones get less weight, or a mask's rounding would drown everything else.
_WIDEST_RANGE = 1e6
_LARGEST_FIRST_STEP = 0.03


def _random_weights(out: NDArray[Any], draws: Draws) -> Vector:
    flat = components(out)
    if flat.size == 1:
        return np.ones(1)
    weights = draws.array(UPSTREAM, flat.shape)
    if not peak(flat) <= _WIDEST_RANGE and (magnitudes := np.sort(typical_magnitudes(flat))).size:
        limit = _WIDEST_RANGE * max(1.0, magnitudes[magnitudes.size // 10])
        weights = weights * np.fmin(1, limit / abs(flat.astype(np.float64)))
    return weights


class Experiment:
    def __init__(
        self, subject: Subject, values: Values, config: GradCheckConfig, draws: Draws, upstream: NDArray[Any] | None
    ) -> None:
        self.subject, self.config, self.draws = subject, config, draws
        self._nearby: dict[int, Experiment | None] = {}
        # Probes move these private copies in place.
        self.values = [np.array(x, order="C") for x in values]
        out, self.pull = subject.linearize(values)
        self.out = np.asarray(out, out.dtype if out.dtype.kind in "fc" else np.float64)
        base = components(self.out).astype(np.float64)
        finite = np.isfinite(base)
        self.all_finite = bool(finite.all())
        self.has_nan = not self.all_finite and bool(np.isnan(base).any())
        weights = _random_weights(self.out, draws) if upstream is None else components(upstream)
        weights = weights if self.all_finite else np.where(finite, weights, 0)
        self.upstream = weights.astype(self.out.real.dtype).view(self.out.dtype).reshape(self.out.shape)
        self._kept = slice(None) if self.all_finite else finite
        self._base, self.weights = base[self._kept], components(self.upstream).astype(np.float64)[self._kept]
        self.gradients = filled(pulled_back(self.pull, self.upstream), values)

    def _nearby_values(self, number: int = 0) -> Values:
        """A point close by, clear of the ties and zeros that this one may sit on. No value changes its sign."""
        moved = [x.copy() for x in self.values]
        for position, x in enumerate(moved):
            flat = components(x)
            shift = self.draws.array(SHIFT - position - number * len(moved), flat.shape)
            shift = np.where(flat, flat * shift, least_scale(flat) * abs(shift))
            flat += shift * max(1e-4, 100 * float(np.finfo(flat.dtype).eps))
        return moved

    def nearby(self, number: int) -> "Experiment | None":
        """The same experiment at one of the points close by, unless the function is undefined or reshaped there."""
        if number not in self._nearby:
            values = self._nearby_values(number)
            defined = self.evaluate(values) is not None
            settings = self.config, self.draws, self.upstream
            self._nearby[number] = Experiment(self.subject, values, *settings) if defined else None
        return self._nearby[number]

    def narrowed(self, reached: NDArray[np.bool]) -> "Experiment | None":
        """The same experiment with weights only on the `reached` outputs, if that takes away most of the round-off."""
        weighted = self.weights * self._base
        if not reached.any() or peak(weighted[reached]) > peak(weighted) / 1000:
            return None
        upstream = self.upstream.copy()
        components(upstream)[self._kept] *= reached
        return Experiment(self.subject, [x.copy() for x in self.values], self.config, self.draws, upstream)

    def changes_shape_nearby(self) -> bool:
        out = attempt(self.subject, self._nearby_values())
        return out is not None and out.shape != self.out.shape

    def evaluate(self, values: Values) -> NDArray[Any] | None:
        """The output, or None where the function refuses the values or gives another shape."""
        out = attempt(self.subject, values)
        if out is None or out.shape != self.out.shape or (out.dtype.kind == "c") != (self.out.dtype.kind == "c"):
            return None
        return out

    def changes(self, values: Values) -> Vector:
        """How each finite output has changed. Subtracting first makes the untouched ones cancel exactly."""
        out = self.evaluate(values)
        return np.full(self._base.shape, np.nan) if out is None else components(out)[self._kept] - self._base

    def change(self) -> float:
        return float(self.changes(self.values) @ self.weights)

    def is_repeatable(self, tries: int) -> bool:
        """Whether the same values give the same output, but for the rounding of a sum taken in another order."""
        slack = 64 * self.precision.eps * abs(self._base)
        return not any((abs(self.changes(self.values)) > slack).any() for _ in range(tries))

    @cached_property
    def precision(self) -> "np.finfo[Any]":
        """The coarsest format that the values are seen to pass through."""
        formats = [np.finfo(x.dtype) for x in (self.out, *self.values)] + [np.finfo(np.float64)]
        coarsest = max(formats, key=lambda info: float(info.eps))
        return np.finfo(np.float32) if coarsest.bits == 64 and self._hides_float32() else coarsest

    def _hides_float32(self) -> bool:
        """Whether, at a point whose values use all their bits, the output fits float32 or ignores the other bits."""
        values = self._nearby_values()
        out = self.evaluate(values)
        if out is None or out.dtype.kind not in "fc" or same_bits(out, self.out):
            return False
        out, seen = out.copy(), typical_magnitudes(components(out))
        if not (seen % 1).any() and peak(seen) < 2**24:
            return False
        # Values with only a few bits fit too, and are exact.
        if (seen.astype(np.float32) == seen).all() and (np.frexp(seen)[0] * 2**12 % 1).any():
            return True
        rounded = self.evaluate([x.astype("F" if x.dtype.kind == "c" else "f").astype(x.dtype) for x in values])
        return rounded is not None and same_bits(rounded, out)

    @cached_property
    def first_step(self) -> float:
        eps = float(self.precision.eps)
        return max(self.config.eps, 100 * eps if eps < 1e-10 else min(math.cbrt(eps), _LARGEST_FIRST_STEP))

    @cached_property
    def rtol(self) -> float:
        """The configured tolerance, or the tightest that the precision allows."""
        return max(self.config.rtol, 16 * float(self.precision.eps))

    @cached_property
    def noise(self) -> tuple[float, float]:
        """The rounding error of the weighted output when one element changes, and when all do."""
        weighted, eps = self.weights * self._base, float(self.precision.eps)
        underflow = float(self.precision.smallest_subnormal) * peak(self.weights) if weighted.any() else 0
        return eps * peak(weighted) + underflow, eps * stats.norm(weighted) + underflow

    @cached_property
    def largest_gradient(self) -> float:
        """The scale against which a slope counts as zero."""
        largest = max(peak(finite_part(components(g))) for g in self.gradients)
        if not getattr(self.subject, "is_a_gradient", False):
            return largest
        return max(largest, peak(self._base) / max(1, *(peak(finite_part(components(x))) for x in self.values)))

    @cached_property
    def has_whole_outputs(self) -> bool:
        """Whether the outputs are whole numbers by nature, here and at a point well away."""
        if (self._base % 1).any():
            return False
        return not (self.changes([np.asarray(x + 1 / math.pi) for x in self.values]) % 1).any()
