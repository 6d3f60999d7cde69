"""The route that most of a parameter's gradient takes from the loss, and the gain along it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import MOVES, SCALINGS, SUMS
from gradscope.display import number

# Routes soon merge, so a few tell all there is to tell, and the cost stays linear.
_ROUTES = 12
_FEWEST_STEPS = 3
_HIGHEST_DEGREE = 3.5


class Routes:
    def __init__(self, ev: Evidence) -> None:
        self.ev = ev
        self._next: dict[int, int | None] = {}

    def _main_user(self, j: int) -> int | None:
        ev = self.ev
        users = [i for i in ev.users(j) if i not in ev.penalties] or ev.users(j)
        if len(users) < 2:
            return users[0] if users else None
        shares = [0 if (share := ev.share(i, j)) is None else stats.norm(share) for i in users]
        # Of a weight's many uses, take the earliest that matters: its route is the longest.
        enough = max(shares) * (0.03 if len(users) > 4 else 1)
        return next((i for i, share in zip(users, shares, strict=True) if share >= enough), users[0])

    def from_parameters(self, params: Iterable[int]) -> Iterator[list[int]]:
        """Routes that end at the loss, from the parameters used earliest. Those that add little are left out."""
        ev, given = self.ev, 0
        for p in sorted(params, key=lambda p: min(ev.consumers[p], default=0)):
            if given == _ROUTES:
                return
            route = [p]
            while not (route[-1] in self._next and len(route) < 6):
                if route[-1] not in self._next:
                    self._next[route[-1]] = self._main_user(route[-1])
                if (following := self._next[route[-1]]) is None:
                    given += 1
                    yield route
                    break
                route.append(following)


class Stretch(NamedTuple):
    """A part of a route over which a repeated step multiplies the gradient, going backward, by 10**decades."""

    nodes: list[int]
    steps: int
    decades: float

    @property
    def rate(self) -> str:
        """The gain of one step, with digits enough to tell it from 1."""
        rate = 10 ** (self.decades / self.steps)
        return f"{rate:.{1 - math.floor(math.log10(abs(rate - 1)))}f}" if 0 < abs(rate - 1) < 0.01 else number(rate)

    @property
    def total(self) -> str:
        return f"a factor of 1e{self.decades:.0f}"


def may_compound(ev: Evidence, sign: int, decades: float) -> bool:
    """A quick test: whether any op's gradient differs that much between an earlier and a later call."""
    flowing = np.flatnonzero(ev.norm > 0)
    ops, levels = np.array(ev.ops)[flowing], sign * np.log10(ev.norm[flowing])
    series = (levels[ops == op] for op in set(ev.ops))
    return any(len(x) > _FEWEST_STEPS and (np.maximum.accumulate(x) - x).max() >= decades for x in series)


def _is_polynomial(levels: NDArray[np.float64]) -> bool:
    """Whether log gains come from adding up, as in a loss over all steps. Nearly all of that falls in one half."""
    total, half = levels[0] - levels[-1], levels[0] - levels[len(levels) // 2]
    return bool(total < _HIGHEST_DEGREE * math.log10(len(levels)) and min(half, total - half) < total / 4)


def compounding(ev: Evidence, route: list[int], sign: int) -> Stretch | None:
    """The stretch with the most growth (`sign` 1) or decay (-1).

    Gradients are compared only between calls of the same op, which have the same units. The largest single step
    counts for no more than twice the next, so that a change of units on the way is not taken for compounding.
    """
    repeats = defaultdict(list)
    for position, i in enumerate(route):
        if ev.norm[i] > 0 and ev.operands[i]:
            repeats[ev.site(i)].append(position)
    looped = max(map(len, repeats.values()), default=0) > _FEWEST_STEPS
    if not looped:
        # The layers may be written out, each on a line of its own.
        positions = sorted(position for site in repeats.values() for position in site)
        repeats = defaultdict(list)
        for position in positions:
            if ev.ops[route[position]] not in MOVES:
                repeats[0, 0, ev.ops[route[position]]].append(position)
    found = []
    for positions in repeats.values():
        levels = sign * np.log10(ev.norm[[route[position] for position in positions]])
        end = int((np.maximum.accumulate(levels) - levels).argmax())
        start = int(levels[: end + 1].argmax())
        # In a table that is filled cell by cell, the gradient dips and recovers with no effect on the whole.
        lasts = not looped or levels[0] - levels[-1] > (levels[start] - levels[end]) / 2
        if end - start >= _FEWEST_STEPS and lasts and not _is_polynomial(levels[start : end + 1]):
            gains = np.sort(-np.diff(levels[start : end + 1]))
            decades = float(gains[:-1].sum() + min(gains[-1], 2 * gains[-2]))
            found.append(Stretch(route[positions[start] : positions[end] + 1], end - start, sign * decades))
    best = max(found, key=lambda stretch: abs(stretch.decades), default=None)
    if best is None:
        return None
    # An op may run several times in each turn of the loop, so the steps are counted by one that runs least.
    alike = [stretch for stretch in found if 0.8 < len(stretch.nodes) / len(best.nodes) < 1.25]
    turn = max(len(stretch.nodes) / stretch.steps for stretch in alike)
    return best._replace(steps=round(len(best.nodes) / turn))


def is_undone(ev: Evidence, tail: list[int], decades: float) -> bool:
    """Whether one op on the way to the loss, such as a log, takes back half of a gain of 10**decades."""
    # A factor on the scalar loss undoes nothing.
    steps = [(j, i) for j, i in pairwise(tail) if not (ev.ops[i] in SCALINGS | SUMS and ev.size(i) == 1)]
    return any(np.log10(ev.norm[i] / ev.norm[j]) * np.sign(decades) > abs(decades) / 2 for j, i in steps)


def multipliers(ev: Evidence, stretch: Stretch) -> list[int]:
    """The calls of the expression that contributes most to a stretch's gain, on the line that contributes most."""
    sites: dict[object, float] = defaultdict(float)
    calls = defaultdict(list)
    for j, i in pairwise(stretch.nodes):
        if ev.norm[i] and ev.norm[j]:
            # A mean divides each element's gradient by the count, of which the norm shows only the root.
            sizes = ev.flow["rms"] if ev.ops[i] == "mean" else ev.norm
            sites[ev.site(i)] += math.copysign(1, stretch.decades) * float(np.log(sizes[j]) - np.log(sizes[i]))
            calls[ev.site(i)].append(i)
    line_of = {site: str(ev.recording.source(nodes[0])) for site, nodes in calls.items()}
    lines: dict[str, float] = defaultdict(float)
    for site, line in line_of.items():
        lines[line] += sites[site]
    # An index multiplies nothing, and an op that runs once is no part of a loop.
    working = [site for site, nodes in calls.items() if ev.ops[nodes[0]] not in MOVES] or list(calls)
    looped = [site for site in working if len(calls[site]) > 1 and lines[line_of[site]] > 0]
    return calls[max(looped or working, key=lambda site: (lines[line_of[site]], sites[site]))]
