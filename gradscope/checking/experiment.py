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
from gradscope.checking.ladder import Claim, Slope
from gradscope.checking.subject import Subject, Values, attempt, components, filled, pulled_back

Vector = NDArray[Any]

# Outputs beyond this multiple of the small ones get less weight, or a mask's rounding would drown everything else.
_WIDEST_RANGE = 1e6
_LARGEST_FIRST_STEP = 0.03
# In units of the machine's precision, the longest flat stretch that rounding inside a function is likely to make.
_WIDEST_ROUNDING = 1e5


def _typical_magnitudes(x: Vector) -> Vector:
    """The finite, non-zero magnitudes among about a thousand elements."""
    magnitudes = abs(x[:: x.size // 997 | 1].astype(np.float64))
    typical: Vector = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
    return typical


def _peak(x: Vector) -> float:
    return float(max(x.max(initial=0), -x.min(initial=0)))


def _random_weights(out: NDArray[Any], draws: Draws) -> Vector:
    flat = components(out)
    if flat.size == 1:
        return np.ones(1)
    weights = draws.array(UPSTREAM, flat.shape)
    if not _peak(flat) <= _WIDEST_RANGE and (magnitudes := np.sort(_typical_magnitudes(flat))).size:
        limit = _WIDEST_RANGE * max(1.0, magnitudes[magnitudes.size // 10])
        weights = weights * np.fmin(1, limit / abs(flat.astype(np.float64)))
    return weights


class Experiment:
    def __init__(
        self, subject: Subject, values: Values, config: GradCheckConfig, draws: Draws, upstream: NDArray[Any] | None
    ) -> None:
        self.subject, self.config, self.draws = subject, config, draws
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
            shift = np.where(flat, flat * shift, _least_scale(flat) * abs(shift))
            flat += shift * max(1e-4, 100 * float(np.finfo(flat.dtype).eps))
        return moved

    def nearby(self, number: int) -> "Experiment | None":
        """The same experiment at one of the points close by, unless the function is undefined or reshaped there."""
        values = self._nearby_values(number)
        if self.evaluate(values) is None:
            return None
        return Experiment(self.subject, values, self.config, self.draws, self.upstream)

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
        out, seen = out.copy(), _typical_magnitudes(components(out))
        # Small whole numbers and other short values fit too, and are exact.
        if (seen.astype(np.float32) == seen).all() and (np.frexp(seen)[0] * 2**12 % 1).any():
            return True
        rounded = self.evaluate([x.astype("F" if x.dtype.kind == "c" else "f").astype(x.dtype) for x in values])
        return rounded is not None and same_bits(rounded, out)

    @cached_property
    def first_step(self) -> float:
        eps = float(self.precision.eps)
        return self.config.eps if eps < 1e-10 else max(self.config.eps, min(math.cbrt(eps), _LARGEST_FIRST_STEP))

    @cached_property
    def rtol(self) -> float:
        """The configured tolerance, or the tightest that the precision allows."""
        return max(self.config.rtol, 16 * float(self.precision.eps))

    @cached_property
    def noise(self) -> tuple[float, float]:
        """The rounding error of the weighted output when one element changes, and when all do."""
        weighted, eps = self.weights * self._base, float(self.precision.eps)
        underflow = float(self.precision.smallest_subnormal) * _peak(self.weights) if weighted.any() else 0
        return eps * _peak(weighted) + underflow, eps * stats.norm(weighted) + underflow

    @cached_property
    def largest_gradient(self) -> float:
        """The scale against which a slope counts as zero."""
        largest = max(_peak(_finite_part(components(g))) for g in self.gradients)
        if not getattr(self.subject, "is_a_gradient", False):
            return largest
        return max(largest, _peak(self._base) / max(1, *(_peak(_finite_part(components(x))) for x in self.values)))

    @cached_property
    def has_whole_outputs(self) -> bool:
        return not (self._base % 1).any()


def _finite_part(x: Vector) -> Vector:
    return x if math.isfinite(_peak(x)) else np.where(np.isfinite(x), x, 0)


def _least_scale(x: Vector) -> float:
    """The scale that stands in for an element that is zero, or small by chance."""
    magnitudes = _typical_magnitudes(x)
    return min(1.0, float(magnitudes.mean())) if magnitudes.size else 1.0


class Probe:
    """Makes the claims about one input of an experiment: along an element, or along a direction."""

    def __init__(self, experiment: Experiment, position: int) -> None:
        self.experiment, self.position = experiment, position
        self.shape = experiment.values[position].shape
        self.x = components(experiment.values[position])
        self.is_complex = experiment.values[position].dtype.kind == "c"
        gradient = experiment.gradients[position]
        gradient = gradient.astype(complex) if self.is_complex else gradient.real
        self.gradient = components(gradient).astype(np.float64, copy=False)
        self.finite_gradient = _finite_part(self.gradient)
        self._least_scale = _least_scale(self.x)
        self._eps = float(experiment.precision.eps)
        # Directions leave out whatever is not finite.
        self.scales = np.maximum(abs(self.x), self._least_scale, dtype=np.float64)
        if self.finite_gradient is not self.gradient or not math.isfinite(_peak(self.x)):
            self.scales[~(np.isfinite(self.x) & np.isfinite(self.gradient))] = 0
        self._largest = _peak(self.finite_gradient)
        self._largest_effect = _peak(self.finite_gradient * self.scales)

    def scale(self, index: int) -> float:
        return max(abs(float(self.x[index])), self._least_scale)

    def is_faint(self, index: int, numeric: float) -> bool:
        """Whether even a step of 1% hardly lifts an element's effect above the output's round-off."""
        slope = max(abs(self.gradient[index]), abs(numeric))
        return bool(slope * self.scale(index) / 100 < 100 * self.experiment.noise[0])

    def element(self, index: int, scale: float | None = None) -> Claim:
        """The claim about one element, with steps relative to `scale`, or else to the usual one."""
        experiment, x = self.experiment, self.x
        origin, analytic, noise = x[index], float(self.gradient[index]), experiment.noise[0]
        unit, centre = scale or self.scale(index), float(origin)

        def measure(step: float) -> Slope:
            sides = []
            for signed in (step, -step):
                x[index] = centre + signed * unit
                # The step that was really taken, after rounding.
                taken = float(x[index]) - centre
                sides.append(experiment.change() / taken if taken else math.nan)
            x[index] = origin
            return Slope(step, (sides[0] + sides[1]) / 2, sides[0] - sides[1], noise / (step * unit))

        size = min(self._largest, self._largest_effect / self.scale(index))
        atol = experiment.config.atol
        spacing = max(self._eps * abs(centre), float(np.finfo(x.dtype).smallest_subnormal)) / unit
        return Claim(
            analytic,
            tolerance=atol * min(1, size) + (experiment.rtol * abs(analytic) if math.isfinite(analytic) else 0),
            measure=measure,
            least_step=max(2 * spacing, self._eps / 1000),
            stair=0 if experiment.has_whole_outputs else _WIDEST_ROUNDING * self._eps / unit,
            reach=1 if scale else max(1, 1 / unit),
            rounding=8 * self._eps * size,
            negligible=atol * min(1, experiment.largest_gradient),
            atol=atol,
        )

    def slope_along(self, direction: Vector, step: float, part: slice = slice(None)) -> Slope:
        """The slope along `direction`, or along that `part` of it."""
        experiment, x = self.experiment, self.x[part]
        origin, shift = x.copy(), direction[part] * step
        np.add(origin, shift, out=x)
        right = experiment.change() / step
        np.subtract(origin, shift, out=x)
        left = -experiment.change() / step
        x[:] = origin
        return Slope(step, (right + left) / 2, right - left, self.direction_noise / step)

    @cached_property
    def spread(self) -> float:
        """The typical size of a slope along a random direction."""
        return stats.norm(self.finite_gradient * self.scales)

    @cached_property
    def direction_noise(self) -> float:
        return self.experiment.noise[1] + self._eps * self.spread / 2

    def direction(self, direction: Vector) -> Claim:
        """The claim along `direction`, whose elements are about as large as `scales`."""
        experiment, atol = self.experiment, self.experiment.config.atol
        return Claim(
            float(self.finite_gradient @ direction),
            tolerance=(experiment.rtol + atol) * self.spread,
            measure=lambda step: self.slope_along(direction, step),
            least_step=8 * self._eps,
            stair=math.inf,
            reach=max(1, 1 / self._least_scale),
            rounding=8 * self._eps * self.spread,
            negligible=atol * min(1, experiment.largest_gradient) * self._least_scale * math.sqrt(direction.size),
            atol=atol,
        )
