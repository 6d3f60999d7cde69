"""Trends in norms and loss. Each is judged against the run's own past, never by an absolute size."""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradscope.clipping.adaptive import AutoClip
from gradscope.clipping.strategies import UnitwiseClip
from gradscope.display import number
from gradscope.training.alerts import Alert, Moment
from gradscope.training.history import StepRecord


class Spikes:
    """A global norm far above all recent ones.

    Near convergence, norms are tiny and heavy-tailed: one hard batch gives a hundred times the median. A jump there
    counts only if it also stands out against the run's earlier level, or comes out of a calm.
    """

    WARM_UP, WINDOW, LONGEST = 10, 100, 5
    # A burst can build up over a few steps, none of them far above the one before.
    BUILD_UP = 3
    # So many steps of similar norms are a calm. Far enough below the run's highest norm, all is round-off.
    CALM, ROUND_OFF = 25, 1e-5

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=self.WINDOW)
        self._highest = 0.0
        # The largest factor, up or down, between two ordinary steps in a row.
        self._widest_swing = 1.0
        self._streak = 0

    def _is_unlike_earlier_swings(self, jump: float) -> bool:
        """A hinge loss, say, swings between two levels all along, however long it rests on the lower."""
        return jump > 2 * self._widest_swing

    def _stands_out(self, norm: float, recent: list[float], factor: float) -> bool:
        if norm <= 4 * max(recent):
            return False
        usual = statistics.median(recent)
        is_steady = max(recent) < 3 * usual and self._is_unlike_earlier_swings(norm / usual)
        return norm > factor * usual and norm > self._highest * (0.1 if is_steady else 3)

    def _breaks_a_calm(self, norm: float, latest: list[float]) -> bool:
        peak = max(latest)
        is_jump = norm > 20 * peak and self._is_unlike_earlier_swings(norm / peak)
        return is_jump and peak < 5 * min(latest) and norm > self.ROUND_OFF * self._highest

    def _is_spike(self, norm: float, recent: list[float]) -> bool:
        if len(recent) < self.WARM_UP:
            jump = norm / max(recent) if len(recent) >= self.BUILD_UP else 0
            return jump > 50 and self._is_unlike_earlier_swings(jump)
        return (
            self._stands_out(norm, recent, 10)
            or self._stands_out(norm, recent[: -self.BUILD_UP], 30)
            or self._breaks_a_calm(norm, recent[-self.CALM :])
        )

    def __call__(self, now: Moment) -> Iterator[Alert]:
        norm, recent = now.record.global_norm, list(self._recent)
        if self._streak < self.LONGEST and self._is_spike(norm, recent):
            self._streak += 1
            usual, largest = statistics.median(recent[-self.CALM :]), now.largest().name
            advice = "" if now.record.clipped else " Clipping with gs.ZClip() limits the harm."
            yield Alert(
                "spike",
                now.record.step,
                f"The global gradient norm jumped from about {number(usual)} to {number(norm)}, a factor of "
                f"{number(norm / usual)}. The largest part is in {largest}.",
                f"look at that step's batch for outliers or wrong labels.{advice}",
                largest,
            )
            return
        self._streak = 0
        if recent:
            swing = max(norm / recent[-1], recent[-1] / norm) if norm else math.inf
            self._widest_swing = max(self._widest_swing, swing)
        if norm:
            self._recent.append(norm)
        if len(recent) >= self.BUILD_UP:
            self._highest = max(self._highest, recent[-self.BUILD_UP])


class Divergence:
    """A loss that stays far above where it began. The norms of such a run can look calm, once its units saturate."""

    FIRST_STEPS, PATIENCE, FACTOR = 5, 20, 2

    def __init__(self) -> None:
        self._first: list[float] = []
        self._streak = 0

    def __call__(self, now: Moment) -> Iterator[Alert]:
        loss, first = now.record.loss, self._first
        if len(first) < self.FIRST_STEPS:
            first.append(loss)
            return
        # A loss that has no floor at 0, as in policy gradients, gives no scale to judge by.
        self._streak = self._streak + 1 if min(first) > 0 and loss > self.FACTOR * max(first) else 0
        if self._streak >= self.PATIENCE:
            yield Alert(
                "diverged",
                now.record.step - self._streak + 1,
                f"The loss began at {number(first[0])}, has been over {self.FACTOR} times that for {self.PATIENCE} "
                f"steps, and is now {number(loss)}.",
                "lower the learning rate, or clip with gs.GlobalNorm. Check that the update subtracts the gradient.",
            )


