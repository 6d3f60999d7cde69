"""The traces that a debugger keeps: the latest few within a memory budget, and the first failure's."""

from dataclasses import dataclass, field

from gradscope.autograd.node import Literal
from gradscope.tracing.context import TracerContext

# A node, its edges and the array objects around its value and gradient.
_BYTES_PER_NODE = 600


def memory_of(trace: TracerContext) -> int:
    """About how many bytes a trace keeps alive. Views and the versions of a written array count once."""
    arrays = [node.stored for node in trace.ops]
    # Parameters, and the copies of the batch and of other outside arrays.
    arrays += [x.stored for inputs in trace.edges for x in inputs if not isinstance(x, Literal) and not x.inputs]
    arrays += [getattr(g, "piece", g) for run in trace.passes for g in run.gradients.values()]
    owners = {id(owner): owner for x in arrays for owner in [x if x.base is None else x.base]}
    return sum([getattr(owner, "nbytes", 0) for owner in owners.values()]) + _BYTES_PER_NODE * len(trace.ops)


@dataclass
class KeptTraces:
    limit: int
    memory_budget: float
    # By step, oldest first. The dicts are replaced and never changed, so another thread can read them.
    latest: dict[int, TracerContext] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    failure: dict[int, TracerContext] = field(default_factory=dict)
    outline: list[int] = field(default_factory=list)

    def add(self, step: int, trace: TracerContext, *, failed: bool) -> None:
        """Keep a step's trace. The latest and the first failure's are kept whatever their size."""
        if failed and not self.failure:
            self.failure = {step: trace}
        if not self.limit:
            return
        outline = [len(trace.ops), len(trace.passes), sum([node.stored.nbytes for node in trace.ops])]
        # Most steps repeat the one before, and need no second count.
        size = self.sizes[max(self.sizes)] if outline == self.outline and self.sizes else memory_of(trace)
        sizes, self.outline = self.sizes | {step: size}, outline
        held = sum(sizes.values())
        while len(sizes) > self.limit or (held > self.memory_budget and len(sizes) > 1):
            held -= sizes.pop(next(iter(sizes)))
        self.sizes = sizes
        self.latest = {kept: t for kept, t in (self.latest | {step: trace}).items() if kept in sizes}

    def by_step(self) -> dict[int, TracerContext]:
        return dict(sorted((self.failure | self.latest).items()))
