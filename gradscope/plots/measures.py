"""The numbers that drawings show for each node of a trace, and for the same nodes in a baseline."""

import copy
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.diagnosis import Report
from gradscope.tracing.context import TracerContext
from gradscope.tracing.folding import Folding, fold
from gradscope.tracing.recording import Recording
from gradscope.tracing.replay import require_trace

# An op's gradient this far below those on both sides of it is what round-off left of terms that cancel.
_CANCELLED = 1e-5
_ADDS_A_BIAS = ("add", "linear", "conv1d", "conv2d")


@dataclass(frozen=True, eq=False)
class Gradients:
    """Arrays by node id. Where no gradient came, `reached` is False and the numbers are 0."""

    reached: NDArray[np.bool_]
    norms: NDArray[np.float64]
    zero_fractions: NDArray[np.float64]
    # Fit for a logarithmic scale: finite, and neither zero nor a lone dip such as that of the maximum in a softmax.
    plottable: NDArray[np.bool_]

    @classmethod
    def of(cls, t: TracerContext, folding: Folding) -> "Gradients":
        flow, size = t.flow(), len(t.recording)
        reached, norms, zero_fractions = np.zeros(size, bool), np.zeros(size), np.zeros(size)
        reached[flow["node"]] = True
        norms[flow["node"]] = flow["norm"]
        zero_fractions[flow["node"]] = flow["zero_fraction"]
        below, above = np.zeros(size), np.zeros(size)
        np.fmax.at(below, folding.tails, norms[folding.heads])
        np.fmax.at(above, folding.heads, norms[folding.tails])
        # A bias gets a plain sum, which only cancelling can make that small. One on attention's keys always is.
        nodes = t.recording.nodes
        for i in np.flatnonzero(~folding.is_op & reached & (norms <= _CANCELLED * below)).tolist():
            if len(nodes[i].shape) == 1 and nodes[t.recording.consumers[i][0]].op.name in _ADDS_A_BIAS:
                above[i] = below[i]
        return cls(reached, norms, zero_fractions, np.isfinite(norms) & (norms > _CANCELLED * np.minimum(below, above)))

    @classmethod
    def of_baseline(cls, baseline: TracerContext | None, t: TracerContext) -> "Gradients | None":
        """The gradients of a baseline, if there is one, by the ids of the matching nodes of `t`."""
        if baseline is None:
            return None
        require_trace(baseline, "baseline=").require_backward()
        theirs, matches = cls.of(baseline, fold(baseline)), matching_nodes(t.recording, baseline.recording)
        matched = {name: array[matches] for name, array in vars(theirs).items()}
        for array in matched.values():
            array[matches < 0] = 0
        return cls(**matched)

    def with_final_gradients(self, t: TracerContext) -> "Gradients":
        """These, for a trace that differs only by a clip of its parameters. It spares measuring every node again."""
        ids, summary = list(t.final_gradients), stats.summarize(list(t.final_gradients.values()))
        changed = copy.deepcopy(self)
        changed.norms[ids], changed.zero_fractions[ids] = summary["norm"], summary["zero_fraction"]
        changed.plottable[ids] &= summary["finite"] & (summary["norm"] > 0)
        return changed

    def norm(self, i: int) -> float | None:
        return float(self.norms[i]) if self.reached[i] else None

    def positive(self) -> NDArray[np.float64]:
        return self.norms[self.plottable]


def non_finite_values(recording: Recording, report: Report) -> NDArray[np.intp]:
    """The nodes whose values hold a NaN or an infinity, from the first that did harm. A -inf mask alone does none."""
    births = [i for found in report if found.kind in ("nan_forward", "inf_forward") for i in (found.node, *found.nodes)]
    later = np.arange(min(births, default=len(recording)), len(recording))
    return later[~np.isfinite(stats.norms([recording.local_value(i) for i in later.tolist()]))]


def _by_line(recording: Recording, i: int) -> Hashable:
    return recording.given_name(i) or (recording.label(i), recording.nodes[i].op.name, recording.source(i).text.strip())


def matching_nodes(ours: Recording, theirs: Recording) -> NDArray[np.intp]:
    """For each of our nodes, the id of its match among theirs, or -1.

    Nodes match in order of execution: first those from lines that read the same, wherever the lines have moved to,
    and then, since a fix changes lines, those with the same name.
    """
    if ours is theirs:
        return np.arange(len(ours))
    matches = np.full(len(ours), -1)
    describe: Callable[[Recording, int], Hashable]
    for describe in (_by_line, Recording.name):
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for i in np.setdiff1d(np.arange(len(theirs)), matches).tolist():
            waiting[describe(theirs, i)].append(i)
        waiting.pop(None, None)
        for i in np.flatnonzero(matches < 0).tolist():
            if candidates := waiting.get(describe(ours, i)):
                matches[i] = candidates.popleft()
    return matches
