"""Trends in single parameters and layers: those that stop taking part in the training."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradscope.backend import to_host
from gradscope.display import listed
from gradscope.training.alerts import Alert, Moment
from gradscope.training.observation import Reading

_NAMES_SHOWN = 4


class DeadUnits:
    """A layer in which many units have been off for every input for many steps.

    A healthy layer sheds units one by one as it trains, at times half of them. So many count only if lost at once.
    """

    PATIENCE, SHARE, SHARE_IF_GRADUAL = 25, 0.5, 0.75
    # The share of a layer that dies together, and within how many steps. Random weights leave many dead at the start.
    TOGETHER, TOGETHER_AT_THE_START, WITHIN = 0.3, 0.5, 10

    def __init__(self) -> None:
        # By layer: the step since which each unit has been silent, and inf for those that are awake.
        self._silent_since: dict[str, Any] = {}

    def _are_many(self, deaths: Any, units: int) -> bool:
        if deaths.size < self.SHARE * units:
            return False
        together = deaths.searchsorted(deaths + self.WITHIN) - np.arange(deaths.size)
        needed = units * np.where(deaths < self.WITHIN, self.TOGETHER_AT_THE_START, self.TOGETHER)
        return bool(deaths.size >= self.SHARE_IF_GRADUAL * units or (together >= needed).any())

    def __call__(self, now: Moment) -> Iterator[Alert]:
        step = now.record.step
        worst: tuple[float, Reading] | None = None
        for reading in now.readings:
            silent = reading.silent
            if silent is None or not reading.hidden:
                continue
            before = self._silent_since.get(reading.name, step)
            earliest = np.minimum(before, step) if np.shape(before) == silent.shape else step
            since = self._silent_since[reading.name] = np.where(silent, earliest, math.inf)
            awake_now = silent.size - int(np.count_nonzero(silent))
            if awake_now > (1 - self.SHARE) * silent.size:
                continue
            deaths = np.sort(to_host(since[since <= step - self.PATIENCE + 1]))
            dead = deaths.size
            # Where different units fire at each step, the layer is sparse, and the turn of the others may yet come.
            is_sparse = silent.size - dead > 4 * max(awake_now, 1)
            if (
                self._are_many(deaths, silent.size)
                and not is_sparse
                and (worst is None or dead / silent.size > worst[0])
            ):
                worst = dead / silent.size, reading
        if worst and now.observation.loss != 0:
            share, reading = worst
            state = "have been off for every input" if reading.kind == "layer" else "have had a gradient of exactly 0"
            yield Alert(
                "dead",
                step - self.PATIENCE + 1,
                f"{share:.0%} of the {np.size(reading.silent):,} units of {reading.name} {state} for {self.PATIENCE} "
                "steps in a row. They pass no gradient, so nothing can revive them.",
                "lower the learning rate, look for a large negative bias, or use a leaky ReLU.",
                reading.name if reading.kind == "parameter" else None,
                reading,
            )


class Frozen:
    """Parameters that get gradients and have never changed."""

    # In steps after which other parameters moved, in steps whose gradient was used up with none moving, and in steps
    # whose gradients are being added up, as they may be for a later update.
    PATIENCE, PATIENCE_FOR_ALL, PATIENCE_WHILE_ADDING = 15, 50, 100

    def __init__(self) -> None:
        self._moved: set[str] = set()
        self._waited: dict[str, int] = {}
        self._since: dict[str, int] = {}
        self._last_norms: dict[str, float] = {}

    def __call__(self, now: Moment) -> Iterator[Alert]:
        last_norms, self._last_norms = self._last_norms, now.norms
        if not self._moved and any(now.moved.values()):
            # The wait for the first update says nothing against those that it leaves out.
            self._waited.clear()
        self._moved.update(name for name, moved in now.moved.items() if moved)
        still = [name for name in now.moved if name not in self._moved]
        if not still:
            return
        if any(now.moved.values()) or not self._moved:
            # A gradient that is only round-off, as of a bias before a normalisation, rightly moves nothing.
            noise = 1e-5 * math.hypot(*last_norms.values())
            for name in still:
                if last_norms.get(name, 0) > noise:
                    self._waited[name] = self._waited.get(name, 0) + 1
                    self._since.setdefault(name, now.record.step - 1)
        patience = self.PATIENCE
        if not self._moved:
            patience = self.PATIENCE_WHILE_ADDING if now.observation.accumulated else self.PATIENCE_FOR_ALL
        if stuck := [name for name in still if self._waited.get(name, 0) >= patience]:
            fix = "hand every parameter to the optimizer" if self._moved else "call optimizer.step() after each step"
            yield Alert(
                "frozen",
                self._since[stuck[0]],
                f"No update has changed {listed(stuck, _NAMES_SHOWN)}, "
                f"although gradients have arrived for {patience} steps.",
                f"{fix}, and check that the learning rate is large enough to register in its dtype. To freeze one on "
                "purpose, set requires_grad = False.",
                stuck[0],
                next(reading for reading in now.observation.parameters if reading.name == stuck[0]),
            )


class CutOff:
    """Parameters that backward has not reached for many steps. Sitting out some, as a GAN's halves do, is fine."""

    # In steps, and in multiples of the longest absence that a parameter has come back from.
    PATIENCE, PATIENCE_IN_ABSENCES = 20, 4

    def __init__(self) -> None:
        self._since: dict[str, int] = {}
        self._patience: dict[str, int] = {}

    def __call__(self, now: Moment) -> Iterator[Alert]:
        step, missing = now.record.step, [r for r in now.observation.parameters if r.gradient is None]
        for name in self._since.keys() & now.norms:
            absence = step - self._since[name]
            self._patience[name] = max(self._patience.get(name, self.PATIENCE), self.PATIENCE_IN_ABSENCES * absence)
        self._since = {reading.name: self._since.get(reading.name, step) for reading in missing}
        if lost := [r for r in missing if step - self._since[r.name] + 1 >= self._patience.get(r.name, self.PATIENCE)]:
            since = self._since[lost[0].name]
            yield Alert(
                "disconnected",
                since,
                f"No gradient has reached {listed([reading.name for reading in lost], _NAMES_SHOWN)} "
                f"for {step - since + 1} steps.",
                "look for a .detach(), or a branch that is no longer taken. To freeze a parameter on purpose, set "
                "requires_grad = False.",
                lost[0].name,
                lost[0],
            )


class NotZeroed:
    """Gradients that stay in `.grad` across an update. Adding up several steps before one update is fine."""

    PATIENCE = 2

    def __init__(self) -> None:
        self._times, self._since = 0, -1
        self._suspect: str | None = None

    def __call__(self, now: Moment) -> Iterator[Alert]:
        # A GAN's halves each take a stray gradient in turn, and clear it before it is used.
        if (name := now.observation.accumulated) != self._suspect:
            self._suspect, self._times = name, 0
        if name is not None and now.moved.get(name):
            self._since = self._since if self._times else now.record.step
            self._times += 1
        if self._times >= self.PATIENCE:
            yield Alert(
                "not_zeroed",
                self._since,
                f"Parameters such as {name} are updated, but their .grad is not cleared, so each step's gradient is "
                "added to all the earlier ones.",
                "call optimizer.zero_grad(), or zero_grad() on each parameter, after every update.",
            )
