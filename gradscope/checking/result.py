"""What a check found, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradscope.display import AMBER, GREEN, RED, Markup, count, number, table, tag

if TYPE_CHECKING:
    from gradscope.tracing.context import TracerContext

Status: TypeAlias = Literal["pass", "fail", "inconclusive"]
# The last three are the reasons for which an element is set aside.
Outcome: TypeAlias = Literal["pass", "fail", "kink", "non_finite", "round_off"]

SAMPLE = np.dtype([("index", "i8"), ("analytic", "f8"), ("numeric", "f8"), ("outcome", "U10")])
_NO_SAMPLES = np.empty(0, SAMPLE)
_SEVERITY = {"pass": 0, "inconclusive": 1, "fail": 2}
_COLOURS = {"pass": GREEN, "inconclusive": AMBER, "fail": RED}
_SHOWN_IN_TEXT = 3


@dataclass(frozen=True, repr=False)
class Check:
    """The verdict on the gradient of one input, or of several that were checked together."""

    # The input's name in `gradcheck`, and the node's in `check_nodes`.
    name: str
    status: Status
    # The node that was checked, or the one that a failure of the whole function was traced to.
    node: int | None = None
    op: str | None = None
    location: str | None = None
    # The position among the node's operands or the function's checked arrays, or None for all together.
    input: int | None = None
    input_name: str | None = None
    # The rule is gradscope's own.
    builtin: bool = False
    # It comes from `gradcheck`.
    whole_function: bool = False
    # Elements and directions that gave a verdict. A complex element counts twice, once for each part.
    checked: int = 0
    directions: int = 0
    # Elements and directions that were set aside.
    kinks: int = 0
    non_finite: int = 0
    round_off: int = 0
    has_nan: bool = False
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    # The worst element, or None for a direction, with both of its values.
    worst_index: tuple[int, ...] | None = None
    analytic: float | None = None
    numeric: float | None = None
    # The shape that a failure takes, such as "sign", and for "factor" the ratio of analytic to numeric.
    pattern: str | None = None
    factor: float | None = None
    message: str = ""
    fix: str = ""
    # A `SAMPLE` row for each element that was tried. Its index is into the flattened input.
    samples: NDArray[Any] = field(default_factory=lambda: _NO_SAMPLES, compare=False)

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def set_aside(self) -> int:
        return self.kinks + self.non_finite + self.round_off

    @property
    def title(self) -> str:
        """What was checked."""
        if self.node is None:
            return self.name
        node = f"{self.op} (node {self.node})"
        if self.whole_function:
            return f"{self.name}, through {node}"
        named = "" if self.name == self.op else f"{self.name} = "
        return named + node + (f", input {self.input_name}" if self.input_name else "")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Check {self.status}: {self.title}. {self.message or _coverage((self,)) + '.'}>"

    def _repr_html_(self) -> str:
        return GradCheckResult((self,))._repr_html_()


@dataclass(frozen=True, repr=False)
class GradCheckResult:
    """The checks of one call. It is true only if it passed."""

    checks: tuple[Check, ...]
    note: str = ""
    # For a whole function that failed: the run that the checks' node ids refer to.
    trace: "TracerContext | None" = field(default=None, compare=False)

    @cached_property
    def status(self) -> Status:
        """The worst of the checks. A built-in rule that sits on a kink or under round-off holds nothing back."""
        if self.failed:
            return "fail"
        doubtful = any(check.has_nan or not check.builtin for check in self.inconclusive)
        return "inconclusive" if doubtful or len(self.inconclusive) == len(self.checks) else "pass"

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def failed(self) -> list[Check]:
        """The checks whose gradient is wrong."""
        return [check for check in self.checks if check.status == "fail"]

    @property
    def inconclusive(self) -> list[Check]:
        """The checks that finite differences could not decide."""
        return [check for check in self.checks if check.status == "inconclusive"]

    @property
    def worst(self) -> Check | None:
        """The check with the worst status and, among those, the largest relative error."""
        return max(self.checks, key=_badness, default=None)

    @cached_property
    def verdicts(self) -> dict[int, Status]:
        """The worst status of each node's checks."""
        verdicts: dict[int, Status] = {}
        for check in self.checks:
            if check.node is not None and _SEVERITY[check.status] >= _SEVERITY[verdicts.get(check.node, "pass")]:
                verdicts[check.node] = check.status
        return verdicts

    @property
    def message(self) -> str:
        """What the worst check found."""
        worst = self.worst
        return self.note if worst is None else self._summary() if self.passed else worst.message

    def __bool__(self) -> bool:
        return self.passed

    def _summary(self) -> str:
        if not self.checks:
            return self.note
        statuses = Counter(check.status for check in self.checks)
        tally = [f"{statuses[status]:,} {word}" for status, word in _PAST_TENSE if statuses[status]]
        error = max(check.max_rel_error for check in self.checks)
        accuracy = f", largest relative error {number(error)}" if self.passed else ""
        return f"{', '.join(tally)}: {_coverage(self.checks)}{accuracy}. {self.note}".rstrip()

    def _problems(self) -> list[tuple[Check, int]]:
        """The checks that need attention, worst first, with the number of times that a loop repeats each."""
        groups: dict[Any, list[Check]] = {}
        for check in [] if self.passed else self.failed or self.inconclusive:
            groups.setdefault((check.location, check.op, check.input, check.name, check.pattern), []).append(check)
        problems = [(max(group, key=_badness), len(group)) for group in groups.values()]
        return sorted(problems, key=lambda problem: _badness(problem[0]), reverse=True)

    def __repr__(self) -> str:
        lines, problems = [f"GradCheckResult: {self.status}. {self._summary()}"], self._problems()
        for check, repeats in problems[:_SHOWN_IN_TEXT]:
            lines += [f"  {_heading(check, repeats)}", f"    {check.message}"]
            lines += [f"    Fix: {check.fix}"] if check.fix else []
        if len(problems) > _SHOWN_IN_TEXT:
            lines.append(f"  and {len(problems) - _SHOWN_IN_TEXT:,} more")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [tag("p", _badge(self.status), " ", self._summary(), style="margin:4px 0")]
        for check, repeats in self._problems()[:_SHOWN_IN_TEXT]:
            lines = [tag("div", tag("b", _heading(check, repeats))), tag("div", check.message)]
            lines += [tag("div", tag("b", "Fix: "), check.fix)] if check.fix else []
            border = f"border-left:3px solid {_COLOURS[check.status]}"
            parts.append(tag("div", *lines, style=f"{border};margin:8px 0;padding:2px 10px;max-width:60em"))
        if self.checks:
            rows = table(_HEADER, map(_row, sorted(self.checks, key=_badness, reverse=True)))
            parts.append(tag("details", tag("summary", count(len(self.checks), "check")), rows))
        return tag("div", *parts)


