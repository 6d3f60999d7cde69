"""All the detectors of what shows only over time."""

from gradscope.training.alerts import Alert, Moment
from gradscope.training.norm_trends import Divergence, Drift, Overclipping, Spikes
from gradscope.training.parameter_trends import CutOff, DeadUnits, Frozen, NotZeroed

# The kinds that are only symptoms while another holds.
_EXPLAINS = {
    "not_zeroed": ("spike", "exploding", "diverged", "overclipped"),
    "exploding": ("spike", "diverged", "overclipped"),
    "dead": ("vanishing",),
}


class Trends:
    def __init__(self) -> None:
        self._detectors = NotZeroed(), Drift(), Divergence(), Spikes(), DeadUnits(), Frozen(), CutOff(), Overclipping()

    def alerts(self, now: Moment) -> list[Alert]:
        found = [alert for detect in self._detectors for alert in detect(now)]
        explained = {kind for alert in found for kind in _EXPLAINS.get(alert.kind, ())}
        return [alert for alert in found if alert.kind not in explained]
