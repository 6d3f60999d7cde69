"""Judging one claimed slope by finite differences over a ladder of steps.

No single step suits every function: round-off spoils small ones, and curvature, kinks and domain edges spoil large
ones. So a claim passes when two neighbouring steps agree with it, and fails only when three agree with each other, on a
smooth stretch, against it. Anything else is set aside, with the reason.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from gradscope.checking.result import Outcome

# Not a whole number, or neighbouring steps would fall alike on a periodic function and on a grid.
_RATIO = math.sqrt(17)
# Steps always grow to the first fraction of the input's scale, and to the second where round-off demands it.
_USUAL_LIMIT = 0.02
_UTMOST_LIMIT = 0.3
_MOST_EXTRA_RUNGS = 16
# An output that does not change shows a zero slope only if one of this size would have changed it.
_FLAT = 1e-3


class Slope(NamedTuple):
    """Finite differences at one step."""

    step: float
    central: float
    # The slope on the right minus the slope on the left. It shrinks with the step unless there is a kink.
    bend: float
    # What rounding the output alone can add to `central`.
    noise: float

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.central + self.bend)

    @property
    def steepness(self) -> float:
        return abs(self.central) + abs(self.bend) / 2


class Verdict(NamedTuple):
    outcome: Outcome
    numeric: float
    step: float


@dataclass(slots=True)
class Claim:
    """A slope that a rule claims along one line, and how to measure it. Steps are relative to the input's scale."""

    analytic: float
    tolerance: float
    measure: Callable[[float], Slope]
    # Smaller steps are lost in the input's own rounding.
    least_step: float
    # An output that is flat over a larger step is a true staircase, and not one of rounding.
    stair: float
    # The step that moves the input by 1, if that is more than its scale: exp(1e-9) needs steps far above 1e-9.
    reach: float
    # What rounding in the rule itself may add to `analytic`.
    rounding: float
    # A slope that counts as zero beside the other inputs' gradients.
    negligible: float
    atol: float

    def agrees(self, slope: Slope) -> bool:
        """Whether one step bears the claim out, so clearly that it cannot be by chance."""
        return (
            abs(slope.central - self.analytic) <= self.tolerance
            and slope.noise <= 4 * self.tolerance
            and abs(slope.bend) <= 0.05 * abs(self.analytic) + 10 * self.tolerance
        )


def judge(claim: Claim, step: float) -> Verdict:
    """Climb the ladder both ways from `step` until the claim is borne out, or else weigh all that was seen."""
    first = claim.measure(step)
    if claim.analytic == 0 and first.steepness == 0:
        far = claim.measure(_USUAL_LIMIT * claim.reach)
        if far.steepness == 0 and far.noise <= max(claim.tolerance, _FLAT):
            return Verdict("pass", 0.0, step)
    rungs = [first]
    too_large = not abs(first.bend) <= 1e3 * first.noise + claim.tolerance
    for climb in (_descend, _ascend) if too_large else (_ascend, _descend):
        for smaller, larger in climb(claim, rungs):
            if (best := _confirmation(claim, smaller, larger)) is not None:
                overruled = best.step < step and _differs_at_large_steps(claim)
                return Verdict("round_off" if overruled else "pass", best.central, best.step)
    return _weigh(claim, [rung for rung in rungs if rung.is_finite], rungs[0].is_finite)


def _descend(claim: Claim, rungs: list[Slope]) -> Iterator[tuple[Slope, Slope]]:
    ratios = iter([_RATIO] * 3)
    while (step := rungs[0].step / next(ratios, _RATIO**2)) >= claim.least_step:
        rungs.insert(0, claim.measure(step))
        yield rungs[0], rungs[1]
        if rungs[0].noise > 10 * max(abs(claim.analytic), rungs[0].steepness, rungs[1].steepness) and len(rungs) > 3:
            return


def _ascend(claim: Claim, rungs: list[Slope]) -> Iterator[tuple[Slope, Slope]]:
    settled = False
    while (top := rungs[-1]).is_finite:
        step = top.step * (_RATIO if top.step < _USUAL_LIMIT else max(_RATIO, claim.reach ** (1 / _MOST_EXTRA_RUNGS)))
        if len(rungs) > 1 and top.central:
            settled |= abs(top.central - rungs[-2].central) + top.noise < 1e-4 * abs(top.central)
        if top.noise > claim.tolerance / 4 and not settled:
            limit = _UTMOST_LIMIT * claim.reach
        else:
            limit = _USUAL_LIMIT * (1 if settled else claim.reach)
        if step > limit:
            return
        rungs.append(claim.measure(step))
        yield top, rungs[-1]


def _differs_at_large_steps(claim: Claim) -> bool:
    """Whether the function has another, smooth slope there: tiny steps miss a term that is computed in float32."""
    near, far = claim.measure(_USUAL_LIMIT / _RATIO**2), claim.measure(_USUAL_LIMIT / _RATIO)
    error = abs(near.central - claim.analytic) - claim.tolerance
    return error > 20 * (abs(near.central - far.central) + abs(near.bend) + near.noise) and far.steepness > 0.1 * error


def _persists(smaller: Slope, larger: Slope) -> bool:
    return abs(smaller.bend) > 0.7 * abs(larger.bend)


