"""What every detector reads: the graph by node id, the sizes of its values and gradients, and its parameters."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.autograd.fitting import fit
from gradscope.autograd.leaves import owner_of
from gradscope.autograd.propagation import pullback
from gradscope.autograd.tape import Pass, conjugated
from gradscope.backend import Array
from gradscope.diagnosis.families import LAYERS, SCALINGS, SUMS, TOTALS
from gradscope.diagnosis.findings import Finding
from gradscope.ops.regions import GETITEM
from gradscope.ops.sources import LEAF
from gradscope.tracing.context import TracerContext
from gradscope.tracing.replay import sibling
from gradscope.tracing.source import Source

_LONGEST_NAME = 32


def _telling_passes(passes: Sequence[Pass]) -> list[Pass]:
    """The passes that reach parameters, without those of a `gs.grad` that only served to compute a value."""
    return [run for run in passes if any(map(owner_of, reversed(run.order)))] or list(passes)


class Evidence:
    """A trace, with the measurements that detectors share and the findings so far."""

    def __init__(self, t: TracerContext) -> None:
        self.recording = recording = t.recording
        self.nodes, self.exits = recording.nodes, t.exits
        self.clipped = set(t.applied_clips)
        self.passes = _telling_passes(t.passes)
        if len(self.passes) != len(t.passes) or t.final_gradients:
            t = sibling(t, t.node_clips)
            t.passes = self.passes
        self.trace = t
        # A user's op may share its name with a built-in one, and must not be taken for it.
        self.ops = [f"custom op {node.op.name!r}" if node.op.custom else node.op.name for node in self.nodes]
        self.tracked = [node.needs_grad for node in self.nodes]
        # The id of each operand, or -1 for a Python scalar.
        ids: dict[Any, int] = recording.ids
        self.operands = [[ids.get(x, -1) for x in edges] for edges in recording.edges]
        self.roots = list(dict.fromkeys(ids[run.root] for run in self.passes))
        flow = t.flow()
        self.flow = np.zeros(len(self.nodes), flow.dtype)
        self.flow["finite"] = True
        self.flow[flow["node"]] = flow
        self.reached = np.zeros(len(self.nodes), bool)
        self.reached[flow["node"]] = True
        self.norm = self.flow["norm"]
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        # Parameters whose trouble a finding accounts for, and nodes whose trouble follows from one.
        self.explained: set[int] = set()
        self.symptoms: set[int] = set()

    @cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.nodes]
        for i, operands in enumerate(self.operands):
            for j in operands:
                if j >= 0 and (not consumers[j] or consumers[j][-1] != i):
                    consumers[j].append(i)
        return consumers

    @cached_property
    def sizes(self) -> NDArray[Any]:
        """A `stats.SUMMARY` of each node's value."""
        return stats.summarize([self.value(i) for i in range(len(self.nodes))])

    @cached_property
    def influence(self) -> NDArray[Any]:
        """How far the loss can move for a relative change in each node. It has the loss's units and no others."""
        influence: NDArray[Any] = self.norm * self.sizes["norm"]
        return influence

    @cached_property
    def loss(self) -> float:
        return sum(weighted_total(run.seed, run.root.value) for run in self.passes)

    @cached_property
    def sites(self) -> list[list[int]]:
        """The nodes that got a gradient, grouped by the expression that made them."""
        groups = defaultdict(list)
        for i in np.flatnonzero(self.reached).tolist():
            if self.operands[i]:
                groups[self.site(i)].append(i)
        return list(groups.values())

    @cached_property
    def parameters(self) -> list[int]:
        return [i for i in self.recording.parameters if self.tracked[i]]

    def _is_lookup(self, i: int) -> bool:
        return self.nodes[i].op is GETITEM and bool(self.nodes[i].params["region"].advanced)

    @cached_property
    def has_data(self) -> bool:
        """Whether the loss reads an array besides the parameters and masks, looks rows up or has a layer."""
        parameters = {self.nodes[p].tensor_id for p in self.parameters}
        needed = self.upstream(self.roots)
        if any(self.ops[i] in LAYERS or self._is_lookup(i) for i in needed):
            return True
        sources = [self.nodes[i] for i in needed if not self.operands[i]]
        return any(x.tensor_id not in parameters and x.stored.ndim and x.dtype.kind != "b" for x in sources)

    @cached_property
    def penalties(self) -> set[int]:
        """Nodes that depend on one parameter and no data, and end in a scalar: weight decay and its kin."""
        if not self.has_data and not self.exits:
            # With nothing else in sight, such a function is the objective itself.
            return set()
        alone: dict[int, int] = {i: i for i in self.parameters}
        waiting = list(alone)
        for i in waiting:
            for user in self.consumers[i] if self.size(i) > 1 else ():
                fresh = self.tracked[user] and user not in alone
                if fresh and all(j < 0 or alone.get(j) == alone[i] for j in self.operands[user]):
                    alone[user] = alone[i]
                    waiting.append(user)
        found: set[int] = set()
        for i in sorted(alone, reverse=True):
            if self.operands[i] and self.nodes[i].op is not GETITEM and self.reached[i]:
                scalar = self.size(i) == 1 and self.size(alone[i]) > 1
                if scalar or all(user in found for user in self.consumers[i] if self.reached[user]):
                    found.add(i)
        return found

    @cached_property
    def terms(self) -> set[int]:
        """The nodes that the loss is a weighted sum of, from the loss itself down."""
        found = set(self.roots)
        waiting = list(found)
        for i in waiting:
            scaled = self.ops[i] in SCALINGS and len(self.parents(i)) == 1
            if scaled or self.ops[i] in SUMS or self.ops[i] in TOTALS or self.ops[i] == "negative":
                fresh = set(self.parents(i)) - found
                found |= fresh
                waiting += fresh
        return found

    def site(self, i: int) -> tuple[int, int, str]:
        node = self.nodes[i]
        return id(node.code), node.lasti, self.ops[i]

    def size(self, i: int) -> int:
        return int(self.nodes[i].stored.size)

    def parents(self, i: int) -> list[int]:
        """The operands that need a gradient."""
        return [j for j in self.operands[i] if j >= 0 and self.tracked[j]]

    def users(self, i: int) -> list[int]:
        """The consumers that got a gradient."""
        return [user for user in self.consumers[i] if self.reached[user]]

    def value(self, i: int) -> Array:
        """A node's value; for a write, what was written."""
        value = self.recording.local_value(i)
        return value if hasattr(value, "dtype") else np.asarray(value)

    def arguments(self, i: int) -> list[Array]:
        return [x.value for x in self.recording.edges[i]]

    def gradient(self, i: int, *, whole: bool = False) -> Array:
        """A node's gradient; for a write, that of what was written, unless `whole`."""
        return self.trace.local_gradient(i, whole=whole)

    def pull(self, i: int, j: int, g: Array) -> Array | None:
        """What the rule of node `i` gives its operand `j` for the upstream gradient `g`."""
        node, needs = self.nodes[i], [k == j for k in self.operands[i]]
        cache = getattr(self.recording.edges[i], "cache", None)
        return _total(pullback(node.op, g, node.value, self.arguments(i), node.params, needs, cache))

    def share(self, i: int, j: int) -> Array | None:
        """What node `i` gave its operand `j`. For an index or a write it covers only the region."""
        node, g = self.nodes[i], self.gradient(i)
        if node.op is GETITEM:
            return g
        if self.recording.is_write(i):
            return fit(g, self.nodes[j].stored) if j == self.operands[i][1] else self.gradient(j)
        if node.op.keeps_shares:
            kept = [zip(self.operands[i], run.shares.get(node, ()), strict=False) for run in self.passes]
            return _total([conjugated(share) for pairs in kept for k, share in pairs if k == j and share is not None])
        return self.pull(i, j, g)

    def upstream(self, starts: Iterable[int]) -> set[int]:
        return _closure(starts, self.operands)

    def downstream(self, starts: Iterable[int]) -> set[int]:
        return _closure(starts, self.consumers)

    def fed(self, blocked: Collection[int] = ()) -> set[int]:
        """The nodes that a gradient other than a penalty's reaches without entering `blocked`."""
        found, flowing = set(self.roots), (self.norm != 0).tolist()
        # A loss that is wholly a function of one parameter is no penalty beside something else.
        penalties = self.penalties if self.has_data and not found <= self.penalties else set()
        waiting = list(found)
        for i in waiting:
            for j in self.operands[i]:
                if j >= 0 and flowing[j] and j not in found and j not in blocked and j not in penalties:
                    found.add(j)
                    waiting.append(j)
        return found

    def parameters_behind(self, starts: Iterable[int]) -> list[int]:
        behind = self.upstream(starts)
        return [i for i in self.parameters if i in behind]

    def parameters_near(self, i: int) -> list[int]:
        """The parameters of the layer that ends at a node."""
        frontier = [i]
        for _ in range(5):
            frontier = [j for k in frontier for j in self.parents(k)][:16]
            if found := [j for j in frontier if not self.operands[j]]:
                return found
        return []

    def name(self, i: int) -> str:
        """What to call a node in a sentence."""
        label = self.recording.label(i)
        if label != self.nodes[i].op.name:
            return label
        if not self.operands[i]:
            return "an unnamed tensor" if self.nodes[i].op is LEAF else "an array passed in here"
        return self._expression(i) or f"the result of {self.ops[i]}"

    def _expression(self, i: int) -> str:
        """The source of a node, if that is short and is not a call that went on to make more."""
        source, (start, end) = self.recording.source(i), self.recording.source(i).marked_columns
        continued = any(self.site(k)[:2] == self.site(i)[:2] for k in self.consumers[i])
        short = source.line == source.end_line and end - start <= _LONGEST_NAME
        return source.text[start:end] if short and not continued else ""

    def names(self, ids: Sequence[int]) -> str:
        names = [self.name(i) for i in ids[:4]] + ([f"{len(ids) - 4:,} more"] if len(ids) > 4 else [])
        return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

    def place(self, i: int) -> str:
        return f"{self.ops[i]} on line {self.recording.source(i).line}"

    def report(
        self,
        kind: str,
        nodes: Sequence[int],
        message: str,
        fix: str = "",
        *,
        params: Sequence[int] = (),
        path: Iterable[int] = (),
        source: Source | None = None,
    ) -> None:
        """Add a finding about the first of `nodes`, or without a `fix` a note. One expression gets only one."""
        source = source or self.recording.source(nodes[0])
        message = re.sub(r"(^|\. )(the|an) ", lambda found: found[0].title(), message)
        param = self.recording.name(params[0]) if params else None
        new = Finding(kind, nodes[0], param, source.file, source.line, message, fix, source, tuple(nodes), tuple(path))
        into = self.findings if fix else self.notes
        if fix:
            self.explained.update(params)
        for position, old in enumerate(into):
            if old.kind == kind and old.source is source and self.operands[new.node]:
                into[position] = dataclasses.replace(old, nodes=tuple(dict.fromkeys(old.nodes + new.nodes)))
                return
        into.append(new)

    def by_site(self, ids: Iterable[int]) -> list[list[int]]:
        groups = defaultdict(list)
        for i in ids:
            groups[self.site(i)].append(i)
        return list(groups.values())


def weighted_total(weights: Array, value: Array) -> float:
    return float(np.real(np.sum(weights * value, dtype=np.result_type(value.dtype, np.float64))))


def spread(ids: Sequence[int], count: int) -> list[int]:
    """At most `count` of `ids`, evenly spaced and with both ends."""
    return list(ids) if len(ids) <= count else [ids[k * (len(ids) - 1) // (count - 1)] for k in range(count)]


def _total(shares: Iterable[Array | None]) -> Array | None:
    present = [share for share in shares if share is not None]
    return sum(present[1:], present[0]) if present else None


def _closure(starts: Iterable[int], neighbours: Sequence[Sequence[int]]) -> set[int]:
    found = {-1, *starts}
    waiting = [i for i in found if i >= 0]
    for i in waiting:
        for j in neighbours[i]:
            if j not in found:
                found.add(j)
                waiting.append(j)
    return found - {-1}
