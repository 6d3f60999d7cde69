"""Checking one input's gradient: a sample of its elements, and random directions for the others.

A direction that disagrees is halved until one element is left, so that a failure comes with its index, and so that a
kink elsewhere in the array cannot cause one.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gradscope.checking.draws import DIRECTION
from gradscope.checking.ladder import Verdict, judge
from gradscope.checking.probe import Probe
from gradscope.checking.progress import Tick
from gradscope.checking.screen import SHARPNESS
from gradscope.checking.vectors import Vector

_DIRECTIONS = 3
_NEARBY_POINTS = 4
_LONG = 200
# Once this many elements have failed on the whole ladder, one step is enough to classify the others.
_FULL_CONVICTIONS = 3
# The elements that are tried whatever `max_elements` says, where directions leave a doubt or a failure needs a pattern.
_FOLLOW_UP = 16
_LARGEST_DIRECTION_STEP = 1e-4


class Survey:
    def __init__(self, probe: Probe, tick: Tick, builtin: bool = False) -> None:
        self.probe, self._tick, self._builtin = probe, tick, builtin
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
        if limit is None and self._is_long_and_smooth():
            self._pass_on_one_side(sample)
        self.try_elements(sample)
        if probe.finite_gradient is not probe.gradient:
            self.try_elements(np.flatnonzero(~np.isfinite(probe.gradient))[:_FOLLOW_UP].tolist())
        if len(self.elements) < probe.x.size and not self._convictions:
            self._cover_the_rest(1 if limit == 0 else _DIRECTIONS)
        if self.failures and self._is_tie():
            self.elements = {index: _excused(verdict) for index, verdict in self.elements.items()}
            self.directions = [(analytic, _excused(verdict)) for analytic, verdict in self.directions]

    @property
    def failures(self) -> list[int]:
        return [index for index, verdict in self.elements.items() if verdict.outcome == "fail"]

    @property
    def _set_aside(self) -> list[int]:
        return [index for index, verdict in self.elements.items() if verdict.outcome not in ("pass", "fail")]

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

    def _is_long_and_smooth(self) -> bool:
        """Whether there are so many elements that halving the cost matters, and a direction finds no kink in them."""
        experiment, probe = self._experiment, self.probe
        is_long = sum(x.size for x in experiment.values) >= _LONG
        if not (is_long and experiment.all_finite and experiment.rtol >= 100 * self._step):
            return False
        slope = probe.slope_along(experiment.draws.array(DIRECTION, probe.x.shape) * probe.scales, self._step / 10)
        return abs(slope.bend) + slope.noise < experiment.rtol * probe.spread / math.sqrt(probe.x.size)

    def _pass_on_one_side(self, indices: Sequence[int]) -> None:
        """Pass the elements that agree with room to spare at one evaluation each. The others get both sides."""
        probe, step = self.probe, self._step
        for index in indices:
            self._report()
            tolerance = probe.tolerance(index) / 4
            if self._experiment.noise[0] <= 4 * tolerance * step * probe.scale(index):
                numeric = probe.one_sided(index, step * probe.scale(index))
                if abs(numeric - probe.gradient[index]) <= tolerance:
                    self.elements[index] = Verdict("pass", numeric, step)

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

    def _cover_the_rest(self, wanted: int) -> None:
        for number in range(_DIRECTIONS):
            self._report()
            analytic, verdict, suspect = _try_direction(self.probe, number, self._set_aside)
            self.directions.append((analytic, self._unless_masked(analytic, verdict)))
            self.try_elements([] if suspect is None else [suspect])
            if verdict.outcome == "fail" and not self._stands(analytic, verdict, suspect):
                self.directions[-1] = analytic, _excused(verdict)
            if self.failures or verdict.outcome not in ("pass", "fail") or (number + 1 >= wanted and suspect is None):
                break
        outcomes = {verdict.outcome for _, verdict in self.directions}
        # Kinks spoil a direction here, but not at a point nearby, where it can still point to a wrong element.
        if not self.failures and outcomes & {"kink", "non_finite"} and (beside := self._nearby(0)):
            for number in range(_DIRECTIONS):
                suspect = _try_direction(beside.probe, number, self._set_aside)[2]
                self.try_elements([] if suspect is None else [suspect])
                if suspect is None or self.failures:
                    break
        if self.failures or outcomes != {"pass"}:
            self.try_elements(self._sample(_FOLLOW_UP))

    def _stands(self, analytic: float, failure: Verdict, suspect: int | None) -> bool:
        """A direction fails if its worst element does, or if that is too faint to see and the direction is not."""
        if suspect is None or self.elements[suspect].outcome != "round_off":
            return suspect in self.failures
        return self.probe.is_faint(suspect, self.elements[suspect].numeric) and abs(failure.numeric) > 0.1 * abs(
            analytic
        )

    def _nearby(self, number: int) -> "Survey | None":
        experiment = self._experiment.nearby(number)
        return (
            None
            if experiment is None
            else Survey(Probe(experiment, self.probe.position), lambda fraction: self._report())
        )

    def _is_tie(self) -> bool:
        """Whether the failures come from a tie that no single element can break, as in the median of equal values.

        Then the rule is right at points nearby, and the true slope there differs from here. Built-in rules split ties
        evenly by design, so for them the first is enough.
        """
        for number in range(_NEARBY_POINTS):
            beside = self._nearby(number)
            if beside is None:
                return self._experiment.changes_shape_nearby()
            jumped = False
            for index in self.failures[:_FOLLOW_UP]:
                beside.try_elements([index])
                if beside.failures:
                    return False
                here, there = self.elements[index].numeric, beside.elements[index].numeric
                claimed = abs(here - self.probe.gradient[index])
                jumped |= not abs(here - there) <= 0.1 * (claimed if math.isfinite(claimed) else abs(here))
            if jumped or (self._builtin and np.isfinite(self.probe.gradient[self.failures]).all()):
                return True
        return False


def _excused(verdict: Verdict) -> Verdict:
    return verdict._replace(outcome="kink") if verdict.outcome == "fail" else verdict


def _try_direction(probe: Probe, number: int, left_out: list[int]) -> tuple[float, Verdict, int | None]:
    """The claimed slope, the verdict on it, and the element to suspect if the error is enough to hide a wrong one."""
    experiment = probe.experiment
    direction = experiment.draws.array(DIRECTION + number, probe.x.shape) * probe.scales
    direction[left_out] = 0
    claim = probe.direction(direction)
    length = math.sqrt(direction.size)
    sharp = claim.tolerance * (SHARPNESS if experiment.config.max_elements == 0 else min(SHARPNESS, 1 / length))
    # Unit length, unless round-off would then be above what one wrong element adds.
    needed = 8 * probe.direction_noise / sharp if sharp else 0
    step = min(max(experiment.first_step / length, needed), max(experiment.first_step, _LARGEST_DIRECTION_STEP))
    slope = claim.measure(step)
    verdict = Verdict("pass", slope.central, step) if claim.agrees(slope) else judge(claim, step)
    # The first step is the one to trust about a small error: the ladder stops at whichever step agrees best.
    first_sees = slope.is_finite and 8 * slope.noise <= claim.tolerance
    numeric, step = (slope.central, step) if first_sees else (verdict.numeric, verdict.step)
    residual = numeric - claim.analytic
    if not abs(residual) > sharp + 8 * probe.direction_noise / step:
        return claim.analytic, verdict, None
    return claim.analytic, verdict, _bisect(probe, direction, step, residual)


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
