"""The backward pass proper: from a root's gradient to every node's."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.autograd.buffer import Buffer
from gradscope.autograd.fitting import fit
from gradscope.autograd.handle import Handle, node_of, wrap
from gradscope.autograd.mode import changed_mode, untraced
from gradscope.autograd.node import NO_PARAMS, Inputs, Node, next_serial
from gradscope.autograd.record import record, source_node
from gradscope.autograd.tape import Interceptors, Pass, WriteGradient, conjugated
from gradscope.backend import Array
from gradscope.errors import AutogradError, GradscopeError
from gradscope.ops.regions import ADD_AT, GETITEM, SETITEM, surviving
from gradscope.ops.registry import Op, Params
from gradscope.ops.sources import IDENTITY, LEAF

_serial = operator.attrgetter("serial")
CARRIED_REMEDY = (
    "To carry a value between steps (an RNN's state, a running loss), cut it with .detach(). "
    "A buffer, or anything else that is computed from the parameters, must be made anew in each step."
)


def plan(root: Node, seed: Array, *, first_serial: int = 0) -> Pass:
    """A pass over the nodes that `root` depends on and that need a gradient, back to `first_serial`."""
    order, seen = [root], {root}
    for node in order:
        if node.inputs is None:
            raise AutogradError(
                f"Backward reached {node.op.name} from an earlier backward pass, whose graph has been released. "
                + CARRIED_REMEDY
            )
        for parent in node.inputs:
            if parent.needs_grad and parent not in seen and parent.serial >= first_serial:  # type: ignore[union-attr]
                seen.add(parent)  # type: ignore[arg-type]
                order.append(parent)  # type: ignore[arg-type]
    order.sort(key=_serial, reverse=True)
    return Pass(root, seed, order, [node.inputs for node in order])  # type: ignore[misc]


def plan_towards(root: Node, seed: Array, sources: Sequence[Node]) -> tuple[Pass, bool]:
    """A pass over the paths from `sources` to `root`, and whether anything else that needs a gradient feeds it."""
    return _paths_from(sources, plan(root, seed, first_serial=min(map(_serial, sources))))


def _paths_from(sources: Sequence[Node], full: Pass) -> tuple[Pass, bool]:
    on_path, fed_from_outside = set(sources), False
    order: list[Node] = []
    edges: list[Inputs] = []
    for node, inputs in zip(reversed(full.order), reversed(full.edges), strict=True):
        is_source = node in on_path
        if is_source or not on_path.isdisjoint(inputs):
            on_path.add(node)
            order.append(node)
            edges.append(() if is_source else inputs)
            for parent in inputs:
                if parent.needs_grad and parent not in on_path:
                    fed_from_outside = True
    return Pass(full.root, full.seed, order[::-1], edges[::-1]), fed_from_outside


def propagate(
    run: Pass, *, keep: bool, intercept: Interceptors | None = None, create_graph: bool = False, probing: bool = False
) -> None:
    """Fill `run.gradients`: for every node if `keep`, otherwise for those where the pass ends.

    With `create_graph` the rules run on Tensors, so the gradients can be differentiated in turn. A `probing`
    pass finds a curvature, and offers none of its own.
    """
    pending: dict[Any, Any] = dict.fromkeys(run.order)
    if run.order:
        pending[run.root] = run.seed
    kept = run.gradients
    with np.errstate(all="ignore"):
        for node, inputs in zip(run.order, run.edges, strict=True):
            g = pending.pop(node)
            if g is None:
                continue
            op = node.op
            if intercept and node in intercept:
                g = conjugated(intercept[node](conjugated(g.array if type(g) is Buffer else g)))
            if (op is SETITEM or op is ADD_AT) and not create_graph:
                _through_write(node, inputs, g, pending, kept if keep else None)
                continue
            if type(g) is Buffer:
                g = g.array
            if not inputs:
                kept[node] = g
                continue
            if keep:
                kept[node] = g
            if create_graph:
                arguments = (g, wrap(node), *[wrap(x) if isinstance(x, Node) else x.value for x in inputs])
            elif op is GETITEM:
                _add_to_region(inputs[0], node.params["region"], g, pending)  # type: ignore[arg-type]
                continue
            elif len(inputs) == 2:
                arguments = (g, node.value, inputs[0].value, inputs[1].value)
            elif len(inputs) == 1:
                arguments = (g, node.value, inputs[0].value)
            else:
                arguments = (g, node.value, *[x.value for x in inputs])
            params, rules = node.params, op.rules
            if op.caches:
                params = {**params, "cache": None if create_graph else inputs.cache}  # type: ignore[attr-defined]
            if not rules:
                if op.curved and not probing:
                    params = {**params, "curvature": functools.partial(_curvature, run, intercept or {}, node)}
                shares = _joint_shares(op, g, arguments[1], arguments[2:], params, [x in pending for x in inputs])
                if keep and op.keeps_shares:
                    run.shares[node] = shares
            position = -1
            for parent in inputs:
                position += 1
                if parent not in pending:
                    continue
                if not rules:
                    share = shares[position]
                elif (rule := rules[position]) is not None:
                    share = rule(*arguments, **params) if params else rule(*arguments)
                else:
                    continue
                if share is None:
                    continue
                like = arguments[position + 2]
                if share.shape != like.shape or share.dtype is not like.dtype:
                    share = fit(share, like)
                total = pending[parent]
                pending[parent] = share if total is None else (total.array if type(total) is Buffer else total) + share


def _curvature(run: Pass, intercept: Interceptors, node: Node, direction: Array) -> Array | None:
    """How fast the gradient of `node` changes as its value moves in `direction`: a Hessian-vector product.

    None if a rule on the way has no second derivative, or if the user's code or a clip has a say in the gradient.
    """
    first, _ = _paths_from([node], run)
    if any(step.op.custom or step in intercept for step in first.order):
        return None
    # As a tensor, the seed makes a hook refuse and not run a second time.
    first.seed = wrap(source_node(LEAF, node_of(run.seed).value if isinstance(run.seed, Handle) else run.seed))
    start, unchanged = next_serial(), np.zeros_like(direction)
    with untraced(), contextlib.suppress(GradscopeError):
        propagate(first, keep=False, create_graph=True, probing=True)
        if not isinstance(g := first.gradients[node], Handle):
            return unchanged
        # The older nodes may have been released, so their edges come from the pass.
        second = plan(node_of(g), direction, first_serial=start)
        second.order += first.order
        second.edges += first.edges
        propagate(second, keep=False, probing=True)
        return second.gradients.get(node, unchanged)
    return None


def _buffer_for(node: Node, g: Any) -> Buffer:
    """The gradient of `node` in memory that this pass owns and may change."""
    if type(g) is Buffer:
        return g
    return Buffer.like(node.stored, g)


def _add_to_region(parent: Node, region: Any, g: Array, pending: dict[Any, Any]) -> None:
    buffer = pending[parent] = _buffer_for(parent, pending[parent])
    buffer.write(region, g, add=True)


def _through_write(node: Node, inputs: Inputs, g: Any, pending: dict[Any, Any], kept: dict[Node, Any] | None) -> None:
    """Split a write's gradient between the value written and the array before it, at the cost of the region."""
    (base, source), region, buffer = inputs, node.params["region"], _buffer_for(node, g)
    piece = region.copy(buffer.array)
    if kept is not None:
        kept[node] = WriteGradient(piece, buffer.snapshot())
    if base in pending:
        if node.op is SETITEM:
            buffer.write(region, 0, add=False)
        _accumulate(base, buffer, pending)
    if source in pending:
        share = surviving(piece, region, node.shape) if node.op is SETITEM else piece
        _accumulate(source, fit(share, source.stored), pending)  # type: ignore[union-attr]


