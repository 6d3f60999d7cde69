"""Carrying out what a strategy decides, in place or on copies, and all of it or none."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np

from gradscope import stats
from gradscope.autograd.tape import POSTPONED
from gradscope.backend import Array, module_of
from gradscope.clipping.gradients import Gradients, gather
from gradscope.clipping.results import ClippingResult, ClippingResults, ClippingStats
from gradscope.clipping.strategies import Change, Strategy, scaled
from gradscope.errors import ArgumentTypeError, NonFiniteError

__all__ = ["ClippingResult", "GradientClipper", "clip_arrays", "require_strategy"]

# From float32 up, a factor in this range changes a gradient and scales its norm exactly, to rounding, provided that
# the result is no smaller than the range's lower end. Any other product is formed in float64 and measured.
_SMALLEST, _LARGEST_FACTOR = 1e-30, 1 - 1e-6

# The gradients after a change, their norms, and whether each has changed.
_Applied = tuple[list[Array], list[float], list[bool]]

# Set during a debugger's step, and a replay with no new clips. A non-finite gradient then flows on, to be diagnosed.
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


def _scales_exactly(factor: float, norm: float, g: Array) -> bool:
    return bool(_SMALLEST < factor < _LARGEST_FACTOR and norm * factor > _SMALLEST and g.itemsize > 2)


def _common_factor(changes: Sequence[Change], arrays: list[Array], norms: list[float]) -> float | None:
    """The factor, if one scales all gradients exactly and they are of one kind. A global limit mostly comes to that."""
    if not changes or type(factor := changes[0]) is not float or not all(map(is_, changes, repeat(factor))):
        return None
    are_alike = len(set(map(type, arrays))) == len({g.dtype for g in arrays}) == 1
    return factor if are_alike and _scales_exactly(factor, min(filter(None, norms), default=0), arrays[0]) else None


def _scale_all(factor: float, arrays: list[Array], norms: list[float], *, in_place: bool) -> _Applied:
    # NumPy takes as long to convert a Python float as to scale a small array, and so does a turn of a Python loop.
    converted = module_of(arrays[0]).asarray(factor, arrays[0].dtype)
    products = list(map(np.multiply, arrays, repeat(converted), arrays if in_place else repeat(None)))
    return products, [norm * factor for norm in norms], list(map(bool, norms))


def _change_each(changes: Sequence[Change], arrays: list[Array], norms: list[float], *, in_place: bool) -> _Applied:
    after, changed, replacements = list(norms), [False] * len(norms), {}
    for i, (g, change) in enumerate(zip(arrays, changes, strict=True)):
        if type(change) is not float:
            if change is not None:
                replacements[i] = change
        elif _scales_exactly(change, norms[i], g):
            arrays[i] = np.multiply(g, change, g if in_place else None)
            after[i], changed[i] = norms[i] * change, True
        else:
            replacements[i] = scaled(g, change)
    for (i, new), norm in zip(replacements.items(), stats.norms(list(replacements.values())), strict=True):
        g = arrays[i]
        if norm < 0.999 * norms[i] or (new != g).any():
            after[i], changed[i] = norm, True
            if in_place:
                g[...] = new
            else:
                arrays[i] = module_of(g).asarray(new)
    return arrays, after, changed


def _clip(
    strategy: Strategy, gradients: Gradients, norms: list[float] | None = None, *, in_place: bool
) -> tuple[list[Array], ClippingResults]:
    arrays, norms = list(gradients.arrays), norms or _finite_norms(gradients)
    with np.errstate(all="ignore"):
        changes, threshold = strategy.decide(arrays, norms, gradients.weights)
        if factor := _common_factor(changes, arrays, norms):
            arrays, after, changed = _scale_all(factor, arrays, norms, in_place=in_place)
        else:
            arrays, after, changed = _change_each(changes, arrays, norms, in_place=in_place)
    results = ClippingResults(map(ClippingResult, gradients.ids, norms, after, changed))
    results.names, results.threshold = list(gradients.names), threshold
    return arrays, results


def clip_arrays(
    strategy: Strategy, grads: Sequence[Array], weights: Sequence[Array], ids: Sequence[int], names: Sequence[str]
) -> tuple[list[Array], ClippingResults]:
    """The clipped gradients and a result for each. The arguments are left as they are."""
    try:
        return _clip(strategy, Gradients(grads, weights, ids, names), in_place=False)
    except NonFiniteError as error:
        if not PASS_NON_FINITE.get():
            if (postponed := POSTPONED.get()) is None:
                raise
            postponed.append(error)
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
