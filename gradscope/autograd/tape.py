"""What the engine writes down for an open trace."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradscope.autograd.buffer import Snapshot
from gradscope.autograd.node import Inputs, Literal, Node
from gradscope.backend import Array

# Functions that replace a node's summed gradient before it flows on.
Interceptors: TypeAlias = Mapping[Node, Callable[[Array], Array]]
# Set during a traced pass. Errors put here are raised once the pass has ended, so that the trace holds all of it.
POSTPONED: ContextVar[list[Exception] | None] = ContextVar("gradscope_postponed", default=None)
# A node, its edges and the array objects around its value and gradient.
_BYTES_PER_NODE = 600


def conjugated(x: Array) -> Array:
    """Converts a gradient between the rules' convention and the user's, which is PyTorch's."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


class WriteGradient(NamedTuple):
    """The gradient of a write: the region written, and the whole array on demand."""

    piece: Array
    snapshot: Snapshot


@dataclass(eq=False, slots=True)
class Pass:
    """One backward pass. With `edges` it can be run again, even after its nodes are released."""

    root: Node
    seed: Array
    # The nodes that the pass differentiates, root first, and the inputs of each.
    order: list[Node]
    edges: list[Inputs]
    # In the rules' convention: read them with `gradient`.
    gradients: dict[Node, Array | WriteGradient] = field(default_factory=dict)
    # What each rule of the user's own gave its inputs, in the same convention.
    shares: dict[Node, Sequence[Array | None]] = field(default_factory=dict)

    def gradient(self, node: Node, *, whole: bool = True) -> Array | None:
        """The gradient that reached `node`; for a write, only its region unless `whole`."""
        g = self.gradients.get(node)
        if isinstance(g, WriteGradient):
            g = g.snapshot.whole() if whole else g.piece
        return None if g is None else conjugated(g)

    @property
    def broken_at(self) -> Node | None:
        """The node whose custom rule or hook raised and so ended this pass, if one did."""
        last = next(reversed(self.gradients), None)
        return last if last is not None and last.op.keeps_shares and last not in self.shares else None

    def local_gradients(self) -> Mapping[Node, Array]:
        """Every gradient in the rules' convention, with only the region for a write."""
        if WriteGradient not in set(map(type, self.gradients.values())):
            return self.gradients
        return {node: g.piece if type(g) is WriteGradient else g for node, g in self.gradients.items()}


class Exit(NamedTuple):
    """A place where a value that needs a gradient left the graph as a plain array or number."""

    node: Node
    how: str
    code: Any
    lasti: int


class Tape:
    def __init__(self) -> None:
        self.ops: list[Node] = []
        self.edges: list[Inputs] = []
        self.passes: list[Pass] = []
        # Passes that ran as ops, so as to be differentiated in turn. They count only if no other pass comes.
        self.inner_passes: list[Pass] = []
        self.exits: list[Exit] = []

    def interceptors(self, upcoming: Pass) -> Interceptors:
        """What the trace wants done to gradients during a pass that is about to run."""
        return {}


def memory_of(trace: Tape) -> int:
    """About how many bytes a trace keeps alive. Views and the versions of a written array count once."""
    arrays = [node.stored for node in trace.ops]
    # Parameters, and the copies of the batch and of other outside arrays.
    arrays += [x.stored for inputs in trace.edges for x in inputs if not isinstance(x, Literal) and not x.inputs]
    arrays += [g for run in trace.passes for g in run.local_gradients().values()]
    owners = {id(owner): owner for x in arrays for owner in [x if x.base is None else x.base]}
    return sum([getattr(owner, "nbytes", 0) for owner in owners.values()]) + _BYTES_PER_NODE * len(trace.ops)
