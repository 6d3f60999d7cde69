"""A trace as a tree of modules, scopes, function calls and loops, with no annotation by the user."""

import itertools
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from gradscope.ops.sources import CONSTANT_ARRAY, LEAF
from gradscope.tracing.context import TracerContext
from gradscope.tracing.folding_groups import Group, Loop
from gradscope.tracing.folding_rules import Folder
from gradscope.tracing.recording import Recording


class Folding:
    """The tree of a recording, from `root`. `ops` has the node id at each position."""

    def __init__(self, recording: Recording) -> None:
        self.recording, nodes = recording, recording.nodes
        self.ops = [i for i, node in enumerate(nodes) if node.op is not LEAF and node.op is not CONSTANT_ARRAY]
        folder = Folder(recording, self.ops)
        self.places = folder.places
        self.root = Group("trace", "trace", 0, len(self.ops), None, partial(folder.unfold, 0, len(self.ops), None, 0))

        # Each edge, as node ids.
        consumers = recording.consumers
        self.tails = np.repeat(np.arange(len(recording)), list(map(len, consumers)))
        self.heads = np.fromiter(itertools.chain.from_iterable(consumers), np.intp, len(self.tails))
        self.is_op = np.zeros(len(recording), bool)
        self.is_op[self.ops] = True
        # For each node: an op's position, that of the first use of a leaf or constant, or -1 if it has none.
        self.positions = np.where(self.is_op, np.cumsum(self.is_op) - 1, -1)
        sources, first_edges = np.unique(self.tails, return_index=True)
        outside = ~self.is_op[sources]
        self.positions[sources[outside]] = self.positions[self.heads[first_edges[outside]]]

    def members(self, group: Group) -> list[int]:
        """The node ids of a group's ops."""
        return self.ops[group.start : group.stop]

    def own_scope(self, position: int) -> str:
        """The name of a scope or module that holds this op alone, and so is no group."""
        scopes = [call for call in self.recording.calls(self.ops[position]) if call.is_scope]
        neighbours = [self.ops[p] for p in (position - 1, position + 1) if 0 <= p < len(self.ops)]
        shared = {call for i in neighbours for call in self.recording.calls(i)}
        return ".".join(call.name for call in scopes if call not in shared)

    @cached_property
    def _place_ids(self) -> NDArray[np.intp]:
        return np.fromiter(map(id, self.places), np.intp, len(self.places))

    def counterparts(self, loop: Loop, position: int) -> NDArray[np.intp]:
        """For each iteration, the position of the op that does there what this one does in its own, or -1."""
        alike = loop.start + np.flatnonzero(self._place_ids[loop.start : loop.stop] == self._place_ids[position])
        firsts = np.searchsorted(alike, [*loop.starts, loop.stop])
        wanted = firsts[:-1] + (np.searchsorted(alike, position) - firsts[loop.iteration_at(position)])
        return np.where(wanted < firsts[1:], alike[np.minimum(wanted, len(alike) - 1)], -1)

    def carried(self, loop: Loop) -> int:
        """The position of the last op of the first iteration that a later one uses, or else just of its last op."""
        first = loop.iteration(0)
        for position in reversed(range(first.start, first.stop)):
            if any(first.stop <= self.positions[i] < loop.stop for i in self.recording.consumers[self.ops[position]]):
                return position
        return first.stop - 1


def fold(t: TracerContext) -> Folding:
    """The folding of a trace, made once."""
    folding: Folding = t.derived("folding", lambda: Folding(t.recording))
    return folding
