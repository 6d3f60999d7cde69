"""TracerContext: the `with` block that records, and the user's view of what it recorded."""

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import Token
from itertools import repeat
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.autograd.callstack import CallStack
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import node_of
from gradscope.autograd.mode import MODE, Mode
from gradscope.autograd.node import Node as EngineNode
from gradscope.autograd.parameters import named_tensors
from gradscope.autograd.tape import Interceptors, Pass, Tape, memory_of
from gradscope.backend import Array, Shape, copy_of, device_of, is_gpu_array, to_device
from gradscope.clipping.clipper import clip_arrays, require_strategy
from gradscope.clipping.results import ClippingResult, ClippingResults
from gradscope.clipping.strategies import Strategy
from gradscope.collector import collector_paused
from gradscope.errors import ArgumentTypeError, NodeLookupError, TraceError, UnsupportedError
from gradscope.tracing.recording import Recording
from gradscope.tracing.source import Source
from gradscope.tracing.watch import move_records

if TYPE_CHECKING:
    import networkx as nx

FLOW = np.dtype([("node", "i8"), *stats.SUMMARY.descr])
_SUMMARY_COLUMNS = list(stats.SUMMARY.names or ())


class Node:
    """One recorded op. It can stand for its id wherever a key is wanted."""

    __slots__ = ("_node", "_recording", "_trace", "id")

    def __init__(self, trace: "TracerContext", node_id: int) -> None:
        self._trace, self._recording, self.id = trace, trace.recording, node_id
        self._node = self._recording.nodes[node_id]

    @property
    def op(self) -> str:
        """What made the node, such as "matmul", or the name of a custom op."""
        return self._node.op.name

    @property
    def name(self) -> str | None:
        """The name that it was given, or else the variable that its line assigns, or None."""
        return self._recording.name(self.id)

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype

    @property
    def requires_grad(self) -> bool:
        return self._node.needs_grad

    @property
    def inputs(self) -> tuple[int, ...]:
        """The ids of its operands, in order. Python scalars are not among them."""
        return self._recording.inputs(self.id)

    @property
    def source(self) -> Source:
        """The expression that made it."""
        return self._recording.source(self.id)

    @property
    def file(self) -> str:
        return self.source.file

    @property
    def line(self) -> int:
        return self.source.line

    @property
    def scope(self) -> str:
        """The path of the modules and `gs.scope` blocks that it was made in."""
        return self._recording.scope(self.id)

    @property
    def grad_norm(self) -> float | None:
        """The L2 norm of the gradient, or None if none came."""
        g = self._trace.local_gradient(self.id)
        return None if g is None else stats.norm(g)

    def __index__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other._node is self._node

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        name = f"{self.name} = " if self.name else ""
        return f"<Node {self.id}: {name}{self.op} {self.shape} {self.dtype}, {self.source}>"


