"""Running backward again on a recorded graph."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from gradscope.autograd.backward import latest_pass, seed_for
from gradscope.autograd.handle import node_of
from gradscope.autograd.mode import untraced
from gradscope.autograd.propagation import plan, propagate
from gradscope.autograd.tape import Pass
from gradscope.autograd.tensor import Tensor
from gradscope.clipping.clipper import PASS_NON_FINITE, clip_arrays, require_strategy
from gradscope.clipping.strategies import Strategy
from gradscope.errors import ArgumentTypeError, TraceError
from gradscope.tracing.context import TracerContext
from gradscope.tracing.recording import Recording
from gradscope.tracing.watch import REPLAYING, move_records


def require_trace(t: object, caller: str) -> TracerContext:
    if not isinstance(t, TracerContext):
        raise ArgumentTypeError(
            f"{caller} needs a trace, not {type(t).__name__}. Record one with `with gs.trace(params) as t:`."
        )
    return t


def sibling(t: TracerContext, node_clips: Mapping[Any, Strategy]) -> TracerContext:
    """A trace of the same forward pass, with no backward pass yet."""
    result = TracerContext.of(t.recording, node_clips)
    result.exits = t.exits
    result.derived("saved_checks", lambda: t.derived("saved_checks", dict))
    result.derived("saved_report", lambda: t.derived("saved_report", lambda: None))
    return result


def _run_again(result: TracerContext, passes: Sequence[Pass], *, with_new_clips: bool) -> None:
    result.require_clipped_nodes()
    token, lenient = REPLAYING.set(True), PASS_NON_FINITE.set(not with_new_clips)
    try:
        with untraced():
            for earlier in passes:
                run = Pass(earlier.root, earlier.seed, earlier.order, earlier.edges)
                intercept = result.interceptors(run)
                result.passes.append(run)
                propagate(run, keep=True, intercept=intercept)
                move_records(run)
    finally:
        PASS_NON_FINITE.reset(lenient)
        REPLAYING.reset(token)


def replay(
    t: TracerContext, *, clip: Strategy | None = None, node_clips: Mapping[Any, Strategy] | None = None
) -> TracerContext:
    """Run a trace's backward passes again and return a new trace. `t` and every `.grad` stay as they were.

    `node_clips` maps keys to strategies, each applied to a node's summed gradient before it flows on; the default is
    those that `t` ran with, at the thresholds that they had then. `clip` is one strategy over the parameters at the
    end. What both did is in the new trace's `.clipping`.
    """
    require_trace(t, "gs.replay").require_backward()
    strategy = None if clip is None else require_strategy(clip)
    result = sibling(t, copy.deepcopy(t.applied_clips) if node_clips is None else node_clips)
    _run_again(result, t.passes, with_new_clips=node_clips is not None)
    if node_clips is None:
        result.node_clips = dict(t.node_clips)
    return result if strategy is None else with_clipped_parameters(result, strategy)


def with_clipped_parameters(t: TracerContext, strategy: Strategy) -> TracerContext:
    """A trace with the passes of `t`, and its parameters' gradients clipped at the end. No pass is run."""
    recording = t.recording
    grads = {i: g for i in recording.parameters if (g := t.local_gradient(i)) is not None}
    nodes = [recording.nodes[i] for i in grads]
    weights, tensor_ids = [node.value for node in nodes], [node.tensor_id for node in nodes]
    names = [recording.name(i) or f"node {i}" for i in grads]
    clipped, results = clip_arrays(strategy, list(grads.values()), weights, tensor_ids, names)
    result = sibling(t, t.node_clips)
    result.passes, result.final_gradients = t.passes, dict(zip(grads, clipped, strict=True))
    result.applied_clips = t.applied_clips
    result.add_clipping([*t.clipping, *results], [*(t.clipping.names or ()), *names])
    return result


def _points_to(tensor: Tensor, run: Pass) -> bool:
    """Whether `tensor` is the root of `run`, or a part of it that no pass of its own could start from."""
    if node_of(tensor) is run.root:
        return True
    return (tensor.is_leaf or tensor.size != 1) and any(node.tensor_id == tensor.id for node in run.order)


def trace_after_the_fact(root: Tensor | None = None) -> TracerContext:
    """A trace of the latest backward pass, or of one from `root`, although no trace was open."""
    run = latest_pass()
    if root is not None and not (run and _points_to(root, run)):
        if not root.requires_grad:
            raise TraceError("That tensor needs no gradient. Compute it from gs.tensor(array, requires_grad=True).")
        if root.size != 1:
            raise TraceError(
                f"That tensor has shape {root.shape}, and the latest backward pass did not reach it. "
                "Name a scalar, such as the loss or the tensor's .sum()."
            )
        run = plan(node_of(root), seed_for(node_of(root), None))
    if run is None:
        raise TraceError("No backward pass has run yet. Call loss.backward() first, or name the loss.")
    recording = Recording([])
    recording.extend(reversed(run.order), reversed(run.edges), [run])
    result = TracerContext.of(recording)
    try:
        _run_again(result, [run], with_new_clips=False)
    except Exception:
        # The user has seen this rule raise already, and the diagnosis of the part that ran names it.
        if result.passes[-1].broken_at is None:
            raise
    return result
