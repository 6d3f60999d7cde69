"""Observing a step that runs on tensors, from what its parameters were before it and from its trace."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradscope.autograd.handle import node_of
from gradscope.autograd.leaves import Owner, owner_of
from gradscope.autograd.node import Node
from gradscope.autograd.parameters import named_tensors
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, same_bits
from gradscope.clipping.gradients import Gradients
from gradscope.errors import ArgumentError, TraceError
from gradscope.tracing.context import TracerContext
from gradscope.training.layers import LayerFinder
from gradscope.training.observation import Observation, Place, Reading, with_distinct_names


class _Parameter(NamedTuple):
    name: str | None
    node: Node
    owner: Owner
    # None for a parameter that was found in the trace.
    tensor: Tensor | None = None

    def was_updated(self) -> bool:
        if not self.owner.changed_since(self.node):
            return False
        # Switching requires_grad also makes a new version.
        return self.tensor is None or not same_bits(node_of(self.tensor).value, self.node.value)


class TensorObserver:
    """Follows the parameters that the debugger was given, or else the leaves that each backward pass reaches."""

    def __init__(self, params: Any) -> None:
        # A module or a dict is read again at every step, since its tensors may have been replaced.
        self._params = list(params) if isinstance(params, Iterator) else params
        self._parameters: list[_Parameter] = []
        self._names: dict[int, str] = {}
        self._layers = LayerFinder()
        self._carried: dict[Owner, Array] = {}
        # The serials of the parameters' nodes at the latest step.
        self._versions: set[int] = set()
        self._declare()

    def _declare(self) -> list[tuple[str | None, Tensor]]:
        tensors = named_tensors(self._params, tied=True)
        if self._params is None:
            return tensors
        if not tensors:
            raise ArgumentError("params holds no tensors. Pass a module, a dict or a list of them, or leave it out.")
        found: dict[Owner, _Parameter] = {}
        for position, (name, tensor) in enumerate(tensors):
            if not tensor.is_leaf:
                raise ArgumentError(
                    f"Parameter {name or position!r} was computed from other tensors, so it gets no .grad. Scale the "
                    "array before gs.tensor(array, requires_grad=True), and update it under gs.no_grad()."
                )
            node = node_of(tensor)
            if node.needs_grad and (owner := owner_of(node)):
                found.setdefault(owner, _Parameter(name, node, owner, tensor))
        self._parameters = list(found.values())
        return tensors

    def before_step(self) -> list[Any]:
        """Note the state that the step starts from, and return the parameters for its trace."""
        tensors = self._declare()
        self._carried = {p.owner: p.owner.grad for p in self._parameters if p.owner.grad is not None}
        return [(name, tensor) if name else tensor for name, tensor in tensors]

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.owner.grad = None

    def observe(self, trace: TracerContext) -> Observation:
        # gs.grad and its kin also record passes, but only `.backward()` fills `.grad`.
        passes = [run for run in trace.passes if run.root.passed]
        if not passes:
            raise TraceError(
                "No backward pass ran in this step. Call loss.backward() inside `with debugger.step():`, or hand "
                "gradients from elsewhere, such as gs.grad, to debugger.record(grads)."
            )
        if self._params is None:
            self._parameters = _leaves(node for run in passes for node in run.gradients)
        readings = self._read_parameters(trace)
        reached = [reading for reading in readings if reading.gradient is not None]
        gradients = Gradients(
            [r.gradient for r in reached],
            [r.weight for r in reached],
            [r.node.tensor_id for r in reached],
            [r.name for r in reached],
        )

        def look_closely() -> list[Reading]:
            names = {reading.node: reading.name for reading in readings}
            return with_distinct_names([*readings, *self._layers.readings(trace, names)])

        roots = [run.root for run in passes]
        is_scalar = all(root.stored.size == 1 and root.dtype.kind == "f" for root in roots)
        terms = [root.value for root in roots] if is_scalar else []
        place = Place(roots[-1].code, roots[-1].lasti)
        accumulated = self._find_accumulated(trace, readings)
        return Observation(readings, gradients, None, place, look_closely, trace, accumulated, terms)

    def _read_parameters(self, trace: TracerContext) -> list[Reading]:
        readings, names = [], {}
        for position, parameter in enumerate(self._parameters):
            node = parameter.node
            name = parameter.name or self._names.get(node.tensor_id)
            if name is None:
                name = trace.recording.name(trace.recording.ids[node]) or f"parameter {position}"
            names[node.tensor_id] = name
            if parameter.was_updated():
                raise TraceError(
                    f"Parameter {name!r} was updated inside `with debugger.step():`, before its gradient could be "
                    "checked and clipped. Move the update, or optimizer.step(), to after the block."
                )
            place = Place(node.code, node.lasti)
            readings.append(Reading(name, "parameter", parameter.owner.grad, place, node, node.value))
        self._names = names
        return with_distinct_names(readings)

    def _find_accumulated(self, trace: TracerContext, readings: list[Reading]) -> str | None:
        """A parameter whose `.grad` is now its earlier value plus this step's gradient. One speaks for all."""
        carried, self._carried = self._carried, {}
        earlier, self._versions = self._versions, {reading.node.serial for reading in readings}
        suspects = [
            (r, carried[p.owner]) for p, r in zip(self._parameters, readings, strict=True) if p.owner in carried
        ]
        # Those just updated go first: the optimizer does not clear one that it was never given, either.
        for reading, before in sorted(suspects, key=lambda suspect: suspect[0].node.serial in earlier):
            shares = [g for run in trace.passes if (g := run.gradient(reading.node)) is not None]
            if (now := reading.gradient) is not None and shares:
                with np.errstate(all="ignore"):
                    if same_bits(now, sum(shares[1:], shares[0])) or not before.any():
                        return None
                    return reading.name if same_bits(now, sum(shares, before)) else None
        return None


def _leaves(nodes: Iterable[Node]) -> list[_Parameter]:
    """The earliest version of each leaf, in the order in which the tensors were made."""
    found: dict[int, _Parameter] = {}
    for node in sorted((node for node in nodes if "owner" in node.params), key=lambda node: node.serial):
        if owner := owner_of(node):
            found.setdefault(node.tensor_id, _Parameter(node.label, node, owner))
    return [found[tensor_id] for tensor_id in sorted(found)]
