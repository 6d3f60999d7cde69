"""What happens when a step ends: its statistics are taken, it is examined and clipped, and it joins the history."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import Array, is_gpu_array
from gradscope.clipping.clipper import GradientClipper
from gradscope.clipping.results import ClippingResults
from gradscope.diagnosis import Report
from gradscope.training.alerts import Moment
from gradscope.training.examiner import Examiner
from gradscope.training.findings import FindingLog
from gradscope.training.history import History, StepRecord
from gradscope.training.measure import start_measuring, start_update_ratios, unmeasured
from gradscope.training.observation import Observation, Reading
from gradscope.training.traces import KeptTraces

# Above this many gradient elements, all statistics but norms would slow a step noticeably. They are
# then taken at every few steps, and whenever the global norm jumps or is not finite. The period is a prime, so that
# it does not keep time with gradient accumulation or alternating updates.
_SMALL_MODEL, _CLOSE_LOOK_EVERY = 100_000, 7


class Outcome(NamedTuple):
    record: StepRecord
    # The findings that hold at this step.
    report: Report
    clipping: ClippingResults


def _with_gradients(readings: list[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading.gradient is not None and reading.gradient.size]


def _start_close_look(observation: Observation) -> stats.Pending:
    """All readings that have a gradient, with what they say of units now on the host, and an entry for each."""
    readings = _with_gradients(observation.look_closely())

    def finish(entries: NDArray[Any], masks: list[Any], shares: list[Any]) -> tuple[list[Reading], NDArray[Any]]:
        for reading, silent, share in zip(readings, masks, shares, strict=True):
            reading.silent, reading.saturated_fraction = silent, None if share is None else float(share)
        entries["dead_fraction"] = [np.nan if x is None else np.count_nonzero(x) / x.size for x in masks]
        entries["saturated_fraction"] = shares
        return readings, entries

    units = [stats.Pending([r.silent for r in readings]), stats.Pending([r.saturated_fraction for r in readings])]
    return stats.together([start_measuring([reading.gradient for reading in readings]), *units], finish)


class Recorder:
    def __init__(self, history: History, log: FindingLog, traces: KeptTraces) -> None:
        self.history, self.log, self.traces = history, log, traces
        self._examiner = Examiner(log)
        # By parameter: its value at the latest step, and its row among that step's entries.
        self._weights: dict[str, tuple[Array, int | None]] = {}
        self._looked_closely = True
        # The parameters that an update has been seen to change.
        self._movers: set[str] = set()

    def _follow_weights(self, observation: Observation, rows: dict[str, int]) -> stats.Pending:
        """Give the step before the size of the update that followed it, and say which parameters moved."""
        earlier, ratios_found, updates, moved = self._weights, {}, {}, {}
        self._weights = {r.name: (r.weight, rows.get(r.name)) for r in observation.parameters if r.weight is not None}
        for name, (weight, _) in self._weights.items():
            before, _ = earlier.get(name, (None, None))
            if before is not None and before.shape == weight.shape and is_gpu_array(before) == is_gpu_array(weight):
                if before is weight:
                    ratios_found[name] = 0.0
                elif self._looked_closely or name not in self._movers:
                    updates[name] = before, weight
                else:
                    moved[name] = True

        def finish(found: list[float]) -> dict[str, bool]:
            ratios_found.update(zip(updates, found, strict=True))
            ratios = self.history[-1].entries["update_ratio"] if self.history else np.empty(0)
            for name, ratio in ratios_found.items():
                if (row := earlier[name][1]) is not None and row < len(ratios):
                    ratios[row] = ratio
            self._movers.update(name for name, ratio in ratios_found.items() if ratio != 0)
            return moved | {name: ratio != 0 for name, ratio in ratios_found.items()}

        return stats.together([start_update_ratios(list(updates.values()))], finish)

    def add(self, observation: Observation, clipper: GradientClipper | None, policy: str, *, thorough: bool) -> Outcome:
        """Record a step. `policy` is the debugger's `on_nonfinite`, and `thorough` forces the diagnosis."""
        step, readings = self.history.steps, _with_gradients(observation.parameters)
        gradients, rows = [r.gradient for r in readings], {r.name: row for row, r in enumerate(readings)}
        is_due = step % _CLOSE_LOOK_EVERY == 0 or sum([g.size for g in gradients]) <= _SMALL_MODEL
        # Everything is started before anything is read, so that a GPU is waited for once.
        terms, sizes, moved, close_look = stats.settle(
            stats.Pending(observation.loss_terms),
            stats.start_norms(gradients),
            self._follow_weights(observation, rows),
            _start_close_look(observation) if is_due else stats.Pending([]),
        )
        loss = observation.loss = sum([float(term.item()) for term in terms]) if terms else observation.loss
        norms = dict(zip(rows, sizes, strict=True))
        norm = math.nan if any(map(math.isnan, sizes)) else math.hypot(*sizes)
        if not is_due and not norm <= 2 * self.history[-1].global_norm:
            (close_look,) = stats.settle(_start_close_look(observation))
        self._looked_closely = bool(close_look)
        readings, entries = close_look or (readings, unmeasured(gradients, sizes))
        entries["series"] = [self.history.number(reading.name, reading.kind) for reading in readings]
        record = StepRecord(step, math.nan if loss is None else loss, norm, norm, entries=entries)
        record.failed = not math.isfinite(norm)
        record.skipped = record.failed and policy == "skip"
        clipping = ClippingResults()
        if clipper is not None and not record.failed:
            known = dict(zip(map(id, gradients), sizes, strict=True))
            clipping = clipper.clip_gathered(
                observation.gradients, [known.get(id(g), 0.0) for g in observation.gradients.arrays]
            )
            record.clipped = any(result.was_clipped for result in clipping)
            record.clipped_norm = clipping.clipped_norm if record.clipped else norm
            record.threshold = clipping.threshold or math.nan
        try:
            if record.failed:
                report = self._examiner.examine_failure(observation, step, thorough=thorough or policy == "raise")
            else:
                moment = Moment(record, observation, readings, norms, moved, clipper.strategy if clipper else None)
                report = self._examiner.examine(moment, thorough=thorough)
        finally:
            # A diagnosis can be slow enough to be interrupted. The step has happened all the same.
            self.history.append(record)
            if observation.trace is not None:
                self.traces.add(step, observation.trace, failed=record.failed)
        return Outcome(record, report, clipping)
