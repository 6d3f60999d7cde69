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

    The difference is one-sided, which saves an evaluation and cannot agree by symmetry on a kink. The input with the
    smallest effect sets the tolerance, so none hides behind another; a zero gradient could, unless `trust_zeros`.
    """
    out, pull = subject.linearize(values)
    if out.dtype.char not in "dD":
        return None
    if upstream is None:
        upstream = draws.array(UPSTREAM, out.shape, out.dtype.char == "D")
    predicted, smallest_effect, moved = 0.0, math.inf, []
    for stream, (x, g) in enumerate(zip(values, pulled_back(pull, upstream), strict=True), DIRECTION):
        size = math.sqrt(x.size)
        scale = math.sqrt(np.vdot(x, x).real) / size
        step = config.eps * (scale if 0 < scale < _LARGEST_SCALE else 1) * max(1 / size, _SHORTEST_ELEMENT)
        direction = draws.array(stream, x.shape, x.dtype.kind == "c")
        shifted = direction * step
        shifted += x
        moved.append(shifted)
        effect = 0 if g is None else step * math.sqrt(np.vdot(g, g).real)
        if g is not None and effect:
            predicted += step * float(np.vdot(g, direction).real)
            smallest_effect = min(smallest_effect, effect)
        elif not trust_zeros:
            return None
    after = attempt(subject, moved)
    if after is None or after.shape != out.shape:
        return None
    measured = float(np.vdot(upstream, after - out).real)
    error = abs(measured - predicted)
    if not error <= config.rtol * SHARPNESS * smallest_effect < math.inf:
        return None
    return {
        "status": "pass",
        "directions": 1,
        "max_abs_error": error / config.eps,
        "max_rel_error": error / max(abs(predicted), smallest_effect),
        "analytic": predicted / config.eps,
        "numeric": measured / config.eps,
    }
