"""What happens when a step ends: its statistics are taken, it is examined and clipped, and it joins the history."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import Array
from gradscope.clipping.clipper import GradientClipper
from gradscope.clipping.results import ClippingResults
from gradscope.diagnosis import Report
from gradscope.training.examiner import Examiner
from gradscope.training.findings import FindingLog
from gradscope.training.history import History, StepRecord
from gradscope.training.measure import measure, unmeasured, update_ratio
from gradscope.training.observation import Observation, Reading
from gradscope.training.traces import KeptTraces
from gradscope.training.trends import Moment

# Above this many gradient elements, all statistics but norms and update ratios would slow a step noticeably. They are
# then taken at every few steps, and whenever the global norm jumps or is not finite.
_SMALL_MODEL, _CLOSE_LOOK_EVERY = 100_000, 4


class Outcome(NamedTuple):
    record: StepRecord
    # The findings that hold at this step.
    report: Report
    clipping: ClippingResults


def _with_gradients(readings: list[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading.gradient is not None and reading.gradient.size]


def _measure(readings: list[Reading]) -> NDArray[Any]:
    entries = measure([reading.gradient for reading in readings])
    entries["dead_fraction"] = [
        np.nan if r.silent is None else int(np.count_nonzero(r.silent)) / r.silent.size for r in readings
    ]
    entries["saturated_fraction"] = [r.saturated_fraction for r in readings]
    return entries


class Recorder:
    def __init__(self, history: History, log: FindingLog, traces: KeptTraces) -> None:
        self.history, self.log, self.traces = history, log, traces
        self._examiner = Examiner(log)
        # By parameter: its value at the latest step, and its row among that step's entries.
        self._weights: dict[str, tuple[Array, int | None]] = {}

    def _deserves_a_close_look(self, gradients: list[Array], norm: float) -> bool:
        if self.history.steps % _CLOSE_LOOK_EVERY == 0 or sum([g.size for g in gradients]) <= _SMALL_MODEL:
            return True
        return not norm <= 2 * self.history[-1].global_norm

    def _follow_weights(self, observation: Observation, rows: dict[str, int]) -> dict[str, bool]:
        """Give the step before the size of the update that followed it, and say which parameters moved."""
        earlier, moved = self._weights, {}
        self._weights = {r.name: (r.weight, rows.get(r.name)) for r in observation.parameters if r.weight is not None}
        ratios = self.history[-1].entries["update_ratio"] if self.history else np.empty(0)
        for name, (weight, _) in self._weights.items():
            before, row = earlier.get(name, (None, None))
            if before is not None and before.shape == weight.shape:
                ratio = update_ratio(before, weight)
                moved[name] = ratio != 0
                if row is not None and row < len(ratios):
                    ratios[row] = ratio
        return moved

    def add(self, observation: Observation, clipper: GradientClipper | None, policy: str, *, thorough: bool) -> Outcome:
        """Record a step. `policy` is the debugger's `on_nonfinite`, and `thorough` forces the diagnosis."""
        step, loss = self.history.steps, observation.loss
        readings = _with_gradients(observation.parameters)
        gradients = [reading.gradient for reading in readings]
        norms = dict(zip([reading.name for reading in readings], stats.norms(gradients), strict=True))
        norm = math.nan if any(map(math.isnan, norms.values())) else math.hypot(*norms.values())
        if self._deserves_a_close_look(gradients, norm):
            readings = _with_gradients(observation.look_closely())
            entries = _measure(readings)
        else:
            entries = unmeasured(gradients, list(norms.values()))
        entries["series"] = [self.history.number(reading.name, reading.kind) for reading in readings]
        moved = self._follow_weights(observation, {name: row for row, name in enumerate(norms)})
        record = StepRecord(step, math.nan if loss is None else loss, norm, norm, entries=entries)
        clipping = ClippingResults()
        if not math.isfinite(norm):
            record.failed, record.skipped = True, policy == "skip"
            report = self._examiner.examine_failure(observation, step, thorough=thorough or policy == "raise")
        else:
            if clipper is not None:
                clipping = clipper.clip_gathered(observation.gradients)
                record.clipped = any(result.was_clipped for result in clipping)
                record.clipped_norm = clipping.clipped_norm if record.clipped else norm
                record.threshold = clipping.threshold or math.nan
            moment = Moment(record, observation, readings, norms, moved, clipper.strategy if clipper else None)
            report = self._examiner.examine(moment, thorough=thorough)
        self.history.append(record)
        if observation.trace is not None:
            self.traces.add(step, observation.trace, failed=record.failed)
        return Outcome(record, report, clipping)
