"""Findings that know their steps, the log that reports each of them once, and the error that stops a loop."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields, replace

from gradscope.diagnosis.findings import KINDS, Finding, Report
from gradscope.display import count
from gradscope.errors import GradscopeError
from gradscope.tracing.context import TracerContext

TREND_KINDS = ("spike", "exploding", "diverged", "vanishing", "dead", "frozen", "overclipped", "not_zeroed")
ALL_KINDS = tuple(dict.fromkeys(KINDS + TREND_KINDS))
# The `node` of a finding about a step that has no trace.
NO_NODE = -1
_MAX_SPANS = 1000
_SHOWN_SPANS = 5

Span = tuple[int, int]


class GradientError(GradscopeError, RuntimeError, FloatingPointError):
    """A non-finite gradient or a breakpoint stopped the loop before the update.

    `step` is its number, `trace` its trace (None after `record`) and `report` its diagnosis.
    """

    def __init__(self, message: str, step: int = 0, trace: TracerContext | None = None, report: Report | None = None):
        super().__init__(message)
        self.step, self.trace, self.report = step, trace, Report() if report is None else report


@dataclass(frozen=True, repr=False)
class RunFinding(Finding):
    """A finding and the steps that it held at. Its message and `node` describe the first of them."""

    # The first and last step of each unbroken stretch. Of very many, only the early ones and the latest are listed.
    spans: tuple[Span, ...] = ()
    # The number of steps, listed or not.
    count: int = 0

    @property
    def step(self) -> int:
        return self.spans[0][0]

    @property
    def last_step(self) -> int:
        return self.spans[-1][1]

    @property
    def steps(self) -> list[int]:
        return [step for first, last in self.spans for step in range(first, last + 1)]

    @property
    def when(self) -> str:
        """The steps in words."""
        spans = [str(first) if first == last else f"{first}–{last}" for first, last in self.spans]
        if len(spans) > _SHOWN_SPANS:
            return f"{count(self.count, 'step')}: {', '.join(spans[: _SHOWN_SPANS - 1])}, …, {spans[-1]}"
        return f"{'step' if self.count == 1 else 'steps'} {', '.join(spans)}"

    def _place(self) -> str:
        return f"{self.when} · {self.source}"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  At {self.when}."


class RunFindings(list[RunFinding]):
    """A run's findings in the order of their discovery."""

    def __repr__(self) -> str:
        return repr(Report(tuple(self)))

    def _repr_html_(self) -> str:
        return Report(tuple(self))._repr_html_()


@dataclass
class LoggedFinding:
    finding: Finding
    spans: list[Span] = field(default_factory=list)
    count: int = 0

    def extend(self, first: int, last: int) -> None:
        """Add the steps from `first` to `last`, the latest step."""
        kept = len(self.spans)
        while kept and self.spans[kept - 1][1] >= first - 1:
            kept -= 1
            first = min(first, self.spans[kept][0])
        self.count += last - first + 1 - sum(end - start + 1 for start, end in self.spans[kept:])
        self.spans[min(kept, _MAX_SPANS - 1) :] = [(first, last)]

    def with_steps(self) -> RunFinding:
        values = {f.name: getattr(self.finding, f.name) for f in fields(Finding)}
        return RunFinding(**values, spans=tuple(self.spans), count=self.count)


@dataclass
class FindingLog:
    """One entry for each cause, under a key that is the same whenever the cause comes back."""

    entries: dict[Hashable, LoggedFinding] = field(default_factory=dict)

    def note(self, key: Hashable, describe: Callable[[], Finding], first: int, last: int) -> Finding:
        """Record that a cause held from one step to another. It is described only when it is new."""
        entry = self.entries.get(key) or LoggedFinding(describe())
        entry.extend(first, last)
        self.entries[key] = entry
        return entry.finding

    def withdraw(self, is_mistaken: Callable[[LoggedFinding], bool]) -> None:
        """Forget findings that later steps have shown in another light."""
        self.entries = {key: entry for key, entry in self.entries.items() if not is_mistaken(entry)}

    def findings(self) -> RunFindings:
        return RunFindings(entry.with_steps() for entry in list(self.entries.values()))

    def copy(self) -> "FindingLog":
        return FindingLog({key: replace(entry, spans=entry.spans[:]) for key, entry in self.entries.copy().items()})
