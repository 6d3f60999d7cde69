"""`Tensor.backward`: its checks, the gradients of leaves, and the release of earlier passes."""

import itertools
import threading
from typing import Any

import numpy as np

from gradscope.autograd.conversion import plain_values
from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.leaves import Held, Owner, owner_of
from gradscope.autograd.mode import MODE
from gradscope.autograd.node import Node
from gradscope.autograd.propagation import CARRIED_REMEDY, plan, propagate
from gradscope.autograd.record import WHAT_GRAPHS_KEEP, numeric_array
from gradscope.autograd.tape import POSTPONED, Interceptors, Pass, conjugated
from gradscope.backend import Array, device_of, module_of, to_device
from gradscope.errors import ArgumentError, AutogradError
from gradscope.ops.sources import LEAF

_pass_number = itertools.count(1).__next__
# Each thread releases only its own passes, so that two training loops do not cut each other's graphs.
_this_thread = threading.local()
_latest: Pass | None = None

# glibc keeps freed memory for reuse only up to the size of the largest block that it has seen freed, to a limit of
# 32 MiB. Without this untouched block, each step's arrays go back to the system and are faulted in again.
np.empty(31 << 20, np.uint8)


def latest_pass() -> Pass | None:
    """The plan of the last `.backward()` in any thread, with no gradients."""
    return _latest


def seed_for(root: Node, grad: Any) -> Array:
    """The gradient that a pass from `root` starts with, in the rules' convention."""
    if grad is None:
        if root.stored.size != 1:
            raise ArgumentError(
                f"backward() needs a scalar, and this tensor has shape {root.shape}. "
                "Reduce it first (np.sum, np.mean), or pass the upstream gradient: backward(grad)."
            )
        if root.dtype.kind == "c":
            raise ArgumentError("backward() needs a real loss. Use np.abs(z) or z.real, or pass backward(grad).")
        return module_of(root.stored).ones(root.shape, root.dtype)
    seed = to_device(numeric_array(plain_values(grad, "backward")), device_of(root.stored))
    if seed.shape != root.shape:
        raise ArgumentError(f"backward(grad) got shape {seed.shape}, and needs the tensor's own: {root.shape}.")
    return conjugated(seed.astype(root.dtype))


def run_recorded(run: Pass) -> None:
    """Run a pass on plain arrays, for the open traces to clip and keep."""
    tapes = MODE.get().tapes
    intercept: Interceptors = {node: clip for tape in tapes for node, clip in tape.interceptors(run).items()}
    postponed: list[Exception] = []
    token = POSTPONED.set(postponed if tapes else None)
    try:
        propagate(run, keep=bool(tapes), intercept=intercept)
    except MemoryError as error:
        error.add_note(WHAT_GRAPHS_KEEP)
        raise
    finally:
        POSTPONED.reset(token)
        # A pass that a rule broke off is what the user most wants to look at.
        for tape in tapes:
            tape.passes.append(run)
    if postponed:
        raise postponed[0]


def backward(handle: Handle, grad: Any) -> None:
    root = node_of(handle)
    if not root.needs_grad:
        raise AutogradError(
            "This tensor needs no gradient, so there is nothing to differentiate. Create the parameters with "
            "gs.tensor(array, requires_grad=True), and compute the loss outside gs.no_grad() with no .detach() on "
            "every path to them. Under no_grad, w = w - step makes a new tensor that needs none: write w -= step."
        )
    run = plan(root, seed_for(root, grad))
    _refuse_stale(run)
    _make_latest(run)
    run_recorded(run)
    # Every sum is formed before any is stored, so that an interrupt leaves no `.grad` half updated.
    totals: dict[Owner, Array] = {}
    traced = bool(MODE.get().tapes)
    for node in [node for node in run.gradients if node.op is LEAF]:
        if owner := owner_of(node):
            g = Held(run.gradient(node))
            if not traced:
                del run.gradients[node]
            before = totals.get(owner, owner.grad)
            totals[owner] = g.private() if before is None else module_of(before).asarray(before + g.array)
    for owner, total in totals.items():
        owner.grad = total


def _refuse_stale(run: Pass) -> None:
    checked = set()
    for node, inputs in zip(run.order, run.edges, strict=True):
        if not node.passed:
            continue
        for parent in inputs:
            if isinstance(parent, Node) and parent.needs_grad and parent not in checked:
                checked.add(parent)
                if (owner := owner_of(parent)) and owner.changed_since(parent):
                    raise AutogradError(
                        f"Backward reached {node.op.name} from an earlier backward pass, and its parameter has been "
                        f"updated since. {CARRIED_REMEDY}"
                    )


def _make_latest(run: Pass) -> None:
    """Release what the previous pass reached and this one does not.

    Freeing the old graph only now that the new one exists also stops the allocator from returning its pages to the
    system and faulting them in again at every step.
    """
    global _latest
    number = _pass_number()
    for node in run.order:
        node.passed = number
    for node in getattr(_this_thread, "order", ()):
        if node.passed != number and node.op is not LEAF:
            node.inputs = None
    _this_thread.order = run.order
    _latest = Pass(run.root, run.seed, run.order, run.edges)
