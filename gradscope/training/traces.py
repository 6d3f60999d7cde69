"""The traces that a debugger keeps: the latest few within a memory budget, and the first failure's."""

from dataclasses import dataclass, field

from gradscope.autograd.tape import memory_of
from gradscope.tracing.context import TracerContext


@dataclass
class KeptTraces:
    limit: int
    memory_budget: float
    # By step, oldest first. The dicts are replaced and never changed, so another thread can read them.
    latest: dict[int, TracerContext] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    failure: dict[int, TracerContext] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._outline: list[int] = []

    def add(self, step: int, trace: TracerContext, *, failed: bool) -> None:
        """Keep a step's trace. The latest and the first failure's are kept whatever their size."""
        if failed and not self.failure:
            self.failure = {step: trace}
        if not self.limit:
            return
        outline = [len(trace.ops), len(trace.passes), sum([node.stored.nbytes for node in trace.ops])]
        # Most steps repeat the one before, and need no second count.
        size = self.sizes[max(self.sizes)] if outline == self._outline and self.sizes else memory_of(trace)
        sizes, self._outline = self.sizes | {step: size}, outline
        held = sum(sizes.values())
        while len(sizes) > self.limit or (held > self.memory_budget and len(sizes) > 1):
            held -= sizes.pop(next(iter(sizes)))
        self.sizes = sizes
        self.latest = {kept: t for kept, t in (self.latest | {step: trace}).items() if kept in sizes}

    def by_step(self) -> dict[int, TracerContext]:
        return dict(sorted((self.failure | self.latest).items()))
