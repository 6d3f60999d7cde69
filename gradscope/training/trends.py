"""Detectors of what shows only over time. Each judges a run against its own past, never by an absolute size."""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradscope.clipping.adaptive import AutoClip
from gradscope.clipping.strategies import Strategy, UnitwiseClip
from gradscope.display import number
from gradscope.training.history import StepRecord
from gradscope.training.observation import Observation, Reading


class Moment(NamedTuple):
    """A step with finite gradients, as the detectors see it."""

    record: StepRecord
    observation: Observation
    # All that was measured: the parameters, and on most steps the watched tensors and layers.
    readings: list[Reading]
    # By parameter: the norm of each gradient, and whether the value has changed since the step before.
    norms: dict[str, float]
    moved: dict[str, bool]
    strategy: Strategy | None

    def largest(self) -> Reading:
        return max(self.observation.parameters, key=lambda reading: self.norms.get(reading.name, 0))


@dataclass(frozen=True)
class Alert:
    """A trend that has held from step `since` to now."""

    kind: str
    since: int
    message: str
    fix: str
    param: str | None = None
    # What to point at, if not the loss.
    culprit: Reading | None = None


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


class Spikes:
    """A global norm far above all recent ones.

    Near convergence, norms are tiny and heavy-tailed: one hard batch gives a hundred times the median. A jump there
    counts only if it also stands out against the run's earlier level.
    """

    WARM_UP, WINDOW, LONGEST = 10, 100, 5

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=self.WINDOW)
        self._highest = 0.0
        self._streak = 0

    def __call__(self, now: Moment) -> Iterator[Alert]:
        norm, recent = now.record.global_norm, self._recent
        if len(recent) >= self.WARM_UP and self._streak < self.LONGEST and norm > 4 * max(recent):
            usual = statistics.median(recent)
            is_steady = max(recent) < 3 * usual
            if norm > 10 * usual and norm > self._highest * (0.1 if is_steady else 3):
                self._streak += 1
                largest = now.largest()
                yield Alert(
                    "spike",
                    now.record.step,
                    f"The global gradient norm jumped from about {number(usual)} to {number(norm)}, a factor of "
                    f"{number(norm / usual)}. The largest part is in {largest.name}.",
                    "Look at that step's batch for outliers or wrong labels. To limit the harm, pass clip=gs.ZClip().",
                    largest.name,
                )
                return
        self._streak = 0
        if norm:
            recent.append(norm)
            self._highest = max(self._highest, norm)


class Drift:
    """Norms whose level, the median of a few steps, has moved far from where the run began.

    Gradients rightly grow as a network leaves a plateau and shrink as it converges. The loss tells those apart.
    """

    WINDOW = 5
    GROWTH, GROWTH_WHILE_LEARNING, DECAY = 30, 1e4, 1e4

    def __init__(self) -> None:
        self._recent: dict[Any, deque[float]] = {}
        self._first: dict[Any, float] = {}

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
        if norms is None:
            return
        (first, level), since = norms, now.record.step
        change = f"from {number(first)} at the start of the run to {number(level)}"
        # How much of the first loss is gone. One that plunges without bound is not learning either.
        progress = (losses[0] - losses[1]) / abs(losses[0]) if losses else 0.0
        is_learning = 0 < progress < 10 or now.observation.loss == 0
        if level > first * (self.GROWTH_WHILE_LEARNING if is_learning else self.GROWTH):
            yield Alert(
                "exploding",
                since,
                f"The global gradient norm has grown {change}, most of it in {now.largest().name}.",
                "Lower the learning rate, or clip with gs.GlobalNorm.",
                now.largest().name,
            )
        elif level < first / self.DECAY and not (is_learning and abs(progress) > 0.01):
            stalled = ", although the loss has not improved." if losses else "."
            fix = "Look for saturated or dead units, and for weight decay that outweighs the loss."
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
                "Look for saturated units or shrinking weights between it and the loss. Skip connections and "
                "normalisation keep that path open.",
                reading.name,
                reading,
            )


class DeadUnits:
    """A layer in which many units have been off for every input for many steps."""

    PATIENCE, SHARE = 25, 0.5

    def __init__(self) -> None:
        # By layer: the step since which each unit has been silent, and inf for those that are awake.
        self._silent_since: dict[str, Any] = {}

    def __call__(self, now: Moment) -> Iterator[Alert]:
        step = now.record.step
        worst: tuple[float, Reading] | None = None
        for reading in now.readings:
            silent = reading.silent
            if silent is None or not reading.hidden:
                continue
            before = self._silent_since.pop(reading.name, None)
            awake_now = silent.size - int(np.count_nonzero(silent))
            if awake_now > (1 - self.SHARE) * silent.size:
                continue
            earliest = np.minimum(before, step) if np.shape(before) == silent.shape else step
            since = self._silent_since[reading.name] = np.where(silent, earliest, math.inf)
            dead = int(np.count_nonzero(since <= step - self.PATIENCE + 1))
            # Where different units fire at each step, the layer is sparse, and the turn of the others may yet come.
            is_sparse = silent.size - dead > 4 * max(awake_now, 1)
            if dead >= self.SHARE * silent.size and not is_sparse and (worst is None or dead / silent.size > worst[0]):
                worst = dead / silent.size, reading
        if worst and now.observation.loss != 0:
            share, reading = worst
            state = "have been off for every input" if reading.kind == "layer" else "have had a gradient of exactly 0"
            yield Alert(
                "dead",
                step - self.PATIENCE + 1,
                f"{share:.0%} of the {np.size(reading.silent):,} units of {reading.name} {state} for {self.PATIENCE} "
                "steps in a row. They pass no gradient, so nothing can revive them.",
                "Lower the learning rate, look for a large negative bias, or use a leaky ReLU.",
                reading.name if reading.kind == "parameter" else None,
                reading,
            )


