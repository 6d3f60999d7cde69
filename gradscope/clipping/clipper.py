"""Applying a strategy, and reporting what it did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradscope import stats
from gradscope.backend import Array
from gradscope.clipping.strategies import Strategy
from gradscope.errors import ArgumentTypeError, NonFiniteError


@dataclass(frozen=True)
class ClippingResult:
    """What clipping did to one gradient, in L2 norms."""

    tensor_id: int
    original_norm: float
    clipped_norm: float
    was_clipped: bool


def require_strategy(strategy: object) -> Strategy:
    if not isinstance(strategy, Strategy):
        raise ArgumentTypeError(f"Expected a clipping strategy such as gs.GlobalNorm(1.0), not {strategy!r}.")
    return strategy


def clip_arrays(
    strategy: Strategy, grads: Sequence[Array], weights: Sequence[Array], ids: Sequence[int], names: Sequence[str]
) -> tuple[list[Array], list[ClippingResult]]:
    """The clipped gradients and a result for each. The arguments are left as they are."""
    norms = [stats.norm(g) for g in grads]
    for name, norm in zip(names, norms, strict=True):
        if not math.isfinite(norm):
            raise NonFiniteError(f"The gradient of {name} is not finite, so it cannot be clipped. See gs.diagnose.")
    clipped = strategy.apply(grads, norms, weights)
    return clipped, [
        ClippingResult(tensor_id, norm, norm if after is before else stats.norm(after), after is not before)
        for tensor_id, norm, before, after in zip(ids, norms, grads, clipped, strict=True)
    ]
