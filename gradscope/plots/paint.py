"""What a drawing says about each node or group: its colour and number in each mode, its finding and its marks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.diagnosis.findings import NON_FINITE_KINDS, SEVERE_KINDS, Finding, Report
from gradscope.display import percent
from gradscope.plots.measures import Gradients, non_finite_values
from gradscope.plots.palette import DIVERGING, SEQUENTIAL, VERDICTS, Scale, brief, decades
from gradscope.tracing.folding import Folding

# A colour, or None for a node that has nothing to show, and a short text.
Paint = tuple[str | None, str]

_GAIN = Scale("Gain", DIVERGING, -1, 1)
_ZEROS = Scale("Zero share", SEQUENTIAL, 0, 1, log=False)
_CHANGE = Scale("Change from baseline", DIVERGING, -2, 2)
_VERDICTS_WORST_LAST = (None, *VERDICTS)
_STRIP_COLOURS = 24
_BLANK: Paint = (None, "")


def tone_of(finding: Finding) -> str:
    return "bad" if finding.kind in SEVERE_KINDS else "warning"


def _ratio(scale: Scale, above: float | None, below: float | None) -> Paint:
    if above is None or not below:
        return _BLANK
    ratio = above / below
    return scale.colour(ratio), f"×{brief(ratio)}" if math.isfinite(ratio) else brief(ratio)


@dataclass(frozen=True, eq=False)
class Painter:
    """All that is known of a trace's nodes. A box is painted from `members`: its ops and the leaves they first use."""

    folding: Folding
    gradients: Gradients
    # As recorded, before any clipping was tried. They fix the colour scale, so that a clip changes the colours.
    recorded: Gradients
    baseline: Gradients | None = None
    report: Report = field(default_factory=Report)
    verdicts: Mapping[int, str] = field(default_factory=dict)
    # The nodes whose values are not finite.
    spoiled: Sequence[int] = ()

    def with_report(self, report: Report) -> "Painter":
        return replace(self, report=report, spoiled=non_finite_values(self.folding.recording, report).tolist())

    @cached_property
    def size_scale(self) -> Scale:
        return Scale("Gradient norm", SEQUENTIAL, *decades(self.recorded.positive()))

    @cached_property
    def _finding_ranks(self) -> NDArray[np.intp]:
        """For each node, the index of its worst finding, or one past the last."""
        ranks = np.full(len(self.recorded.norms), len(self.report))
        for rank, finding in reversed(list(enumerate(self.report))):
            ranks[[finding.node, *finding.nodes]] = rank
        return ranks

    @cached_property
    def _verdict_ranks(self) -> NDArray[np.intp]:
        ranks = np.zeros(len(self.recorded.norms), np.intp)
        ranks[list(self.verdicts)] = [_VERDICTS_WORST_LAST.index(verdict) for verdict in self.verdicts.values()]
        return ranks

    @cached_property
    def _non_finite(self) -> NDArray[np.bool_]:
        marked = ~np.isfinite(self.gradients.norms)
        marked[list(self.spoiled)] = True
        for finding in self.report:
            if finding.kind in NON_FINITE_KINDS:
                marked[[finding.node, *finding.nodes]] = True
        return marked

    def legends(self) -> dict[str, dict[str, Any]]:
        legends = {"size": self.size_scale.legend(), "gain": _GAIN.legend(), "zeros": _ZEROS.legend()}
        legends["verdict"] = {"title": "Check verdict", "swatches": VERDICTS}
        return legends | ({"change": _CHANGE.legend()} if self.baseline else {})

    def size(self, i: int) -> Paint:
        norm = self.gradients.norm(i)
        return _BLANK if norm is None else (self.size_scale.colour(norm), brief(norm))

    def largest(self, members: NDArray[np.intp]) -> Paint:
        sizes = np.where(self.gradients.reached[members], self.gradients.norms[members], -1)
        return self.size(int(members[sizes.argmax()]))

    def strip(self, members: NDArray[np.intp]) -> list[str | None]:
        """The colours of the largest gradient in each stretch of a group's ops: a glimpse of what is folded away."""
        ops = members[self.folding.is_op[members]]
        return [self.largest(part)[0] for part in np.array_split(ops, min(len(ops), _STRIP_COLOURS))]

    def output_of(self, members: NDArray[np.intp]) -> int:
        """The member that speaks for a box: the last with a gradient."""
        reached = members[self.gradients.reached[members]]
        return int((reached if reached.size else members)[-1])

    def worst_finding(self, members: NDArray[np.intp]) -> Finding | None:
        rank = int(self._finding_ranks[members].min())
        return self.report[rank] if rank < len(self.report) else None

    def verdict(self, members: NDArray[np.intp]) -> str | None:
        return _VERDICTS_WORST_LAST[int(self._verdict_ranks[members].max())]

    def describe(self, members: NDArray[np.intp], main_input: int | None) -> dict[str, Any]:
        """The gain of a box is the gradient's norm at `main_input` over that at its output."""
        output, gradients = self.output_of(members), self.gradients
        norm, zeros, verdict = gradients.norm(output), float(gradients.zero_fractions[output]), self.verdict(members)
        paints = {
            "size": self.size(output),
            "gain": _BLANK if main_input is None else _ratio(_GAIN, gradients.norm(main_input), norm),
            "zeros": _BLANK if norm is None else (_ZEROS.colour(zeros), percent(zeros)),
            "verdict": (VERDICTS[verdict], "unsure" if verdict == "inconclusive" else verdict) if verdict else _BLANK,
            "change": _ratio(_CHANGE, norm, self.baseline.norm(output) if self.baseline else None),
        }
        finding = self.worst_finding(members)
        return {
            "paints": paints,
            "nonFinite": bool(self._non_finite[members].any()),
            "finding": finding and {"kind": finding.kind, "tone": tone_of(finding)},
            "verdict": verdict,
        }