class Drift:
    """Norms whose level, the median of a few steps, has moved far from where the run began.

    Gradients rightly grow as a network leaves a plateau and shrink as it converges. The loss tells those apart.
    """

    WINDOW = 5
    GROWTH, GROWTH_ON_A_PLATEAU, GROWTH_WHILE_LEARNING, DECAY = 30, 300, 1e4, 1e4

    def __init__(self) -> None:
        self._recent: dict[Any, deque[float]] = {}
        self._first: dict[Any, float] = {}
        self._first_losses: list[float] = []
        self._latest: deque[StepRecord] = deque(maxlen=self.WINDOW)

    def _is_left_unfitted(self, tiny_norm: float, first_loss: float) -> bool:
        """Whether the loss varies from batch to batch and no batch gives a gradient, which no minimum does."""
        losses = [record.loss for record in self._latest]
        varies = max(losses) - min(losses) > 0.01 * abs(first_loss)
        return varies and all(record.global_norm < tiny_norm for record in self._latest)

    def _allowed_growth(self, loss: float | None, is_learning: bool) -> float:
        if is_learning:
            return self.GROWTH_WHILE_LEARNING
        # Small initial weights give small gradients, which grow well before a noisy loss is seen to fall.
        first = self._first_losses
        has_not_risen = loss is not None and loss < max(first) + (max(first) - min(first))
        return self.GROWTH_ON_A_PLATEAU if has_not_risen else self.GROWTH

    def _level(self, key: Any, value: float | None) -> tuple[float, float] | None:
        """A quantity's first level and its present one."""
        if not value or not math.isfinite(value):
            return None
        recent = self._recent.get(key) or self._recent.setdefault(key, deque(maxlen=self.WINDOW))
        recent.append(value)
        if len(recent) < self.WINDOW:
            return None
        level = sorted(recent)[self.WINDOW // 2]
        return self._first.setdefault(key, level), level

    def __call__(self, now: Moment) -> Iterator[Alert]:
        norms, losses = self._level(("norm",), now.record.global_norm), self._level(("loss",), now.observation.loss)
        levels = {name: self._level(name, norm) for name, norm in now.norms.items()}
        self._latest.append(now.record)
        if len(self._first_losses) < 2 * self.WINDOW and math.isfinite(now.record.loss):
            self._first_losses.append(now.record.loss)
        if norms is None:
            return
        (first, level), since = norms, now.record.step
        change = f"from {number(first)} at the start of the run to {number(level)}"
        # How much of the first loss is gone. One that plunges without bound is not learning either.
        progress = (losses[0] - losses[1]) / abs(losses[0]) if losses else 0.0
        is_learning = 0 < progress < 10 or now.observation.loss == 0
        # A burst that is over in a few steps is a spike.
        if min(self._recent["norm",]) > first * self._allowed_growth(losses and losses[1], is_learning):
            yield Alert(
                "exploding",
                since - self.WINDOW + 1,
                f"The global gradient norm has grown {change}, most of it in {now.largest().name}.",
                "lower the learning rate, or clip with gs.GlobalNorm.",
                now.largest().name,
            )
        elif level < (tiny := first / self.DECAY):
            if is_learning and abs(progress) > 0.01 and not (losses and self._is_left_unfitted(tiny, losses[0])):
                return
            stalled = f", although the loss is still {number(losses[1])}." if losses else "."
            fix = "look for saturated or dead units, and for weight decay that outweighs the loss."
            hint = "" if losses else " If the run has simply converged, pass loss= to record() and this goes away."
            yield Alert("vanishing", since, f"The global gradient norm has shrunk {change}{stalled}", fix + hint)
        elif level > first / 10:
            yield from self._left_behind(now, levels)

    def _left_behind(self, now: Moment, levels: dict[str, tuple[float, float] | None]) -> Iterator[Alert]:
        faded = [
            (reading, pair)
            for reading in now.observation.parameters
            # A lone number, such as an intercept, can converge long before the rest.
            if (pair := levels.get(reading.name)) and pair[1] < pair[0] / self.DECAY and np.size(reading.gradient) > 1
        ]
        if faded:
            reading, (first, level) = min(faded, key=lambda item: item[1][1] / item[1][0])
            yield Alert(
                "vanishing",
                now.record.step,
                f"The gradient norm of {reading.name} has shrunk from {number(first)} at the start of the run to "
                f"{number(level)}, while the global norm is still {number(now.record.global_norm)}.",
                "look for saturated units or shrinking weights between it and the loss. Skip connections and "
                "normalisation keep that path open.",
                reading.name,
                reading,
            )


class Overclipping:
    """Clipping at nearly every step: hard for a while, or at all for long. A mild clip early in a run is normal."""

    # The share of the norm that is left, and the number of steps.
    TESTS = ((0.25, 25), (0.5, 100), (0.99, 300))

    def __init__(self) -> None:
        self._recent: list[deque[bool]] = [deque(maxlen=steps) for _, steps in self.TESTS]

    def __call__(self, now: Moment) -> Iterator[Alert]:
        # These two are meant to act on most steps.
        if now.strategy is None or isinstance(now.strategy, AutoClip | UnitwiseClip):
            return
        record = now.record
        for recent, (left, _) in zip(self._recent, self.TESTS, strict=True):
            recent.append(record.clipped_norm < left * record.global_norm)
        for recent, (_, steps) in zip(self._recent, self.TESTS, strict=True):
            if recent[-1] and len(recent) == steps and sum(recent) >= 0.95 * steps:
                yield Alert(
                    "overclipped",
                    max(record.step - steps + 1, 0),
                    f"{now.strategy!r} clipped {sum(recent)} of the last {steps} steps, the latest from "
                    f"{number(record.global_norm)} to {number(record.clipped_norm)}. It is setting the step size, "
                    "not catching outliers.",
                    "raise the threshold to about the 95th percentile of the norms, which the dashboard shows, and "
                    "lower the learning rate to match.",
                )
                return