_PAST_TENSE: tuple[tuple[Status, str], ...] = (("fail", "failed"), ("inconclusive", "inconclusive"), ("pass", "passed"))
_HEADER = ("", "Check", "Elements", "Directions", "Set aside", "Abs. error", "Rel. error", "At", "Analytic", "Numeric")


def _row(check: Check) -> tuple[object, ...]:
    counts = (f"{n:,}" for n in (check.checked, check.directions, check.set_aside))
    errors = number(check.max_abs_error), number(check.max_rel_error)
    where = "–" if check.worst_index is None else list(check.worst_index)
    return _badge(check.status), check.title, *counts, *errors, where, number(check.analytic), number(check.numeric)


def _badness(check: Check) -> tuple[int, bool, float]:
    return _SEVERITY[check.status], not check.builtin and not check.passed, check.max_rel_error


def _badge(status: Status) -> Markup:
    style = f"background:{_COLOURS[status]};color:#fff;border-radius:4px;padding:1px 7px;font-weight:600"
    return tag("span", status, style=style)


def _heading(check: Check, repeats: int) -> str:
    where = f", {check.location}" if check.location else ""
    return check.title + where + (f", and {count(repeats - 1, 'more time')}" if repeats > 1 else "")


def _coverage(checks: tuple[Check, ...]) -> str:
    amounts = {
        "element": sum(check.checked for check in checks),
        "direction": sum(check.directions for check in checks),
    }
    compared = " and ".join(count(n, noun) for noun, n in amounts.items() if n) or "nothing"
    set_aside = sum(check.set_aside for check in checks)
    return f"{compared} compared" + (f", {set_aside:,} set aside" if set_aside else "")
