"""The claims that a gradient makes about one input, and the finite differences that test them."""

import math
from functools import cached_property

import numpy as np

from gradscope import stats
from gradscope.checking.draws import DIRECTION
from gradscope.checking.experiment import Experiment
from gradscope.checking.ladder import Claim, Slope
from gradscope.checking.vectors import Vector, components, finite_part, least_scale, peak

# In units of the machine's precision, the longest flat stretch that rounding inside a function is likely to make.
_WIDEST_ROUNDING = 1e5
# An effect below this multiple of the output's round-off is hard to measure.
_FAINT = 1e4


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
        self.finite_gradient = finite_part(self.gradient)
        self._least_scale = least_scale(self.x)
        self._eps = float(experiment.precision.eps)
        self._smallest = float(np.finfo(self.x.dtype).smallest_subnormal)
        # Directions leave out whatever is not finite.
        self.scales = np.maximum(abs(self.x), self._least_scale, dtype=np.float64)
        if self.finite_gradient is not self.gradient or not math.isfinite(peak(self.x)):
            self.scales[~(np.isfinite(self.x) & np.isfinite(self.gradient))] = 0
        self._largest = peak(self.finite_gradient)
        self._largest_effect = peak(self.finite_gradient * self.scales)

    @cached_property
    def _negligible(self) -> float:
        """The other inputs' `atol`, if this gradient is truly zero, as that of a bias before a normalization is.

        What rounding leaves of such a zero is erratic, while a real gradient, however faint, holds steady nearby.
        """
        experiment = self.experiment
        bound = experiment.config.atol * min(1, experiment.largest_gradient)
        if self._largest > bound:
            return 0
        if self._largest and (nearby := experiment.nearby(0)):
            here, there = experiment.gradients[self.position], nearby.gradients[self.position]
            return bound if stats.norm(there - here) > 0.1 * stats.norm(here) else 0
        return bound

    def focused(self) -> "Probe":
        """For an input that reaches only outputs far smaller than the rest, a probe that weighs those alone."""
        experiment = self.experiment
        if experiment.weights.size == 1 or self._largest_effect > _FAINT * experiment.noise[0]:
            return self
        origin = self.x.copy()
        self.x += 0.01 * self.scales * experiment.draws.array(DIRECTION, self.x.shape)
        reached = experiment.changes(experiment.values) != 0
        self.x[:] = origin
        narrowed = experiment.narrowed(reached)
        return self if narrowed is None else Probe(narrowed, self.position)

    def scale(self, index: int) -> float:
        return max(abs(float(self.x[index])), self._least_scale)

    def is_faint(self, index: int, numeric: float) -> bool:
        """Whether even a step of 1% hardly lifts an element's effect above the output's round-off."""
        slope = max(abs(self.gradient[index]), abs(numeric))
        return bool(slope * self.scale(index) < _FAINT * self.experiment.noise[0])

    def _gradient_scale(self, index: int) -> float:
        """A large element's gradient is judged by its effect, or it would hide under the others' `atol`."""
        return min(self._largest, self._largest_effect / self.scale(index))

    def tolerance(self, index: int) -> float:
        absolute = self.experiment.config.atol * min(1, self._gradient_scale(index))
        return absolute + self.experiment.rtol * abs(float(self.finite_gradient[index]))

    def one_sided(self, index: int, shift: float) -> float:
        """The slope from an element's value to that plus `shift`."""
        origin = self.x[index]
        self.x[index] = float(origin) + shift
        # The shift that was really made, after rounding.
        made = float(self.x[index]) - float(origin)
        slope = self.experiment.change() / made if made else math.nan
        self.x[index] = origin
        return slope

    def element(self, index: int, scale: float | None = None) -> Claim:
        """The claim about one element, with steps relative to `scale`, or else to the usual one."""
        experiment, unit, atol = self.experiment, scale or self.scale(index), self.experiment.config.atol

        def measure(step: float) -> Slope:
            right, left = self.one_sided(index, step * unit), self.one_sided(index, -step * unit)
            return Slope(step, (right + left) / 2, right - left, experiment.noise[0] / step / unit)

        spacing = max(self._eps * abs(float(self.x[index])), self._smallest) / unit
        return Claim(
            self.gradient.item(index),
            tolerance=self.tolerance(index),
            measure=measure,
            least_step=max(2 * spacing, self._eps / 1000),
            stair=0 if experiment.has_whole_outputs else _WIDEST_ROUNDING * self._eps / unit,
            reach=1 if scale else max(1, 1 / unit),
            rounding=8 * self._eps * self._gradient_scale(index),
            negligible=self._negligible,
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
            negligible=self._negligible * self._least_scale * math.sqrt(direction.size),
            atol=atol,
        )
