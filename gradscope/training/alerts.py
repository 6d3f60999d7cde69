"""What the detectors of trends are given, and what they give back."""

from dataclasses import dataclass
from typing import NamedTuple

from gradscope.clipping.strategies import Strategy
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
