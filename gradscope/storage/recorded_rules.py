"""Stand-ins for the user's own rules, hooks and clipping strategies, whose code a file does not hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gradscope import stats
from gradscope.autograd.tape import conjugated
from gradscope.backend import Array
from gradscope.clipping.strategies import Decision, Strategy
from gradscope.errors import TraceError
from gradscope.ops.registry import Op
from gradscope.tracing.watch import Watch

_NO_CODE = "A saved trace holds no code, so"


@dataclass(frozen=True)
class UnsavedStrategy(Strategy):
    """The name of a strategy that the user wrote."""

    name: str

    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        raise TraceError(
            f"A saved file holds no code, so the strategy {self.name} cannot run. Put it back with "
            "debugger.clip = ... or gs.replay(t, node_clips=...)."
        )


@dataclass
class RecordedRule:
    """What one node's rule was given and gave back, in each backward pass."""

    name: str
    # A backward rule is linear in its gradient, so it also answers for multiples of it. A hook need not be.
    linear: bool
    calls: list[tuple[Array, Sequence[Array | None]]]

    def __call__(self, g: Array, *_: Any, **__: Any) -> Sequence[Array | None]:
        # A replay on another machine rounds differently.
        tolerance = 64 * float(np.finfo(g.dtype).eps)
        for given, shares in self.calls:
            if np.array_equal(g, given, equal_nan=True) or stats.norm(g - given) <= tolerance * stats.norm(given):
                return shares
        for given, shares in self.calls if self.linear else ():
            size = stats.norm(given)
            factor = stats.norm(g) / size if size else 0.0
            if stats.norm(g - factor * given) <= tolerance * stats.norm(g):
                return [None if share is None else share * factor for share in shares]
        raise TraceError(
            f"{_NO_CODE} {self.name!r} can only repeat its recorded result, and this replay changed the gradient that "
            "reaches it. Clip ahead of it in the forward order, or replay the trace before saving."
        )

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(f"{_NO_CODE} the custom op {self.name!r} cannot run. Use the trace that was recorded live.")

    def as_op(self) -> Op:
        return Op(self.name, self.forward, joint=self, custom=True, keeps_shares=True)

    def as_watch(self) -> Watch:
        return Watch(self.name, hook=lambda g: conjugated(self(conjugated(g))[0]))