class Frozen:
    """Parameters that get gradients and have never changed."""

    # In steps after which other parameters moved, and in steps whose gradient was used up with none moving.
    PATIENCE, PATIENCE_FOR_ALL = 15, 50

    def __init__(self) -> None:
        self._moved: set[str] = set()
        self._waited: dict[str, int] = {}
        self._since: dict[str, int] = {}
        self._last_norms: dict[str, float] = {}

    def __call__(self, now: Moment) -> Iterator[Alert]:
        last_norms, self._last_norms = self._last_norms, now.norms
        self._moved.update(name for name, moved in now.moved.items() if moved)
        still = [name for name in now.moved if name not in self._moved]
        if not still:
            return
        if any(now.moved.values()) or not (self._moved or now.observation.accumulated):
            # A gradient that is only round-off, as of a bias before a normalisation, rightly moves nothing.
            noise = 1e-5 * math.hypot(*last_norms.values())
            for name in still:
                if last_norms.get(name, 0) > noise:
                    self._waited[name] = self._waited.get(name, 0) + 1
                    self._since.setdefault(name, now.record.step - 1)
        patience = self.PATIENCE if self._moved else self.PATIENCE_FOR_ALL
        if stuck := [name for name in still if self._waited.get(name, 0) >= patience]:
            yield Alert(
                "frozen",
                self._since[stuck[0]],
                f"No update has changed {_listed(stuck)}, although gradients have arrived for {patience} steps.",
                "Hand every parameter to the optimizer, and check that the learning rate is large enough to register "
                "in its dtype. To freeze one on purpose, set requires_grad = False.",
                stuck[0],
                next(reading for reading in now.observation.parameters if reading.name == stuck[0]),
            )


class CutOff:
    """Parameters that backward has not reached for many steps. Sitting out some, as a GAN's halves do, is fine."""

    PATIENCE = 20

    def __init__(self) -> None:
        self._since: dict[str, int] = {}

    def __call__(self, now: Moment) -> Iterator[Alert]:
        step, missing = now.record.step, [r for r in now.observation.parameters if r.gradient is None]
        self._since = {reading.name: self._since.get(reading.name, step) for reading in missing}
        if lost := [reading for reading in missing if step - self._since[reading.name] + 1 >= self.PATIENCE]:
            yield Alert(
                "disconnected",
                self._since[lost[0].name],
                f"No gradient has reached {_listed([reading.name for reading in lost])} for {self.PATIENCE} steps.",
                "Look for a .detach(), or a branch that is no longer taken. To freeze a parameter on purpose, set "
                "requires_grad = False.",
                lost[0].name,
                lost[0],
            )


class Overclipping:
    """Clipping at nearly every step: hard for a while, or at all for long. A mild clip early in a run is normal."""

    # The share of the norm that is left, and the number of steps.
    TESTS = ((0.25, 25), (0.99, 300))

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
                    "Raise the threshold to about the 95th percentile of the norms, which the dashboard shows, and "
                    "lower the learning rate to match.",
                )
                return


class NotZeroed:
    """Gradients that stay in `.grad` across an update. Adding up several steps before one update is fine."""

    PATIENCE = 2

    def __init__(self) -> None:
        self._times, self._since = 0, -1

    def __call__(self, now: Moment) -> Iterator[Alert]:
        if not now.observation.accumulated:
            self._times = 0
        elif any(now.moved.values()):
            self._since = self._since if self._times else now.record.step
            self._times += 1
        if self._times >= self.PATIENCE:
            yield Alert(
                "not_zeroed",
                self._since,
                "The parameters are updated, but their .grad is not cleared, so each step's gradient is added to "
                "all the earlier ones.",
                "Call optimizer.zero_grad(), or zero_grad() on each parameter, after every update.",
            )


class Trends:
    """All the detectors. An alert that another one explains is left out."""

    _EXPLAINS: dict[str, tuple[str, ...]] = {  # noqa: RUF012 (never changed)
        "not_zeroed": ("spike", "exploding", "overclipped"),
        "exploding": ("spike", "overclipped"),
        "dead": ("vanishing",),
    }

    def __init__(self) -> None:
        self._detectors = (NotZeroed(), Drift(), Spikes(), DeadUnits(), Frozen(), CutOff(), Overclipping())

    def alerts(self, now: Moment) -> list[Alert]:
        found = [alert for detect in self._detectors for alert in detect(now)]
        explained = {kind for alert in found for kind in self._EXPLAINS.get(alert.kind, ())}
        return [alert for alert in found if alert.kind not in explained]