class TracerContext(Tape):
    """Records the ops and backward passes in its `with` block. Make one with `gs.trace`."""

    def __init__(self, params: Any = None, *, node_clips: Mapping[Any, Strategy] | None = None) -> None:
        super().__init__()
        self._params = named_tensors(params, tied=True)
        self.node_clips = checked_node_clips(node_clips)
        # By node id, strategies that do again what the node clips did, whatever those have learnt since.
        self.applied_clips: dict[int, Strategy] = {}
        self._recording: Recording | None = None
        self._numbered = 0
        self._token: Token[Mode] | None = None
        self._derived: dict[str, Any] = {}
        # What node clips, and a replay's `clip`, did.
        self.clipping = ClippingResults()
        self._clipped_names: list[str | None] = []
        self.clipping.names = self._clipped_names
        # Gradients that stand in for the passes' own, by node id: the parameters' after a replay's `clip`.
        self.final_gradients: dict[int, Array] = {}

    @classmethod
    def of(cls, recording: Recording, node_clips: Mapping[Any, Strategy] | None = None) -> Self:
        """A closed trace of a forward pass that has already run. Its passes are the caller's to add."""
        trace = cls(node_clips=node_clips)
        trace._recording, trace._numbered = recording, -1
        return trace

    def __enter__(self) -> Self:
        if self._token is not None or self._numbered or self.ops:
            raise TraceError("This trace has already been used. Start another with gs.trace().")
        self._recording = Recording([(name, node_of(tensor)) for name, tensor in self._params])
        self._params = []
        mode = MODE.get()
        stack = mode.stack or CallStack(sys._getframe(1))
        self._token = MODE.set(Mode(mode.grad_enabled, (*mode.tapes, self), stack, mode.scope))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._token is not None
        MODE.reset(self._token)
        self.passes, self.inner_passes = self.passes or self.inner_passes, []
        for run in self.passes:
            move_records(run)
        if isinstance(error, MemoryError):
            size = memory_of(self)
            error.add_note(
                f"This trace was keeping the values of {len(self.ops):,} ops ({size / 2**20:,.1f} MiB), and keeps a "
                "gradient for each. Trace one step on a smaller batch, and delete the traces that you are done with."
            )
        if error is None and self.passes:
            self.require_clipped_nodes()

    @property
    def recording(self) -> Recording:
        """The forward structure, for analyses."""
        recording = self._recording
        if recording is None:
            raise TraceError("This trace has not been started. Use it as `with gs.trace(params) as t:`.")
        start, passes = self._numbered, self.passes[len(recording.passes) :]
        if start >= 0 and (start < len(self.ops) or passes):
            self._numbered = len(self.ops)
            recording.extend(self.ops[start : self._numbered], self.edges[start : self._numbered], passes)
            self._derived.clear()
        return recording

    def derived(self, key: str, build: Callable[[], Any]) -> Any:
        """The result of `build`, kept until the trace grows."""
        self.recording  # noqa: B018 (numbering new nodes drops what is out of date)
        if key not in self._derived:
            with collector_paused():
                self._derived[key] = build()
        return self._derived[key]

    def interceptors(self, upcoming: Pass) -> Interceptors:
        if not self.node_clips:
            return {}
        recording = self.recording
        clips: dict[EngineNode, Callable[[Array], Array]] = {}
        for key, strategy in self.node_clips.items():
            # A later pass may be the first to have this node, so keys are checked when the block ends.
            with contextlib.suppress(NodeLookupError):
                clips |= {
                    recording.nodes[i]: functools.partial(self._clip, strategy, i) for i in recording.find_all(key)
                }
        return clips

    def require_clipped_nodes(self) -> None:
        """Raise unless every key of `node_clips` matches a node."""
        for key in self.node_clips:
            self.recording.find_all(key)

    def _clip(self, strategy: Strategy, i: int, g: Array) -> Array:
        node: EngineNode = self.recording.nodes[i]
        name = self.recording.name(i) or f"node {i}"
        (clipped,), results = clip_arrays(strategy, [g], [node.value], [node.tensor_id], [name])
        self.add_clipping(results, [name] * len(results))
        if applied := strategy.as_applied(results.threshold):
            self.applied_clips[i] = applied
        return clipped

    def add_clipping(self, results: Sequence[ClippingResult], names: Sequence[str | None]) -> None:
        self.clipping += results
        self._clipped_names += names

    def require_nodes(self) -> None:
        """Raise unless something was recorded."""
        if not any(self.recording.edges) and not self.passes:
            raise TraceError(
                "The trace is empty: no op on a tensor ran inside it. Wrap the parameters first, with "
                "W = gs.tensor(W, requires_grad=True), and compute the loss from them."
            )

    def require_backward(self) -> None:
        """Raise unless a backward pass was recorded."""
        self.require_nodes()
        if not self.passes:
            raise TraceError("The trace has no backward pass. Call loss.backward() inside the `with gs.trace()` block.")

    @property
    def graph(self) -> "nx.DiGraph[int]":
        """The nodes by id, with edges from input to output."""
        return self.derived("graph", self._build_graph)

    def _build_graph(self) -> "nx.DiGraph[int]":
        import networkx as nx

        flow, recording = self.flow(), self.recording
        norms = dict(zip(flow["node"].tolist(), flow["norm"].tolist(), strict=True))
        # Nodes in one call share a scope.
        one_in_each = {node.call: i for i, node in enumerate(recording.nodes)}
        scopes = {call: recording.scope(i) for call, i in one_in_each.items()}
        graph, edges = nx.DiGraph(), list[tuple[int, int]]()
        for i, (node, name) in enumerate(zip(recording.nodes, recording.names, strict=True)):
            source, inputs, stored = recording.source(i), recording.inputs(i), node.stored
            graph.add_node(
                i,
                op=node.op.name,
                name=name,
                shape=stored.shape,
                dtype=stored.dtype,
                inputs=inputs,
                file=source.file,
                line=source.line,
                scope=scopes[node.call],
                requires_grad=node.needs_grad,
                grad_norm=norms.get(i),
            )
            edges += zip(inputs, repeat(i))
        graph.add_edges_from(edges)
        return graph

    @property
    def tensor_map(self) -> dict[int, int]:
        """From `Tensor.id` to its latest node; for a parameter, to the version last differentiated."""
        return self.recording.tensor_map

    def node(self, key: Any) -> Node:
        """The one node that a key matches. A key is a node id, a Tensor, a name or a compiled regex."""
        return Node(self, self.recording.find(key))

    def nodes(self, key: Any = None) -> list[Node]:
        """The nodes that a key matches, or all of them, in execution order."""
        return [Node(self, i) for i in (range(len(self.recording)) if key is None else self.recording.find_all(key))]

    def value(self, key: Any) -> Array:
        """A copy of a node's value as it was in this run."""
        return hand_out(copy_of(self.recording.nodes[self.recording.find(key)].value))

    def gradient(self, key: Any) -> Array | None:
        """A copy of a node's gradient, summed over this trace's backward passes, or None if none reached it."""
        i = self.recording.find(key)
        self.require_backward()
        g = self._kept_gradient(i, whole=True)
        return None if g is None else hand_out(copy_of(g))

    def local_gradient(self, i: int, *, whole: bool = False) -> Array | None:
        """The gradient of node `i`, not to be changed. For a write it covers only the region, unless `whole`."""
        g, stored = self._kept_gradient(i, whole), self.recording.nodes[i].stored
        if g is None or type(g) is type(stored) or is_gpu_array(g) == is_gpu_array(stored):
            return g
        # A watch has kept its record on the other device.
        return to_device(g, device_of(stored))

    def _kept_gradient(self, i: int, whole: bool) -> Array | None:
        total = self.final_gradients.get(i)
        if total is None:
            node = self.recording.nodes[i]
            for run in self.passes:
                if (g := run.gradient(node, whole=whole)) is not None:
                    total = g if total is None else total + g
        return total

    def flow(self) -> NDArray[Any]:
        """A row per node that got a gradient: `node`, `norm`, `rms`, `max_abs`, `zero_fraction`, `finite`."""
        flow: NDArray[Any] = self.derived("flow", self._measure_flow)
        return flow.copy()

    def _measure_flow(self) -> NDArray[Any]:
        recording = self.recording
        totals: dict[EngineNode, Array] = {}
        for run in self.passes:
            found = run.local_gradients()
            with np.errstate(all="ignore"):
                sums = {node: totals[node] + found[node] for node in totals.keys() & found.keys()}
            totals |= found
            totals |= sums
        totals |= {recording.nodes[i]: g for i, g in self.final_gradients.items()}
        ids = np.fromiter(map(recording.ids.__getitem__, totals), np.intp)
        order, summary = ids.argsort(), stats.summarize(list(totals.values()))
        flow = np.empty(len(ids), FLOW)
        flow["node"] = ids[order]
        for column in _SUMMARY_COLUMNS:
            flow[column] = summary[column][order]
        return flow

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("A trace cannot be pickled or copied. Use gs.save(t, path) and gs.load(path).")

    def __repr__(self) -> str:
        if self._recording is None:
            return "<TracerContext: not started>"
        passes = {0: "no backward pass", 1: "1 backward pass"}.get(
            len(self.passes), f"{len(self.passes)} backward passes"
        )
        return f"<TracerContext: {len(self.recording):,} nodes, {passes}>"


def checked_node_clips(node_clips: Mapping[Any, Strategy] | None) -> dict[Any, Strategy]:
    if node_clips is not None and not isinstance(node_clips, Mapping):
        raise ArgumentTypeError('node_clips maps keys to strategies, as in {"h": gs.GlobalNorm(1.0)}.')
    return {key: require_strategy(strategy) for key, strategy in (node_clips or {}).items()}


def trace(params: Any = None, *, node_clips: Mapping[Any, Strategy] | None = None) -> TracerContext:
    """Record what runs in a `with` block.

    `params` (a dict, a module or any iterable of tensors) names the leaves and makes unused ones visible.
    `node_clips` maps keys to strategies, each applied to a node's summed gradient before it flows on.

    >>> import gradscope as gs, numpy as np
    >>> w = gs.tensor([1.0, 2.0], requires_grad=True)
    >>> with gs.trace({"w": w}) as t:
    ...     np.sum(w * w).backward()
    >>> t.gradient("w")
    array([2., 4.])
    """
    return TracerContext(params, node_clips=node_clips)
