"""The shortcut of `GradCheckConfig.fast()`: one extra evaluation, which can only pass a subject or leave it open."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.checking.config import GradCheckConfig
from gradscope.checking.draws import DIRECTION, UPSTREAM, Draws
from gradscope.checking.subject import Subject, Values, attempt, pulled_back

# Errors partly cancel along a direction, so it is held to this fraction of `rtol`.
SHARPNESS = 0.01
# In a large array, the elements of a unit direction would be too small to rise above round-off.
_SHORTEST_ELEMENT = 1 / 30
# A larger spread of values more likely comes from a mask than from the units.
_LARGEST_SCALE = 1e4
# An input with a small effect, such as a bias near zero, takes a step up to this many times longer.
_MOST_BOOST = 30


def _unit_step(x: NDArray[Any]) -> float:
    """The size of each element of a unit direction, in the scale of `x`."""
    length = math.sqrt(x.size)
    scale = math.sqrt(np.vdot(x, x).real) / length
    return (scale if 0 < scale < _LARGEST_SCALE else 1) * max(1 / length, _SHORTEST_ELEMENT)


def screen(
    subject: Subject,
    values: Values,
    config: GradCheckConfig,
    draws: Draws,
    *,
    upstream: NDArray[Any] | None = None,
    trust_zeros: bool = False,
) -> dict[str, Any] | None:
    """The fields of a passing `Check` if moving all values at once changes the output as the gradients predict.

    The difference is one-sided at first, which saves an evaluation. The input with the smallest effect sets the
    tolerance, so that none hides behind another; a zero gradient could, and leaves it open unless `trust_zeros`.
    """
    out, pull = subject.linearize(values)
    if out.dtype.char not in "dD":
        return None
    if upstream is None:
        upstream = draws.array(UPSTREAM, out.shape, out.dtype.char == "D")
    gradients = pulled_back(pull, upstream)
    steps = [config.eps * _unit_step(x) for x in values]
    effects = [
        0 if g is None else step * math.sqrt(np.vdot(g, g).real) for g, step in zip(gradients, steps, strict=True)
    ]
    if not (trust_zeros or all(effects)):
        return None
    predicted, smallest, largest, shifts = 0.0, math.inf, max(effects), []
    for stream, (x, g, step, effect) in enumerate(zip(values, gradients, steps, effects, strict=True), DIRECTION):
        boost = min(largest / effect, _MOST_BOOST) if effect else 1
        shifts.append(draws.array(stream, x.shape, x.dtype.kind == "c") * (step * boost))
        if effect and g is not None:
            predicted += float(np.vdot(g, shifts[-1]).real)
            smallest = min(smallest, effect * boost)

    def change(move: np.ufunc) -> float:
        after = attempt(subject, list(map(move, values, shifts)))
        return math.nan if after is None or after.shape != out.shape else float(np.vdot(upstream, after - out).real)

    tolerance, measured = config.rtol * SHARPNESS * smallest, change(np.add)
    # A near miss may be curvature, which the other side cancels. A kink makes a wide miss.
    if tolerance < abs(measured - predicted) <= config.rtol * smallest:
        measured = (measured - change(np.subtract)) / 2
    error = abs(measured - predicted)
    if not error <= tolerance < math.inf:
        return None
    return {
        "status": "pass",
        "directions": 1,
        "max_abs_error": error / config.eps,
        "max_rel_error": error / max(abs(predicted), smallest),
        "analytic": predicted / config.eps,
        "numeric": measured / config.eps,
    }
