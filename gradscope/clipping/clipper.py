"""Carrying out what a strategy decides, in place or on copies, and all of it or none."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from gradscope import stats
from gradscope.backend import Array, module_of
from gradscope.clipping.gradients import Gradients, gather
from gradscope.clipping.results import ClippingResult, ClippingResults, ClippingStats
from gradscope.clipping.strategies import Strategy, scaled
from gradscope.errors import ArgumentTypeError, NonFiniteError

__all__ = ["ClippingResult", "GradientClipper", "clip_arrays", "require_strategy"]

# From float32 up, a factor in this range changes a gradient and scales its norm exactly, to rounding, provided that
# the result is no smaller than the range's lower end. Any other product is formed in float64 and measured.
_SMALLEST, _LARGEST_FACTOR = 1e-30, 1 - 1e-6
_NO_FACTOR = np.ones(())

# Set during a debugger's step. Node clips then let a non-finite gradient flow on, for the debugger to diagnose.
PASS_NON_FINITE: ContextVar[bool] = ContextVar("gradscope_pass_non_finite", default=False)


def require_strategy(strategy: object) -> Strategy:
    if not isinstance(strategy, Strategy):
        raise ArgumentTypeError(f"Expected a clipping strategy such as gs.GlobalNorm(1.0), not {strategy!r}.")
    return strategy


def _finite_norms(gradients: Gradients) -> list[float]:
    norms = stats.norms(gradients.arrays)
    if math.isfinite(math.hypot(*norms)):
        return norms
    for i, g in enumerate(gradients.arrays):
        if bad := int(np.count_nonzero(~np.isfinite(g))):
            raise NonFiniteError(
                f"The gradient of {gradients.describe(i)} is not finite ({bad:,} of {g.size:,} elements are NaN or "
                "infinite), so nothing was clipped. Trace the step and call gs.diagnose to see where that starts."
            )
    raise NonFiniteError(
        f"The norm of the gradient of {gradients.describe(int(np.argmax(norms)))} is beyond the range of float64, so "
        "nothing was clipped. Trace the step and call gs.diagnose to see where it explodes."
    )


def _clip(
    strategy: Strategy, gradients: Gradients, norms: list[float] | None = None, *, in_place: bool
) -> tuple[list[Array], ClippingResults]:
    arrays, norms = list(gradients.arrays), norms or _finite_norms(gradients)
    after, changed = list(norms), [False] * len(norms)
    latest, factor = None, _NO_FACTOR
    with np.errstate(all="ignore"):
        changes, threshold = strategy.decide(arrays, norms, gradients.weights)
        for i, change in enumerate(changes):
            if change is None:
                continue
            g = arrays[i]
            if type(change) is float:
                expected = norms[i] * change
                if _SMALLEST < change < _LARGEST_FACTOR and expected > _SMALLEST and g.itemsize > 2:
                    if change is not latest or g.dtype is not factor.dtype or type(g) is not type(factor):
                        # NumPy takes as long to convert a Python float as to scale a small array.
                        latest, factor = change, module_of(g).asarray(change, g.dtype)
                    arrays[i] = np.multiply(g, factor, g if in_place else None)
                    after[i], changed[i] = expected, True
                    continue
                change = scaled(g, change)
            norm = stats.norm(change)
            if norm < 0.999 * norms[i] or (change != g).any():
                after[i], changed[i] = norm, True
                if in_place:
                    g[...] = change
                else:
                    arrays[i] = module_of(g).asarray(change)
    results = ClippingResults(map(ClippingResult, gradients.ids, norms, after, changed))
    results.names, results.threshold = list(gradients.names), threshold
    return arrays, results


def clip_arrays(
    strategy: Strategy, grads: Sequence[Array], weights: Sequence[Array], ids: Sequence[int], names: Sequence[str]
) -> tuple[list[Array], ClippingResults]:
    """The clipped gradients and a result for each. The arguments are left as they are."""
    try:
        return _clip(strategy, Gradients(grads, weights, ids, names), in_place=False)
    except NonFiniteError:
        if not PASS_NON_FINITE.get():
            raise
        return list(grads), ClippingResults()


class GradientClipper:
    """Clips gradients in place by one strategy, and keeps totals in `stats`.

    >>> import gradscope as gs, numpy as np
    >>> g = np.array([3.0, 4.0])
    >>> gs.GradientClipper(gs.GlobalNorm(2.5)).clip([g])
    [ClippingResult(tensor_id=0, original_norm=5.0, clipped_norm=2.5, was_clipped=True)]
    >>> g
    array([1.5, 2. ])
    """

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = require_strategy(strategy)
        self.stats = ClippingStats()

    def clip(self, params: Any, *, weights: Any = None) -> ClippingResults:
        """Clip the `.grad` of tensors, or plain arrays, in place, and return a result for each.

        `params` is a module, a dict, any iterable or a single one. One that is listed twice counts once, and one with
        no gradient is skipped. `UnitwiseClip` needs the `weights` of plain arrays, arranged like them. After an error,
        no gradient and no running average has changed.
        """
        return self.clip_gathered(gather(params, weights, needs_weights=self.strategy.needs_weights))

    def clip_gathered(self, gradients: Gradients, norms: list[float] | None = None) -> ClippingResults:
        """`clip`, for gradients that are known to be distinct and writable, with their finite `norms` if known."""
        _, results = _clip(self.strategy, gradients, norms, in_place=True)
        self.stats = self.stats.after(results)
        return results

    def reset(self) -> None:
        """Clear the statistics, and whatever the strategy has learnt."""
        self.stats = ClippingStats()
        self.strategy.reset()

    def __repr__(self) -> str:
        return f"GradientClipper({self.strategy!r})"
