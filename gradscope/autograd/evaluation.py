"""One run of a function on copies of its arguments, and backward passes from its results to those copies."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradscope.autograd.backward import run_recorded
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle, node_of, wrap
from gradscope.autograd.mode import MODE, changed_mode, untraced
from gradscope.autograd.node import Node
from gradscope.autograd.propagation import differentiation_source, plan_towards, propagate
from gradscope.autograd.record import mark_inner_steps, tape_length
from gradscope.autograd.structure import leaves, map_leaves, named_leaves, with_leaves
from gradscope.autograd.tape import Pass
from gradscope.backend import Array, copy_of, device_of, is_array, module_of, resolve_device, to_device
from gradscope.errors import ArgumentError, ArgumentTypeError, GradscopeError, UnsupportedError
from gradscope.ops.sources import LEAF

NUMBER = (float, int, complex, np.number, np.bool)


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    wanted = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= i < count for i in wanted):
        raise ArgumentError(
            f"argnums={argnums} does not fit a call with {count} positional argument(s). "
            "Pass the arguments to differentiate by position."
        )
    positions = [i % count for i in wanted]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums={argnums} names an argument twice.")
    return positions


def argument_name(fn: Callable[..., Any], position: int) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    position += inspect.ismethod(fn)
    return str(code.co_varnames[position]) if code and position < code.co_argcount else f"arg{position}"


def _floating(x: Any, name: str) -> Array:
    """A tensor as it is, and anything else as a private array on the device where it will meet other tensors."""
    if not isinstance(x, (Handle, *NUMBER)) and not is_array(x) and not hasattr(x, "__array__"):
        raise ArgumentTypeError(
            f"Cannot differentiate with respect to {name}, a {type(x).__name__}. "
            "Pass arrays and floats, or dicts, lists and tuples of them; choose the arguments with argnums=."
        )
    if not isinstance(x, Handle):
        array = copy_of(x)
        x = array if device_of(array) == "gpu" else to_device(array, resolve_device(None))
    if x.dtype.kind not in "fc":
        raise ArgumentTypeError(
            f"Cannot differentiate with respect to {name}: values of {x.dtype} have no gradient. "
            "Use floats (3.0, or x.astype(float)), or choose other arguments with argnums=."
        )
    return x


def unit_arrays(like: Array) -> Iterator[Array]:
    """For each element of `like` in turn, an array that is 1 there and 0 elsewhere."""
    for index in itertools.product(*map(range, like.shape)):
        unit = module_of(like).zeros(like.shape, like.dtype)
        unit[index] = 1
        yield unit


class Evaluation:
    """`fn(*args, **kwargs)`, recorded so that it can be differentiated with respect to the arguments at `argnums`."""

    def __init__(
        self, fn: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        # Under no_grad, nothing outside wants a gradient of the results.
        self._outer_grad_enabled = MODE.get().grad_enabled
        self._recorded = False
        self._start = tape_length()
        self.sources: list[Node] = []
        self._own_leaves: set[Node] = set()
        self._on_host = True
        positions, passed = _positions(argnums, len(args)), list(args)
        chosen = tuple(args[i] for i in positions)
        # The structure that gradients take.
        self.arguments = chosen[0] if isinstance(argnums, int) else chosen
        with changed_mode(grad_enabled=True):
            for i in positions:
                named = named_leaves(args[i], "" if isinstance(args[i], dict) else argument_name(fn, i))
                passed[i] = with_leaves(args[i], [self._writable_copy(x, name) for name, x in named])
            if not self.sources:
                raise ArgumentError("There is nothing to differentiate: the chosen arguments hold no array or float.")
            self.result = fn(*passed, **kwargs)
            # A view is brought up to date when it is next read, and that must happen with gradients on.
            self.result = map_leaves(lambda x: wrap(node_of(x)) if isinstance(x, Handle) else x, self.result)

    def _writable_copy(self, x: Any, name: str) -> Any:
        self._on_host &= device_of(x) == "cpu"
        tensor = differentiation_source(_floating(x, name))
        source = tensor._node
        self.sources.append(source)
        if source.op is LEAF:
            self._own_leaves.add(source)
            source.label = name
            tensor = differentiation_source(tensor)
        tensor._node.label = ""
        return tensor

    def plan(self, output: Any) -> tuple[Pass | None, bool]:
        """The pass from an output to the arguments, if there is a path, and whether its gradients need a graph."""
        if not isinstance(output, Handle) or not output._node.needs_grad or output._node.serial < self._first_serial:
            return None, False
        run, fed_from_outside = plan_towards(output._node, None, self.sources)
        return run if run.order else None, fed_from_outside and self._outer_grad_enabled

    @property
    def _first_serial(self) -> int:
        return self.sources[0].serial

    def gradients(self, planned: Pass | None, seed: Array, create_graph: bool) -> list[Array]:
        """The gradient of each source, given the gradient `seed` of the output that `planned` starts from."""
        found: list[Array | None] = [None] * len(self.sources)
        if planned is not None:
            run = Pass(planned.root, seed, planned.order, planned.edges)
            if create_graph:
                self._propagate_on_tensors(run)
            else:
                self._recorded = bool(MODE.get().tapes)
                run_recorded(run)
            found = [run.gradient(source) for source in self.sources]
        pairs = zip(found, self.sources, strict=True)
        return [module_of(x.stored).zeros(x.shape, x.dtype) if g is None else g for g, x in pairs]

    def columns(self, planned: Pass) -> list[Array] | None:
        """Each source's Jacobian, as `(output element, source element)`, at one pass per element of the sources.

        A backward pass is linear in its seed, so differentiating it in the seed runs it the other way. This gives None
        where only passes from the output will do: for a trace, for users' own rules, and beside a NaN or an infinity.
        """
        if MODE.get().tapes or any(node.op.custom or node.dtype.kind == "c" for node in planned.order):
            return None
        root, xp = planned.root, module_of(planned.root.stored)
        with untraced(), np.errstate(all="ignore"):
            seed = differentiation_source(xp.ones(root.shape, root.dtype))
            try:
                gradients = self.gradients(planned, seed, create_graph=True)
            except GradscopeError:
                return None
            blocks = [xp.zeros((root.stored.size, x.stored.size), x.dtype) for x in self.sources]
            for g, block in zip(gradients, blocks, strict=True):
                if isinstance(g, Handle):
                    run, _ = plan_towards(node_of(g), None, [seed._node])
                    for column, unit in enumerate(unit_arrays(g)):
                        run.seed, run.gradients = unit, {}
                        propagate(run, keep=False)
                        if (slopes := run.gradient(seed._node)) is not None:
                            block[:, column] = slopes.reshape(-1)
        return blocks if all(np.isfinite(block).all() for block in blocks) else None

    def _propagate_on_tensors(self, run: Pass) -> None:
        tapes = MODE.get().tapes
        try:
            propagate(run, keep=bool(tapes), create_graph=True)
        except UnsupportedError as error:
            error.add_note("If this gradient is not to be differentiated in turn, compute it under gs.no_grad().")
            raise
        if tapes:
            shown = self._as_plain_pass(run)
            for tape in tapes:
                tape.inner_passes.append(shown)

    def _as_plain_pass(self, run: Pass) -> Pass:
        """A pass on tensors as a trace shows it: with plain gradients, which go on to the tensors that were passed."""
        gradients = {node: node_of(g).value if isinstance(g, Handle) else g for node, g in run.gradients.items()}
        edges, passed = dict(zip(run.order, run.edges, strict=True)), {}
        for source in self.sources:
            for parent in source.inputs or ():
                if isinstance(parent, Node) and source in gradients:
                    edges[source], passed[parent] = (parent,), ()
                    gradients[parent] = gradients.get(parent, 0) + gradients[source]
        return Pass(run.root, run.seed, [*edges, *passed], [*edges.values(), *passed.values()], gradients)

    def handed_back(self, results: Any) -> Any:
        """`results` with plain arrays in place of the tensors whose gradient nothing outside can want."""
        parts = leaves(results)
        mark_inner_steps(self._start, parts)
        tensors = [x._node for x in parts if isinstance(x, Handle)]
        if not tensors:
            return results
        wanted = self._wanted_outside(tensors) if self._outer_grad_enabled else set()
        return map_leaves(
            lambda x: self.plain(x._node.value) if isinstance(x, Handle) and x._node not in wanted else x, results
        )

    def plain(self, x: Array) -> Array:
        """An array of the caller's own, where the arguments came from; a NumPy scalar if it has no axes."""
        x = copy_of(to_device(x, "cpu") if self._on_host else x)
        return hand_out(x[()] if x.ndim == 0 else x)

    def _wanted_outside(self, roots: list[Node]) -> set[Node]:
        """The nodes under `roots` that depend on a parameter or on an argument of an enclosing evaluation."""
        reached, wanted = [root for root in set(roots) if root.needs_grad], set()
        seen = set(reached)
        for node in reached:
            if node.serial < self._first_serial or (not node.inputs and node not in self._own_leaves):
                wanted.add(node)
                continue
            for parent in node.inputs or ():
                if isinstance(parent, Node) and parent.needs_grad and parent not in seen:
                    seen.add(parent)
                    reached.append(parent)
        if not wanted:
            return wanted
        for node in sorted(seen - wanted, key=operator.attrgetter("serial")):
            if not wanted.isdisjoint(node.inputs or ()):
                wanted.add(node)
            elif not self._recorded:
                # From now on the arguments are constants, which an enclosing pass must not take for parameters.
                node.needs_grad = False
        return wanted
