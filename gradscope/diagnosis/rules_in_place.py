"""A hand-written rule in its place in the graph, which a check of the op alone cannot see."""

from typing import NamedTuple

import numpy as np

from gradscope import stats
from gradscope.autograd.propagation import pullback
from gradscope.backend import Array, device_of, to_device
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.rerun import Rerun, repeated, widened_leaves

_STEP = 1e-6
# In elements. Three more runs in float64 are too dear for a large model.
_LARGEST_RERUN = 2_000_000


class Trial(NamedTuple):
    """A rule against finite differences, for a change of its inputs that the parameters can make."""

    error: float
    # The change on one side less that on the other, which is large on a kink.
    bend: float
    # The size of the change that the rule claims through each input.
    effects: dict[int, float]

    def holds_for(self, inputs: list[int]) -> bool:
        return all(self.error < _STEP * self.effects.get(j, 0) for j in inputs)

    @property
    def fails(self) -> bool:
        return self.error > 100 * self.bend + 0.01 * max(self.effects.values(), default=np.inf)


def _noise(rng: np.random.Generator, like: Array) -> Array:
    return to_device(rng.normal(size=np.shape(like)), device_of(like))


def _pulled(ev: Evidence, run: Rerun, i: int, g: Array) -> list[tuple[int, Array]]:
    """What the rule of node `i` gives each operand in `run`."""
    twin, needs = run.twins[i], [j >= 0 and ev.tracked[j] for j in ev.operands[i]]
    arguments, cache = [x.value for x in twin.inputs or ()], getattr(twin.inputs, "cache", None)
    shares = pullback(twin.op, g, twin.value, arguments, twin.params, needs, cache)
    return [(j, share) for j, share in zip(ev.operands[i], shares, strict=True) if share is not None]


def along_parameters(ev: Evidence, i: int) -> Trial | None:
    """Try the rule of node `i` on inputs that keep their constraints, such as a symmetry or a tie."""
    rng, before = np.random.default_rng(0), sorted(ev.upstream([i]))
    if sum(map(ev.size, before)) > _LARGEST_RERUN or any(ev.nodes[k].dtype.kind == "c" for k in (i, *ev.parents(i))):
        return None
    leaves = widened_leaves(ev, before)
    shifts = {p: (abs(x) + (ev.sizes["rms"][p] or 1)) * _noise(rng, x) for p, x in leaves.items() if ev.tracked[p]}
    # The middle comes last, since a rule may read what its forward kept.
    runs = [Rerun(ev, leaves | {p: leaves[p] + k * _STEP * shifts[p] for p in shifts}, before) for k in (-1, 1, 0)]
    low, high, middle = runs
    if not all(run.complete for run in runs) or middle.value(i).dtype != np.float64:
        return None
    g = _noise(rng, middle.value(i))
    terms = [(j, share * (high.twins[j].value - low.twins[j].value)) for j, share in _pulled(ev, middle, i, g)]
    left, right = (g * (run.value(i) - middle.value(i)) for run in (low, high))
    error = abs(float(sum(term.sum() for _, term in terms) - np.sum(right - left)))
    return Trial(error, stats.norm(right + left), {j: stats.norm(term) for j, term in terms})


def stale_input(ev: Evidence, i: int) -> tuple[int, float] | None:
    """An input that got another gradient in the run than the rule gives right after its forward, and by what share."""
    if ev.clipped or len(ev.passes) > 1 or ev.nodes[i].dtype.kind == "c":
        return None
    again = repeated(ev, i)
    if again is None:
        return None
    for j, fresh in _pulled(ev, again, i, ev.gradient(i)):
        recorded = ev.share(i, j)
        if recorded is None or ev.operands[i].count(j) > 1 or fresh.dtype.kind == "c" or not fresh.any():
            continue
        if (off := stats.norm(recorded - fresh) / stats.norm(fresh)) > 0.02:
            return j, off
    return None
