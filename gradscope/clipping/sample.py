"""The distribution of a run's norms, in bounded memory."""

import bisect
import math
from dataclasses import dataclass, field

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass
class NormSample:
    """Every norm up to a limit on their number, and from then on an even sample."""

    ascending: list[float] = field(default_factory=list)
    seen: int = 0
    # Each kept norm stands for 2 ** halvings of those seen.
    halvings: int = 0

    def add(self, norm: float, limit: int) -> None:
        if len(self.ascending) >= limit:
            self.ascending, self.halvings = self.ascending[1::2], self.halvings + 1
        # Multiples of the golden ratio spread the sample evenly, whatever period the norms have.
        if self.seen * _GOLDEN_RATIO % 1 < 0.5**self.halvings:
            bisect.insort(self.ascending, norm)
        self.seen += 1

    def percentile(self, percent: float) -> float:
        """As `np.percentile`, of a sample that is not empty."""
        norms = self.ascending
        rank = percent / 100 * (len(norms) - 1)
        below, above = norms[math.floor(rank)], norms[math.ceil(rank)]
        return below + (above - below) * (rank % 1)

    def share_above(self, threshold: float) -> float:
        norms = self.ascending
        return 1 - bisect.bisect_right(norms, threshold) / len(norms)