def _accumulate(parent: Any, share: Any, pending: dict[Any, Any]) -> None:
    total = pending[parent]
    if total is not None:
        share = (total.array if type(total) is Buffer else total) + (share.array if type(share) is Buffer else share)
    pending[parent] = share


def _joint_shares(
    op: Op, g: Array, out: Array, values: Sequence[Array], params: Params, needs: Sequence[bool]
) -> Sequence[Array | None]:
    if op.joint is not None:
        return op.joint(g, out, *values, needs=needs, **params)
    assert op.expand is not None
    create_graph = hasattr(out, "__gradscope_apply__")
    with changed_mode(grad_enabled=True) if create_graph else untraced():
        operands = [differentiation_source(x) if needed else x for x, needed in zip(values, needs, strict=True)]
        sources = [node_of(x) for x, needed in zip(operands, needs, strict=True) if needed]
        result = op.expand(*operands, **params)
        if result.shape != out.shape:
            raise AutogradError(f"gradscope cannot differentiate this form of {op.name}. Wrap it in gs.custom_op.")
        if not hasattr(result, "__gradscope_apply__"):
            return [None] * len(values)
        run, _ = plan_towards(node_of(result), fit(g, result), sources)
        propagate(run, keep=False, create_graph=create_graph)
    shares = iter(sources)
    return [run.gradients.get(next(shares)) if needed else None for needed in needs]


def differentiation_source(x: Array) -> Any:
    """A new tensor, equal to the array or tensor `x`, to differentiate with respect to. Needs gradients enabled."""
    if hasattr(x, "__gradscope_apply__"):
        node = node_of(x)
        return wrap(record(IDENTITY, (node,), NO_PARAMS, node.value, True))
    return wrap(record(LEAF, (), NO_PARAMS, x, True))


def pullback(
    op: Op, g: Array, out: Array, values: Sequence[Array], params: Params, needs: Sequence[bool], cache: Any = None
) -> list[Array | None]:
    """One op's rule alone, on plain arrays: the gradient of each needed input, given the gradient `g` of `out`."""
    g = conjugated(g)
    if op.caches:
        params = {**params, "cache": cache}
    with np.errstate(all="ignore"):
        if op.rules:
            pairs = zip(op.rules, needs, strict=False)
            shares = [rule(g, out, *values, **params) if rule and needed else None for rule, needed in pairs]
        else:
            shares = list(_joint_shares(op, g, out, values, params, needs))
        return [
            conjugated(fit(share, like)) if needed and share is not None else None
            for share, like, needed in zip(shares, values, needs, strict=True)
        ]
