"""What clipping did."""

import math
from dataclasses import dataclass

from gradscope import display


@dataclass(slots=True)
class ClippingResult:
    """What clipping did to one gradient, in L2 norms. A plain array's `tensor_id` is its position."""

    tensor_id: int
    original_norm: float
    clipped_norm: float
    was_clipped: bool

    def _repr_html_(self) -> str:
        return ClippingResults([self])._repr_html_()


class ClippingResults(list[ClippingResult]):
    """The results of one call: a list that also knows the gradients' names and the limit on their global norm."""

    names: list[str | None] | None = None
    threshold: float | None = None

    @property
    def original_norm(self) -> float:
        """The global norm before clipping."""
        return math.hypot(*[result.original_norm for result in self])

    @property
    def clipped_norm(self) -> float:
        """The global norm after clipping."""
        return math.hypot(*[result.clipped_norm for result in self])

    def __repr__(self) -> str:
        if len(self) <= 4:
            return super().__repr__()
        return f"<ClippingResults: {self._summary()}>"

    def _summary(self) -> str:
        clipped = sum(result.was_clipped for result in self)
        norms = f"{display.number(self.original_norm)} → {display.number(self.clipped_norm)}"
        return f"{clipped:,} of {display.count(len(self), 'gradient')} clipped, global norm {norms}"

    def _repr_html_(self) -> str:
        rows = [
            (
                name or result.tensor_id,
                display.number(result.original_norm),
                display.number(result.clipped_norm),
                "yes" if result.was_clipped else "no",
            )
            for name, result in zip(self.names or [None] * len(self), self, strict=False)
        ]
        return display.tag("div", self._summary(), display.table(("tensor", "norm", "after", "clipped"), rows))


@dataclass(frozen=True)
class ClippingStats:
    """A clipper's totals. `avg_clip_ratio` is the mean of `clipped_norm / original_norm` over what was clipped."""

    total_clip_calls: int = 0
    total_tensors_processed: int = 0
    total_clipped: int = 0
    avg_clip_ratio: float = 1.0

    def after(self, results: ClippingResults) -> "ClippingStats":
        """These totals and one more call."""
        ratios = [r.clipped_norm / r.original_norm if r.original_norm else 1.0 for r in results if r.was_clipped]
        clipped = self.total_clipped + len(ratios)
        mean = (self.avg_clip_ratio * self.total_clipped + sum(ratios)) / clipped if clipped else 1.0
        return ClippingStats(self.total_clip_calls + 1, self.total_tensors_processed + len(results), clipped, mean)

    def _repr_html_(self) -> str:
        counts = [f"{n:,}" for n in (self.total_clip_calls, self.total_tensors_processed, self.total_clipped)]
        header = ("calls", "gradients", "clipped", "mean ratio when clipped")
        return display.table(header, [(*counts, display.number(self.avg_clip_ratio))])
