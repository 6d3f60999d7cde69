"""Checking one input's gradient: a sample of its elements, and random directions for the others.

A direction that disagrees is halved until one element is left, so that a failure comes with its index, and so that a
kink elsewhere in the array cannot cause one.
"""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gradscope.checking.draws import DIRECTION
from gradscope.checking.experiment import Probe, Vector
from gradscope.checking.ladder import Verdict, judge
from gradscope.checking.progress import Tick
from gradscope.checking.screen import SHARPNESS

_DIRECTIONS = 3
# Once this many elements have failed on the whole ladder, one step is enough to classify the others.
_FULL_CONVICTIONS = 3
# The elements that are tried whatever `max_elements` says, where directions leave a doubt or a failure needs a pattern.
_FOLLOW_UP = 16
_LARGEST_DIRECTION_STEP = 1e-4


class Survey:
    def __init__(self, probe: Probe, tick: Tick) -> None:
        self.probe, self._tick = probe, tick
        self._experiment = probe.experiment
        self.elements: dict[int, Verdict] = {}
        # The claimed slope and the verdict of each direction.
        self.directions: list[tuple[float, Verdict]] = []
        self._convictions = 0
        # The step that last worked, which the next element tries first.
        self._step = self._experiment.first_step
        self._planned = 1

    def run(self) -> None:
        probe, limit = self.probe, self._experiment.config.max_elements
        sample = self._sample(probe.x.size if limit is None else limit)
        self._planned = len(sample) + _DIRECTIONS
        self.try_elements(sample)
        if probe.finite_gradient is not probe.gradient:
            self.try_elements(np.flatnonzero(~np.isfinite(probe.gradient))[:_FOLLOW_UP].tolist())
        if len(self.elements) < probe.x.size and not self._convictions:
            self._cover_the_rest(1 if limit == 0 else _DIRECTIONS)
        if self.failures:
            self._excuse_ties()

    @property
    def failures(self) -> list[int]:
        return [index for index, verdict in self.elements.items() if verdict.outcome == "fail"]

    def _sample(self, size: int) -> list[int]:
        """Where most of the gradient is zero, half of the sample comes from the rest."""
        draws, gradient = self._experiment.draws, self.probe.gradient
        if not size:
            return []
        chosen = draws.sample(gradient.size, size).tolist()
        if size < gradient.size and 2 * np.count_nonzero(gradient[chosen]) < size:
            active = np.flatnonzero(gradient)
            chosen = list(dict.fromkeys(active[draws.sample(active.size, size // 2)].tolist() + chosen))[:size]
        return sorted(chosen)

    def try_elements(self, indices: Iterable[int]) -> None:
        for index in indices:
            if index not in self.elements:
                self._report()
                self.elements[index] = self._judge_element(index)

    def _report(self) -> None:
        self._tick(min(1, (len(self.elements) + len(self.directions)) / self._planned))

    def _judge_element(self, index: int) -> Verdict:
        probe, experiment = self.probe, self._experiment
        magnitude = abs(float(probe.x[index]))
        if not math.isfinite(magnitude) or not (experiment.all_finite or math.isfinite(probe.gradient[index])):
            return Verdict("non_finite", math.nan, 0)
        claim = probe.element(index)
        slope = claim.measure(self._step)
        error = abs(slope.central - claim.analytic)
        if claim.agrees(slope):
            return self._unless_masked(claim.analytic, Verdict("pass", slope.central, slope.step))
        if self._convictions >= _FULL_CONVICTIONS and error > claim.tolerance + 8 * slope.noise + 4 * abs(slope.bend):
            return Verdict("fail", slope.central, slope.step)
        verdict = judge(claim, experiment.first_step)
        if verdict.outcome not in ("pass", "fail") and 0 < magnitude < probe.scale(index) / 1000:
            closer = judge(probe.element(index, magnitude), experiment.first_step)
            if closer.outcome in ("pass", "fail"):
                return closer
        if verdict.outcome in ("pass", "fail"):
            self._step = max(verdict.step, experiment.first_step)
        self._convictions += verdict.outcome == "fail"
        return self._unless_masked(claim.analytic, verdict)

    def _unless_masked(self, analytic: float, verdict: Verdict) -> Verdict:
        """Two zeros prove nothing if the outputs that would have shown the slope are not finite."""
        if self._experiment.all_finite or analytic or verdict.numeric or verdict.outcome != "pass":
            return verdict
        return verdict._replace(outcome="non_finite")

    def _direction(self, probe: Probe, number: int) -> Vector:
        direction: Vector = self._experiment.draws.array(DIRECTION + number, probe.x.shape) * probe.scales
        return direction

    def _cover_the_rest(self, wanted: int) -> None:
        for number in range(_DIRECTIONS):
            self._report()
            analytic, verdict, suspect = _try_direction(self.probe, self._direction(self.probe, number))
            self.directions.append((analytic, self._unless_masked(analytic, verdict)))
            if suspect is not None:
                self.try_elements([suspect])
                # What one element explains, or cannot confirm though it could see it, is not the direction's to say.
                if verdict.outcome == "fail" and self.elements[suspect].outcome not in ("fail", "round_off"):
                    self.directions[-1] = analytic, verdict._replace(outcome="kink")
            if self.failures or verdict.outcome not in ("pass", "fail") or (number + 1 >= wanted and suspect is None):
                break
        outcomes = {verdict.outcome for _, verdict in self.directions}
        if not self.failures and outcomes & {"kink", "non_finite"} and self._nearby is not None:
            suspect = _try_direction(self._nearby, self._direction(self._nearby, 0))[2]
            self.try_elements([] if suspect is None else [suspect])
        if self.failures or outcomes != {"pass"}:
            self.try_elements(self._sample(_FOLLOW_UP))

    @cached_property
    def _nearby(self) -> Probe | None:
        experiment = self._experiment.nearby()
        return experiment and Probe(experiment, self.probe.position)

    def _excuse_ties(self) -> None:
        """Set aside failures that come from a tie which no single element can break, as in the median of equal values.

        There the rule is right at any point nearby, and slopes along different directions do not add up.
        """
        if self._nearby is None:
            return
        beside = Survey(self._nearby, lambda fraction: None)
        for index in self.failures[:_FOLLOW_UP]:
            beside.try_elements([index])
            if beside.failures:
                return
        if not self._slopes_add_up():
            self.elements.update({index: self.elements[index]._replace(outcome="kink") for index in self.failures})
            self.directions = [
                (a, v._replace(outcome="kink") if v.outcome == "fail" else v) for a, v in self.directions
            ]

    def _slopes_add_up(self) -> bool:
        probe, step = self.probe, self._experiment.first_step
        only_failures = np.zeros(probe.x.size)
        only_failures[self.failures] = 1
        for number in range(0, 2 * _DIRECTIONS, 2):
            first, second = self._direction(probe, number), self._direction(probe, number + 1) * only_failures * 2
            a, b, both = (probe.slope_along(direction, step) for direction in (first, second, first + second))
            slack = self._experiment.rtol * max(abs(b.central), probe.spread / math.sqrt(probe.x.size)) + 16 * a.noise
            if abs(a.central + b.central - both.central) > slack:
                return False
        return True


def _try_direction(probe: Probe, direction: Vector) -> tuple[float, Verdict, int | None]:
    """The claimed slope, the verdict on it, and the element to suspect if the error is enough to hide a wrong one."""
    experiment, claim = probe.experiment, probe.direction(direction)
    length = math.sqrt(direction.size)
    sharp = claim.tolerance * (SHARPNESS if experiment.config.max_elements == 0 else min(SHARPNESS, 1 / length))
    # Unit length, unless round-off would then be above what one wrong element adds.
    needed = 8 * probe.direction_noise / sharp if sharp else 0
    step = min(max(experiment.first_step / length, needed), max(experiment.first_step, _LARGEST_DIRECTION_STEP))
    slope = claim.measure(step)
    verdict = Verdict("pass", slope.central, step) if claim.agrees(slope) else judge(claim, step)
    residual = verdict.numeric - claim.analytic
    if not abs(residual) > sharp + 8 * probe.direction_noise / verdict.step:
        return claim.analytic, verdict, None
    return claim.analytic, verdict, _bisect(probe, direction, verdict.step, residual)


def _bisect(probe: Probe, direction: Vector, step: float, residual: float) -> int:
    """Follow the half that holds more of a direction's error, down to one element."""
    start, stop = 0, direction.size
    while stop - start > 1:
        half = slice(start, (start + stop) // 2)
        inside = probe.slope_along(direction, step, half).central - float(probe.finite_gradient[half] @ direction[half])
        if abs(inside) >= abs(residual - inside):
            stop, residual = half.stop, inside
        else:
            start, residual = half.stop, residual - inside
    return start
