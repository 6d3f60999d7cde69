"""Running recorded ops again on other values, to see what would have happened."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gradscope.autograd.buffer import Buffer
from gradscope.autograd.node import CachedInputs, Node, WrittenNode
from gradscope.backend import Array, copy_of, same_bits
from gradscope.diagnosis.evidence import Evidence, weighted_total
from gradscope.ops.regions import ADD_AT, GETITEM
from gradscope.ops.sources import ASTYPE, IDENTITY
from gradscope.tracing.watch import WATCH

_USE_SVD = ("svd", "svdvals", "pinv", "lstsq", "cond", "norm", "matrix_norm")


def widened(x: Array) -> Array:
    return x.astype(np.result_type(x.dtype, np.float64)) if x.dtype.kind in "fc" else x


def widened_leaves(ev: Evidence, ids: Iterable[int]) -> dict[int, Array]:
    """The changes that make a run take place in float64."""
    return {i: widened(ev.nodes[i].value) for i in ids if not ev.operands[i]}


class Rerun:
    """Twins of the nodes that depend on changed values. Masks and indices stay as they were recorded."""

    def __init__(self, ev: Evidence, changed: dict[int, Array], ids: Iterable[int] | None = None) -> None:
        self.ev = ev
        self.twins = {i: Node(ev.nodes[i].op, (), {}, value, ev.tracked[i]) for i, value in changed.items()}
        self.complete = True
        try:
            for i in range(min(changed), len(ev.nodes)) if ids is None else ids:
                if i not in changed and not self.twins.keys().isdisjoint(ev.operands[i]):
                    self.twins[i] = self._twin(i)
        except Exception:  # An op, the user's own above all, may refuse values that it was never meant to get.
            self.complete = False

    def _twin(self, i: int) -> Node:
        node, twins = self.ev.nodes[i], self.twins
        op, params = node.op, node.params
        inputs: Any = tuple(map(twins.get, self.ev.operands[i], self.ev.recording.edges[i]))
        if self.ev.recording.is_write(i):
            base, source = inputs
            written = source.value
            ours = type(base) is WrittenNode and self.ev.operands[i][0] in twins
            if ours and base.snapshot.is_current and not base.snapshot.buffer.frozen:
                buffer = base.snapshot.buffer
            else:
                buffer = Buffer(copy_of(base.value))
            buffer.write(params["region"], written, add=op is ADD_AT)
            return WrittenNode(op, inputs, params, buffer.snapshot(), node.needs_grad)
        if op is GETITEM and type(inputs[0]) is WrittenNode:
            return Node(op, inputs, params, params["region"].copy(inputs[0].stored), node.needs_grad)
        if op is WATCH or (op is ASTYPE and node.dtype.kind == inputs[0].dtype.kind):
            op, params = IDENTITY, {}
        if op.name.partition(".")[0] in _USE_SVD and not np.isfinite(inputs[0].value).all():
            raise FloatingPointError("LAPACK's SVD may never return from an infinity.")
        value = op.forward(*[x.value for x in inputs], **params)
        if op.caches:
            inputs = CachedInputs(inputs)
            value, inputs.cache = value
        return Node(op, inputs, params, value, node.needs_grad)

    def value(self, i: int) -> Array:
        """As `Evidence.value`."""
        twin: Any = self.twins.get(i)
        if twin is None:
            return self.ev.value(i)
        return twin.inputs[1].value if self.ev.recording.is_write(i) else twin.value

    @property
    def loss(self) -> float:
        """NaN if the run could not be finished."""
        if not self.complete:
            return float("nan")
        ids = self.ev.recording.ids
        return sum(weighted_total(run.seed, self.twins.get(ids[run.root], run.root).value) for run in self.ev.passes)


def repeated(ev: Evidence, i: int) -> Rerun | None:
    """Op `i` run again on its recorded inputs, or None if it does not give the same result."""
    again = Rerun(ev, {j: ev.nodes[j].value for j in ev.parents(i)}, [i])
    return again if again.complete and same_bits(again.value(i), ev.value(i)) else None
