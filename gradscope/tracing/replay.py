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
from gradscope.clipping.clipper import clip_arrays, require_strategy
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


def _sibling(t: TracerContext, node_clips: Mapping[Any, Strategy]) -> TracerContext:
    """A trace of the same forward pass, with no backward pass yet."""
    result = TracerContext.of(t.recording, node_clips)
    result.exits = t.exits
    result.derived("saved_checks", lambda: t.derived("saved_checks", dict))
    return result


def _run_again(result: TracerContext, passes: Sequence[Pass]) -> None:
    token = REPLAYING.set(True)
    try:
        with untraced():
            for earlier in passes:
                run = Pass(earlier.root, earlier.seed, earlier.order, earlier.edges)
                propagate(run, keep=True, intercept=result.interceptors(run))
                move_records(run)
                result.passes.append(run)
    finally:
        REPLAYING.reset(token)


def replay(
    t: TracerContext, *, clip: Strategy | None = None, node_clips: Mapping[Any, Strategy] | None = None
) -> TracerContext:
    """Run a trace's backward passes again and return a new trace. `t` and every `.grad` stay as they were.

    `node_clips` maps keys to strategies, each applied to a node's summed gradient before it flows on; the default is
    those that `t` ran with. `clip` is one strategy over the parameters at the end. What both did is in the
    new trace's `.clipping`.
    """
    require_trace(t, "gs.replay").require_backward()
    strategy = None if clip is None else require_strategy(clip)
    if node_clips is None:
        node_clips = {key: copy.deepcopy(inherited) for key, inherited in t.node_clips.items()}
    result = _sibling(t, node_clips)
    _run_again(result, t.passes)
    return result if strategy is None else with_clipped_parameters(result, strategy)


def with_clipped_parameters(t: TracerContext, strategy: Strategy) -> TracerContext:
    """A trace with the passes of `t`, and its parameters' gradients clipped at the end. No pass is run."""
    recording = t.recording
    grads = {i: g for i in recording.parameters if (g := t.local_gradient(i)) is not None}
    nodes = [recording.nodes[i] for i in grads]
    weights, tensor_ids = [node.value for node in nodes], [node.tensor_id for node in nodes]
    names = [recording.name(i) or f"node {i}" for i in grads]
    clipped, results = clip_arrays(strategy, list(grads.values()), weights, tensor_ids, names)
    result = _sibling(t, t.node_clips)
    result.passes, result.final_gradients = t.passes, dict(zip(grads, clipped, strict=True))
    result.add_clipping([*t.clipping, *results], [*(t.clipping.names or ()), *names])
    return result


def trace_after_the_fact(root: Tensor | None = None) -> TracerContext:
    """A trace of the latest backward pass, or of one from `root`, although no trace was open."""
    run = latest_pass()
    if root is not None and (run is None or run.root is not node_of(root)):
        if not root.requires_grad:
            raise TraceError("That tensor needs no gradient. Compute it from gs.tensor(array, requires_grad=True).")
        run = plan(node_of(root), seed_for(node_of(root), None))
    if run is None:
        raise TraceError("No backward pass has run yet. Call loss.backward() first, or name the loss.")
    recording = Recording([])
    recording.extend(reversed(run.order), reversed(run.edges), [run])
    result = TracerContext.of(recording)
    _run_again(result, [run])
    return result
