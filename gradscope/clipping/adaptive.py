"""Strategies that learn a limit on the global norm from the run. What they have learnt is in plain fields."""

import abc
import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gradscope.backend import Array
from gradscope.clipping.sample import NormSample
from gradscope.clipping.strategies import Decision, GlobalNorm, Strategy, limit_global_norm
from gradscope.settings import checked_count, checked_number, positive

# AutoClip is exact up to this many calls. Later it keeps an even sample, so that its time and memory stay flat.
MAX_KEPT_NORMS = 1 << 15


def _checked_momentum(momentum: Any) -> float:
    return checked_number("momentum", momentum, "a number from 0 up to but not including 1", lambda x: 0 <= x < 1)


@dataclass
class _Learning(Strategy):
    def decide(self, grads: Sequence[Array], norms: Sequence[float], weights: Sequence[Array]) -> Decision:
        total = math.hypot(*norms)
        # Learning from a zero would lead to a threshold of zero, from which no gradient could raise it again.
        threshold = self._advance(total) if total else None
        return Decision([None] * len(norms)) if threshold is None else limit_global_norm(norms, threshold)

    @abc.abstractmethod
    def _advance(self, norm: float) -> float | None:
        """The threshold for this global norm, or None while there is none yet. Learns from the norm."""

    def as_applied(self, threshold: float | None) -> Strategy | None:
        return GlobalNorm(threshold) if threshold else None

    def reset(self) -> None:
        for state in dataclasses.fields(self):
            if callable(state.default_factory):
                setattr(self, state.name, state.default_factory())


@dataclass
class Adaptive(_Learning):
    """Limit the global norm to `factor` times the moving average of earlier, clipped, global norms.

    The first call sets the average and clips nothing.
    """

    momentum: float = 0.9
    factor: float = 1.5
    average: float = field(default_factory=float, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.momentum, self.factor = _checked_momentum(self.momentum), positive("factor", self.factor)

    def _advance(self, norm: float) -> float | None:
        if not self.average:
            self.average = norm
            return None
        threshold = self.factor * self.average
        self.average = self.momentum * self.average + (1 - self.momentum) * min(norm, threshold)
        return threshold


@dataclass
class AutoClip(_Learning):
    """Limit the global norm to a percentile of all the raw global norms so far, the present one included."""

    percentile: float = 10
    norms: NormSample = field(default_factory=NormSample, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.percentile = checked_number("percentile", self.percentile, "from 0 to 100", lambda x: 0 <= x <= 100)

    def _advance(self, norm: float) -> float:
        self.norms.add(norm, MAX_KEPT_NORMS)
        return self.norms.percentile(self.percentile)


@dataclass
class ZClip(_Learning):
    """Clip spikes: global norms more than `z` standard deviations above the moving average of the clipped norms.

    The further out a spike is, the closer to the average it is put. The first `warmup` calls clip nothing.
    """

    z: float = 2.5
    momentum: float = 0.97
    warmup: int = 25
    first_norms: list[float] = field(default_factory=list, init=False, repr=False, compare=False)
    mean: float = field(default_factory=float, init=False, repr=False, compare=False)
    deviation: float = field(default_factory=float, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.z, self.momentum = positive("z", self.z), _checked_momentum(self.momentum)
        self.warmup = checked_count("warmup", self.warmup, least=1)

    def _advance(self, norm: float) -> float | None:
        if len(self.first_norms) < self.warmup:
            self.first_norms.append(norm)
            if len(self.first_norms) == self.warmup:
                self.mean, self.deviation = statistics.mean(self.first_norms), statistics.pstdev(self.first_norms)
            return None
        # The published guard of 1e-6 would hide every spike among tiny norms, so there it follows their scale.
        guarded = self.deviation + min(1e-6, 1e-3 * self.mean)
        score = (norm - self.mean) / guarded
        threshold = self.mean + self.z * (self.z / score * self.deviation if score > self.z else guarded)
        clipped = min(norm, threshold)
        self.mean = self.momentum * self.mean + (1 - self.momentum) * clipped
        self.deviation = math.hypot(
            math.sqrt(self.momentum) * self.deviation, math.sqrt(1 - self.momentum) * (clipped - self.mean)
        )
        return threshold
