"""Finding the watched tensors and the layers in a step's trace, without numbering or naming all of its nodes.

A layer is an activation function or the output of a module or scope. One line of code makes several layers when a loop
runs it after different parameters, and one layer when a recurrence runs it after the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradscope.autograd.callstack import Call
from gradscope.autograd.node import Inputs, Literal, Node
from gradscope.backend import Array, fetch
from gradscope.tracing.context import TracerContext
from gradscope.tracing.watch import WATCH
from gradscope.training.observation import Place, Reading

# The outputs beyond which a squashing function has under 1% of its greatest slope.
_SATURATION = {"tanh": (-0.995, 0.995), "sigmoid": (0.0025, 0.9975)}
_ACTIVATIONS = {name: name for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")}
_ACTIVATIONS |= {"gelu_tanh": "gelu", "expit": "sigmoid"}
_SPELLED_OUT = frozenset(["maximum", "where", "divide"])
_PRODUCTS = frozenset(["matmul", "dot", "einsum", "tensordot", "linear", "conv1d", "conv2d"])
_CHANNELS_FIRST = frozenset(["conv1d", "conv2d", "batch_norm", "group_norm"])
_MAX_CACHED_NAMES = 10_000


def _is_number(operand: Node | Literal, number: int) -> bool:
    return type(operand) is Literal and operand.value == number


def _spelled_out(op: str, inputs: Inputs) -> str | None:
    """Recognises `np.maximum(x, 0)`, `np.where(x > 0, x, 0)` and `1 / (1 + np.exp(-x))`."""
    if op == "maximum":
        return "relu" if _is_number(inputs[0], 0) or _is_number(inputs[1], 0) else None
    if op == "where":
        is_threshold = isinstance(inputs[0], Node) and inputs[0].op.name in ("greater", "greater_equal")
        return "relu" if is_threshold and _is_number(inputs[2], 0) else None
    one, below = inputs
    if _is_number(one, 1) and isinstance(below, Node) and below.op.name == "add":
        terms = {term.op.name if isinstance(term, Node) else _is_number(term, 1) for term in below.inputs or ()}
        return "sigmoid" if terms == {"exp", True} else None
    return None


def _joined(arrays: Sequence[Array], axis: int | None = None) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    # A watch may have moved some of them to the host.
    return np.concatenate(fetch(arrays) if len(set(map(type, arrays))) > 1 else arrays, axis=axis)


def _gradient(trace: TracerContext, nodes: Sequence[Node]) -> Array | None:
    """The gradients of the nodes side by side, each summed over the passes."""
    totals: dict[Node, Array] = {}
    for run in trace.passes:
        for node in nodes:
            if (g := run.gradient(node, whole=False)) is not None:
                totals[node] = totals[node] + g if node in totals else g
    return _joined(list(totals.values())) if totals else None


def _describe_units(reading: Reading, function: str, nodes: Sequence[Node], axis: int) -> None:
    if function == "relu" and nodes[0].shape:
        by_unit = [np.moveaxis(node.value, axis, -1) if axis != -1 else node.value for node in nodes]
        outputs = _joined([value.reshape(-1, value.shape[-1]) for value in by_unit], 0)
        reading.silent = outputs.max(axis=0) == 0
    elif function in _SATURATION and nodes[0].dtype.kind == "f":
        outputs, (low, high) = _joined([node.value for node in nodes]), _SATURATION[function]
        reading.saturated_fraction = np.count_nonzero((outputs < low) | (outputs > high)) / outputs.size


class LayerFinder:
    """Remembers what it called each layer, since a name costs a look at the source."""

    def __init__(self) -> None:
        self._names: dict[tuple[Any, ...], str] = {}

    def readings(self, trace: TracerContext, parameters: Mapping[Node | Literal, str]) -> Iterator[Reading]:
        watched, layers = defaultdict(list), defaultdict(list)
        scope_outputs: dict[Any, Node] = {}
        after, axis, last_product = "", -1, -1
        is_unrelated = parameters.keys().isdisjoint
        for node, inputs in zip(trace.ops, trace.edges, strict=True):
            if not node.needs_grad:
                continue
            op = node.op.name
            if not is_unrelated(inputs):
                after = next(parameters[parent] for parent in inputs if parent in parameters)
                axis = 1 if op in _CHANNELS_FIRST else -1
            if op in _PRODUCTS:
                last_product = node.serial
            elif node.op is WATCH:
                watched[node.params["watch"].name].append(node)
            elif (function := _spelled_out(op, inputs) if op in _SPELLED_OUT else _ACTIVATIONS.get(op)) is not None:
                unit_axis = axis if len(node.shape) > 1 else -1
                units = node.shape[unit_axis] if node.shape else 1
                layers[function, after, unit_axis, units, node.code, node.lasti].append(node)
            if (call := node.call) is not None:
                while call is not None and not call.is_scope:
                    call = call.parent
                scope_outputs[call] = node
        for name, nodes in watched.items():
            yield Reading(name, "watch", _gradient(trace, nodes), Place(nodes[0].code, nodes[0].lasti), nodes[0])
        scope_of = {node: call for call, node in scope_outputs.items() if call is not None}
        found = [*self._activations(trace, layers, scope_of, last_product)]
        activations = {node for nodes in layers.values() for node in nodes}
        scopes = defaultdict(list)
        for node, call in scope_of.items():
            if node not in activations:
                scopes[_path(call)].append(node)
        for name, nodes in scopes.items():
            found.append(
                Reading(name, "layer", _gradient(trace, nodes), Place(nodes[0].code, nodes[0].lasti), nodes[0])
            )
        yield from sorted(found, key=lambda reading: reading.node.serial)

    def _activations(
        self, trace: TracerContext, layers: Mapping[Any, list[Node]], scope_of: Mapping[Node, Call], last_product: int
    ) -> Iterator[Reading]:
        if len(self._names) > _MAX_CACHED_NAMES:
            self._names.clear()
        for key, nodes in layers.items():
            (function, after, axis, *_), first = key, nodes[0]
            gradient = _gradient(trace, nodes)
            if gradient is None or not gradient.size:
                continue
            if first in scope_of:
                self._names[key] = f"{_path(scope_of[first])} ({function})"
            elif key not in self._names:
                variable = trace.recording.source(trace.recording.ids[first]).variable
                self._names[key] = f"{variable} = " * bool(variable) + function + f" after {after}" * bool(after)
            reading = Reading(self._names[key], "layer", gradient, Place(first.code, first.lasti), first)
            reading.hidden = first.serial < last_product
            _describe_units(reading, function, nodes, axis)
            yield reading


def _path(call: Call | None) -> str:
    names = []
    while call is not None:
        if call.is_scope:
            names.append(call.name)
        call = call.parent
    return ".".join(reversed(names))
