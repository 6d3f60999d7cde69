"""The shortcut of `GradCheckConfig.fast()`: one extra evaluation, which can only pass a subject or leave it open."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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
_PIECE = 1 << 20


def _inner(a: NDArray[Any], b: NDArray[Any], origin: NDArray[Any] | None = None) -> float:
    """The real inner product of `a` with `b - origin`. Large arrays go in pieces, as `vdot` copies strided ones."""
    if a.size <= _PIECE:
        return float(np.vdot(a, b if origin is None else b - origin).real)
    rows = _PIECE * len(a) // a.size
    pieces = [slice(start, start + rows) for start in range(0, len(a), rows)] if rows else range(len(a))
    return sum(_inner(a[i], b[i], None if origin is None else origin[i]) for i in pieces)


def _unit_step(x: NDArray[Any]) -> float:
    """The size of each element of a unit direction, in the scale of `x`."""
    length = math.sqrt(x.size)
    scale = math.sqrt(_inner(x, x)) / length
    return (scale if 0 < scale < _LARGEST_SCALE else 1) * max(1 / length, _SHORTEST_ELEMENT)


class _Line(NamedTuple):
    """How one value is moved, and the typical change in the output that its gradient claims for that."""

    direction: NDArray[Any]
    step: float
    effect: float

    def moved(self, x: NDArray[Any], sign: int) -> NDArray[Any]:
        moved = self.direction * (sign * self.step)
        moved += x
        return np.asarray(moved)


def _plan(
    values: Values, gradients: Sequence[NDArray[Any] | None], eps: float, draws: Draws
) -> tuple[list[_Line], float, float]:
    """The line of each value, the change that the gradients predict along all, and the least effect that is not 0."""
    steps = [eps * _unit_step(x) for x in values]
    effects = [0 if g is None else step * math.sqrt(_inner(g, g)) for g, step in zip(gradients, steps, strict=True)]
    lines, predicted, smallest, largest = [], 0.0, math.inf, max(effects)
    for stream, (x, g, step, effect) in enumerate(zip(values, gradients, steps, effects, strict=True), DIRECTION):
        direction = draws.array(stream, x.shape, x.dtype.kind == "c")
        if effect and g is not None:
            boost = min(largest / effect, _MOST_BOOST)
            step, effect = step * boost, effect * boost
            predicted += step * _inner(g, direction)
            smallest = min(smallest, effect)
        lines.append(_Line(direction, step, effect))
    return lines, predicted, smallest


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
    lines, predicted, smallest = _plan(values, pulled_back(pull, upstream), config.eps, draws)
    if smallest == math.inf or not (trust_zeros or all(line.effect for line in lines)):
        return None

    def change(sign: int) -> float:
        moved = [line.moved(x, sign) for line, x in zip(lines, values, strict=True)]
        after = attempt(subject, moved)
        return math.nan if after is None or after.shape != out.shape else _inner(upstream, after, out)

    tolerance, measured = config.rtol * SHARPNESS * smallest, change(1)
    # A near miss may be curvature, which the other side cancels. A kink makes a wide miss.
    if tolerance < abs(measured - predicted) <= config.rtol * smallest:
        measured = (measured - change(-1)) / 2
    error = abs(measured - predicted)
    if not error <= tolerance:
        return None
    return {
        "status": "pass",
        "directions": 1,
        "max_abs_error": error / config.eps,
        "max_rel_error": error / max(abs(predicted), smallest),
        "analytic": predicted / config.eps,
        "numeric": measured / config.eps,
    }
