"""From a whole function that failed to the node that is responsible: a wrong rule, or a cut in the graph."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from gradscope.autograd.node import Node
from gradscope.checking.callables import Differentiated
from gradscope.checking.compare import unchecked
from gradscope.checking.config import GradCheckConfig
from gradscope.checking.nodes import check_nodes
from gradscope.checking.progress import Tick
from gradscope.checking.result import Check
from gradscope.checking.subject import Values, widened
from gradscope.ops.sources import DETACH
from gradscope.tracing.context import TracerContext, trace

_CUTS_NAMED = 3
_LEAVING_CALLS = ("np.asarray", "gs.tensor", "gs.to_numpy")


def blame(
    subject: Differentiated, values: Values, checks: Sequence[Check], config: GradCheckConfig, tick: Tick
) -> tuple[list[Check], TracerContext]:
    """`checks`, one per value, with a cause for each that failed, and the trace that their node ids refer to."""
    with trace() as t:
        evaluation = subject.run(values)
    for source, check in zip(evaluation.sources, checks, strict=True):
        source.label = check.name
    recording = t.recording
    root = getattr(evaluation.result, "_node", None)
    feeding = _reachable([recording.ids[root]] if root in recording.ids else [], recording.inputs)
    # A node's own check needs no more elements than show its pattern.
    quick = dataclasses.replace(config, max_elements=0)
    wrong = check_nodes(t, sorted(feeding), quick, progress=lambda done, total: tick(1)).failed
    explained = list(checks)
    for position, check in enumerate(checks):
        if check.status == "fail":
            downstream = _reachable([recording.ids[evaluation.sources[position]]], recording.consumers.__getitem__)
            explained[position] = _explain(check, t, downstream, feeding, wrong)
    return explained, t


def _reachable(starts: list[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    seen, waiting = set(starts), list(starts)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _explain(check: Check, t: TracerContext, downstream: set[int], feeding: set[int], wrong: Sequence[Check]) -> Check:
    recording = t.recording
    for culprit in wrong:
        assert culprit.node is not None
        operands = recording.edges[culprit.node]
        blamed = operands if culprit.input is None else [operands[culprit.input]]
        if any(isinstance(x, Node) and recording.ids[x] in downstream for x in blamed):
            which = f" for its input {culprit.input_name}" if culprit.input_name else ""
            message = f"{check.message} The cause is the rule of {culprit.op}{which}."
            if culprit.pattern != check.pattern:
                message += f" Checked alone: {culprit.message}"
            taken = {name: getattr(culprit, name) for name in ("node", "op", "location", "pattern", "factor", "fix")}
            return dataclasses.replace(check, message=message, **taken)
    if cuts := _cuts(t, downstream, feeding):
        node, _, location = cuts[0]
        places = list(dict.fromkeys(f"{how} at {where}" for _, how, where in cuts))
        message = (
            f"{check.message} No rule is wrong: the graph is cut by {' and by '.join(places[:_CUTS_NAMED])}, so "
            "finite differences see a dependence that the gradient leaves out."
        )
        fix = "Remove the cut or, if it is meant, as in a straight-through estimator, use gs.check_nodes on a trace."
        op = recording.nodes[node].op.name
        return dataclasses.replace(check, node=node, op=op, location=location, pattern="cut", message=message, fix=fix)
    for i in sorted(downstream & feeding):
        if (dtype := recording.nodes[i].dtype) != widened(dtype):
            message = (
                f"Every rule is right, but the function rounds to {dtype} at {recording.source(i)}, "
                "which misleads finite differences."
            )
            return unchecked(check, message, "Check a version that stays in float64, or use gs.check_nodes.")
    return check


def _cuts(t: TracerContext, downstream: set[int], feeding: set[int]) -> list[tuple[int, str, str]]:
    """The node, the means and the place of each way in which a value lost its gradient, the last first."""
    recording, cuts = t.recording, []
    for i in sorted(downstream & feeding, reverse=True):
        node = recording.nodes[i]
        if node.needs_grad or node.dtype.kind not in "fc" or not any(x.needs_grad for x in recording.edges[i]):
            continue
        if node.op is DETACH or node.op.differentiable:
            cuts.append((i, ".detach()" if node.op is DETACH else "gs.no_grad()", str(recording.source(i))))
    for node, how, code, lasti in reversed(t.exits):
        if recording.ids.get(node) in downstream and (how.startswith(".") or how in _LEAVING_CALLS):
            cuts.append((recording.ids[node], how, str(recording.locator.locate(code, lasti))))
    return cuts
