"""Conditions that stop a loop at the step where they hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradscope.diagnosis.findings import KINDS, NON_FINITE_KINDS, Finding
from gradscope.display import number
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.settings import checked_count, checked_number, positive
from gradscope.tracing.context import TracerContext
from gradscope.training.findings import ALL_KINDS
from gradscope.training.history import StepRecord


@dataclass(eq=False, repr=False)
class Breakpoint:
    """Stops at a step where any of its conditions holds. Make one with `GradientDebugger.break_when`."""

    kind: str | None = None
    norm_above: float | None = None
    norm_below: float | None = None
    step: int | None = None
    test: Callable[[TracerContext], Any] | None = None

    def __post_init__(self) -> None:
        if not self._conditions():
            raise ArgumentError("break_when needs a condition: kind=, norm_above=, norm_below=, step= or test=.")
        if self.kind is not None and self.kind not in ALL_KINDS:
            raise ArgumentError(f"There is no finding of kind {self.kind!r}. The kinds are: {', '.join(ALL_KINDS)}.")
        if self.norm_above is not None:
            self.norm_above = checked_number("norm_above", self.norm_above, "a number from 0 up", lambda x: x >= 0)
        if self.norm_below is not None:
            self.norm_below = positive("norm_below", self.norm_below)
        if self.step is not None:
            self.step = checked_count("step", self.step)
        if self.test is not None and not callable(self.test):
            raise ArgumentTypeError('test is a function of the trace, such as lambda t: t.node("h").grad_norm > 10.')

    def _conditions(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def needs_diagnosis(self) -> bool:
        """Whether only the full diagnosis of every step can tell when it holds."""
        return self.kind in KINDS and self.kind not in NON_FINITE_KINDS

    def reason(self, record: StepRecord, findings: Sequence[Finding], trace: TracerContext | None) -> str | None:
        """Why to stop at a step, or None."""
        norm = record.global_norm
        if record.step == self.step:
            return "it is the step that was asked for"
        if any(finding.kind == self.kind for finding in findings):
            return f"it has a finding of kind {self.kind!r}"
        if self.norm_above is not None and norm > self.norm_above:
            return f"the global norm, {number(norm)}, is above {number(self.norm_above)}"
        if self.norm_below is not None and norm < self.norm_below:
            return f"the global norm, {number(norm)}, is below {number(self.norm_below)}"
        if self.test is not None and trace is not None and self.test(trace):
            return "the test is true of its trace"
        return None

    def __repr__(self) -> str:
        return f"Breakpoint({', '.join(f'{name}={value!r}' for name, value in self._conditions().items())})"