def _confirmation(claim: Claim, smaller: Slope, larger: Slope) -> Slope | None:
    """The better of two neighbouring steps, if together they bear the claim out."""
    best, other = sorted((smaller, larger), key=lambda slope: abs(slope.central - claim.analytic))
    close = abs(best.central - claim.analytic) <= claim.tolerance >= abs(other.central - claim.analytic) / 4
    kinked = _persists(smaller, larger) and abs(smaller.bend) > 0.05 * abs(claim.analytic) + 10 * claim.tolerance
    return best if close and not kinked and larger.noise <= claim.tolerance else None


class _Estimate(NamedTuple):
    """A step between its two neighbours."""

    slope: Slope
    uncertainty: float
    # There is a kink within this step.
    kinked: bool
    # The bend, unless it grows with the step as curvature does: a kink that this step only just reaches.
    corner: float = 0

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Lower is better. A settled slope beats any zero, which steps give both when too small and when too large."""
        size = abs(self.slope.central)
        settled = self.uncertainty < 0.2 * size
        return self.kinked, not settled, self.uncertainty / size if settled else self.uncertainty


def _estimates(claim: Claim, rungs: Sequence[Slope]) -> Iterator[_Estimate]:
    kinked = False
    for (smaller, slope), (_, larger) in pairwise(pairwise(rungs)):
        uncertainty = max(abs(slope.central - other.central) for other in (smaller, larger)) + 2 * slope.noise
        bent = abs(slope.bend) > 4 * uncertainty + (claim.tolerance if math.isfinite(claim.analytic) else 0)
        # Rounding inside the function bends the smallest steps too, but far more than the next ones.
        steady = _persists(smaller, slope) and _persists(slope, larger) and abs(smaller.bend) < 3 * abs(slope.bend)
        kinked |= bent and steady and abs(slope.bend) < 3 * abs(larger.bend)
        corner = 0 if abs(larger.bend) > 2 * abs(slope.bend) else abs(slope.bend)
        yield _Estimate(slope, uncertainty, kinked or (bent and _persists(smaller, slope)), corner)


def _jumps(rungs: Sequence[Slope]) -> bool:
    """Whether the output's change refuses to shrink with the step."""
    changes = [max(rung.steepness - 8 * rung.noise, 0) * rung.step for rung in rungs]
    return min(changes[:2]) > 0 and max(changes[:2]) > 0.25 * max(changes[:6])


def _weigh(claim: Claim, rungs: Sequence[Slope], defined_nearby: bool) -> Verdict:
    estimates = list(_estimates(claim, rungs))
    if not defined_nearby or not estimates:
        numeric = rungs[0].central if rungs else math.nan
        return Verdict("round_off" if defined_nearby and rungs else "non_finite", numeric, claim.least_step)
    best = min(estimates, key=lambda estimate: estimate.rank)
    # The steps up to which the output does not change at all, where that is what the claim says.
    flat = list(takewhile(lambda rung: claim.analytic == rung.steepness == 0, rungs))
    on_a_stair = bool(flat) and flat[-1].step > claim.stair
    refuted = not best.kinked and _refutes(claim, best, estimates, rungs)
    if _jumps(rungs):
        outcome: Outcome = "kink"
    elif on_a_stair and flat[-1].noise <= _FLAT and not (refuted and claim.stair):
        outcome, best = "pass", _Estimate(flat[-1], 0, False)
    elif refuted:
        outcome = "round_off" if on_a_stair and 2 * flat[-1].noise < abs(best.slope.central) else "fail"
    elif (steadiest := min(estimates, key=lambda estimate: estimate.uncertainty)).kinked:
        outcome, best = "kink", steadiest
    elif not math.isfinite(claim.analytic):
        outcome = "non_finite"
    else:
        outcome = "pass" if _is_negligible(claim, best, rungs) else "round_off"
    return Verdict(outcome, best.slope.central, best.slope.step)


def _refutes(claim: Claim, best: _Estimate, estimates: Sequence[_Estimate], rungs: Sequence[Slope]) -> bool:
    if not math.isfinite(claim.analytic):
        return best.uncertainty <= 0.01 * max(abs(best.slope.central), 1)
    error = abs(best.slope.central - claim.analytic)
    if error <= claim.tolerance + claim.rounding + 3 * best.uncertainty + best.corner:
        return False
    # A slope that crosses the function's whole range within the smallest step is beyond finite differences.
    if abs(claim.analytic) * rungs[0].step > max(rung.steepness * rung.step for rung in rungs) > 0:
        return False
    # A step that strides over ripples gives a slope near zero, and then the smaller steps are steep.
    steep = 0.1 * abs(claim.analytic)
    vague = best.slope.steepness < steep and best.uncertainty > 1e-3 * abs(best.slope.central)
    if vague and any(rung.steepness - 8 * rung.noise > steep for rung in rungs if rung.step < best.slope.step):
        return False
    # Small steps can miss a term that is computed in lower precision, and large ones a fine ripple.
    return not any(
        abs(other.slope.central - claim.analytic) + other.uncertainty < 0.3 * error and not other.kinked
        for other in estimates
    )


def _is_negligible(claim: Claim, best: _Estimate, rungs: Sequence[Slope]) -> bool:
    """Whether both slopes are zero to within `atol`, on the scale of the other gradients or of the slopes nearby."""
    nearby = max((rung.steepness - 8 * rung.noise for rung in rungs if rung.step <= _USUAL_LIMIT), default=0)
    bound = max(claim.negligible, claim.atol * min(nearby, 1), claim.tolerance)
    return abs(best.slope.central - claim.analytic) + best.uncertainty <= bound
