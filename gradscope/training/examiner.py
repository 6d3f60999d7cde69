"""Deciding when a step deserves the full diagnosis, and turning what is seen into findings, one for each cause."""

import functools
import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from gradscope.diagnosis import Finding, Report, diagnose
from gradscope.diagnosis.findings import NON_FINITE_KINDS
from gradscope.tracing.source import Locator
from gradscope.training.alerts import Alert, Moment
from gradscope.training.findings import NO_NODE, FindingLog
from gradscope.training.observation import Observation
from gradscope.training.trends import Trends

# A run-away often begins as a spike, this many steps or fewer before it is recognised.
_ONSET_STEPS = 10
_WORTH_A_DIAGNOSIS = {"spike", "exploding", "diverged", "vanishing", "dead", "disconnected"}


def _as_finding(alert: Alert, observation: Observation) -> Finding:
    source = Locator().locate(*(alert.culprit or observation).place)
    node = NO_NODE
    if (trace := observation.trace) is not None:
        node = trace.recording.ids[alert.culprit.node if alert.culprit else trace.passes[-1].root]
    return Finding(alert.kind, node, alert.param, source.file, source.line, alert.message, alert.fix, source)


def _non_finite_alert(observation: Observation, step: int) -> Alert:
    """What can be said of a non-finite gradient or loss with no help from a trace."""
    fix = "check that step's inputs, and the learning rate. To find the line, run it on tensors under gs.trace."
    if observation.trace is not None:
        fix = "look for what wrote to .grad, or left it from an earlier step: it adds up until zero_grad()."
    for kind, test, word in (("nan_gradient", np.isnan, "NaN"), ("inf_gradient", np.isinf, "infinite")):
        for reading in observation.parameters:
            if reading.gradient is not None and (bad := int(np.count_nonzero(test(reading.gradient)))):
                message = f"{bad:,} of the {reading.gradient.size:,} elements of {reading.name}'s gradient are {word}."
                return Alert(kind, step, message, fix, reading.name)
    if observation.loss is None or math.isfinite(observation.loss):
        return Alert(
            "inf_gradient", step, "The global norm is beyond the range of float64.", "lower the learning rate."
        )
    kind = "nan_forward" if math.isnan(observation.loss) else "inf_forward"
    return Alert(kind, step, f"The loss is {observation.loss}.", "look for a log of 0 or an overflow in the loss.")


class Examiner:
    def __init__(self, log: FindingLog) -> None:
        self.log = log
        self._trends = Trends()
        self._suspicions: Counter[str] = Counter()
        self._failure_keys: list[Hashable] = []
        self._has_diagnosed = False

    def _is_due(self, reason: str, always_up_to: int = 1) -> bool:
        """Whether to diagnose. A reason that keeps coming back is followed up ever more rarely."""
        self._suspicions[reason] += 1
        times = self._suspicions[reason]
        return times <= always_up_to or math.log(times, 4).is_integer()

    def _note(self, finding: Finding, step: int) -> Hashable:
        key = finding.kind, finding.file, finding.line
        self.log.note(key, lambda: finding, step, step)
        return key

    def examine_failure(self, observation: Observation, step: int, *, thorough: bool) -> Report:
        """The report on a step whose gradients or loss are not finite."""
        if self._failure_keys and not thorough and (not self._is_due("failure", 16) or _is_spoilt(observation)):
            return Report(tuple(self._repeat(key, step) for key in self._failure_keys))
        report = Report() if observation.trace is None else diagnose(observation.trace)
        causes = [finding for finding in report if finding.kind in NON_FINITE_KINDS]
        if not causes:
            causes = [_as_finding(_non_finite_alert(observation, step), observation)]
            report = Report((*causes, *report), report.notes)
        self._failure_keys = [self._note(finding, step) for finding in causes]
        return report

    def _repeat(self, key: Hashable, step: int) -> Finding:
        entry = self.log.entries[key]
        entry.extend(step, step)
        return entry.finding

    def examine(self, now: Moment, *, thorough: bool) -> Report:
        """The findings that hold at a step with finite gradients."""
        step, observation = now.record.step, now.observation
        alerts = self._trends.alerts(now)
        kinds = {alert.kind for alert in alerts}
        now.record.spike = "spike" in kinds
        self._reconsider(now, kinds)
        due = [kind for kind in sorted(kinds & _WORTH_A_DIAGNOSIS) if self._is_due(kind)]
        diagnosed = Report()
        if observation.trace is not None and (due or thorough or not self._has_diagnosed):
            diagnosed, self._has_diagnosed = diagnose(observation.trace), True
        found = [self._note_diagnosed(finding, step) for finding in diagnosed]
        if observation.loss is not None and not math.isfinite(observation.loss):
            found += self.examine_failure(observation, step, thorough=False)
        for alert in alerts:
            describe = functools.partial(_as_finding, alert, observation)
            found.append(self.log.note(self._key_for(alert.kind), describe, alert.since, step))
        return Report(tuple(dict.fromkeys(found)), diagnosed.notes)

    def _key_for(self, kind: str) -> Hashable:
        """A trend joins the diagnosis' finding of the same kind, which names the line."""
        return next((key for key, entry in self.log.entries.items() if entry.finding.kind == kind), (kind,))

    def _note_diagnosed(self, finding: Finding, step: int) -> Finding:
        if (finding.kind,) in self.log.entries:
            return self._repeat((finding.kind,), step)
        self._note(finding, step)
        return finding

    def _reconsider(self, now: Moment, kinds: set[str]) -> None:
        """Withdraw the findings that this step puts in another light."""
        found = {entry.finding.kind for entry in self.log.entries.values()}
        if "exploding" in kinds and "exploding" not in found:
            onset = now.record.step - _ONSET_STEPS
            self.log.withdraw(lambda entry: entry.finding.kind == "spike" and entry.spans[0][0] >= onset)
            self.log.withdraw(lambda entry: entry.finding.kind == "diverged" and entry.spans[-1][1] >= onset)
        if "disconnected" in found:
            # A parameter that gets a gradient after all is one that sits out some steps.
            self.log.withdraw(lambda e: e.finding.kind == "disconnected" and bool(now.norms.get(e.finding.param or "")))
        if "frozen" in found:
            # And one that moves after all was waiting its turn.
            self.log.withdraw(lambda e: e.finding.kind == "frozen" and now.moved.get(e.finding.param or "", False))


def _is_spoilt(observation: Observation) -> bool:
    """Whether an earlier failure has reached the weights, which makes every later one its symptom."""
    return any(r.weight is not None and not np.isfinite(r.weight).all() for r in observation.parameters)
